"""Runs a job: each workload is searched in turn, and the cost model learns from it."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

from database import Store
from runners.turns import machine_turn
from runners.worker import Worker
from search_space.errors import NotFoundError
from tuner.drivers import running_job
from tuner.job import Job, TuneOptions
from tuner.learning import refreshed_model
from tuner.queries import Location
from tuner.results import TuneResult, result_of
from tuner.search.budget import Budget
from tuner.search.loop import EXHAUSTED, Progress, Search
from tuner.search.sharing import Account, SharedBudget
from tuner.search.space import Space
from tuner.workloads import Arguments, is_single

Report = Callable[[Progress], None]


def tune(workload: Arguments, *, db: Location = None, **options: Unpack[TuneOptions]) -> Any:
    """Searches for a workload's fastest kernel, and stores every trial.

    The options are those of `tuner tune`. `seconds` and `trials` are for each workload, and
    `total_seconds` for all; with none, a search stops when gains stop, within 30 s. `template`,
    `intrinsic` and `plugin` may be the objects themselves. Returns a `Result`; a list of them for a
    folder or a list. Raises `NotFoundError`, after all workloads have had their turn, if no
    candidate worked for one.
    """
    results = list(run(Job.plan(workload, **options), db))
    return results[0] if is_single(workload) else results


def run(
    job: Job, db: Location, report: Report = lambda _: None
) -> Generator[TuneResult, None, None]:
    """Gives each workload's result once it is final."""
    outcomes: dict[str, TuneResult | str] = {}
    number = None
    with ExitStack() as stack:
        for turn, (account, budget) in enumerate(_turns(job)):
            # The worker starts first: a broken compiler must leave the database as it was.
            with Worker(account.workload) as worker:
                if number is None:
                    store = stack.enter_context(Store(db, writable=True))
                    number = stack.enter_context(running_job(store, job.workloads, job.options))
                seed = (job.seed + turn * bool(job.total_seconds)) % 2**32
                outcome = _search(job, number, store, worker, account, budget, seed, report)
            outcomes[account.workload.key] = outcome
            if not job.total_seconds and isinstance(outcome, TuneResult):
                yield outcome
        for workload in job.workloads if job.total_seconds else ():
            if isinstance(outcome := outcomes[workload.key], TuneResult):
                yield replace(outcome, workload=workload.name)
        with machine_turn():
            refreshed_model(store, job.setting.hardware)
        if failures := [each for each in outcomes.values() if isinstance(each, str)]:
            raise NotFoundError("\n".join(failures))


def _turns(job: Job) -> Iterator[tuple[Account, Budget]]:
    if not job.total_seconds:
        return ((Account(each), Budget(job.seconds, job.trials)) for each in job.workloads)
    copies = Counter(workload.key for workload in job.workloads)
    distinct = {workload.key: workload for workload in job.workloads}
    accounts = [Account(workload, copies[key]) for key, workload in distinct.items()]
    return SharedBudget(accounts, job.total_seconds, job.seconds, job.trials).turns()


def _search(
    job: Job,
    number: int,
    store: Store,
    worker: Worker,
    account: Account,
    budget: Budget,
    seed: int,
    report: Report,
) -> TuneResult | str:
    """The result, or why there is none."""
    workload = account.workload
    task, space = store.add_task(workload, job.setting), Space(workload, job.target, job.template)
    search = Search(store, number, task, worker, space, budget, job.sampler, seed, report)
    best, reason = search.run()
    account.charge(budget, best.seconds if best else None, reason == EXHAUSTED)
    if best:
        return TuneResult(
            **vars(replace(result_of(workload, job.setting, best), job=number)),
            trials=account.trials,
            failed=account.failed,
            seconds=account.seconds,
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
