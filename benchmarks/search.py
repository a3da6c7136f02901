"""How quickly a search finds its kernel, and what the cost model knows.

The workloads are drawn shapes that the estimate was not fitted to. Figures are medians of
three seeds of the sampler, and kernels that are compared are timed again side by side.
"""

import json
import math
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import wait
from contextlib import closing
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from statistics import median

import click

from benchmarks.command import Run, run, tuner
from benchmarks.plots import plot_progress
from benchmarks.race import Arena
from benchmarks.summary import summary
from benchmarks.workloads import (
    BUILD,
    HELD_OUT_SEED,
    METASCHEDULE_PYTHON,
    SUITE,
    drawn,
    held_out,
    metaschedule_folder,
    text_of,
)
from cost_model.analytic.cpu import VERSION
from database import Store
from runners.cpu.harness import Harness
from runners.host.hardware import detect
from runners.sources.c_source import loadable_source
from search_space.notation import parse
from search_space.schedule.schedule import Schedule
from tuner.options.settings import choose_setting, target_of
from tuner.search.proposer import SAMPLERS
from tuner.tuning.job import Job
from tuner.tuning.loop import Progress
from tuner.tuning.run import run as run_job

SEEDS = (1, 2, 3)
_MATCHED = 1.03
"""A kernel has reached a speed if it takes at most this many times as long."""
_MOST_TRIALS = 120
_WORTH_A_RACE = 1.08
_STORED_TRIALS = 100_000

Record = tuple[float, float, str]
"""A trial that beat all before it: seconds since the command's start, its time, its schedule."""


_SCRATCH = tempfile.TemporaryDirectory()
_KEPT = BUILD / f"search-{detect().name}-{VERSION}"
"""Long searches, which hold for as long as the hardware and the cost model's version do."""


def empty() -> Path:
    """A new database, and with it a new cache."""
    os.environ["TUNER_CACHE"] = folder = tempfile.mkdtemp(dir=_SCRATCH.name)
    return Path(folder, "tuning.db")


def records(name: str, *options: object) -> tuple[list[Record], float]:
    """Also the command's wall time."""
    database, found = empty(), []
    done = tuner("tune", text_of(name), "--db", database, *options)
    for row in tuner("trials", 1, "--db", database).rows:
        if row["latency_us"] and (not found or row["latency_us"] / 1e6 < found[-1][1]):
            when = datetime.fromisoformat(row["created"]).timestamp() - done.started
            found.append((when, row["latency_us"] / 1e6, json.dumps(row["schedule"])))
    return found, done.seconds


def seconds_to_match(name: str, seed: int, arena: Arena) -> tuple[float, float] | None:
    """When a trial that matches was stored, and when a command with that budget had ended.

    The first trials of a search do not depend on its budget, so short ones are tried first.
    """
    text, raced = text_of(name), set()
    rival = "benchmarks.peers.metaschedule:ways", text, metaschedule_folder(name)

    def matches(schedule: str) -> bool:
        raced.add(schedule)
        rivals = {"tuned": ("benchmarks.peers.tuned:ways", text, schedule), "MetaSchedule": rival}
        # A close call is decided by a second, longer race.
        for rounds, margin in ((5, 0.9), (21, _MATCHED)):
            seconds = arena.race(rivals, rounds).seconds
            if not margin < (ratio := seconds["tuned"] / seconds["MetaSchedule"]) < 1.1:
                break
        return ratio <= _MATCHED

    for budget in (["--trials", 2], ["--trials", 14], []):
        found, ended = records(name, "--seed", seed, *budget)
        for when, _, schedule in found:
            if schedule not in raced and matches(schedule):
                return when, ended
    return None


def metaschedule_curve(name: str) -> list[tuple[float, float]]:
    """When each of its batches was stored, and the best time in it."""
    return json.loads((metaschedule_folder(name) / "summary.json").read_text())["curve"]


