"""Asks an Optuna study for schedules that have not been measured, and tells it how they did."""

from __future__ import annotations

import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from search_space.errors import ScheduleError
from search_space.records import Trial
from search_space.schedule.schedule import Schedule
from search_space.targets.built_in import baseline
from search_space.templates.choices import EveryChoice, RecordedChoices
from tuner.search.pool import Pool
from tuner.search.space import Point, Space

if TYPE_CHECKING:
    import optuna

SAMPLERS = ("model", "tpe", "random")

_ASKS = 8
"""After this many stale answers from the sampler, a new point is looked for at random."""
_DRAWS = 1500
_DRAWING_SECONDS = 3.0
"""After this many stale random points, or this long, the space counts as exhausted."""
_MOST_FRUITLESS = 600
"""So it does after this many schedules in a row that make no new code."""
_REFILLED = 200


@dataclass(eq=False)
class Candidate:
    """A point to be measured, with its Optuna `trial` unless it came straight from the pool.

    `source` is its code's digest, once claimed. `losses` counts workers lost while measuring it.
    """

    point: Point
    trial: optuna.Trial | None
    source: str | None = None
    losses: int = 0


class Proposer:
    """Proposes untried candidates. `sources` are the digests of code that has been measured."""

    def __init__(
        self, space: Space, sampler: str, pool: Pool | None, seed: int, sources: Iterable[str]
    ):
        self._space, self._sampler, self._pool, self._seed = space, sampler, pool, seed
        self._rng, self._sources = random.Random(seed), set(sources)
        self._earlier: list[Trial] = []
        self._times: dict[Schedule, float | None] = {}
        self._stale: set[Schedule] = set()
        self.has_valid_points, self._baseline = False, baseline(space.template, space.target)
        self._every, self._more, self._fruitless = EveryChoice(), True, 0

    def remember(self, trial: Trial) -> None:
        """Takes note of a trial of an earlier job."""
        self._stale.add(trial.schedule)
        self._times[trial.schedule] = trial.outcome.seconds
        if self._pool:
            self._pool.remember(trial.schedule, trial.params, trial.outcome.seconds)
        elif self._sampler == "tpe":
            self._earlier.append(trial)

    def propose(self, is_first_batch: bool) -> list[Candidate]:
        """A new candidate, and the first time the target's baseline too; none if there are none."""
        candidate = self._pick() if is_first_batch else self._ask()
        candidates = [candidate] if candidate else []
        given, self._baseline = self._baseline, None
        if given and (point := self._space.draw(None, self._stale, given)):
            candidates.append(Candidate(point, None))
        return candidates

    def _pick(self) -> Candidate | None:
        """A candidate straight from the pool, which need not wait for Optuna's import."""
        while self._pool and (point := self._pool.pick()):
            if point.schedule not in self._stale:
                self._stale.add(point.schedule)
                return Candidate(point, None)
        return self._ask()

    def _ask(self) -> Candidate | None:
        """A candidate from the study, or None once the space is exhausted."""
        if self._fruitless > _MOST_FRUITLESS:
            return None
        for _ in range(_ASKS):
            if candidate := self._ask_study():
                return candidate
        end = time.monotonic() + _DRAWING_SECONDS
        for _ in range(_DRAWS):
            if not self._more or time.monotonic() > end:
                break
            # Going through every choice settles a small space; random draws cover a large one.
            for choices in (RecordedChoices(self._rng), self._every):
                schedule = self._space.schedule(choices)
                self.has_valid_points |= schedule in self._times
                if schedule and schedule not in self._stale:
                    self._study.enqueue_trial(choices.params)
                    if candidate := self._ask_study():
                        return candidate
            self._more = self._every.turn()
        self._more = False
        return None

    def claim(self, candidate: Candidate, lowered: str | ScheduleError) -> bool:
        """Whether it is to be a trial, given what a worker made of it: a digest, or a refusal."""
        if candidate.source:
            return True
        if isinstance(lowered, ScheduleError):
            self._space.reject(lowered)
        else:
            self.has_valid_points = True
            if lowered not in self._sources:
                self._sources.add(lowered)
                candidate.source, self._fruitless = lowered, 0
                return True
        self._fruitless += 1
        if candidate.trial:
            _finish(candidate.trial, None)
        return False

    def tell(self, candidate: Candidate, seconds: float | None) -> None:
        """Gives a trial's time to the sampler and the cost model. A failed one has none."""
        self._times[candidate.point.schedule] = seconds
        if self._pool:
            self._pool.ranker.add(candidate.point.features, seconds)
            self._pool.note_time(candidate.point.params, seconds)
        if candidate.trial:
            _finish(candidate.trial, seconds)

    def abandon(self, candidate: Candidate) -> None:
        """Ends a trial that says nothing of its schedule. Samplers ignore one that has failed."""
        if candidate.trial:
            from optuna.trial import TrialState

            self._study.tell(candidate.trial, state=TrialState.FAIL)

    @cached_property
    def _study(self) -> optuna.Study:
        from tuner.search.sampler import new_study

        study = new_study(self._sampler, self._pool, self._seed)
        for earlier in self._earlier[-_REFILLED:]:
            choices = RecordedChoices(None, earlier.params)
            if self._space.schedule(choices) == earlier.schedule:
                study.enqueue_trial(choices.params)
                self._space.schedule(trial := study.ask())
                _finish(trial, earlier.outcome.seconds)
        return study

    def _ask_study(self) -> Candidate | None:
        trial = self._study.ask()
        if not (schedule := self._space.schedule(trial)):
            _finish(trial, None)
            return None
        self.has_valid_points |= schedule in self._times
        if schedule not in self._stale:
            self._stale.add(schedule)
            if point := self._space.point(schedule, trial.params):
                return Candidate(point, trial)
        _finish(trial, self._times.get(schedule))
        return None


def _finish(trial: optuna.Trial, seconds: float | None) -> None:
    from optuna.trial import TrialState

    trial.study.tell(trial, seconds, TrialState.COMPLETE if seconds else TrialState.PRUNED)
