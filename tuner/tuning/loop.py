"""One workload's search: ask, build, check, time, store, retrain."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice

from cost_model.analytic.kinds import feature_set
from cost_model.learned.model import Model
from cost_model.learned.ranker import Ranker
from database import Best, Part, Task
from runners.backends import backend_of
from runners.host.turns import LONGEST_WAIT_SECONDS, machine_turn
from runners.workers.fleet import Call, WorkerHandle, WorkerLost
from runners.workers.worker import Measurement
from search_space.records import Outcome, Status, Trial
from tuner.search.budget import EXHAUSTED, Budget
from tuner.search.learning import example_of, refreshed_model, relatives, stored_model
from tuner.search.pool import Pool
from tuner.search.proposer import Candidate, Proposer
from tuner.search.space import Space
from tuner.tuning.dispatch import Round, dispatch
from tuner.tuning.finals import OUTSIDERS, Finals
from tuner.tuning.leases import HeldJob
from tuner.tuning.shortlist import Entry, Shortlist
from tuner.tuning.workers import JobWorkers

_FIRST_DRAWS = 480
_DRAWS_PER_TRIAL, _DRAWS_PER_TRIAL_OF_MANY, _MANY_WORKERS = 6, 2, 16
"""With many workers, the driver's time is what runs short."""
_AHEAD = 6
_EXPLORING_SHARE = 0.1
"""Of a short budget, the most that goes to ranking the first pool."""
_BUILDS_PER_CORE = 2
_MOST_BUILDS = 32
_REMEMBERED = 600
_WORTH_TRAINING_SECONDS = 2.0
"""With less time left than this, importing XGBoost costs more trials than it saves."""
_MOST_LOSSES = 3
_FATAL = Outcome(Status.CRASHED, reason=f"{_MOST_LOSSES} workers were lost while they measured it")


@dataclass(frozen=True)
class Progress:
    """`waiting` says that another job on a worker's machine has its turn."""

    workload: str
    trials: int
    failed: int
    gflops: float | None
    share_done: float
    waiting: bool


