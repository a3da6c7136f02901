"""How quickly a search finds its kernel, and what the cost model knows.

Except against MetaSchedule, the workloads are shapes drawn from a seed. Figures are medians of
three seeds of the sampler, and kernels that are compared are timed again side by side.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import wait
from contextlib import closing
from datetime import datetime
from pathlib import Path
from statistics import fmean, geometric_mean, median

import click

from benchmarks.command import run, tuner
from benchmarks.plots import plot_progress
from benchmarks.race import Arena
from benchmarks.workloads import (
    BUILD,
    METASCHEDULE,
    METASCHEDULE_PYTHON,
    SUITE,
    TWELVE,
    drawn,
    text_of,
)
from runners.cpu.hardware import detect
from runners.cpu.source import loadable_source
from runners.worker import Worker
from search_space.notation import parse
from search_space.schedule import Schedule
from tuner.job import Job
from tuner.running import run as run_job
from tuner.search.loop import Progress
from tuner.settings import choose_setting, target_of

SEEDS = (1, 2, 3)
PLOTTED = ("bert_projection", "resnet_3x3", "matmul_prime")
_MOST_TRIALS = 120
_STORED_TRIALS = 100_000

Record = tuple[float, float, str]
"""A trial that beat all before it: seconds since the command's start, its time, its schedule."""


def empty() -> Path:
    """A new database, and with it a new cache."""
    os.environ["TUNER_CACHE"] = folder = tempfile.mkdtemp()
    return Path(folder, "tuning.db")


def records(name: str, *options: object) -> list[Record]:
    database, found = empty(), []
    done = tuner("tune", text_of(name), "--db", database, *options)
    for row in tuner("trials", 1, "--db", database).rows:
        if row["latency_us"] and (not found or row["latency_us"] / 1e6 < found[-1][1]):
            when = datetime.fromisoformat(row["created"]).timestamp() - done.started
            found.append((when, row["latency_us"] / 1e6, json.dumps(row["schedule"])))
    return found


def seconds_to_match(name: str, seed: int, arena: Arena) -> float | None:
    """The first trials of a search do not depend on its budget, so a short one is tried first."""
    text = text_of(name)
    rival = "benchmarks.peers.metaschedule:ways", text, METASCHEDULE / name
    for budget in (["--trials", 2], []):
        for when, _, schedule in records(name, "--seed", seed, *budget):
            ours = "benchmarks.peers.tuned:ways", text, schedule
            seconds = arena.race({"tuned": ours, "MetaSchedule": rival}, rounds=9).seconds
            if seconds["tuned"] <= 1.03 * seconds["MetaSchedule"]:
                return when
    return None


def against_metaschedule() -> None:
    print("| Workload | MetaSchedule, s | Within 3% of its best, s | Ratio |\n|---|---|---|---|")
    ratios = []
    with Arena({"MetaSchedule": METASCHEDULE_PYTHON}) as arena:
        for name in TWELVE:
            theirs = json.loads((METASCHEDULE / name / "summary.json").read_text())["seconds"]
            # A search that never gets there counts as no quicker than MetaSchedule.
            ours = median(seconds_to_match(name, seed, arena) or theirs for seed in SEEDS)
            ratios.append(theirs / ours)
            print(f"| `{name}` | {theirs:.0f} | {ours:.2f} | {ratios[-1]:.0f} |", flush=True)
    print(f"geometric mean: 1/{geometric_mean(ratios):.0f} of MetaSchedule's time")


def plot() -> None:
    curves = {}
    for name in PLOTTED:
        work = parse(text_of(name)).operations / 1e9
        theirs = json.loads((METASCHEDULE / name / "summary.json").read_text())["curve"]
        timed = {
            sampler: [
                r[:2] for r in records(name, "--seconds", 8, "--sampler", sampler, "--seed", 1)
            ]
            for sampler in ("model", "tpe", "random")
        }
        timed = {sampler: [*found, (8.5, found[-1][1])] for sampler, found in timed.items()}
        timed["MetaSchedule"] = [
            (t, min(s for _, s in theirs[: n + 1])) for n, (t, _) in enumerate(theirs)
        ]
        curves[name] = {who: [(t, work / s) for t, s in found] for who, found in timed.items()}
    plot_progress(curves, BUILD / "progress.svg")


def side_by_side(name: str, schedules: Iterable[object], trial: bool = False) -> list[float]:
    """Median seconds in a race; or with `trial`, as a search would time each."""
    workload, target = parse(text_of(name)), target_of(choose_setting(detect(), "cpu", None))
    with Worker(workload) as worker:
        parsed = (Schedule.from_json(json.dumps(schedule)) for schedule in schedules)
        builds = [worker.build(loadable_source(workload, each, target)) for each in parsed]
        wait([build.error for build in builds])
        outcomes = map(worker.measure, builds) if trial else worker.race(builds, 2)
        return [outcome.seconds for outcome in outcomes]


def winner(name: str, *options: object) -> object:
    return tuner("tune", text_of(name), "--db", empty(), *options).rows[0]["schedule"]


