"""What the database's trials teach: the stored cost model, and similar workloads' winners."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from cost_model.analytic.kinds import Features, feature_set, features
from cost_model.learned.model import LEAST_EXAMPLES, Example, Group, Model, learn
from cost_model.similarity import distance
from database import Store, Task, TrialRecord
from runners.host.turns import machine_turn
from search_space.errors import InputError
from search_space.ir.workload import Workload
from search_space.notation import parse
from search_space.records import Hardware, Params, Setting
from search_space.schedule.schedule import Schedule
from search_space.target import validate
from tuner.options.settings import is_known, target_of

_MOST_EXAMPLES = 10_000
_MOST_RENEWED = 1000
"""Of trials with old features, as many as one training works out afresh. A job then stores them."""
_LEARNT_TASKS = 250
_COMPARED_TASKS = 1000
_STALE_SHARE = 0.1
"""The model is refreshed once it lacks this many trials for each that it has learnt from."""
_RELATIVES = 4
_OTHER_THREADS = 4
"""The distance that is added for a workload tuned with another number of threads."""


@dataclass(frozen=True)
class Relative:
    """A tuned workload's name, and the choices that made its winner."""

    name: str
    params: Params


@lru_cache(maxsize=_COMPARED_TASKS)
def _workload(text: str) -> Workload | None:
    """The parsed workload, or None if only a later release knows its notation."""
    with suppress(InputError):
        return parse(text)
    return None


def _recent_tasks(store: Store, hardware: Hardware) -> dict[Task, int]:
    """The tasks that have trials, each with how many, the most recently tuned first."""
    tasks = {task.id: task for task in store.tasks(machine=hardware)}
    counted = ((tasks.get(number), count) for number, count in store.trial_counts(hardware).items())
    return {task: n for task, n in counted if task and is_known(task.setting)}


def _is_current(task: Task, version: int, row: Features) -> bool:
    current = feature_set(task.setting.hardware)
    return version == current.version and len(row) == len(current.names)


def _renewed(task: Task, schedule: Schedule | str) -> Features | None:
    """A trial's features, worked out afresh. None if it cannot be planned, as without a plugin."""
    with suppress(InputError):
        schedule = Schedule.from_json(schedule) if isinstance(schedule, str) else schedule
        if workload := _workload(task.text):
            return features(validate(workload, schedule, target_of(task.setting)))
    return None


def example_of(task: Task, record: TrialRecord) -> Example | None:
    """A stored trial as a training example, if its features can be had."""
    trial = record.trial
    is_current = _is_current(task, trial.feature_version, trial.features)
    row = trial.features if is_current else _renewed(task, trial.schedule)
    return (row, trial.outcome.seconds) if row else None


def examples(
    store: Store, hardware: Hardware, renewed: dict[int, Features] | None = None
) -> dict[str, list[Group]]:
    """By workload, the newest trials of the most recent tasks.

    Features that had to be worked out afresh go into `renewed`, by trial.
    """
    sizes = dict(islice(_recent_tasks(store, hardware).items(), _LEARNT_TASKS))
    renewed, room = {} if renewed is None else renewed, _MOST_EXAMPLES
    found: dict[str, list[Group]] = defaultdict(list)
    for done, task in enumerate(sorted(sizes, key=sizes.__getitem__)):
        groups: dict[str, list[Example]] = defaultdict(list)
        allowance = (_MOST_RENEWED - len(renewed)) // (len(sizes) - done)
        for sample in store.samples(task, room // (len(sizes) - done)):
            if not _is_current(task, sample.feature_version, sample.features):
                allowance -= 1
                if allowance < 0 or not (row := _renewed(task, sample.schedule)):
                    continue
                renewed[sample.id] = row
            room -= 1
            row = renewed.get(sample.id, sample.features)
            groups[sample.toolchain].append((row, sample.seconds))
        found[task.key] += groups.values()
    return {key: groups for key, groups in found.items() if groups}


def _learn(by_workload: dict[str, list[Group]]) -> Model:
    return learn(group for groups in by_workload.values() for group in groups)


def stored_model(store: Store, hardware: Hardware) -> Model | None:
    """The database's model, or None if it has none that this release can use."""
    stored = store.model(hardware)
    return Model.from_json(stored.data, feature_set(hardware)) if stored else None


def current_model(store: Store, hardware: Hardware) -> Model:
    """For a query: the stored model, or else one that is trained now and not stored."""
    if model := stored_model(store, hardware):
        return model
    if not store.trial_counts(hardware):
        return Model()
    with machine_turn():
        return _learn(examples(store, hardware))


def refreshed_model(store: Store, hardware: Hardware) -> Model:
    """The stored model, which is first trained again if it is missing, damaged or behind.

    The caller holds the machine's turn.
    """
    stored = store.model(hardware)
    model = Model.from_json(stored.data, feature_set(hardware)) if stored else None
    new, last = store.trials_after(hardware, stored.last_trial if stored and model else 0)
    if new < max(LEAST_EXAMPLES, _STALE_SHARE * (model.trials if model else 0)):
        return model or Model()
    renewed: dict[int, Features] = {}
    model = _learn(examples(store, hardware, renewed))
    if renewed:
        store.set_features(feature_set(hardware).version, renewed)
    store.set_model(hardware, model.to_json(feature_set(hardware)), last)
    return model


def relatives(store: Store, workload: Workload, setting: Setting) -> list[Relative]:
    """The most similar tuned workloads on this hardware and target, nearest first."""
    recent = _recent_tasks(store, setting.hardware)
    tasks = (task for task in recent if task.setting.target == setting.target)
    distances = {
        task: distance(workload, other) + (0 if task.setting == setting else _OTHER_THREADS)
        for task in islice(tasks, _COMPARED_TASKS)
        if (task.key, task.setting) != (workload.key, setting) and (other := _workload(task.text))
    }
    near = sorted((t for t, d in distances.items() if d < math.inf), key=distances.__getitem__)
    winners = ((task, store.best(task)) for task in near)
    found = (Relative(task.name, best.record.trial.params) for task, best in winners if best)
    return list(islice((relative for relative in found if relative.params), _RELATIVES))