class Search:
    """`part` is what the job had spent on the workload before."""

    def __init__(
        self,
        held: HeldJob,
        workers: JobWorkers,
        part: Part,
        task: Task,
        space: Space,
        budget: Budget,
        sampler: str,
        seed: int,
        report: Callable[[Progress], None],
    ):
        self.held, self.workers, self.task, self.space = held, workers, task, space
        self.budget, self.report, self._before = budget, report, part
        self.last_failure: Outcome | None = None
        self.disturbed = 0
        self._shortlist, self._returned = Shortlist(), deque[Candidate]()
        self._batches: dict[WorkerHandle, list[Candidate]] = {}
        self._trial_seconds, self._taken = 0.0, 0
        self._explored = self._exhausted = False
        store, workers.fleet.on_wait = held.store, lambda: self._report(waiting=True)
        settled = store.settled_sources(task, workers.toolchain, held.number)
        workers.open(space.workload, space.is_built_in, settled)
        with machine_turn(LONGEST_WAIT_SECONDS, workers.fleet.on_wait):
            self.pool = self._new_pool(seed) if sampler == "model" else None
            self.proposer = Proposer(space, sampler, self.pool, seed, settled)
            self._remember()

    @property
    def part(self) -> Part:
        """What the job has spent on the workload by now."""
        before, budget = self._before, self.budget
        counts = {"trials": before.trials + budget.done, "failed": before.failed + budget.failed}
        return replace(before, **counts, seconds=before.seconds + budget.elapsed, stopped=None)  # type: ignore[arg-type]

    def _new_pool(self, seed: int) -> Pool:
        store, setting = self.held.store, self.task.setting
        patient = self.budget.time_limit > _WORTH_TRAINING_SECONDS
        model = (refreshed_model if patient else stored_model)(store, setting.hardware)
        similar = [each.params for each in relatives(store, self.space.workload, setting)]
        return Pool(self.space, Ranker(model or Model()), seed, similar)

    def _remember(self) -> None:
        """Earlier searches' newest and fastest trials of this workload."""
        store, task, serves = self.held.store, self.task, self.space.target.serves
        fastest = store.fastest(task, 50, serves)
        self._outsiders = fastest[:OUTSIDERS]
        for record in {
            each.id: each for each in [*store.newest(task, _REMEMBERED), *fastest]
        }.values():
            trial = record.trial
            if trial.toolchain != self.workers.toolchain or trial.outcome.disturbed:
                continue
            if self.pool and (example := example_of(task, record)):
                self.pool.ranker.add(*example)
            if trial.outcome.status.is_lasting and serves(trial.schedule.variant):
                self.proposer.remember(trial)

    def run(self) -> tuple[Best | None, str]:
        """The best stored schedule afterwards, and why the search stopped."""
        while True:
            dispatch(self.workers, self._wants_trials, self._round, self._look_ahead)
            reason = self.budget.reason_to_stop() or EXHAUSTED
            if not (self.proposer.has_valid_points or self._before.trials):
                return None, reason
            best = self._hold_finals()
            # If the full check failed every kernel, the search may have to go on.
            if best or not self._wants_trials():
                return best, reason

    @property
    def _room(self) -> float:
        """How many more trials may be handed out."""
        return self.budget.trials_left - sum(map(len, self._batches.values()))

    def _wants_trials(self) -> bool:
        has_candidates = self._returned or not self._exhausted
        return bool(has_candidates and self._room > 0 and not self.budget.reason_to_stop())

    def _hold_finals(self) -> Best | None:
        held, own = self.held, self._shortlist.records
        finalists = [*own, *self._outsiders] if own else []
        finals = Finals(held.store, held.lease, self.task, self.space.target, finalists)
        best = self.workers.on_one_worker(lambda link: finals.hold(link, self.budget.race_seconds))
        self._shortlist = Shortlist()
        for record, self.last_failure in finals.failures:
            self.budget.failed += record.job == held.number
        return best

    def _round(self, link: WorkerHandle) -> Round:
        """One batch on one worker. What is not measured goes back, for any worker to take."""
        budget = self.budget
        patience = min(LONGEST_WAIT_SECONDS, budget.seconds_left if budget.best else math.inf)
        yield (begun := link.call("begin", patience))
        begun.result()
        started, is_first = budget.elapsed, not budget.done
        batch = self._batches[link] = []
        try:
            yield from self._fill(link, batch)
            if size := len(batch):
                yield from self._time(link, batch)
                self._trial_seconds = 0 if is_first else (budget.elapsed - started) / size
        finally:
            self._returned += self._batches.pop(link)
        link.call("end", {record.trial.schedule for record in self._shortlist.records})

    def _fill(self, link: WorkerHandle, batch: list[Candidate]) -> Round:
        """The worker lowers each candidate, so only then is it known whether its code is new."""
        size = self._batch_size(link)
        while len(batch) < size and self._wants_trials():
            offers = []
            for candidate in islice(
                iter(self._next, None), int(min(size - len(batch), self._room))
            ):
                batch.append(candidate)
                offers.append((candidate, link.call("offer", candidate.point.schedule)))
            for candidate, call in offers:
                yield call
                if not self.proposer.claim(candidate, call.result()):
                    batch.remove(candidate)

    def _next(self) -> Candidate | None:
        return self._returned.popleft() if self._returned else self._fresh()

    def _look_ahead(self) -> bool:
        """Many workers may all want a batch at once, so their candidates are made beforehand."""
        wanted = min(self._room, _AHEAD * len(self._batches)) if self._has_many_workers else 0
        if len(self._returned) >= wanted or self._exhausted or not (candidate := self._fresh()):
            return False
        self._returned.append(candidate)
        self._learn()
        return True

    @property
    def _has_many_workers(self) -> bool:
        return len(self._batches) > _MANY_WORKERS

    def _fresh(self) -> Candidate | None:
        if self.pool and not self._explored:
            self._explored = True
            self.pool.explore(_FIRST_DRAWS, min(0.5, _EXPLORING_SHARE * self.budget.time_limit))
        candidate = self.proposer.ask() if self.budget.done else self.proposer.opening()
        self._taken += 1
        self._returned += self.proposer.baseline()
        if not candidate and self._returned:
            return self._returned.popleft()
        self._exhausted = not candidate
        return candidate

    def _learn(self) -> None:
        """While a worker builds, the pool makes up for the candidates that were taken from it."""
        if self.pool and self.budget.done:
            if self.budget.seconds_left > _WORTH_TRAINING_SECONDS or "xgboost" in sys.modules:
                self.pool.retrain()
            each = _DRAWS_PER_TRIAL_OF_MANY if self._has_many_workers else _DRAWS_PER_TRIAL
            self.pool.explore(each * min(self._taken, _MOST_BUILDS), 0.1)
            self._taken = 0

    def _time(self, link: WorkerHandle, batch: list[Candidate]) -> Round:
        """A worker elsewhere is sent all its work at once. One beside the driver gets silence."""
        budget, in_step = self.budget, link.beside and link.machine.needs_quiet
        in_step &= backend_of(self.space.target).times_on_host
        settled = link.call("settle", budget.seconds_left + budget.race_seconds)
        calls: Iterable[tuple[Candidate, Call]] = (
            (candidate, link.call("measure", candidate.point.schedule, budget.best))
            for candidate in batch[:]
            if not budget.best or budget.seconds_left > -budget.race_seconds
        )
        calls = calls if in_step else list(calls)
        self._learn()
        yield settled
        settled.result()
        for candidate, call in calls:
            if not in_step:
                yield call
            try:
                measurement = call.result()
            except WorkerLost as lost:
                candidate.losses += not lost.error
                if candidate.losses >= _MOST_LOSSES:
                    self._record(batch, candidate, Measurement(_FATAL, None, budget.check_seconds))
                raise
            if measurement:
                self._record(batch, candidate, measurement)
            yield call

    def _batch_size(self, link: WorkerHandle) -> int:
        budget, cores = self.budget, min(link.machine.cores, _MOST_BUILDS)
        affordable = budget.seconds_left / (self._trial_seconds or 0.15 / cores)
        wanted = min(_BUILDS_PER_CORE * cores + 4, _MOST_BUILDS, 2 * budget.done, affordable)
        share = budget.trials_left / max(1, len(self.workers.members()))
        return math.ceil(min(int(max(wanted, cores)), share))

    def _record(self, batch: list[Candidate], candidate: Candidate, found: Measurement) -> None:
        point, (outcome, usual) = candidate.point, (found.outcome, found.usual)
        version = feature_set(self.task.setting.hardware).version
        toolchain, source = self.workers.toolchain, candidate.source or ""
        trial = Trial(
            point.schedule, outcome, point.params, point.features, version, toolchain, source
        )
        batch.remove(candidate)
        self.workers.note_progress()
        self.budget.record(usual)
        self.budget.check_seconds = found.check_seconds
        record = self.held.add_trial(self.part, self.task, trial)
        if outcome.disturbed:
            self.disturbed += 1
            self.proposer.abandon(candidate)
        else:
            if self.pool:
                self.pool.ranker.add(point.features, usual)
            self.proposer.tell(candidate, usual)
        if outcome.seconds and usual:
            self._shortlist.add(Entry(outcome.seconds, usual, record, outcome.disturbed))
        else:
            self.last_failure = outcome
        self._report(waiting=False)

    def _report(self, waiting: bool) -> None:
        budget, workload, part = self.budget, self.space.workload, self.part
        gflops = budget.best and workload.operations / budget.best / 1e9
        self.report(
            Progress(workload.name, part.trials, part.failed, gflops, budget.share_used, waiting)
        )
