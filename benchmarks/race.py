"""Times rivals side by side: each called from Python in a process of its own, in turns."""

import os
import pkgutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.inputs import agrees

Ways = Mapping[str, Callable[[], object]]
"""A rival's ways to do the work, by name. Each call returns its result."""

_WARM_SECONDS = 0.012
_TURN_SECONDS = 0.03


@dataclass
class Standings:
    """Median seconds a call. `ways` names each rival's quickest; those `wrong` did not count."""

    seconds: dict[str, float] = field(default_factory=dict)
    ways: dict[str, str] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)


class Arena:
    """A process for each rival, kept between races. It is stopped outside its turn, since idle
    threads spin. `interpreters` names the Python of those that have an environment of their own.
    """

    def __init__(self, interpreters: Mapping[str, Path] | None = None):
        self._interpreters = interpreters or {}
        self._running: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, _channel in self._running.values():
            process.kill()
            process.wait()

    def race(
        self,
        rivals: Mapping[str, tuple[object, ...]],
        rounds: int = 15,
        turn_seconds: float = _TURN_SECONDS,
    ) -> Standings:
        """A rival is a `module:function` that gives `Ways`, then its arguments. The first rival's
        result is what the others must agree with.
        """
        standings, expected = Standings(), None
        for name, rival in rivals.items():
            way, wrong, result = self._ask(name, (*rival, expected))
            expected = result if expected is None else expected
            standings.wrong += [f"{name} {each}" for each in wrong]
            if way:
                standings.ways[name] = way
        turns = [
            {name: self._ask(name, turn_seconds) for name in standings.ways} for _ in range(rounds)
        ]
        standings.seconds = {name: statistics.median(t[name] for t in turns) for name in turns[0]}
        return standings

    def _ask(self, name: str, message: object) -> object:
        if name not in self._running:
            ours, theirs = Pipe()
            python = self._interpreters.get(name, sys.executable)
            tuned_for_others = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
            process = subprocess.Popen(
                [python, "-m", "benchmarks.race", str(theirs.fileno())],
                cwd=Path(__file__).parents[1],
                env={
                    key: value for key, value in os.environ.items() if key not in tuned_for_others
                },
                pass_fds=[theirs.fileno()],
            )
            theirs.close()
            self._running[name] = process, ours
        process, channel = self._running[name]
        process.send_signal(signal.SIGCONT)
        channel.send(message)
        reply = channel.recv()
        process.send_signal(signal.SIGSTOP)
        return reply


def _turn(call: Callable[[], object], turn_seconds: float = _TURN_SECONDS) -> float:
    for seconds in (_WARM_SECONDS, turn_seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            calls += 1
    return elapsed / calls


def _serve(channel: Connection) -> None:
    ways: Ways = {}
    quickest = None
    while True:
        if isinstance(message := channel.recv(), float):
            channel.send(_turn(ways[quickest], message))
            continue
        function, *arguments, expected = message
        ways, results = pkgutil.resolve_name(function)(*arguments), {}
        for name, call in ways.items():
            result = call()
            # Neither PyTorch's tensors nor TVM's turn into arrays of every type by themselves.
            result = result.double() if hasattr(result, "double") else result
            results[name] = np.array(result.numpy() if hasattr(result, "numpy") else result, float)
        wrong = [n for n, r in results.items() if expected is not None and not agrees(r, expected)]
        right = [name for name in ways if name not in wrong]
        if len(right) > 1:
            right.sort(key=lambda name: min(_turn(ways[name]), _turn(ways[name])))
        quickest = next(iter(right), None)
        channel.send((quickest, wrong, results.get(quickest) if expected is None else None))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
