"""One workload's search: ask, build, check, time, store, retrain."""

import math
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice

from cost_model.features import VERSION
from database import Best, Store, Task
from runners.turns import LONGEST_WAIT_SECONDS, machine_turn
from runners.worker import Build, Worker
from search_space.records import Outcome, Trial
from tuner import __version__
from tuner.search.budget import FINALISTS, Budget
from tuner.search.finals import Finals
from tuner.search.history import train_from
from tuner.search.proposer import Candidate, Proposer
from tuner.search.space import Space

_FIRST_POOL = 300
_DRAWS_PER_TRIAL = 16
_EXPLORING_SHARE = 0.06
"""Of a short budget, the most that goes to ranking the first pool."""
_BUILDS_PER_CORE = 2
_MOST_BUILDS = 32
_EXHAUSTED = "the template has no more valid schedules"


@dataclass(frozen=True)
class Progress:
    """`waiting` says that another job on this machine has its turn."""

    workload: str
    trials: int
    failed: int
    gflops: float | None
    share_done: float
    waiting: bool


def toolchain(worker: Worker) -> str:
    return f"{worker.compiler.version}; tensor-tuner {__version__}"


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
        self._fastest: dict[int, tuple[float, Build]] = {}
        self._trial_seconds = 0.0
        earlier = [r for r in store.trials_of_task(task) if r.trial.toolchain == self.toolchain]
        self.ranker = train_from(store, task, earlier)
        self.proposer = Proposer(space, self.ranker, sampler, seed)
        for record in earlier:
            trial = record.trial
            if trial.outcome.status.is_lasting and space.target.serves(trial.schedule.variant):
                self.proposer.remember(trial)

    def run(self) -> tuple[Best | None, str]:
        """The best stored schedule afterwards, and why the search stopped."""
        while True:
            reason = self.budget.reason_to_stop() or self._round()
            if not reason:
                continue
            if not self.proposer.has_valid_points:
                return None, reason
            built = {number: build for number, (_, build) in self._fastest.items()}
            finals = Finals(self.store, self.task, self.worker, self.space.target, built)
            with self._turn(LONGEST_WAIT_SECONDS):
                best = finals.hold(self.budget.race_seconds)
            for record, self.last_failure in finals.failures:
                self.budget.failed += record.job == self.job
            # If the full check failed every kernel, the search may have to go on.
            if best or self.budget.reason_to_stop() or reason == _EXHAUSTED:
                return best, reason

    def _round(self) -> str | None:
        budget = self.budget
        patience = min(LONGEST_WAIT_SECONDS, budget.seconds_left if budget.best else math.inf)
        with self._turn(patience):
            if reason := budget.reason_to_stop():
                return reason
            started = budget.elapsed
            size, batch = self._batch_size(), []
            if not budget.done:
                # A first few build while the rest of the first pool is ranked.
                seconds = min(0.5, _EXPLORING_SHARE * budget.time_limit)
                self.proposer.explore(_FIRST_POOL // 3, seconds / 3)
                batch = self._start_builds(min(size, self.worker.cores))
                self.proposer.explore(_FIRST_POOL, seconds)
            batch += self._start_builds(size - len(batch))
            if not batch:
                return _EXHAUSTED
            self.proposer.explore(_DRAWS_PER_TRIAL * len(batch), 0.1)
            wait([build.error for _, build in batch])
            for candidate, build in batch:
                self._record(candidate, build, self.worker.measure(build, budget.best))
                if budget.best and budget.seconds_left < -budget.race_seconds:
                    break
            budget.vet_seconds = self.worker.vet_seconds
            self._trial_seconds = (budget.elapsed - started) / len(batch)
        return None

    def _start_builds(self, count: int) -> list[tuple[Candidate, Build]]:
        candidates = islice(iter(self.proposer.ask, None), count)
        return [(candidate, self.worker.build(candidate.source)) for candidate in candidates]

    def _batch_size(self) -> int:
        cores, budget = self.worker.cores, self.budget
        affordable = budget.seconds_left / (self._trial_seconds or 0.15 / cores)
        wanted = min(_BUILDS_PER_CORE * cores + 4, _MOST_BUILDS, max(cores, affordable))
        return int(min(wanted, budget.trials_left))

    def _record(self, candidate: Candidate, build: Build, outcome: Outcome) -> None:
        trial = Trial(
            schedule=candidate.schedule,
            outcome=outcome,
            params=candidate.trial.params,
            features=candidate.features,
            feature_version=VERSION,
            toolchain=self.toolchain,
            source=candidate.source.digest,
        )
        record = self.store.add_trial(self.job, self.task, trial)
        self.budget.record(outcome.seconds)
        self.ranker.add(self.task.id, candidate.features, outcome.seconds)
        self.proposer.tell(candidate, outcome.seconds)
        self.last_failure = self.last_failure if outcome.seconds else outcome
        self._fastest[record.id] = outcome.seconds or math.inf, build
        if len(self._fastest) > FINALISTS:
            slowest = max(self._fastest, key=lambda number: self._fastest[number][0])
            self.worker.discard(self._fastest.pop(slowest)[1])
        self._report(waiting=False)

    def _turn(self, most_seconds: float) -> AbstractContextManager[bool]:
        return machine_turn(most_seconds, lambda: self._report(waiting=True))

    def _report(self, waiting: bool) -> None:
        budget, workload = self.budget, self.space.workload
        gflops = budget.best and workload.operations / budget.best / 1e9
        self.report(
            Progress(workload.name, budget.done, budget.failed, gflops, budget.share_used, waiting)
        )
