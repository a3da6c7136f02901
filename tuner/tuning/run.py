"""Runs a job: each workload is searched in turn, and the cost model learns from it."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from database import Best, Location, Store
from runners.backends import backend_of
from runners.host.turns import machine_turn
from runners.workers.fleet import open_fleet
from search_space.errors import InputError, NotFoundError, Outage, TunerError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.targets.built_in import TEMPLATES
from search_space.templates.choices import RecordedChoices, Template
from tuner.options.extensions import Plugins
from tuner.results import DISTURBED, Result, TuneResult, result_of
from tuner.search.budget import Budget
from tuner.search.history.learning import refreshed_model
from tuner.search.sharing import Account, SharedBudget
from tuner.search.space import Space
from tuner.tuning.job import Job
from tuner.tuning.leases import HeldJob
from tuner.tuning.loop import Progress, Search
from tuner.tuning.workers import JobWorkers
from tuner.workloads import Arguments, Sizes, is_single

Report = Callable[[Progress], None]
Say = Callable[[str], None]
Results = Generator[TuneResult, None, None]


def tune(
    workload: Arguments,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    total_seconds: float | None = None,
    seed: int | None = None,
    sampler: str = "model",
    template: str | Template | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    dim: Sizes = None,
    ray: str | None = None,
    db: Location = None,
) -> Any:
    """Searches for a workload's fastest kernel, and stores every trial.

    The options are those of `tuner tune`. `seconds` and `trials` are for each workload, and
    `total_seconds` for all; with none, a search stops when gains stop, within 30 s. `template`,
    `intrinsic` and `plugin` may be the objects themselves. Returns a `Result`; a list of them for a
    folder, a model or a list. Raises `NotFoundError`, after all workloads have had their turn, if
    no candidate worked for one.
    """
    job = Job.plan(
        workload,
        seconds=seconds,
        trials=trials,
        total_seconds=total_seconds,
        seed=seed,
        sampler=sampler,
        template=template,
        intrinsic=intrinsic,
        plugin=plugin,
        target=target,
        threads=threads,
        hardware=hardware,
        dim=dim,
    )
    results = list(run(job, db, ray=ray, say=_warn))
    for result in results:
        if result.disturbed:
            _warn(f"The time of '{result.workload}' is disturbed: {DISTURBED}")
    return results[0] if is_single(workload) else results


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=3)


def run(
    job: Job,
    db: Location,
    report: Report = lambda _: None,
    ray: str | None = None,
    say: Say = lambda _: None,
) -> Results:
    """Starts a job, and gives each workload's result once it is final."""
    with Store(db):
        pass  # A database that cannot be used is reported before any worker starts.
    # A job that no worker can serve leaves the database as it was.
    with (
        open_fleet(ray, job.needs_gpu) as fleet,
        JobWorkers(fleet, job, say) as workers,
        Store(db, writable=True) as store,
    ):
        held = HeldJob.start(store, job.parts, job.pinned(workers.setting).options)
        with held.running():
            yield from Run(job, held, workers, report).results()