def against_metaschedule() -> None:
    """The times at which each first has the speed of MetaSchedule's winner."""
    print("| Workload | MetaSchedule, s | Ours, s | Our command's end, s |\n|---|---|---|---|")
    ratios = []
    with Arena({"MetaSchedule": METASCHEDULE_PYTHON}) as arena:
        for name in held_out():
            curve = metaschedule_curve(name)
            best = min(seconds for _, seconds in curve)
            theirs = next(when for when, seconds in curve if seconds <= _MATCHED * best)
            runs = [seconds_to_match(name, seed, arena) or (math.inf, math.inf) for seed in SEEDS]
            matched, ended = map(median, zip(*runs, strict=True))
            print(f"| `{name}` | {theirs:.0f} | {matched:.2f} | {ended:.2f} |", flush=True)
            if matched < math.inf:
                ratios.append((theirs / matched, theirs / ended))
    print(f"never matched: {len(held_out()) - len(ratios)}. The others are matched sooner by")
    for label, column in zip(("the trial", "the command"), zip(*ratios, strict=True), strict=True):
        print(f"  {label}: {summary(column, '{:.0f}x')}")


def plot() -> None:
    curves = {}
    for name in held_out()[:3]:
        work, timed = parse(text_of(name)).operations / 1e9, {}
        for sampler in SAMPLERS:
            found, ended = records(name, "--seconds", 6, "--sampler", sampler, "--seed", 1)
            timed[sampler] = [*(record[:2] for record in found), (ended, found[-1][1])]
        theirs = metaschedule_curve(name)
        bests = accumulate((seconds for _, seconds in theirs), min)
        timed["MetaSchedule"] = [(when, s) for (when, _), s in zip(theirs, bests, strict=True)]
        curves[" ".join(name.split()[:4])] = {
            who: [(t, work / s) for t, s in found] for who, found in timed.items()
        }
    plot_progress(curves, BUILD / "progress.svg")


def side_by_side(harness: Harness, schedules: Iterable[Schedule], seconds: float) -> list[float]:
    target = target_of(choose_setting(detect(), "cpu", None))
    builds = [harness.build(loadable_source(harness.workload, each, target)) for each in schedules]
    wait([build.error for build in builds])
    return [outcome.seconds for outcome in harness.race(builds, seconds)]


def schedule_of(done: Run) -> Schedule:
    return Schedule.from_json(json.dumps(done.rows[0]["schedule"]))


def winner(name: str, *options: object) -> Schedule:
    return schedule_of(tuner("tune", text_of(name), "--db", empty(), *options))


def long_search(name: str) -> Schedule:
    """The winner of 1,000 trials, which is kept."""
    if not (path := _KEPT / f"{parse(text_of(name)).key}.json").exists():
        path.write_text(winner(name, "--trials", 1000, "--seed", 0).to_json())
    return Schedule.from_json(path.read_text())


def suite_database() -> Path:
    if not (path := _KEPT / "suite.db").exists():
        tuner("tune", *SUITE.values(), "--db", database := empty())
        shutil.copy(database, path)
    return path


def budgets(names: list[str]) -> None:
    print("| Workload | Default budget | 3 s | Nearest |\n|---|---|---|---|")
    table = []
    for name in names:
        nearest = schedule_of(tuner("best", text_of(name), "--nearest", "--db", suite_database()))
        found = [winner(name, "--seed", s, *b) for b in ([], ["--seconds", 3]) for s in SEEDS]
        entrants = [long_search(name), nearest, *found]
        with Harness(parse(text_of(name))) as harness:
            best, predicted, *times = side_by_side(harness, entrants, 3)
        default, short = median(times[:3]), median(times[3:])
        table.append((best / default, best / short, default / predicted))
        print(f"| `{name}` | {' | '.join(f'{share:.0%}' for share in table[-1])} |", flush=True)
    labels = "default of 1,000 trials", "3 s of 1,000 trials", "nearest of the default"
    for label, shares in zip(labels, zip(*table, strict=True), strict=True):
        print(f"{label}: {summary(shares, '{:.1%}')}")


class _Reached(Exception):
    pass


