"""Questions to the database. None of them writes to it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from database import Best, Location, Store, Task
from runners.cuda.hardware import cards
from runners.host.hardware import usable_cores
from runners.simulator.description import differences
from search_space.errors import InputError, NotFoundError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.notation import parse
from search_space.records import SIMULATED, Hardware, Setting
from search_space.target import Target
from search_space.targets.systolic.description import CUSTOM
from tuner.options.extensions import Extensions, Plugins
from tuner.options.settings import choose_setting, find_hardware, target_of
from tuner.results import Result, result_of
from tuner.workloads import Arguments, Sizes, is_single, read_workloads


@dataclass(frozen=True)
class Answer:
    """A result, with what the query's options mean."""

    setting: Setting
    target: Target
    result: Result


def best(
    workload: Arguments | None = None,
    *,
    dim: Sizes = None,
    target: str | None = None,
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    nearest: bool = False,
    db: Location = None,
) -> Any:
    """The best stored `Result` for a workload; a list of them for a folder, a model or a list.

    Without a workload: a list of all on this hardware and on simulators, narrowed by the options.
    Raises `NotFoundError` if a workload has none; with `nearest`, it gets a prediction instead.
    """
    if workload is None:
        if nearest:
            raise InputError("A prediction is for a workload. Name one, or leave out nearest.")
        return _all_results(target, threads, hardware, Extensions.gather(plugin, intrinsic), db)
    found = answers(
        read_workloads(workload, dim),
        target="cpu" if target is None else target,
        threads=threads,
        hardware=hardware,
        intrinsic=intrinsic,
        plugin=plugin,
        nearest=nearest,
        db=db,
    )
    results = [answer.result for answer in found]
    return results[0] if is_single(workload) else results


def answers(
    workloads: Sequence[Workload],
    *,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    nearest: bool = False,
    db: Location = None,
) -> list[Answer]:
    extensions, found = Extensions.gather(plugin, intrinsic), []
    with Store(db) as store:
        asked = choose_setting(find_hardware(hardware, store, target), target, threads)
        for workload in workloads:
            tasks = store.tasks(workload=workload)
            setting = asked
            if not threads:
                setting = (
                    _as_tuned(store, asked, tasks) if hardware else _or_unlimited(asked, tasks)
                )
            machine = extensions.apply(target_of(setting), require=False)
            try:
                stored = _find_best(store, workload, tasks, setting, extensions)
            except NotFoundError:
                if not nearest:
                    raise
                stored = None
            if stored and (not nearest or machine.serves(stored.record.trial.schedule.variant)):
                result = result_of(workload, setting, stored)
            else:
                from tuner.search.kept_predictions import predicted

                result = predicted(store, workload, setting, extensions.apply(machine))
            found.append(Answer(setting, machine, result))
    return found


def _all_results(
    target: str | None,
    threads: int | None,
    hardware: str | None,
    extensions: Extensions,
    db: Location,
) -> list[Result]:
    with Store(db) as store:
        machine = find_hardware(hardware, store, target or "cpu")
        setting = choose_setting(machine, target or "cpu", threads)
        return [
            result_of(parse(task.text, name=task.name), task.setting, found)
            for task in store.tasks(machine=setting.hardware if target or hardware else None)
            if (task.setting.hardware == machine or _is_here(task.setting.hardware))
            and (target is None or task.setting.target == setting.target)
            and (threads is None or task.setting.threads == setting.threads)
            and (found := best_served(store, task, extensions))
        ]


def _is_here(hardware: Hardware) -> bool:
    """Whether it is a simulator, or one of this machine's GPUs."""
    with suppress(InputError):
        if hardware.kind == "cuda":
            return hardware in (card.hardware for card in cards())
    return hardware.kind == SIMULATED


def best_served(store: Store, task: Task, extensions: Extensions) -> Best | None:
    """The best that can be built with the plugins at hand; failing that, one that needs another.

    A schedule whose intrinsic has changed since is never an answer.
    """
    target = replace(
        extensions.apply(target_of(task.setting), require=False), required=extensions.required
    )
    return store.best(task, target.serves) or store.best(task, partial(target.serves, missing=True))


def _as_tuned(store: Store, asked: Setting, tasks: list[Task]) -> Setting:
    """This machine's cores say nothing of named hardware, so the most threads tuned there count."""

    def most(known: list[Task]) -> Setting | None:
        alike = (t for t in known if replace(t.setting, threads=asked.threads) == asked)
        ranked = sorted(alike, key=lambda task: -task.setting.threads)
        return next((task.setting for task in ranked if store.best(task)), None)

    return most(tasks) or most(store.tasks(machine=asked.hardware)) or asked


def _or_unlimited(asked: Setting, tasks: list[Task]) -> Setting:
    """A kernel for all the cores still runs where OpenMP's settings allow fewer threads."""
    tuned = [task.setting for task in tasks]
    if asked in tuned:
        return asked
    unlimited = replace(asked, threads=usable_cores())
    return unlimited if unlimited in tuned else asked


def _find_best(
    store: Store, workload: Workload, tasks: list[Task], setting: Setting, extensions: Extensions
) -> Best:
    """Never answers from another setting, but says what else is stored."""
    for task in tasks:
        if task.setting == setting and (found := best_served(store, task, extensions)):
            return found
    stored = [task.setting for task in tasks if store.best(task)]
    through = f" through '{extensions.required}'" if extensions.required else ""
    message = (
        f"Nothing is stored for '{workload.name}' on {describe(setting)}{through} in {store.name}."
    )
    others = [
        describe(other)
        + (f" of {other.hardware.name}" if other.hardware != setting.hardware else "")
        for other in stored
    ]
    hint = (
        f"It was tuned for: {'; '.join(others)}." if others else "Tune it, or ask for the nearest."
    )
    if setting in stored:
        hint = "It was tuned with other intrinsics, or with ones that have changed since."
    raise NotFoundError(f"{message} {hint}")


def describe(setting: Setting | Result) -> str:
    if setting.target == CUSTOM:
        keys = setting.design if isinstance(setting, Result) else differences(setting.hardware)
        return f"{CUSTOM} ({keys})"
    if not setting.target.startswith("cpu"):
        return setting.target
    return f"{setting.target} with {setting.threads} thread{'s' * (setting.threads > 1)}"
