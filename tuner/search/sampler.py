"""The default Optuna sampler: it ranks a pool of candidates and hands out the most promising."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from cost_model.ranker import Ranker
from search_space.records import Params
from search_space.schedule import Schedule
from tuner.search.space import Point, Space

_POOL_SIZE = 400
_ELITE = 4
_PARENTS = 12
_NOVELTY = 0.015
"""How much slower a candidate may be predicted for each choice in it that was never tried."""
_NOISE = (0.0, 0.02, 0.04, 0.0, 0.02, 0.12)
"""Picks cycle through these errors of prediction. Odd ones keep to neighbours of the fastest."""
_NEIGHBOURHOOD = 2
_BUILD_COST = 0.0015
"""How much faster a candidate must be predicted for each unrolled copy that has to be built."""


class ModelSampler(BaseSampler):
    def __init__(self, space: Space, ranker: Ranker, seed: int):
        self._space, self._ranker = space, ranker
        self._rng, self._fallback = random.Random(seed), RandomSampler(seed)
        self._known: set[Schedule] = set()
        self._pool: list[tuple[float, Point]] = []
        self._elite: list[tuple[float, Params]] = []
        self._tried: Counter[tuple[str, object]] = Counter()
        self._picks: dict[int, Params] = {}

    def learn(self, schedule: Schedule, params: Params, seconds: float | None) -> None:
        """Takes note of a trial of an earlier job."""
        self._known.add(schedule)
        self._tried.update(params.items())
        self._note_time(params, seconds)

    def explore(self, draws: int, seconds: float) -> None:
        """Grows the pool: at random, and by changing the best predicted and the fastest timed."""
        if self._ranker.train():
            pool, self._pool = self._pool, []
            self._admit([point for _, point in pool])
        end, generation = time.perf_counter() + seconds, max(8, draws // 6)
        for _ in range(0, draws, generation):
            parents = [point.params for _, point in self._pool[:_PARENTS]]
            drawn = [self._child(parents) for _ in range(generation)]
            self._admit([point for point in drawn if point])
            if time.perf_counter() > end:
                break

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if not self._pool or "fixed_params" in trial.system_attrs:
            return
        turn = trial.number % len(_NOISE)
        among = range(len(self._pool))
        near = [n for n in among if self._is_near_the_fastest(self._pool[n][1])] if turn % 2 else []

        def promise(position: int) -> float:
            score, point = self._pool[position]
            untried = sum(item not in self._tried for item in point.params.items())
            # Far from the fastest, it is quicker to learn from small kernels.
            cost = _BUILD_COST * point.unrolled * (0.25 if near else 1)
            return score + cost - _NOVELTY * untried + self._rng.gauss(0, _NOISE[turn])

        _, point = self._pool.pop(min((near or among)[:100], key=promise))
        self._picks[trial.number] = point.params
        self._tried.update(point.params.items())

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._picks.pop(trial.number, None)
        self._note_time(trial.params, values[0] if values else None)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if param_name in (picked := self._picks.get(trial.number, {})):
            return picked[param_name]
        return self._fallback.sample_independent(study, trial, param_name, param_distribution)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def _note_time(self, params: Params, seconds: float | None) -> None:
        if seconds:
            self._elite = sorted([*self._elite, (seconds, params)], key=lambda e: e[0])[:_ELITE]

    def _child(self, parents: list[Params]) -> Point | None:
        rng, fastest = self._rng, [params for _, params in self._elite]
        family = rng.choices([[], parents, fastest], weights=[1, 2, 3 * bool(fastest)])[0]
        given = dict(family[min(rng.randrange(len(family)) for _ in "ab")]) if family else {}
        for name in rng.sample(sorted(given), min(len(given), rng.choice((1, 2, 2, 3)))):
            del given[name]
        return self._space.draw(rng, self._known, given)

    def _admit(self, points: list[Point]) -> None:
        if points:
            scores = self._ranker.scores([point.features for point in points])
            self._pool += zip(scores.tolist(), points, strict=True)
            self._pool.sort(key=lambda entry: entry[0])
            self._known -= {point.schedule for _, point in self._pool[_POOL_SIZE:]}
            del self._pool[_POOL_SIZE:]

    def _is_near_the_fastest(self, point: Point) -> bool:
        items = point.params.items()
        return any(len(items - params.items()) <= _NEIGHBOURHOOD for _, params in self._elite[:2])
