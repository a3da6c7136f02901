"""Has a search's candidates measured: in batches, on all of a job's workers, some of which fail."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from runners.backends import backend_of
from runners.host.turns import LONGEST_WAIT_SECONDS
from runners.workers.base import Call, WorkerHandle, WorkerLost
from runners.workers.worker import Measurement, Worker
from search_space.errors import ScheduleError
from search_space.records import Outcome, Status
from tuner.search.budget import Budget
from tuner.search.proposer import Candidate
from tuner.tuning.finals import Shortlist
from tuner.tuning.workers import JobWorkers

Measured = tuple[Candidate, Measurement]
Round = Generator[Call[Any] | Measured, None, None]
"""One batch on one worker. It yields its results, and each call that it cannot go on without."""

LARGEST_BATCH = 32
_BUILDS_PER_CORE = 2
_MANY_WORKERS, _AHEAD_PER_WORKER = 16, 6
_POLL_SECONDS = 0.25
_MOST_LOSSES = 3
_FATAL = Outcome(Status.CRASHED, reason=f"{_MOST_LOSSES} workers were lost while they measured it")


@dataclass
class Dispatcher:
    """Keeps each worker on a round of its own, so that none waits for another.

    Candidates come from `propose`, and are measured if `claim` accepts their code. `while_building`
    is called when the driver can work without disturbing a timing. Workers keep the builds of the
    `shortlist`. What a worker leaves unmeasured goes back in the queue, for any other to take.
    """

    workers: JobWorkers
    budget: Budget
    shortlist: Shortlist
    propose: Callable[[], list[Candidate]]
    claim: Callable[[Candidate, str | ScheduleError], bool]
    while_building: Callable[[], None]
    _queue: deque[Candidate] = field(default_factory=deque)
    _batches: dict[WorkerHandle, list[Candidate]] = field(default_factory=dict)
    _trial_seconds: float = 0.0
    _exhausted: bool = False

    @property
    def has_many_workers(self) -> bool:
        """Whether so many are at work that the driver's time is what runs short."""
        return len(self._batches) > _MANY_WORKERS

    @property
    def has_work(self) -> bool:
        """Whether there is a candidate to hand out, and budget for it."""
        has_candidates = bool(self._queue) or not self._exhausted
        return has_candidates and self._room > 0 and not self.budget.reason_to_stop()

    def measure(self) -> Iterator[Measured]:
        """Yields each trial as it ends, until the candidates or the budget run out."""
        rounds: dict[WorkerHandle, tuple[Round, Call[Any] | None]] = {}
        while rounds or self.has_work:
            for worker in self.workers.members(required=not rounds):
                if worker not in rounds and self.has_work:
                    rounds[worker] = self._round(worker), None
            ready = [worker for worker, (_, call) in rounds.items() if not call or call.done]
            for worker in ready:
                steps, _ = rounds.pop(worker)
                try:
                    for step in steps:
                        if isinstance(step, Call):
                            rounds[worker] = steps, step
                            break
                        self.workers.note_progress()
                        yield step
                except WorkerLost as lost:
                    self.workers.dismiss(worker, lost)
            self.workers.fleet.wait(0 if ready or self._look_ahead() else _POLL_SECONDS)

    @property
    def _room(self) -> float:
        """How many more trials may be handed out."""
        return self.budget.trials_left - sum(map(len, self._batches.values()))

    def _refill(self) -> bool:
        self._queue += (proposed := self.propose())
        self._exhausted = not proposed
        return bool(proposed)

    def _take(self) -> Candidate | None:
        return self._queue.popleft() if self._queue or self._refill() else None

    def _look_ahead(self) -> bool:
        """Queues a candidate early, if many workers may all want a batch at once."""
        wanted = min(self._room, _AHEAD_PER_WORKER * len(self._batches))
        is_short = self.has_many_workers and len(self._queue) < wanted
        if added := is_short and not self._exhausted and self._refill():
            self.while_building()
        return added

    def _round(self, worker: WorkerHandle) -> Round:
        budget = self.budget
        patience = min(LONGEST_WAIT_SECONDS, budget.seconds_left if budget.best else math.inf)
        yield (begun := worker.call(Worker.begin_turn, patience))
        begun.result()
        started, is_first = budget.elapsed, not budget.done
        batch = self._batches[worker] = []
        try:
            yield from self._build(worker, batch)
            if size := len(batch):
                yield from self._time(worker, batch)
                self._trial_seconds = 0 if is_first else (budget.elapsed - started) / size
        finally:
            self._queue += self._batches.pop(worker)
        worker.call(Worker.end_turn, {record.trial.schedule for record in self.shortlist.records})

    def _batch_size(self, worker: WorkerHandle) -> int:
        budget, cores = self.budget, min(worker.machine.cores, LARGEST_BATCH)
        affordable = budget.seconds_left / (self._trial_seconds or 0.15 / cores)
        wanted = min(_BUILDS_PER_CORE * cores + 4, LARGEST_BATCH, 2 * budget.done, affordable)
        share = budget.trials_left / max(1, len(self.workers.members()))
        return math.ceil(min(int(max(wanted, cores)), share))

    def _build(self, worker: WorkerHandle, batch: list[Candidate]) -> Round:
        """Fills the batch. Only once the worker has lowered a candidate is it known to be new."""
        size = self._batch_size(worker)
        while len(batch) < size and self.has_work:
            builds, count = [], int(min(size - len(batch), self._room))
            for candidate in islice(iter(self._take, None), count):
                batch.append(candidate)
                builds.append((candidate, worker.call(Worker.build, candidate.point.schedule)))
            for candidate, call in builds:
                yield call
                if not self.claim(candidate, call.result()):
                    batch.remove(candidate)

    def _time(self, worker: WorkerHandle, batch: list[Candidate]) -> Round:
        """Measures the batch: all calls at once, or in lockstep if the driver would disturb it."""
        budget, times_on_host = self.budget, backend_of(self.workers.target).times_on_host
        lockstep = worker.is_colocated and worker.machine.needs_quiet and times_on_host
        built = worker.call(Worker.wait_for_builds, budget.seconds_left + budget.race_seconds)
        calls: Iterable[tuple[Candidate, Call[Measurement | None]]] = (
            (candidate, worker.call(Worker.measure, candidate.point.schedule, budget.best))
            for candidate in batch[:]
            if not budget.best or budget.seconds_left > -budget.race_seconds
        )
        calls = calls if lockstep else list(calls)
        self.while_building()
        yield built
        built.result()
        for candidate, call in calls:
            if not lockstep:
                yield call
            try:
                measurement = call.result()
            except WorkerLost as lost:
                if not lost.error:
                    candidate.losses += 1
                if candidate.losses >= _MOST_LOSSES:
                    batch.remove(candidate)
                    yield candidate, Measurement(_FATAL, None, budget.check_seconds)
                raise
            if measurement:
                batch.remove(candidate)
                yield candidate, measurement
            yield call  # It is done, but the other workers' rounds get a chance to go on.
