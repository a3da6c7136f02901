"""The search loop for one workload: propose, rank, measure, store, retrain."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from cost_model.analytic.kinds import feature_set
from cost_model.learned.model import Model
from cost_model.learned.ranker import Ranker
from database import Best, Part, Task
from runners.host.turns import LONGEST_WAIT_SECONDS, machine_turn
from runners.workers.worker import Measurement
from search_space.records import Outcome, Trial
from tuner.search.budget import EXHAUSTED, Budget
from tuner.search.history.learning import example_of, refreshed_model, relatives, stored_model
from tuner.search.pool import Pool
from tuner.search.proposer import Candidate, Proposer
from tuner.search.space import Space
from tuner.tuning.dispatch import LARGEST_BATCH, Dispatcher
from tuner.tuning.finals import EARLIER_FINALISTS, Entry, Finals, Shortlist
from tuner.tuning.leases import HeldJob
from tuner.tuning.workers import JobWorkers

_FIRST_DRAWS = 480
_DRAWS_PER_TRIAL, _DRAWS_PER_TRIAL_OF_MANY_WORKERS = 6, 2
_EXPLORING_SHARE = 0.1
"""Of a short budget, the most that goes to ranking the first pool."""
_RECALLED_NEWEST, _RECALLED_FASTEST = 600, 50
_WORTH_TRAINING_SECONDS = 2.0
"""With less time left than this, importing XGBoost costs more trials than it saves."""


@dataclass(frozen=True)
class Progress:
    """How far a search has got. It is `waiting` while another job has a worker's machine."""

    workload: str
    trials: int
    failed: int
    gflops: float | None
    share_done: float
    waiting: bool


@dataclass
class Search:
    """The search for one workload's fastest kernel, on which the job has `spent` some already."""

    held: HeldJob
    workers: JobWorkers
    spent: Part
    task: Task
    space: Space
    budget: Budget
    sampler: str
    seed: int
    report: Callable[[Progress], None]
    last_failure: Outcome | None = None
    disturbed: int = 0
    _proposed: int = 0
    """How many candidates have been taken from the pool since it last grew."""

    def __post_init__(self) -> None:
        workers, space = self.workers, self.space
        workers.fleet.on_wait = lambda: self._report(waiting=True)
        measured = self.held.store.settled_sources(self.task, workers.toolchain, self.held.number)
        workers.open(space.workload, space.is_built_in, measured)
        with machine_turn(LONGEST_WAIT_SECONDS, workers.fleet.on_wait):
            self._pool = self._new_pool() if self.sampler == "model" else None
            self._proposer = Proposer(space, self.sampler, self._pool, self.seed, measured)
            self._recall_earlier_trials()
        self._shortlist, claim = Shortlist(), self._proposer.claim
        self._dispatcher = Dispatcher(
            workers, self.budget, self._shortlist, self._propose, claim, self._retrain
        )

    def run(self) -> tuple[Best | None, str]:
        """Searches. Gives the best stored schedule afterwards, and why the search stopped."""
        while True:
            # The dispatcher calls `_propose` for candidates, and `_retrain` while they are built.
            for candidate, measurement in self._dispatcher.measure():
                self._store(candidate, measurement)
            reason = self.budget.reason_to_stop() or EXHAUSTED
            if not (self._proposer.has_valid_points or self.spent.trials):
                return None, reason
            best = self._hold_finals()
            # If the full check failed every kernel, the search may have to go on.
            if best or not self._dispatcher.has_work:
                return best, reason

    def _propose(self) -> list[Candidate]:
        """The next candidates, from a pool that the cost model ranks, if the sampler has one."""
        if self._pool and not self._pool.is_started:
            self._pool.explore(_FIRST_DRAWS, min(0.5, _EXPLORING_SHARE * self.budget.time_limit))
        self._proposed += 1
        return self._proposer.propose(is_first_batch=not self.budget.done)

    def _store(self, candidate: Candidate, measurement: Measurement) -> None:
        """Saves a trial, and tells the budget, the sampler and the cost model how it did."""
        point, outcome, seconds = candidate.point, measurement.outcome, measurement.corrected
        version = feature_set(self.task.setting.hardware).version
        toolchain, source = self.workers.toolchain, candidate.source or ""
        trial = Trial(
            point.schedule, outcome, point.params, point.features, version, toolchain, source
        )
        self.budget.record(seconds)
        self.budget.check_seconds = measurement.check_seconds
        record = self.held.add_trial(self.part, self.task, trial)
        if outcome.disturbed:
            self.disturbed += 1
            self._proposer.abandon(candidate)
        else:
            self._proposer.tell(candidate, seconds)
        if outcome.seconds and seconds:
            self._shortlist.add(Entry(outcome.seconds, seconds, record, outcome.disturbed))
        else:
            self.last_failure = outcome
        self._report(waiting=False)

    def _retrain(self) -> None:
        """Trains the cost model, and draws candidates to make up for those taken from the pool."""
        if self._pool and self.budget.done:
            if self.budget.seconds_left > _WORTH_TRAINING_SECONDS or "xgboost" in sys.modules:
                self._pool.retrain()
            is_busy = self._dispatcher.has_many_workers
            draws = _DRAWS_PER_TRIAL_OF_MANY_WORKERS if is_busy else _DRAWS_PER_TRIAL
            self._pool.explore(draws * min(self._proposed, LARGEST_BATCH), 0.1)
            self._proposed = 0

    def _hold_finals(self) -> Best | None:
        held, budget, own = self.held, self.budget, self._shortlist.records
        finalists = [*own, *self._earlier_finalists] if own else []
        finals = Finals(held.store, held.lease, self.task, self.space.target, finalists)
        best = self.workers.on_one_worker(lambda worker: finals.hold(worker, budget.race_seconds))
        self._shortlist.entries.clear()
        for record, failure in finals.failures:
            self.last_failure = failure
            if record.job == held.number:
                budget.failed += 1
        return best

    @property
    def part(self) -> Part:
        """What the job has spent on the workload by now."""
        spent, budget = self.spent, self.budget
        trials, failed = spent.trials + budget.done, spent.failed + budget.failed
        seconds = spent.seconds + budget.elapsed
        return replace(spent, trials=trials, failed=failed, seconds=seconds, stopped=None)

    def _new_pool(self) -> Pool:
        store, setting = self.held.store, self.task.setting
        has_time = self.budget.time_limit > _WORTH_TRAINING_SECONDS
        model = (refreshed_model if has_time else stored_model)(store, setting.hardware)
        similar = [each.params for each in relatives(store, self.space.workload, setting)]
        return Pool(self.space, Ranker(model or Model()), self.seed, similar)

    def _recall_earlier_trials(self) -> None:
        store, task, serves = self.held.store, self.task, self.space.target.serves
        fastest = store.fastest(task, _RECALLED_FASTEST, serves)
        self._earlier_finalists = fastest[:EARLIER_FINALISTS]
        records = {each.id: each for each in [*store.newest(task, _RECALLED_NEWEST), *fastest]}
        for record in records.values():
            trial = record.trial
            if trial.toolchain != self.workers.toolchain or trial.outcome.disturbed:
                continue
            if self._pool and (example := example_of(task, record)):
                self._pool.ranker.add(*example)
            if trial.outcome.status.is_lasting and serves(trial.schedule.variant):
                self._proposer.remember(trial)

    def _report(self, waiting: bool) -> None:
        budget, workload, part = self.budget, self.space.workload, self.part
        gflops = budget.best and workload.operations / budget.best / 1e9
        self.report(
            Progress(workload.name, part.trials, part.failed, gflops, budget.share_used, waiting)
        )