def trials_to_reach(name: str, harness: Harness, sampler: str, seed: int) -> int:
    """Until a trial comes within 5% of the long search's winner, in a race with it."""
    database, best = empty(), long_search(name)
    [usual] = side_by_side(harness, [best], 0.2)

    def watch(progress: Progress) -> None:
        with Store(database) as store:
            for trial in (record.trial for record in store.newest(*store.tasks(), 1)):
                if (trial.outcome.seconds or math.inf) < _WORTH_A_RACE * usual:
                    theirs, ours = side_by_side(harness, [best, trial.schedule], 0.3)
                    if ours <= 1.05 * theirs:
                        raise _Reached(progress.trials)

    job = Job.plan(text_of(name), trials=_MOST_TRIALS, sampler=sampler, seed=seed)
    try:
        list(run_job(job, database, watch))
    except _Reached as reached:
        return reached.args[0]
    return _MOST_TRIALS


def samplers(names: list[str]) -> None:
    print(f"Trials to get within 5%, at most {_MOST_TRIALS}\n| Workload | {' | '.join(SAMPLERS)} |")
    table = []
    for name in names:
        with Harness(parse(text_of(name))) as harness:
            runs = ([trials_to_reach(name, harness, s, seed) for seed in SEEDS] for s in SAMPLERS)
            table.append(list(map(median, runs)))
        print(f"| `{name}` | {' | '.join(map(str, table[-1]))} |", flush=True)
    for n, other in enumerate(SAMPLERS[1:], 1):
        print(f"fewer trials than {other}: {summary(row[n] / row[0] for row in table)}")


def correlations(names: list[str]) -> None:
    sampled, searched, texts = empty(), empty(), list(map(text_of, names))
    tuner("tune", *texts, "--db", sampled, "--sampler", "random", "--trials", 50, "--seed", 1)
    tuner("tune", *texts, "--db", searched, "--trials", 50, "--seed", 1)
    for label, database in (("random schedules", sampled), ("guided searches", searched)):
        [report] = tuner("model", "--db", database).rows
        figures = f"{report['correlation']:.2f}, analytic {report['analytic_correlation']:.2f}"
        print(f"Spearman over {report['stored_trials']} trials of {label}: {figures}", flush=True)


def driver(name: str) -> None:
    """The driver's processor time, start-up included, beside many copies of the suite's trials."""
    shutil.copy(suite_database(), database := empty())
    tuner("db", "upgrade", "--db", database)
    with closing(sqlite3.connect(database)) as db, db:
        names = [row[1] for row in db.execute("PRAGMA table_info(trials)") if row[1] != "id"]
        copied = ", ".join("hex(randomblob(16))" if name == "source" else name for name in names)
        count = "SELECT count(*) FROM trials"
        while (missing := _STORED_TRIALS - db.execute(count).fetchone()[0]) > 0:
            copies = f"SELECT {copied} FROM trials LIMIT {missing}"
            db.execute(f"INSERT INTO trials ({', '.join(names)}) {copies}")
    tuner("tune", "matmul m=9 n=9 k=9", "--trials", 1, "--db", database)  # The model catches up.
    program = "import time, tuner.cli.app as app; app.main(); print(time.process_time())"
    for each in (name, "bert_projection"):
        arguments = "tune", text_of(each), "--db", database, "--trials", 300, "--json"
        done = run(sys.executable, "-c", program, *arguments)
        result, seconds = done.rows
        figures = f"{1e3 * seconds / result['trials']:.1f} ms a trial, {done.megabytes:.0f} MB"
        print(f"driver on {each}: {figures}; {result['trials'] / done.seconds:.1f} trials a second")


PARTS = ("metaschedule", "budgets", "samplers", "correlations", "driver", "plot")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--drawn", "count", default=4, help="How many shapes to draw.")
@click.option("--seed", default=HELD_OUT_SEED, help="For the shapes. Their long searches are kept.")
def main(parts: tuple[str, ...], count: int, seed: int) -> None:
    names = drawn(seed, count)
    steps = (
        against_metaschedule,
        lambda: budgets(names),
        lambda: samplers(names),
        lambda: correlations(drawn(seed, 3 * count)),
        lambda: driver(names[0]),
        plot,
    )
    _KEPT.mkdir(parents=True, exist_ok=True)
    for part, step in zip(PARTS, steps, strict=True):
        if part in (parts or PARTS):
            step()


if __name__ == "__main__":
    main()
