"""How quickly the commands answer from a cold process, and what a call of a kernel costs."""

import json
import os
import statistics
import sys
import tempfile

from benchmarks.command import TUNER, run, tuner
from benchmarks.race import Arena
from benchmarks.workloads import text_of

TINY, UNTUNED = "matmul m=4 n=4 k=4", "matmul m=100 n=200 k=300"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TUNER_CACHE": folder, "TUNER_DB": f"{folder}/tuning.db"}
        [result] = tuner("tune", TINY).rows
        ours = "benchmarks.peers.tuned:ways", text_of(TINY), json.dumps(result["schedule"])
        with Arena() as arena:
            numpy = "benchmarks.peers.with_numpy:ways", text_of(TINY), result["threads"]
            seconds = arena.race({"tuned": ours, "NumPy": numpy}).seconds
        print(
            "a call on 4 x 4 x 4:", ", ".join(f"{n} {s * 1e6:.2f} us" for n, s in seconds.items())
        )
        for label, command in {
            "tuner --help": [TUNER, "--help"],
            "tuner best": [TUNER, "best", TINY],
            "tuner best --nearest": [TUNER, "best", UNTUNED, "--nearest"],
            "tuner.load": [sys.executable, "-c", f"import tuner; tuner.load({TINY!r})"],
        }.items():
            times = [run(*command).seconds for _ in range(9)]
            spread = f"({min(times):.2f} to {max(times):.2f})"
            print(f"{label:<22}{statistics.median(times):.2f} s  {spread}")


if __name__ == "__main__":
    main()
