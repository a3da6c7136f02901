"""Tuned kernels beside the libraries, MetaSchedule and the machine's limit.

Each workload is tuned by the command, with the default budget and an empty database.
"""

import json
import secrets
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from statistics import fmean, geometric_mean

import click

from benchmarks.command import tuner
from benchmarks.plots import plot_limits
from benchmarks.race import Arena
from benchmarks.summary import summary
from benchmarks.workloads import (
    BUILD,
    METASCHEDULE_PYTHON,
    SUITE,
    drawn,
    metaschedule_folder,
    text_of,
)
from runners.cpu import limits
from runners.host.hardware import detect
from runners.sources.c_source import loadable_source
from search_space.ir.dtypes import DType
from search_space.ir.workload import Workload
from search_space.notation import parse
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from tuner.options.settings import choose_setting, target_of

LIBRARIES = {"NumPy": "with_numpy", "PyTorch": "with_torch", "ONNX Runtime": "with_onnxruntime"}
_LARGE_OPERATIONS = 50e6
"""Below this, a library's cost of a call is a large part of its time."""


@dataclass(frozen=True)
class Row:
    """Times are in seconds. `arithmetic` and `streaming` are the least that those could take."""

    name: str
    group: str
    operations: int
    is_f32: bool
    seconds: dict[str, float]
    arithmetic: float
    streaming: float
    scratch_share: float
    tuning_seconds: float
    ways: dict[str, str]
    wrong: list[str]
    schedule: dict[str, object]

    @property
    def limit(self) -> float:
        return max(self.arithmetic, self.streaming)

    @property
    def library(self) -> float:
        return min(self.seconds[name] for name in LIBRARIES if name in self.seconds)

    def speedup(self, over: str | None = None) -> float:
        return (self.seconds[over] if over else self.library) / self.seconds["tuned"]

    def __str__(self) -> str:
        rates = [
            f"{self.operations / self.seconds[name] / 1e9:.0f}" if name in self.seconds else ""
            for name in ("tuned", *LIBRARIES, "MetaSchedule")
        ]
        rival = f"{self.speedup('MetaSchedule'):.2f}" if "MetaSchedule" in self.seconds else ""
        share = f"{self.limit / self.seconds['tuned']:.0%}"
        share += " of bandwidth" if self.streaming > self.arithmetic else ""
        return (
            f"| {' | '.join([f'`{self.name}`', *rates, f'{self.speedup():.2f}', rival, share])} |"
        )


def arithmetic_seconds(workload: Workload, target: Target) -> float:
    return workload.operations / limits.peak_for(workload, target)


def streaming_seconds(workload: Workload, target: Target) -> float:
    read, written = (sum(t.nbytes for t in ts) for ts in (workload.inputs, workload.outputs))
    return limits.streaming_seconds(read, written, target)


def measure(
    name: str, arena: Arena, target_name: str, threads: int | None, budget: list[str]
) -> Row:
    text, setting = text_of(name), choose_setting(detect(), target_name, threads)
    workload, target = parse(text), target_of(setting)
    streaming = streaming_seconds(workload, target)
    with tempfile.TemporaryDirectory() as folder:
        options = (
            "--target",
            target_name,
            "--threads",
            setting.threads,
            "--db",
            f"{folder}/empty.db",
        )
        done = tuner("tune", text, *options, *budget)
    schedule = json.dumps(done.rows[0]["schedule"])
    rivals = {"tuned": ("benchmarks.peers.tuned:ways", text, schedule, target_name, threads)}
    for library, module in LIBRARIES.items():
        rivals[library] = f"benchmarks.peers.{module}:ways", text, setting.threads
    searched = metaschedule_folder(name)
    if (searched / "summary.json").exists() and (target_name, threads) == ("cpu", None):
        rivals["MetaSchedule"] = "benchmarks.peers.metaschedule:ways", text, searched
    standings = arena.race(rivals)
    if standings.seconds.keys().isdisjoint(LIBRARIES):
        raise SystemExit(
            f"No library gives our result for {name}. Others came from {standings.wrong}."
        )
    scratch = loadable_source(
        workload, Schedule.from_json(schedule), target
    ).signature.scratch_bytes
    size = "large" if workload.operations >= _LARGE_OPERATIONS else "small"
    return Row(
        name=name,
        group=SUITE[name].parent.name if name in SUITE else f"drawn, {size}",
        operations=workload.operations,
        is_f32=all(tensor.dtype is DType.F32 for tensor in workload.tensors),
        arithmetic=arithmetic_seconds(workload, target),
        streaming=min(streaming, streaming_seconds(workload, target)),
        scratch_share=scratch / target.scratch_limit(workload),
        tuning_seconds=done.seconds,
        schedule=done.rows[0]["schedule"],
        **asdict(standings),
    )


def summarise(rows: list[Row]) -> None:
    for group in dict.fromkeys(row.group for row in rows):
        ratios = (row.speedup() for row in rows if row.group == group)
        print(f"{group}, against the fastest library: {summary(ratios)}")
    if dense := [r.limit / r.seconds["tuned"] for r in rows if r.group == "dense" and r.is_f32]:
        print(f"dense f32, of the peak: {summary(dense, '{:.1%}')}")
    if raced := [row for row in rows if "MetaSchedule" in row.seconds]:
        ratios = (row.speedup("MetaSchedule") for row in raced)
        ceiling = geometric_mean(row.seconds["MetaSchedule"] / row.limit for row in raced)
        print(f"MetaSchedule: {summary(ratios)}; kernels at the limit would give {ceiling:.2f}x")
    print(f"most scratch: {max(row.scratch_share for row in rows):.0%} of what is allowed")
    print(f"mean tuning time: {fmean(row.tuning_seconds for row in rows):.1f} s")
    for row in rows:
        if row.wrong:
            print(f"left out of {row.name}, for a wrong result: {', '.join(row.wrong)}")


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--drawn", "count", type=int, help="How many shapes to draw; 24 if none is named.")
@click.option("--seed", type=int, help="For the shapes. The default is a new one.")
@click.option("--target", default="cpu")
@click.option("--threads", type=int)
@click.option("--seconds", help="A budget other than the default.")
def main(
    names: tuple[str, ...],
    count: int | None,
    seed: int | None,
    target: str,
    threads: int | None,
    seconds: str | None,
) -> None:
    seed = secrets.randbits(20) if seed is None else seed
    whole = not names and count is None
    chosen = [*(SUITE if whole else names), *drawn(seed, 24 if whole else count or 0)]
    print(f"{detect().name}, shapes from seed {seed}. Rates are in GFLOP/s.")
    columns = [
        "Workload",
        "Tuned",
        *LIBRARIES,
        "MetaSchedule",
        "x library",
        "x MetaSchedule",
        "Limit",
    ]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    rows = []
    with Arena({"MetaSchedule": METASCHEDULE_PYTHON}) as arena:
        for name in chosen:
            rows.append(
                measure(name, arena, target, threads, ["--seconds", seconds] if seconds else [])
            )
            print(f"{name}: {rows[-1].speedup():.2f}x", file=sys.stderr)
    # By now the peaks have been measured many times.
    machine = target_of(choose_setting(detect(), target, threads))
    rows = [
        replace(r, arithmetic=arithmetic_seconds(parse(text_of(r.name)), machine)) for r in rows
    ]
    print(*rows, sep="\n")
    summarise(rows)
    BUILD.mkdir(exist_ok=True)
    (BUILD / "kernels.json").write_text(json.dumps(list(map(asdict, rows))))
    plot_limits([row for row in rows if row.name in SUITE], BUILD / "limits.svg")


if __name__ == "__main__":
    main()
