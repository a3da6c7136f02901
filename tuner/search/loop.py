"""One workload's search: ask, build, check, time, store, retrain."""

import math
import sys
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

from cost_model.features import VERSION
from cost_model.model import Model
from cost_model.ranker import Ranker
from database import Best, Store, Task
from runners.turns import LONGEST_WAIT_SECONDS, machine_turn
from runners.worker import Build, Worker
from search_space.records import Outcome, Trial
from tuner.learning import example_of, refreshed_model, relatives, stored_model
from tuner.search.budget import Budget
from tuner.search.drift import Drift
from tuner.search.finals import Finals, toolchain
from tuner.search.pool import Pool
from tuner.search.proposer import Candidate, Proposer
from tuner.search.shortlist import Entry, Shortlist
from tuner.search.space import Space

EXHAUSTED = "the template has no more valid schedules"
_FIRST_DRAWS = 480
_DRAWS_PER_TRIAL = 6
_EXPLORING_SHARE = 0.1
"""Of a short budget, the most that goes to ranking the first pool."""
_BUILDS_PER_CORE = 2
_MOST_BUILDS = 32
_REMEMBERED = 600
_WORTH_TRAINING_SECONDS = 2.0
"""With less time left than this, importing XGBoost costs more trials than it saves."""


@dataclass(frozen=True)
class Progress:
    """`waiting` says that another job on this machine has its turn."""

    workload: str
    trials: int
    failed: int
    gflops: float | None
    share_done: float
    waiting: bool


class Search:
    def __init__(
        self,
        store: Store,
        job: int,
        task: Task,
        worker: Worker,
        space: Space,
        budget: Budget,
        sampler: str,
        seed: int,
        report: Callable[[Progress], None],
    ):
        self.store, self.job, self.task, self.worker = store, job, task, worker
        self.space, self.budget, self.report = space, budget, report
        self.toolchain = toolchain(worker)
        self.last_failure: Outcome | None = None
        self._shortlist = Shortlist()
        self._drift = Drift(worker)
        self._trial_seconds = 0.0
        with self._turn(LONGEST_WAIT_SECONDS):
            patient = budget.time_limit > _WORTH_TRAINING_SECONDS
            model = (refreshed_model if patient else stored_model)(store, task.setting.hardware)
            self.ranker = Ranker(model or Model())
            similar = [r.params for r in relatives(store, space.workload, task.setting)]
            self.pool = Pool(space, self.ranker, seed, similar) if sampler == "model" else None
            sources = store.settled_sources(task, self.toolchain)
            self.proposer = Proposer(space, sampler, self.pool, seed, sources)
            self._remember()

    def _remember(self) -> None:
        """Earlier jobs' newest and fastest trials of this workload."""
        store, task, serves = self.store, self.task, self.space.target.serves
        records = [*store.newest(task, _REMEMBERED), *store.fastest(task, 50, serves)]
        for record in {record.id: record for record in records}.values():
            if (trial := record.trial).toolchain != self.toolchain:
                continue
            if example := example_of(task, record):
                self.ranker.add(*example)
            if trial.outcome.status.is_lasting and serves(trial.schedule.variant):
                self.proposer.remember(trial)

    def run(self) -> tuple[Best | None, str]:
        """The best stored schedule afterwards, and why the search stopped."""
        while True:
            reason = self.budget.reason_to_stop() or self._round()
            if not reason:
                continue
            if not self.proposer.has_valid_points:
                return None, reason
            built = [(entry.record, entry.build) for entry in self._shortlist.entries]
            finals = Finals(self.store, self.job, self.task, self.worker, self.space.target, built)
            with self._turn(LONGEST_WAIT_SECONDS):
                best = finals.hold(self.budget.race_seconds)
            self._shortlist = Shortlist()
            for record, self.last_failure in finals.failures:
                self.budget.failed += record.job == self.job
            # If the full check failed every kernel, the search may have to go on.
            if best or self.budget.reason_to_stop() or reason == EXHAUSTED:
                return best, reason

    def _round(self) -> str | None:
        budget = self.budget
        patience = min(LONGEST_WAIT_SECONDS, budget.seconds_left if budget.best else math.inf)
        with self._turn(patience):
            if reason := budget.reason_to_stop():
                return reason
            started = budget.elapsed
            if self.pool and not budget.done:
                self.pool.explore(_FIRST_DRAWS, min(0.5, _EXPLORING_SHARE * budget.time_limit))
            propose = self.proposer.ask if budget.done else self.proposer.opening
            candidates = islice(iter(propose, None), self._batch_size())
            if not (batch := [(each, self.worker.build(each.source)) for each in candidates]):
                return EXHAUSTED
            if self.pool and budget.done:
                if budget.seconds_left > _WORTH_TRAINING_SECONDS or "xgboost" in sys.modules:
                    self.pool.retrain()
                self.pool.explore(_DRAWS_PER_TRIAL * len(batch), 0.1)
            wait([build.error for _, build in batch])
            self._drift.check()
            for candidate, build in batch:
                to_beat = budget.best and budget.best * self._drift.slowdown
                self._record(candidate, build, self.worker.measure(build, to_beat))
                if budget.best and budget.seconds_left < -budget.race_seconds:
                    break
            budget.vet_seconds = self.worker.vet_seconds
            if budget.done > len(batch):
                self._trial_seconds = (budget.elapsed - started) / len(batch)
        return None

    def _batch_size(self) -> int:
        cores, budget = self.worker.cores, self.budget
        if not budget.done:
            return int(min(cores, _MOST_BUILDS, budget.trials_left))
        affordable = budget.seconds_left / (self._trial_seconds or 0.15 / cores)
        wanted = min(_BUILDS_PER_CORE * cores + 4, _MOST_BUILDS, 2 * budget.done, affordable)
        return int(min(max(wanted, min(cores, _MOST_BUILDS)), budget.trials_left))

    def _record(self, candidate: Candidate, build: Build, outcome: Outcome) -> None:
        trial = Trial(
            schedule=candidate.point.schedule,
            outcome=outcome,
            params=candidate.point.params,
            features=candidate.point.features,
            feature_version=VERSION,
            toolchain=self.toolchain,
            source=candidate.source.digest,
        )
        record = self.store.add_trial(self.job, self.task, trial)
        measured = outcome.seconds
        usual = measured and self._drift.usual(build, measured, self._shortlist.to_beat)
        self.budget.record(usual)
        self.ranker.add(candidate.point.features, usual)
        self.proposer.tell(candidate, usual)
        if measured and usual:
            dropped = self._shortlist.add(Entry(measured, usual, record, build))
            if dropped and dropped.build is not self._drift.anchor:
                self.worker.discard(dropped.build)
        else:
            self.last_failure = outcome
        self._report(waiting=False)

    def _turn(self, most_seconds: float) -> AbstractContextManager[bool]:
        return machine_turn(most_seconds, lambda: self._report(waiting=True))

    def _report(self, waiting: bool) -> None:
        budget, workload = self.budget, self.space.workload
        gflops = budget.best and workload.operations / budget.best / 1e9
        self.report(
            Progress(workload.name, budget.done, budget.failed, gflops, budget.share_used, waiting)
        )