@dataclass
class Run:
    """Runs a job that this driver holds, from wherever it has got to."""

    job: Job
    held: HeldJob
    workers: JobWorkers
    report: Report

    def results(self) -> Results:
        """Each workload's result, in order. A job that is cut short first gives those it has."""
        job, outcomes = self.job, dict[str, TuneResult | str]()
        accounts, unreported = self._accounts(), deque(job.workloads)

        def final() -> Results:
            while unreported and unreported[0].key in outcomes:
                if isinstance(
                    outcome := outcomes[(workload := unreported.popleft()).key], TuneResult
                ):
                    yield replace(outcome, workload=workload.name, layers=workload.layers)

        for account in (account for account in accounts if account.part.stopped):
            outcomes[account.workload.key] = self._stored_outcome(account)
        try:
            for turn, (account, budget) in enumerate(self._turns(accounts)):
                seed = (job.seed + turn) % 2**32 if job.total_seconds else job.seed
                outcomes[account.workload.key] = self._search(account, budget, seed)
                if not job.total_seconds:
                    yield from final()
        except (KeyboardInterrupt, TunerError) as error:
            for account in accounts:
                key = account.workload.key
                outcomes.setdefault(key, "")
                # A database or cluster that has failed may keep a query waiting.
                if account.part.trials and not (account.part.stopped or isinstance(error, Outage)):
                    with suppress(TunerError):
                        outcomes[key] = self._stored_outcome(account)
            yield from final()
            raise
        yield from final()
        with machine_turn():
            refreshed_model(self.held.store, self.workers.setting.hardware)
        if failures := [each for each in outcomes.values() if isinstance(each, str)]:
            raise NotFoundError("\n".join(failures))

    def _accounts(self) -> list[Account]:
        """What has been spent on each workload. One that is given twice has one account."""
        workloads, parts = self.job.workloads, self.held.store.queue.parts(self.held.number)
        accounts: dict[str, Account] = {}
        for workload, part in zip(workloads, parts, strict=True):
            account = accounts.setdefault(workload.key, Account(workload, part, copies=0))
            account.copies += len(workload.layers) or 1
        return list(accounts.values())

    def _turns(self, accounts: list[Account]) -> Iterator[tuple[Account, Budget]]:
        job = self.job
        if job.total_seconds:
            return SharedBudget(accounts, job.total_seconds, job.seconds, job.trials).turns()
        unfinished = [account for account in accounts if not account.part.stopped]
        return ((account, account.budget(job.seconds, job.trials)) for account in unfinished)

    def _stored_outcome(self, account: Account) -> TuneResult | str:
        store = self.held.store
        task = store.add_task(account.workload, self.workers.setting)
        best = store.best(task, self.workers.target.serves)
        account.charge(account.part, best.seconds if best else None)
        return self._result(account, best, {}) if best else f"No kernel for '{task.name}' worked."

    def _search(self, account: Account, budget: Budget, seed: int) -> TuneResult | str:
        """The result, or why there is none."""
        job, held, workers, workload = self.job, self.held, self.workers, account.workload
        task = held.store.add_task(workload, workers.setting)
        space = Space(workload, workers.target, job.template)
        search = Search(
            held, workers, account.part, task, space, budget, job.sampler, seed, self.report
        )
        try:
            best, reason = search.run()
        finally:
            account.part = search.part
            account.disturbed += search.disturbed
        account.charge(replace(account.part, stopped=reason), best.seconds if best else None)
        held.save(account.part)
        if best:
            return self._result(account, best, dict(space.rejected))
        if failure := search.last_failure:
            return (
                f"None of {budget.done} candidate(s) for '{workload.name}' worked. The last was "
                f"{failure.status}: {failure.reason}\nSee them all with: tuner trials {held.number}"
            )
        lines = [f"{count} x {space.examples[why]}" for why, count in space.rejected.most_common(3)]
        return "\n".join([f"Nothing was built for '{workload.name}': {reason}.", *lines])

    def _baseline_result(self, workload: Workload) -> Result | None:
        """The stored time of the target's baseline schedule, if it has one."""
        workers, store, target = self.workers, self.held.store, self.workers.target
        if target.baseline is None:
            return None
        with suppress(InputError):
            schedule = target.template(workload, RecordedChoices(None, target.baseline))
            digest = backend_of(target).source(workload, schedule, target).digest
            task = store.add_task(workload, workers.setting)
            if record := store.timed(task, workers.toolchain, digest):
                alone = Best(record, record.trial.outcome.seconds or 0, spread=0)
                return result_of(workload, workers.setting, alone)
        return None

    def _result(self, account: Account, best: Best, rejected: dict[str, int]) -> TuneResult:
        """The job's result. If it asked for the baseline itself, no stored best stands in."""
        result, part = result_of(account.workload, self.workers.setting, best), account.part
        baseline = self._baseline_result(account.workload)
        if baseline and self.job.template is TEMPLATES["stock"]:
            result = baseline
        return TuneResult(
            **vars(replace(result, job=self.held.number)),
            trials=part.trials,
            failed=part.failed,
            seconds=part.seconds,
            found_by=best.record.job,
            disturbed_trials=account.disturbed,
            stopped=part.stopped or "it was cut short",
            rejected=rejected,
            stock_cycles=baseline.cycles if baseline else None,
        )
