"""What five seconds of tuning give against NumPy, and how quickly the commands answer.

Give shapes as MxNxK to try others.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tuner
from benchmarks.peak import peak_gflops
from benchmarks.race import race
from runners.cpu.hardware import detect

SHAPES = ["128x768x768", "127x509x251"]
REPEATS = 5
TUNER = str(Path(sys.executable).with_name("tuner"))


def product(shape: list[int], workload: str | None) -> Callable[[], object]:
    """`A @ B` into an existing array: by the tuned kernel, or without a workload, by NumPy."""
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    function = tuner.load(workload) if workload else np.matmul
    return partial(function, a, b, out=np.empty((m, n), np.float32))


def run(*command: str) -> tuple[float, float, str]:
    """Wall seconds, peak megabytes of the largest process, and standard output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def tune_and_race(shape: list[int], workload: str, folder: str) -> dict[str, float]:
    os.environ["TUNER_DB"] = tempfile.mkdtemp(dir=folder) + "/empty.db"
    seconds, megabytes, output = run(TUNER, "tune", workload, "--seconds", "5", "--json")
    result = json.loads(output)
    times = race(
        {"tuned": partial(product, shape, workload), "numpy": partial(product, shape, None)}
    )
    return {
        "ratio to NumPy": times["numpy"] / times["tuned"],
        **{f"{name} GFLOP/s": 2 * np.prod(shape) / each / 1e9 for name, each in times.items()},
        "command's seconds": seconds,
        "checked trials a second": (result["trials"] - result["failed"]) / seconds,
        "peak MB": megabytes,
    }


def report(label: str, values: list[float]) -> None:
    print(f"  {label:<26}{statistics.median(values):.3g}  ({min(values):.3g} to {max(values):.3g})")


def main() -> None:
    print(f"{detect().name}: peak {peak_gflops():.0f} GFLOP/s")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNER_CACHE"] = folder
        for text in sys.argv[1:] or SHAPES:
            shape = list(map(int, text.split("x")))
            workload = "matmul m={} n={} k={}".format(*shape)
            runs = [tune_and_race(shape, workload, folder) for _ in range(REPEATS)]
            print(workload)
            for label in runs[0]:
                report(label, [figures[label] for figures in runs])
        print("seconds from a cold process")
        for label, command in {
            "tuner --help": [TUNER, "--help"],
            "tuner best": [TUNER, "best", workload],
            "tuner.load": [sys.executable, "-c", f"import tuner; tuner.load({workload!r})"],
        }.items():
            report(label, [run(*command)[0] for _ in range(9)])


if __name__ == "__main__":
    main()
