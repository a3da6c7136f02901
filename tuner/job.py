"""A job: its options are checked, then each of its workloads is searched in turn."""

import math
import secrets
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from database import JobState, Store
from runners.cpu.hardware import detect
from runners.worker import Worker, check_size
from search_space.errors import InputError, NotFoundError, suggest
from search_space.records import Setting
from search_space.templates import TEMPLATES, Template
from search_space.workload import Workload
from tuner.drivers import driver_name
from tuner.queries import Location
from tuner.results import TuneResult, result_of
from tuner.search.budget import Budget
from tuner.search.loop import Progress, Search
from tuner.search.proposer import SAMPLERS
from tuner.search.space import Space
from tuner.settings import choose_setting, require_measurable, target_of, whole_number
from tuner.workloads import Arguments, is_single, read_workloads

DEFAULT_SAMPLER = "model"
DEFAULT_TEMPLATE = "tiled"


def tune(
    workload: Arguments,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    seed: int | None = None,
    sampler: str = DEFAULT_SAMPLER,
    template: str | Template = DEFAULT_TEMPLATE,
    target: str = "cpu",
    threads: int | None = None,
    db: Location = None,
) -> Any:
    """Searches for a workload's fastest kernel, and stores every trial.

    Returns a `Result`; a list of them for a folder or a list. `seconds` and `trials` are for each
    workload; with neither, a search stops when gains stop, within 30 s. Raises `NotFoundError`,
    after all workloads have had their turn, if no candidate worked for one.
    """
    job = Job.plan(
        workload,
        seconds=seconds,
        trials=trials,
        seed=seed,
        sampler=sampler,
        template=template,
        target=target,
        threads=threads,
    )
    results = list(job.run(db))
    return results[0] if is_single(workload) else results


@dataclass(frozen=True)
class Job:
    workloads: list[Workload]
    setting: Setting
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
        sampler: str = DEFAULT_SAMPLER,
        template: str | Template = DEFAULT_TEMPLATE,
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
            isinstance(seconds, int | float) and 0 < seconds < math.inf
        ):
            raise InputError(f"seconds must be a number above 0, not {seconds!r}.")
        if sampler not in SAMPLERS:
            raise InputError(f"There is no sampler '{sampler}'. {suggest(sampler, SAMPLERS)}")
        if isinstance(template, str) and template not in TEMPLATES:
            raise InputError(f"There is no template '{template}'. {suggest(template, TEMPLATES)}")
        return Job(
            workloads,
            setting,
            seconds,
            trials=None if trials is None else whole_number("trials", trials, 1, 10**9),
            seed=secrets.randbits(31) if seed is None else whole_number("seed", seed, 0, 2**32 - 1),
            sampler=sampler,
            template=TEMPLATES[template] if isinstance(template, str) else template,
        )

    def run(
        self, db: Location, report: Callable[[Progress], None] = lambda _: None
    ) -> Generator[TuneResult, None, None]:
        failures, number, state = [], None, JobState.FAILED
        with ExitStack() as stack:
            try:
                for workload in self.workloads:
                    budget = Budget(self.seconds, self.trials)
                    # The worker starts first: a broken compiler must leave the database as it was.
                    with Worker(workload) as worker:
                        if number is None:
                            store = stack.enter_context(Store(db, writable=True))
                            number = self._start(store)
                        result = self._search(store, number, worker, budget, report)
                    if isinstance(result, str):
                        failures.append(result)
                    else:
                        yield result
                state = JobState.FAILED if failures else JobState.DONE
            except (KeyboardInterrupt, GeneratorExit):
                state = JobState.INTERRUPTED
                raise
            finally:
                if number is not None:
                    store.end_job(number, state)
        if failures:
            raise NotFoundError("\n".join(failures))

    def _start(self, store: Store) -> int:
        options = {
            "target": self.setting.target,
            "threads": self.setting.threads,
            "seconds": self.seconds,
            "max_trials": self.trials,
            "seed": self.seed,
            "sampler": self.sampler,
            "template": getattr(self.template, "__name__", "custom"),
        }
        return store.start_job([w.name for w in self.workloads], options, driver_name() or "")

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
        space = Space(workload, target_of(self.setting), self.template)
        search = Search(store, number, task, worker, space, budget, self.sampler, self.seed, report)
        best, reason = search.run()
        if best:
            return TuneResult(
                **vars(replace(result_of(workload, self.setting, best), job=number)),
                trials=budget.done,
                failed=budget.failed,
                seconds=budget.elapsed,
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
