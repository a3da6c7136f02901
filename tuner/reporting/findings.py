"""What the stored trials show, gathered in time and memory that their number hardly changes."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from database import Store, Task
from database.exporting import without_folders
from database.history import History, Tally, Timed
from runners.backends import backend_of
from search_space.errors import InputError, TunerError
from search_space.lowering import format_loops, lower
from search_space.notation import parse
from search_space.records import Params, Setting, Status
from search_space.workload import Workload
from tuner.extensions import Extensions
from tuner.networks.records import Models, layers_by_model
from tuner.queries import best_served, describe
from tuner.results import Result, result_of
from tuner.settings import is_known, target_of

MOST_LISTED, MOST_DETAILED = 500, 40
_SAMPLED_TRIALS = 12_000
_CODE_CHARACTERS = 4_000_000
_SHOWN_CHOICES, _SHOWN_FAILURES = 6, 30
_LEAST_TRIALS = 8


@dataclass(frozen=True)
class Choice:
    """`share` is what it explains, alone, of the variance of the times' logarithms."""

    name: str
    share: float
    winning: object


@dataclass
class Entry:
    """A task with a winner. The fields with defaults are filled for those shown in detail."""

    number: int
    task: Task
    workload: Workload
    result: Result
    params: Params
    trials: int
    failed: int
    times: list[float | None] = field(default_factory=list)
    timed: list[Timed] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    loops: str = ""
    source: str = ""


@dataclass(frozen=True)
class Failure:
    status: str
    example: str
    trials: int


@dataclass(frozen=True)
class ModelTimes:
    """Each of the `rows` has its count of layers. The `missing` layers have no winner."""

    title: str
    rows: list[tuple[Entry, int]]
    missing: list[str]


@dataclass(frozen=True)
class Findings:
    trials: int
    tasks: int
    entries: list[Entry]
    failures: list[Failure]
    models: list[ModelTimes]


def gather(store: Store, chosen: Sequence[Workload] | None, extensions: Extensions) -> Findings:
    """The most recently tuned tasks are listed, in the order in which they were first tuned."""
    history, spelt = History(store), {workload.key: workload for workload in chosen or ()}
    tasks = {
        t.id: t for t in store.tasks() if is_known(t.setting) and (not chosen or t.key in spelt)
    }
    tallies = [each for each in history.tallies(tasks if chosen else None) if each.task in tasks]
    totals, failed = Counter[int](), Counter[int]()
    for tally in sorted(tallies, key=lambda tally: -tally.last):
        totals[tally.task] += tally.trials
        failed[tally.task] += tally.trials * (tally.status != Status.OK)
    recent, entries = list(totals)[:MOST_LISTED], list[Entry]()
    for task in map(tasks.__getitem__, sorted(recent)):
        with suppress(InputError):  # Only a later release may be able to read it.
            if best := best_served(store, task, extensions):
                workload = spelt.get(task.key) or parse(task.text, name=task.name)
                result, params = result_of(workload, task.setting, best), best.record.trial.params
                counts = totals[task.id], failed[task.id]
                entries.append(Entry(len(entries) + 1, task, workload, result, params, *counts))
    detailed = sorted(entries, key=lambda entry: recent.index(entry.task.id))[:MOST_DETAILED]
    for entry in detailed:
        entry.times = history.times(entry.task)
        entry.timed = history.timed(entry.task, _SAMPLED_TRIALS // len(detailed))
        entry.choices = weigh_choices(entry.timed, entry.params)
        _add_code(entry, extensions, _CODE_CHARACTERS // len(detailed))
    models = _models(store, entries, chosen)
    return Findings(totals.total(), len(totals), entries, _failures(tallies), models)


def weigh_choices(timed: Sequence[Timed], winning: Params) -> list[Choice]:
    """By epsilon squared, which gives nothing for merely having many values."""
    logs = [math.log(each.seconds) for each in timed]
    if len(logs) < _LEAST_TRIALS or not (variance := statistics.pvariance(logs) * len(logs)):
        return []
    groups: dict[str, dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    for each, log in zip(timed, logs, strict=True):
        for name, value in each.params.items():
            groups[name][value].append(log)
    found = []
    for name, by_value in groups.items():
        own = [log for logs_of_value in by_value.values() for log in logs_of_value]
        if 1 < len(by_value) < len(own):
            within = sum(map(_squares, by_value.values()))
            explained = _squares(own) - within * (len(own) - 1) / (len(own) - len(by_value))
            found.append(Choice(name, explained / variance, winning.get(name, "-")))
    return sorted((c for c in found if c.share >= 0.01), key=lambda c: -c.share)[:_SHOWN_CHOICES]


def _squares(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _add_code(entry: Entry, extensions: Extensions, most: int) -> None:
    workload, schedule = entry.workload, entry.result.schedule
    try:
        target = extensions.apply(target_of(entry.task.setting), require=False)
        entry.loops = format_loops(lower(workload, schedule, target, expand=False), tiles=False)
        backend = backend_of(target)
        # An array's stream can have millions of commands, so the C that issues them is shown.
        is_array = bool(target.design)
        entry.source = (
            backend.standalone(workload, schedule, target, "kernel").source
            if is_array
            else backend.readable(workload, schedule, target)
        )
    except TunerError as error:
        entry.loops = entry.source = str(error)
    if len(entry.source) > most:
        entry.source = f"{entry.source[:most]}\n... For the rest: tuner show WORKLOAD --as source"


def _failures(tallies: Iterable[Tally]) -> list[Failure]:
    """Reasons that differ only in their numbers are one."""
    kinds: dict[tuple[str, str], Failure] = {}
    for tally in (each for each in tallies if each.status != Status.OK):
        example = without_folders(tally.reason or "")[:300]
        kind = tally.status, re.sub(r"[-\d.]+|nan|inf", "", example.partition("\n")[0])
        known = kinds.get(kind, Failure(tally.status, example, 0))
        kinds[kind] = replace(known, trials=known.trials + tally.trials)
    return sorted(kinds.values(), key=lambda failure: -failure.trials)[:_SHOWN_FAILURES]


def _models(
    store: Store, entries: Sequence[Entry], chosen: Sequence[Workload] | None
) -> list[ModelTimes]:
    """Those that are chosen; or else those of jobs, at each of their sizes."""
    by_setting: dict[Setting, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        by_setting[entry.task.setting][entry.task.key] = entry
    known = list(layers_by_model(chosen or ()).items())
    for job in () if chosen else store.queue.jobs():
        with suppress(msgspec.ValidationError):
            own = msgspec.convert(job.options.get("models", {}), Models).items()
            known = [*(each for each in known if each not in own), *own][-MOST_DETAILED:]
    return [
        ModelTimes(
            f"{name}, on {describe(setting)}",
            [(found[key], len(names)) for key, names in layers.items() if key in found],
            [name for key, names in layers.items() if key not in found for name in names],
        )
        for name, layers in known
        for setting, found in by_setting.items()
        if layers.keys() & found.keys()
    ]
