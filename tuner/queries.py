"""Questions to the database. None of them writes to it."""

import os
from typing import Any

from database import Best, Store, Task
from search_space.errors import NotFoundError
from search_space.notation import parse
from search_space.records import Setting
from search_space.schedule import Schedule
from search_space.workload import Workload
from tuner.results import Result, result_of
from tuner.settings import choose_setting, find_hardware
from tuner.workloads import Arguments, is_single, read_workloads

Location = str | os.PathLike[str] | None


def best(
    workload: Arguments | None = None,
    *,
    target: str | None = None,
    threads: int | None = None,
    hardware: str | None = None,
    db: Location = None,
) -> Any:
    """The best stored `Result` for a workload; a list of them for a folder or a list.

    Without a workload: a list of all on this hardware, narrowed by `target` and `threads` if given.
    Raises `NotFoundError` if a workload has none.
    """
    workloads = None if workload is None else read_workloads(workload)
    with Store(db) as store:
        machine = find_hardware(hardware, store)
        setting = choose_setting(machine, target or "cpu", threads)
        if workload is not None and workloads:
            results = [result_of(w, setting, _find_best(store, w, setting)) for w in workloads]
            return results[0] if is_single(workload) else results
        tasks = [
            task
            for task in store.tasks(machine=machine)
            if (target is None or task.setting.target == setting.target)
            and (threads is None or task.setting.threads == setting.threads)
        ]
        return [result for task in tasks if (result := _stored_result(store, task))]


def look_up(
    workload: Workload,
    *,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    db: Location = None,
) -> tuple[Setting, Schedule]:
    """The setting that the options mean, and the workload's best schedule in it."""
    with Store(db) as store:
        setting = choose_setting(find_hardware(hardware, store), target, threads)
        return setting, _find_best(store, workload, setting).record.trial.schedule


def _find_best(store: Store, workload: Workload, setting: Setting) -> Best:
    """Never answers from another setting, but says which others are stored."""
    stored = {
        task.setting: found
        for task in store.tasks(workload=workload)
        if (found := store.best(task))
    }
    if setting in stored:
        return stored[setting]
    message = f"Nothing is stored for '{workload.name}' on {describe(setting)} in {store.path}."
    others = [
        describe(other)
        + (f" of {other.hardware.name}" if other.hardware != setting.hardware else "")
        for other in stored
    ]
    hint = f"It was tuned for: {'; '.join(others)}." if others else "Tune it first."
    raise NotFoundError(f"{message} {hint}")


def describe(setting: Setting | Result) -> str:
    return f"{setting.target} with {setting.threads} thread{'s' * (setting.threads > 1)}"


def _stored_result(store: Store, task: Task) -> Result | None:
    found = store.best(task)
    return result_of(parse(task.text, name=task.name), task.setting, found) if found else None
