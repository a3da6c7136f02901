"""What the database's trials teach: the stored cost model, and similar workloads' winners."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from cost_model.features import NAMES, VERSION, Features, features
from cost_model.model import LEAST_EXAMPLES, Example, Group, Model, learn
from cost_model.similarity import distance
from database import Store, Task, TrialRecord
from search_space.cpu import INSTRUCTION_SETS
from search_space.errors import InputError
from search_space.notation import parse
from search_space.records import Hardware, Params, Setting
from search_space.schedule import Schedule
from search_space.validation import validate
from search_space.workload import Workload
from tuner.settings import target_of

_MOST_EXAMPLES = 10_000
_MOST_TASKS = 250
_STALE_SHARE = 0.1
"""The model is refreshed once it lacks this many trials for each that it has learnt from."""
_RELATIVES = 4


@dataclass(frozen=True)
class Relative:
    """A tuned workload's name, and the choices that made its winner."""

    name: str
    params: Params


@lru_cache(maxsize=2 * _MOST_TASKS)
def _workload(text: str) -> Workload:
    return parse(text)


def _readable_tasks(store: Store, hardware: Hardware) -> list[Task]:
    """The newest, less any whose notation or target only a later release knows."""
    tasks = []
    for task in store.tasks(machine=hardware)[-_MOST_TASKS:]:
        with suppress(InputError):
            _workload(task.text)
            tasks += [task] * (task.setting.target in INSTRUCTION_SETS)
    return tasks


def _features(
    task: Task, version: int, stored: Features, schedule: Schedule | str
) -> Features | None:
    """Those stored if they are current. None if the schedule cannot be planned here."""
    if version == VERSION and len(stored) == len(NAMES):
        return stored
    try:
        schedule = Schedule.from_json(schedule) if isinstance(schedule, str) else schedule
        return features(validate(_workload(task.text), schedule, target_of(task.setting)))
    except InputError:
        return None


def example_of(task: Task, record: TrialRecord) -> Example | None:
    trial = record.trial
    row = _features(task, trial.feature_version, trial.features, trial.schedule)
    return (row, trial.outcome.seconds) if row else None


def examples(store: Store, hardware: Hardware) -> dict[str, list[Group]]:
    """By workload, the newest trials of each of the newest tasks."""
    tasks = _readable_tasks(store, hardware)
    found: dict[str, list[Group]] = defaultdict(list)
    sizes, room = store.trial_counts(hardware), _MOST_EXAMPLES
    for done, task in enumerate(sorted(tasks, key=lambda task: sizes.get(task.id, 0))):
        groups: dict[str, list[Example]] = defaultdict(list)
        for sample in store.samples(task, room // (len(tasks) - done)):
            room -= 1
            if row := _features(task, sample.feature_version, sample.features, sample.schedule):
                groups[sample.toolchain].append((row, sample.seconds))
        found[task.key] += groups.values()
    return {key: list(groups) for key, groups in found.items() if groups}


def stored_model(store: Store, hardware: Hardware) -> Model | None:
    """None if there is none that this release can use."""
    stored = store.model(hardware)
    return Model.from_json(stored.data) if stored else None


def learn_model(store: Store, hardware: Hardware) -> Model:
    return learn(group for groups in examples(store, hardware).values() for group in groups)


def refreshed_model(store: Store, hardware: Hardware) -> Model:
    """The stored model, which is first trained again if it is missing, damaged or behind."""
    stored = store.model(hardware)
    model = stored and Model.from_json(stored.data)
    new, last = store.trials_after(hardware, stored.last_trial if stored and model else 0)
    if new < max(LEAST_EXAMPLES, _STALE_SHARE * (model.trials if model else 0)):
        return model or Model()
    model = learn_model(store, hardware)
    store.set_model(hardware, model.to_json(), last)
    return model


def relatives(store: Store, workload: Workload, setting: Setting) -> list[Relative]:
    """The most similar tuned workloads on this hardware and target, nearest first."""

    def remoteness(task: Task) -> float:
        return distance(workload, _workload(task.text)) + 4 * (task.setting != setting)

    tasks = (
        t for t in _readable_tasks(store, setting.hardware) if t.setting.target == setting.target
    )
    others = [task for task in tasks if (task.key, task.setting) != (workload.key, setting)]
    found = []
    for task in sorted(others, key=remoteness):
        if (best := store.best(task)) and best.record.trial.params:
            found.append(Relative(task.name, best.record.trial.params))
        if len(found) == _RELATIVES:
            break
    return found
