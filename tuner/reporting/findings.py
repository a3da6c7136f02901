"""What the stored trials show, gathered in time and memory that their number hardly changes."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from database import Store, Task
from database.exchange.exporting import without_folders
from database.history import History, Tally, Timed
from database.records import JobState
from runners.backends import Roofs, backend_of
from search_space.errors import InputError, TunerError
from search_space.ir.workload import Workload
from search_space.lowering.text import format_loops
from search_space.notation import parse
from search_space.records import Params, Setting, Status
from search_space.target import lower
from tuner.api.queries import best_served, describe
from tuner.models.records import Layers, Models, layers_by_model
from tuner.options.extensions import Extensions
from tuner.options.settings import is_known, target_of
from tuner.results import Result, result_of

MOST_LISTED, MOST_DETAILED = 500, 40
_SAMPLED_TRIALS = 12_000
_CODE_CHARACTERS = 4_000_000
_SHOWN_CHOICES, _SHOWN_FAILURES = 6, 30
_LEAST_TRIALS = 8
_NOT_MEASURED = (
    "This hardware was not at hand to measure, so the roofs are the most that a winner reached."
)


@dataclass(frozen=True)
class Choice:
    """A template's choice, with the `share` of the variance of log times that it alone explains."""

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
    """One way in which trials failed."""

    status: str
    example: str
    trials: int


@dataclass(frozen=True)
class ModelTimes:
    """A model's layers in one setting, each of the `rows` with its count.

    The `missing` layers have no winner. Unless the model `is_tuned`, its rows are only the layers
    that it shares with others.
    """

    title: str
    rows: list[tuple[Entry, int]]
    missing: list[str]
    is_tuned: bool = True


@dataclass(frozen=True)
class Findings:
    """All that a report shows."""

    trials: int
    tasks: int
    entries: list[Entry]
    failures: list[Failure]
    models: list[ModelTimes]


class _TunedModel(NamedTuple):
    name: str
    layers: Layers
    setting: Setting


class _JobOptions(msgspec.Struct):
    """What a job's stored options say of its models, and of where it ran."""

    hardware: str
    target: str
    threads: int
    models: Models


def gather(store: Store, chosen: Sequence[Workload] | None, extensions: Extensions) -> Findings:
    """The findings for the most recently tuned tasks, in the order of their first tuning."""
    history, spelt = History(store), {workload.key: workload for workload in chosen or ()}
    tasks = {
        t.id: t for t in store.tasks() if is_known(t.setting) and (not chosen or t.key in spelt)
    }
    tallies = [each for each in history.tallies(tasks if chosen else None) if each.task in tasks]
    totals, failed = Counter[int](), Counter[int]()
    for tally in sorted(tallies, key=lambda tally: -tally.last):
        totals[tally.task] += tally.trials
        if tally.status != Status.OK:
            failed[tally.task] += tally.trials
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


def intensity(workload: Workload) -> float:
    """Operations for each byte of its inputs and outputs."""
    return workload.operations / sum(t.nbytes for t in (*workload.inputs, *workload.outputs))


def roofs_of(setting: Setting, entries: Sequence[Entry]) -> Roofs:
    """The hardware's own limits if they can be had here, or else the winners' best figures."""
    typed = [(str(e.workload.inputs[0].dtype), e) for e in entries if e.workload.inputs]
    with suppress(TunerError):
        workloads = {dtype: entry.workload for dtype, entry in typed}
        if roofs := backend_of(setting.hardware).roofs(setting, workloads):
            # A shared machine's speed drifts, so a faster winner raises its type's peak.
            rates = {
                name: max([peak, *(e.result.gflops for dtype, e in typed if dtype == name)])
                for name, peak in roofs.rates.items()
            }
            return replace(roofs, rates=rates)
    rate = max(entry.result.gflops for entry in entries)
    bandwidth = max(entry.result.gflops / intensity(entry.workload) for entry in entries)
    return Roofs({"best seen": rate}, {"best seen": bandwidth}, _NOT_MEASURED)


def weigh_choices(timed: Sequence[Timed], winning: Params) -> list[Choice]:
    """The choices that matter most, by epsilon squared, which does not reward many values."""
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
        entry.source = backend_of(target).listing(workload, schedule, target)
    except TunerError as error:
        entry.loops = entry.source = str(error)
    if len(entry.source) > most:
        entry.source = f"{entry.source[:most]}\n... For the rest: tuner show WORKLOAD --as source"


def _failures(tallies: Iterable[Tally]) -> list[Failure]:
    """The commonest failures. Reasons that differ only in their numbers count as one."""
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
    """The chosen models, or else those of jobs, in the settings in which they were tuned.

    A chosen model counts as tuned wherever all its layers have winners.
    """
    by_setting: dict[Setting, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        by_setting[entry.task.setting][entry.task.key] = entry
    tuned = _tuned_models(store, by_setting)
    if not chosen:
        return [_times(*each, by_setting[each.setting]) for each in tuned[-MOST_DETAILED:]]
    shown = []
    for name, layers in layers_by_model(chosen).items():
        by_jobs = {each.setting for each in tuned if each.layers.keys() == layers.keys()}
        complete = {s for s, found in by_setting.items() if layers.keys() <= found.keys()}
        own = [setting for setting in by_setting if setting in by_jobs | complete]
        shown += [
            replace(_times(name, layers, setting, by_setting[setting]), is_tuned=bool(own))
            for setting in own or by_setting
        ]
    return [model for model in shown if model.rows]


def _tuned_models(store: Store, by_setting: dict[Setting, dict[str, Entry]]) -> list[_TunedModel]:
    """The models of jobs that have run and left a winner, with the most recent last."""
    settings = {(s.hardware.name, s.target, s.threads): s for s in by_setting}
    tuned: list[_TunedModel] = []
    for job in store.queue.jobs():
        with suppress(msgspec.ValidationError):
            options = msgspec.convert(job.options, _JobOptions)
            setting = settings.get((options.hardware, options.target, options.threads))
            if setting and (job.trials or job.state is JobState.DONE):
                own = [
                    _TunedModel(name, layers, setting)
                    for name, layers in options.models.items()
                    if layers.keys() & by_setting[setting].keys()
                ]
                tuned = [*(each for each in tuned if each not in own), *own]
    return tuned


def _times(name: str, layers: Layers, setting: Setting, found: dict[str, Entry]) -> ModelTimes:
    return ModelTimes(
        f"{name}, on {describe(setting)}",
        [(found[key], len(names)) for key, names in layers.items() if key in found],
        [layer for key, names in layers.items() if key not in found for layer in names],
    )
