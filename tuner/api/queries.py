"""Looking up the best stored schedules, and loading them. Nothing here writes to the database."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from database import Best, Location, Store, Task
from runners.backends import DEFAULT_TARGET, backend_named, backend_of
from runners.host.hardware import usable_cores
from search_space.errors import InputError, NotFoundError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.notation import parse
from search_space.records import Hardware, Setting
from tuner.options.extensions import Extensions, Plugins
from tuner.options.settings import choose_setting, find_hardware, spec_of, target_of
from tuner.results import Result, result_of
from tuner.workloads import Argument, Arguments, Sizes, is_single, read_workload, read_workloads

if TYPE_CHECKING:
    from runners.runtime.kernel import Kernel
    from search_space.target import Target


@dataclass(frozen=True)
class Answer:
    """A workload's result, with the setting and the plugins that the query's options meant."""

    workload: Workload
    setting: Setting
    extensions: Extensions
    result: Result

    @cached_property
    def target(self) -> Target:
        return self.extensions.apply(target_of(self.setting), require=False)

    def kernel(self) -> Kernel:
        """The result as a kernel that has passed the full check."""
        backend = backend_of(self.setting.hardware)
        backend.require_runnable(self.setting)
        return backend.checked_kernel(self.workload, self.result.schedule, self.target)


@dataclass(frozen=True)
class Query:
    """The options that pick a stored result, which `best`, `load` and `export` share."""

    target: str = DEFAULT_TARGET
    threads: int | None = None
    hardware: str | None = None
    intrinsic: str | Intrinsic | None = None
    plugin: Plugins = None
    nearest: bool = False
    db: Location = None

    def answers(self, workloads: Sequence[Workload]) -> list[Answer]:
        """One for each workload. Raises `NotFoundError` if one has none."""
        extensions = Extensions.gather(self.plugin, self.intrinsic)
        with Store(self.db) as store:
            hardware = find_hardware(self.hardware, store, self.target)
            asked = choose_setting(hardware, self.target, self.threads)
            return [self._answer(store, workload, asked, extensions) for workload in workloads]

    def _answer(
        self, store: Store, workload: Workload, asked: Setting, extensions: Extensions
    ) -> Answer:
        tasks, setting = store.tasks(workload=workload), asked
        if not self.threads and self.hardware:
            setting = _as_tuned(store, asked, tasks)
        elif not self.threads:
            setting = _or_unlimited(asked, tasks)
        spec = extensions.apply(spec_of(setting), require=False)
        try:
            stored = _find_best(store, workload, tasks, setting, extensions)
            if not self.nearest or spec.serves(stored.record.trial.schedule.variant):
                return Answer(workload, setting, extensions, result_of(workload, setting, stored))
        except NotFoundError:
            if not self.nearest:
                raise
        from tuner.search.history.kept_predictions import predicted

        result = predicted(store, workload, setting, extensions.apply(target_of(setting)))
        return Answer(workload, setting, extensions, result)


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
    name = DEFAULT_TARGET if target is None else target
    query = Query(name, threads, hardware, intrinsic, plugin, nearest, db)
    if workload is None:
        return _all_results(query, any_target=target is None)
    results = [answer.result for answer in query.answers(read_workloads(workload, dim))]
    return results[0] if is_single(workload) else results


def load(
    workload: Argument,
    *,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    nearest: bool = False,
    db: Location = None,
) -> Kernel:
    """The best stored kernel. One that uses a plugin's intrinsic needs that plugin.

    With `nearest`, an untuned workload gets a predicted one, which is checked like any other.
    """
    query = Query(target, threads, hardware, intrinsic, plugin, nearest, db)
    return query.answers([read_workload(workload)])[0].kernel()


def _all_results(query: Query, any_target: bool) -> list[Result]:
    """The winner of every task that the query's options allow."""
    if query.nearest:
        raise InputError("A prediction is for a workload. Name one, or leave out nearest.")
    extensions, target = Extensions.gather(query.plugin, query.intrinsic), query.target
    with Store(query.db) as store:
        machine = find_hardware(query.hardware, store, target or DEFAULT_TARGET)
        setting = choose_setting(machine, target or DEFAULT_TARGET, query.threads)
        is_named = query.hardware or (target and not any_target)
        return [
            result_of(parse(task.text, name=task.name), task.setting, found)
            for task in store.tasks(machine=machine if is_named else None)
            if (task.setting.hardware == machine or _is_here(task.setting.hardware))
            and (any_target or task.setting.target == setting.target)
            and (query.threads is None or task.setting.threads == setting.threads)
            and (found := best_served(store, task, extensions))
        ]


def _is_here(hardware: Hardware) -> bool:
    """Whether this machine has the hardware, or can simulate it."""
    backend = backend_of(hardware)
    return backend.is_simulated or hardware in backend.available_hardware()


def best_served(store: Store, task: Task, extensions: Extensions) -> Best | None:
    """The best that can be built with the plugins at hand; failing that, one that needs another.

    A schedule whose intrinsic has changed since is never an answer.
    """
    spec = extensions.apply(spec_of(task.setting), require=False)
    serves = replace(spec, required=extensions.required).serves
    return store.best(task, serves) or store.best(task, partial(serves, missing=True))


def _as_tuned(store: Store, asked: Setting, tasks: list[Task]) -> Setting:
    """The setting with the most threads tuned on named hardware, whose cores are not known here."""

    def most(known: list[Task]) -> Setting | None:
        alike = (t for t in known if replace(t.setting, threads=asked.threads) == asked)
        ranked = sorted(alike, key=lambda task: -task.setting.threads)
        return next((task.setting for task in ranked if store.best(task)), None)

    return most(tasks) or most(store.tasks(machine=asked.hardware)) or asked


def _or_unlimited(asked: Setting, tasks: list[Task]) -> Setting:
    """The setting, or if it is untuned that of all cores, whose kernels run under OpenMP limits."""
    tuned = [task.setting for task in tasks]
    if asked in tuned:
        return asked
    unlimited = replace(asked, threads=usable_cores())
    return unlimited if unlimited in tuned else asked


def _find_best(
    store: Store, workload: Workload, tasks: list[Task], setting: Setting, extensions: Extensions
) -> Best:
    """The winner in exactly this setting. If there is none, the error says what else is stored."""
    for task in tasks:
        if task.setting == setting and (found := best_served(store, task, extensions)):
            return found
    stored = [task.setting for task in tasks if store.best(task)]
    through = f" through '{extensions.required}'" if extensions.required else ""
    wanted = f"'{workload.name}' on {describe(setting)}{through}"
    others = "; ".join(
        describe(each) + ("" if each.hardware == setting.hardware else f" of {each.hardware.name}")
        for each in stored
    )
    hint = f"It was tuned for: {others}." if others else "Tune it, or ask for the nearest."
    if setting in stored:
        hint = "It was tuned with other intrinsics, or with ones that have changed since."
    raise NotFoundError(f"Nothing is stored for {wanted} in {store.name}. {hint}")


def describe(setting: Setting | Result) -> str:
    """A target, with its threads or its design, as messages show it."""
    if isinstance(setting, Result):
        design = setting.design
    else:
        design = backend_of(setting.hardware).design(setting.hardware)
    return backend_named(setting.target).label(setting.target, setting.threads, design)
