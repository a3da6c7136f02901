"""A job: its options are checked, then each of its workloads is searched in turn."""

import math
import random
import secrets
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypedDict, Unpack

from database import Store
from runners.cpu.hardware import detect
from runners.verification import verify
from runners.worker import Worker, check_size
from search_space.errors import InputError, NotFoundError, suggest
from search_space.intrinsic import Intrinsic
from search_space.records import Setting
from search_space.target import Target
from search_space.templates import TEMPLATES, Template
from search_space.templates.adapting import require_fit
from search_space.workload import Workload
from tuner.drivers import running_job
from tuner.extensions import Extensions, Plugins
from tuner.queries import Location
from tuner.results import TuneResult, result_of
from tuner.search.budget import Budget
from tuner.search.loop import Progress, Search
from tuner.search.proposer import SAMPLERS
from tuner.search.space import Space
from tuner.settings import choose_setting, require_measurable, target_of, whole_number
from tuner.workloads import Arguments, is_single, read_workloads

_PROBED_POINTS = 4


class TuneOptions(TypedDict, total=False):
    seconds: float | None
    trials: int | None
    seed: int | None
    sampler: str
    template: str | Template | None
    intrinsic: str | Intrinsic | None
    plugin: Plugins
    target: str
    threads: int | None


def tune(workload: Arguments, *, db: Location = None, **options: Unpack[TuneOptions]) -> Any:
    """Searches for a workload's fastest kernel, and stores every trial.

    The options are those of `tuner tune`. `seconds` and `trials` are for each workload; with
    neither, a search stops when gains stop, within 30 s. `template`, `intrinsic` and `plugin` may
    be the objects themselves. Returns a `Result`; a list of them for a folder or a list.
    Raises `NotFoundError`, after all workloads have had their turn, if no candidate worked for one.
    """
    results = list(Job.plan(workload, **options).run(db))
    return results[0] if is_single(workload) else results


def verify_intrinsics(target: Target, names: Iterable[str]) -> None:
    for name in names:
        if not target.intrinsics[name].built_in:
            verify(target.intrinsics[name], target)


@dataclass(frozen=True)
class Job:
    workloads: list[Workload]
    setting: Setting
    target: Target
    seconds: float | None
    trials: int | None
    seed: int
    sampler: str
    template: Template

    @staticmethod
    def plan(
        arguments: Arguments,
        *,
        seconds: float | None = None,
        trials: int | None = None,
        seed: int | None = None,
        sampler: str = "model",
        template: str | Template | None = None,
        intrinsic: str | Intrinsic | None = None,
        plugin: Plugins = None,
        target: str = "cpu",
        threads: int | None = None,
    ) -> "Job":
        """Raises `InputError` for anything wrong, before the database is touched."""
        workloads = read_workloads(arguments)
        for workload in workloads:
            check_size(workload)
        setting = choose_setting(detect(), target, threads)
        require_measurable(setting)
        if seconds is not None and not (
            isinstance(seconds, Real) and 0 < float(seconds) < math.inf
        ):
            raise InputError(f"seconds must be a number above 0, not {seconds!r}.")
        if sampler not in SAMPLERS:
            raise InputError(f"There is no sampler '{sampler}'. {suggest(str(sampler), SAMPLERS)}")
        extensions = Extensions.gather(plugin, intrinsic)
        templates = TEMPLATES | extensions.templates
        template = TEMPLATES["tiled"] if template is None else template
        if not callable(template) and template not in templates:
            raise InputError(
                f"There is no template '{template}'. {suggest(str(template), templates)}"
            )
        job = Job(
            workloads,
            setting,
            extensions.apply(target_of(setting)),
            seconds=seconds and float(seconds),
            trials=None if trials is None else whole_number("trials", trials, 1, 10**9),
            seed=secrets.randbits(31) if seed is None else whole_number("seed", seed, 0, 2**32 - 1),
            sampler=sampler,
            template=template if callable(template) else templates[template],
        )
        job._try_users_code()
        return job

    def _try_users_code(self) -> None:
        required = self.target.required
        for workload in self.workloads:
            if self.template not in TEMPLATES.values():
                space = Space(workload, self.target, self.template)
                for seed in range(_PROBED_POINTS):
                    space.draw(random.Random(seed), set())
            elif required:
                require_fit(workload, self.target, required)
        verify_intrinsics(self.target, [required] if required else self.target.intrinsics)

    def run(
        self, db: Location, report: Callable[[Progress], None] = lambda _: None
    ) -> Generator[TuneResult, None, None]:
        failures, number = [], None
        with ExitStack() as stack:
            for workload in self.workloads:
                budget = Budget(self.seconds, self.trials)
                # The worker starts first: a broken compiler must leave the database as it was.
                with Worker(workload) as worker:
                    if number is None:
                        store = stack.enter_context(Store(db, writable=True))
                        number = stack.enter_context(
                            running_job(store, self.workloads, self._options)
                        )
                    result = self._search(store, number, worker, budget, report)
                if isinstance(result, str):
                    failures.append(result)
                else:
                    yield result
            if failures:
                raise NotFoundError("\n".join(failures))

    @property
    def _options(self) -> dict[str, object]:
        return {
            "target": self.setting.target,
            "threads": self.setting.threads,
            "seconds": self.seconds,
            "max_trials": self.trials,
            "seed": self.seed,
            "sampler": self.sampler,
            "template": getattr(self.template, "__name__", "custom"),
            "intrinsic": self.target.required,
        }

    def _search(
        self,
        store: Store,
        number: int,
        worker: Worker,
        budget: Budget,
        report: Callable[[Progress], None],
    ) -> TuneResult | str:
        """The result, or why there is none."""
        workload = worker.workload
        task = store.add_task(workload, self.setting)
        space = Space(workload, self.target, self.template)
        search = Search(store, number, task, worker, space, budget, self.sampler, self.seed, report)
        best, reason = search.run()
        if best:
            return TuneResult(
                **vars(replace(result_of(workload, self.setting, best), job=number)),
                trials=budget.done,
                failed=budget.failed,
                seconds=budget.elapsed,
                found_by=best.record.job,
                stopped=reason,
                rejected=dict(space.rejected),
            )
        if failure := search.last_failure:
            return (
                f"None of {budget.done} candidate(s) for '{workload.name}' worked. The last was "
                f"{failure.status}: {failure.reason}\nSee them all with: tuner trials {number}"
            )
        lines = [f"{count} x {space.examples[why]}" for why, count in space.rejected.most_common(3)]
        return "\n".join([f"Nothing was built for '{workload.name}': {reason}.", *lines])
