"""Runs the `tuner` command as a user would."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TUNER = str(Path(sys.executable).with_name("tuner"))


@dataclass(frozen=True)
class Run:
    """`started` is by the wall clock. `megabytes` is the peak of the largest process."""

    started: float
    seconds: float
    megabytes: float
    output: str

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output.splitlines()]


def run(*command: object) -> Run:
    started = time.time()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return Run(started, time.time() - started, usage.ru_maxrss / 1024, output)


def tuner(*arguments: object) -> Run:
    return run(TUNER, *arguments, "--json")
