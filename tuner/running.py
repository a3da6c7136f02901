"""Runs a job: each workload is searched in turn, and the cost model learns from it."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Unpack

from database import Best, Location, Store
from runners.backends import backend_of
from runners.fleet import open_fleet
from runners.turns import machine_turn
from search_space.errors import InputError, NotFoundError
from search_space.templates.choices import FirstChoices
from search_space.templates.systolic import stock
from search_space.workload import Workload
from tuner.crew import Crew
from tuner.drivers import HeldJob
from tuner.job import Job, TuneOptions
from tuner.learning import refreshed_model
from tuner.results import Result, TuneResult, result_of
from tuner.search.budget import Budget
from tuner.search.loop import Progress, Search
from tuner.search.sharing import Account, SharedBudget
from tuner.search.space import Space
from tuner.workloads import Arguments, is_single

Report = Callable[[Progress], None]
Results = Generator[TuneResult, None, None]


def tune(
    workload: Arguments,
    *,
    db: Location = None,
    ray: str | None = None,
    **options: Unpack[TuneOptions],
) -> Any:
    """Searches for a workload's fastest kernel, and stores every trial.

    The options are those of `tuner tune`. `seconds` and `trials` are for each workload, and
    `total_seconds` for all; with none, a search stops when gains stop, within 30 s. `template`,
    `intrinsic` and `plugin` may be the objects themselves. Returns a `Result`; a list of them for a
    folder, a model or a list. Raises `NotFoundError`, after all workloads have had their turn, if
    no candidate worked for one.
    """
    results = list(run(Job.plan(workload, **options), db, ray=ray))
    return results[0] if is_single(workload) else results


def run(job: Job, db: Location, report: Report = lambda _: None, ray: str | None = None) -> Results:
    """Starts a job, and gives each workload's result once it is final."""
    with Store(db):
        pass  # A database that cannot be used is reported before any worker starts.
    # A job that no worker can serve leaves the database as it was.
    with (
        open_fleet(ray, job.kind == "cuda") as fleet,
        Crew(fleet, job) as crew,
        Store(db, writable=True) as store,
    ):
        held = HeldJob.start(store, job.parts, job.pinned(crew.setting).options)
        with held.running():
            yield from Run(job, held, crew, report).results()


@dataclass
class Run:
    """A job that is held, from wherever it has got to."""

    job: Job
    held: HeldJob
    crew: Crew
    report: Report

    def results(self) -> Results:
        job, outcomes = self.job, dict[str, TuneResult | str]()
        accounts, untold = self._accounts(), deque(job.workloads)

        def final() -> Results:
            while untold and untold[0].key in outcomes:
                if isinstance(outcome := outcomes[(workload := untold.popleft()).key], TuneResult):
                    yield replace(outcome, workload=workload.name, layers=workload.layers)

        for account in (account for account in accounts if account.part.stopped):
            outcomes[account.workload.key] = self._earlier_outcome(account)
        for turn, (account, budget) in enumerate(self._turns(accounts)):
            seed = (job.seed + turn * bool(job.total_seconds)) % 2**32
            outcomes[account.workload.key] = self._search(account, budget, seed)
            yield from () if job.total_seconds else final()
        yield from final()
        with machine_turn():
            refreshed_model(self.held.store, self.crew.setting.hardware)
        if failures := [each for each in outcomes.values() if isinstance(each, str)]:
            raise NotFoundError("\n".join(failures))

    def _accounts(self) -> list[Account]:
        """A workload that is given twice has one."""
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

    def _earlier_outcome(self, account: Account) -> TuneResult | str:
        store = self.held.store
        task = store.add_task(account.workload, self.crew.setting)
        best = store.best(task, self.crew.target.serves)
        account.charge(account.part, best.seconds if best else None)
        return self._result(account, best, {}) if best else f"No kernel for '{task.name}' worked."

    def _search(self, account: Account, budget: Budget, seed: int) -> TuneResult | str:
        """The result, or why there is none."""
        job, held, crew, workload = self.job, self.held, self.crew, account.workload
        task = held.store.add_task(workload, crew.setting)
        space = Space(workload, crew.target, job.template)
        search = Search(
            held, crew, account.part, task, space, budget, job.sampler, seed, self.report
        )
        best, reason = search.run()
        account.charge(replace(search.part, stopped=reason), best.seconds if best else None)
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

    def _stock_result(self, workload: Workload) -> Result | None:
        crew, store = self.crew, self.held.store
        with suppress(InputError):
            schedule = stock(workload, crew.target, FirstChoices())
            digest = backend_of(crew.target).source(workload, schedule, crew.target).digest
            task = store.add_task(workload, crew.setting)
            if record := store.timed(task, crew.toolchain, digest):
                alone = Best(record, record.trial.outcome.seconds or 0, spread=0)
                return result_of(workload, crew.setting, alone)
        return None

    def _result(self, account: Account, best: Best, rejected: dict[str, int]) -> TuneResult:
        """The stock tiler is asked for as a baseline, so no stored best stands in for it."""
        result, part = result_of(account.workload, self.crew.setting, best), account.part
        baseline = self._stock_result(account.workload)
        if baseline and self.job.template is stock:
            result = baseline
        return TuneResult(
            **vars(replace(result, job=self.held.number)),
            trials=part.trials,
            failed=part.failed,
            seconds=part.seconds,
            found_by=best.record.job,
            stopped=part.stopped or "",
            rejected=rejected,
            stock_cycles=baseline.cycles if baseline else None,
        )
