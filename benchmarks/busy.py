"""Calling kernels, and tuning them, while other processes keep the cores busy."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import click

from benchmarks.command import tuner
from benchmarks.race import Arena
from benchmarks.workloads import text_of
from runners.host.hardware import usable_cores

CALLED = ("matmul m=64 n=256 k=256 const", "bert_projection", "matmul_1024")
TUNED = ("bert_projection", "resnet_3x3", "matmul m=64 n=256 k=256 const")
_OURS = "benchmarks.peers.tuned:ways"
_SEARCH_SECONDS = 10


@contextmanager
def busy(count: int, delay: float = 0) -> Iterator[None]:
    """So many processes that only compute, from `delay` seconds on."""
    processes: list[subprocess.Popen[bytes]] = []
    command = ["/bin/sh", "-c", "while kill -0 $PPID; do :; done"]
    starter = threading.Timer(
        delay, lambda: processes.extend(subprocess.Popen(command) for _ in range(count))
    )
    starter.start()
    try:
        yield
    finally:
        starter.cancel()
        starter.join()
        for process in processes:
            process.kill()
            process.wait()


def tuned(name: str, *options: object) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        return tuner("tune", text_of(name), "--db", f"{folder}/empty.db", *options).rows[0]


def rival(name: str, result: dict) -> tuple[object, ...]:
    return _OURS, text_of(name), json.dumps(result["schedule"])


def calling() -> None:
    """Turns are long, since a busy process takes a core for milliseconds at a time."""
    counts = sorted({1, usable_cores(), 2 * usable_cores()})
    print(f"Slowdown, ours and ONNX Runtime's, beside {counts} busy processes")
    for name in CALLED:
        theirs = "benchmarks.peers.with_onnxruntime:ways", text_of(name), usable_cores()
        rivals, cells = {"tuned": rival(name, tuned(name)), "ONNX Runtime": theirs}, []
        with Arena() as arena:
            quiet = arena.race(rivals).seconds
            for count in counts:
                with busy(count):
                    slowed = arena.race(rivals, rounds=7, turn_seconds=0.7).seconds
                cells.append(" and ".join(f"{slowed[n] / quiet[n]:.1f}x" for n in rivals))
        print(f"| `{name}` | {quiet['tuned'] * 1e6:.0f} us | {' | '.join(cells)} |", flush=True)


def tuning(seeds: int) -> None:
    """Both winners are timed again in quiet, side by side."""
    print("| Workload | Disturbed trials | Against a quiet search | Stored over true time |")
    for name in TUNED:
        shares, errors, counts = [], [], []
        for seed in range(seeds):
            options = "--seconds", _SEARCH_SECONDS, "--seed", seed
            quiet = tuned(name, *options)
            with busy(usable_cores(), _SEARCH_SECONDS / 2):
                disturbed = tuned(name, *options)
            with Arena() as arena:
                rivals = {"quiet": rival(name, quiet), "disturbed": rival(name, disturbed)}
                true = arena.race(rivals).seconds
            shares.append(f"{true['quiet'] / true['disturbed']:.0%}")
            stored = disturbed["latency_us"] / 1e6 / true["disturbed"]
            errors.append(f"{stored:.2f}, marked" if disturbed["disturbed"] else f"{stored:.2f}")
            counts.append(disturbed["disturbed_trials"])
        cells = f"{median(counts):.0f}", ", ".join(shares), ", ".join(errors)
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["calling", "tuning"]))
@click.option("--seeds", default=3, help="How many pairs of searches each workload gets.")
def main(parts: tuple[str, ...], seeds: int) -> None:
    if "calling" in parts or not parts:
        calling()
    if "tuning" in parts or not parts:
        tuning(seeds)


if __name__ == "__main__":
    main()
