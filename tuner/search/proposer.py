"""Asks an Optuna study for schedules that have not been measured, and tells it how they did."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from cost_model.features import Features
from cost_model.ranker import Ranker
from runners.cpu.source import Source, loadable_source
from search_space.errors import ScheduleError
from search_space.records import Trial
from search_space.schedule import Schedule
from search_space.templates.choices import EveryChoice, RecordedChoices
from tuner.search.sampler import ModelSampler
from tuner.search.space import Space

SAMPLERS: dict[str, Callable[[Space, Ranker, int], BaseSampler]] = {
    "model": ModelSampler,
    "tpe": lambda space, ranker, seed: TPESampler(seed=seed),
    "random": lambda space, ranker, seed: RandomSampler(seed),
}

_ASKS = 8
"""After this many stale answers from the sampler, a new point is looked for at random."""
_DRAWS = 1500
_DRAWING_SECONDS = 3.0
"""After this many stale random points, or this long, the space counts as exhausted."""


@dataclass(frozen=True)
class Candidate:
    trial: optuna.Trial
    schedule: Schedule
    features: Features
    source: Source


class Proposer:
    def __init__(self, space: Space, ranker: Ranker, sampler: str, seed: int):
        self._space, self._rng = space, random.Random(seed)
        self._sampler = SAMPLERS[sampler](space, ranker, seed)
        self._times: dict[Schedule, float | None] = {}
        self._stale: set[Schedule] = set()
        self._sources: set[str] = set()
        self.has_valid_points = False
        self._every, self._more = EveryChoice(), True
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=self._sampler)
        optuna.logging.set_verbosity(verbosity)

    def remember(self, trial: Trial) -> None:
        """Takes note of a trial of an earlier job, so that it is not measured again."""
        self._stale.add(trial.schedule)
        self._sources.add(trial.source)
        self._times[trial.schedule] = trial.outcome.seconds
        if isinstance(self._sampler, ModelSampler):
            self._sampler.learn(trial.schedule, trial.params, trial.outcome.seconds)

    def explore(self, draws: int, seconds: float) -> None:
        """Gives the model's sampler time to train and to rank more candidates."""
        if isinstance(self._sampler, ModelSampler):
            self._sampler.explore(draws, seconds)

    def ask(self) -> Candidate | None:
        """None once the space is exhausted."""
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

    def tell(self, candidate: Candidate, seconds: float | None) -> None:
        self._times[candidate.schedule] = seconds
        self._finish(candidate.trial, seconds)

    def _ask_study(self) -> Candidate | None:
        trial = self._study.ask()
        if not (schedule := self._space.schedule(trial)):
            self._finish(trial, None)
            return None
        self.has_valid_points |= schedule in self._times
        if schedule not in self._stale:
            self._stale.add(schedule)
            point = self._space.point(schedule, trial.params)
            if point and (source := self._new_source(schedule)):
                return Candidate(trial, schedule, point.features, source)
        self._finish(trial, self._times.get(schedule))
        return None

    def _new_source(self, schedule: Schedule) -> Source | None:
        try:
            source = loadable_source(self._space.workload, schedule, self._space.target)
        except ScheduleError as error:
            self._space.reject(error)
            return None
        self.has_valid_points = True
        if source.digest in self._sources:
            return None
        self._sources.add(source.digest)
        return source

    def _finish(self, trial: optuna.Trial, seconds: float | None) -> None:
        self._study.tell(trial, seconds, TrialState.COMPLETE if seconds else TrialState.PRUNED)
