"""Questions to the database. None of them writes to it."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from database import Best, Store, Task
from search_space.errors import NotFoundError
from search_space.intrinsic import Intrinsic
from search_space.notation import parse
from search_space.records import Setting
from search_space.schedule import Schedule
from search_space.target import Target
from search_space.workload import Workload
from tuner.extensions import Extensions, Plugins
from tuner.results import Result, result_of
from tuner.settings import choose_setting, find_hardware, target_of
from tuner.workloads import Arguments, is_single, read_workloads

Location = str | os.PathLike[str] | None


def best(
    workload: Arguments | None = None,
    *,
    target: str | None = None,
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    db: Location = None,
) -> Any:
    """The best stored `Result` for a workload; a list of them for a folder or a list.

    Without a workload: a list of all on this hardware, narrowed by `target` and `threads` if given.
    Raises `NotFoundError` if a workload has none.
    """
    workloads = None if workload is None else read_workloads(workload)
    extensions = Extensions.gather(plugin, intrinsic)
    with Store(db) as store:
        machine = find_hardware(hardware, store)
        setting = choose_setting(machine, target or "cpu", threads)
        if workload is not None and workloads:
            results = [
                result_of(w, setting, _find_best(store, w, setting, extensions)) for w in workloads
            ]
            return results[0] if is_single(workload) else results
        return [
            result_of(parse(task.text, name=task.name), task.setting, found)
            for task in store.tasks(machine=machine)
            if (target is None or task.setting.target == setting.target)
            and (threads is None or task.setting.threads == setting.threads)
            and (found := _best_served(store, task, extensions))
        ]


def look_up(
    workload: Workload,
    *,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    db: Location = None,
) -> tuple[Setting, Target, Schedule]:
    """What the options mean, and the workload's best schedule under them."""
    extensions = Extensions.gather(plugin, intrinsic)
    with Store(db) as store:
        setting = choose_setting(find_hardware(hardware, store), target, threads)
        schedule = _find_best(store, workload, setting, extensions).record.trial.schedule
    return setting, extensions.apply(target_of(setting), require=False), schedule


def _best_served(store: Store, task: Task, extensions: Extensions) -> Best | None:
    """The best that can be built with the plugins at hand; failing that, one that needs another.

    A schedule whose intrinsic has changed since is never an answer.
    """
    target = replace(
        extensions.apply(target_of(task.setting), require=False), required=extensions.required
    )
    return store.best(task, target.serves) or store.best(task, partial(target.serves, missing=True))


def _find_best(store: Store, workload: Workload, setting: Setting, extensions: Extensions) -> Best:
    """Never answers from another setting, but says what else is stored."""
    stored = {task.setting: task for task in store.tasks(workload=workload) if store.best(task)}
    if setting in stored and (found := _best_served(store, stored[setting], extensions)):
        return found
    through = f" through '{extensions.required}'" if extensions.required else ""
    message = (
        f"Nothing is stored for '{workload.name}' on {describe(setting)}{through} in {store.path}."
    )
    others = [
        describe(other)
        + (f" of {other.hardware.name}" if other.hardware != setting.hardware else "")
        for other in stored
    ]
    hint = f"It was tuned for: {'; '.join(others)}." if others else "Tune it first."
    if setting in stored:
        hint = "It was tuned with other intrinsics, or with ones that have changed since."
    raise NotFoundError(f"{message} {hint}")


def describe(setting: Setting | Result) -> str:
    return f"{setting.target} with {setting.threads} thread{'s' * (setting.threads > 1)}"