def long_search(name: str) -> object:
    """The winner of 1,000 trials, which is kept."""
    path = BUILD / "long" / f"{parse(text_of(name)).key}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(winner(name, "--trials", 1000, "--seed", 0)))
    return json.loads(path.read_text())


def suite_database() -> Path:
    if not (path := BUILD / "suite.db").exists():
        tuner("tune", *SUITE.values(), "--db", path)
    return path


def budgets(names: list[str]) -> None:
    print("| Workload | Default budget | 3 s | Nearest |\n|---|---|---|---|")
    table = []
    for name in names:
        [nearest] = tuner("best", text_of(name), "--nearest", "--db", suite_database()).rows
        found = [winner(name, "--seed", s, *b) for b in ([], ["--seconds", 3]) for s in SEEDS]
        best, predicted, *times = side_by_side(
            name, [long_search(name), nearest["schedule"], *found]
        )
        default, short = median(times[:3]), median(times[3:])
        table.append((best / default, best / short, default / predicted))
        print(f"| `{name}` | {' | '.join(f'{share:.0%}' for share in table[-1])} |", flush=True)
    labels = "default of 1,000 trials", "3 s of 1,000 trials", "nearest of the default"
    for label, shares in zip(labels, zip(*table, strict=True), strict=True):
        print(f"{label}: mean {fmean(shares):.1%}, least {min(shares):.1%}")


class _Reached(Exception):
    pass


def trials_to_reach(name: str, gflops: float, sampler: str, seed: int) -> int:
    def watch(progress: Progress) -> None:
        if (progress.gflops or 0) >= gflops:
            raise _Reached(progress.trials)

    try:
        list(
            run_job(
                Job.plan(text_of(name), trials=_MOST_TRIALS, sampler=sampler, seed=seed),
                empty(),
                watch,
            )
        )
    except _Reached as reached:
        return reached.args[0]
    return _MOST_TRIALS


def samplers(names: list[str]) -> None:
    print(f"Trials to get within 5%, at most {_MOST_TRIALS}\n| Workload | model | tpe | random |")
    table = []
    for name in names:
        best = median(side_by_side(name, [long_search(name)] * 5, trial=True))
        wanted = parse(text_of(name)).operations / (1.05 * best) / 1e9
        table.append(
            [
                median(trials_to_reach(name, wanted, sampler, seed) for seed in SEEDS)
                for sampler in ("model", "tpe", "random")
            ]
        )
        print(f"| `{name}` | {' | '.join(map(str, table[-1]))} |", flush=True)
    tpe, random = (geometric_mean(row[n] / row[0] for row in table) for n in (1, 2))
    print(f"geometric mean: {tpe:.1f}x fewer than tpe, {random:.1f}x fewer than random")


def correlations() -> None:
    sampled = empty()
    tuner(
        "tune", *SUITE.values(), "--db", sampled, "--sampler", "random", "--trials", 40, "--seed", 1
    )
    for label, database in (("random schedules", sampled), ("default searches", suite_database())):
        [report] = tuner("model", "--db", database).rows
        figures = f"{report['correlation']:.2f}, analytic {report['analytic_correlation']:.2f}"
        print(f"Spearman over {report['stored_trials']} trials of {label}: {figures}", flush=True)


def driver(name: str) -> None:
    """The driver's processor time, start-up included, beside many copies of the suite's trials."""
    shutil.copy(suite_database(), database := empty())
    with closing(sqlite3.connect(database)) as db, db:
        columns = ", ".join(
            row[1] for row in db.execute("PRAGMA table_info(trials)") if row[1] != "id"
        )
        while (
            missing := _STORED_TRIALS - db.execute("SELECT count(*) FROM trials").fetchone()[0]
        ) > 0:
            db.execute(
                f"INSERT INTO trials ({columns}) SELECT {columns} FROM trials LIMIT {missing}"
            )
    tuner("tune", "matmul m=9 n=9 k=9", "--trials", 1, "--db", database)  # The model catches up.
    program = (
        "import sys, time, tuner; tune = tuner.tune; start = time.process_time()\n"
        "trials = tune(sys.argv[1], db=sys.argv[2], trials=300).trials\n"
        "print((time.process_time() - start) / trials * 1e3, trials)"
    )
    for each in (name, "bert_projection"):
        done = run(sys.executable, "-c", program, text_of(each), database)
        milliseconds, trials = map(float, done.output.split())
        figures = f"{milliseconds:.1f} ms a trial, {done.megabytes:.0f} MB"
        print(f"driver on {each}: {figures}; {trials / done.seconds:.1f} trials a second")


PARTS = ("metaschedule", "budgets", "samplers", "correlations", "driver", "plot")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--drawn", "count", default=4, help="How many shapes to draw.")
@click.option("--seed", default=2027, help="For the shapes. Their long searches are kept.")
def main(parts: tuple[str, ...], count: int, seed: int) -> None:
    names = drawn(seed, count)
    steps = (
        against_metaschedule,
        lambda: budgets(names),
        lambda: samplers(names),
        correlations,
        lambda: driver(names[0]),
        plot,
    )
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for part, step in zip(PARTS, steps, strict=True):
            if part in (parts or PARTS):
                step()


if __name__ == "__main__":
    main()
