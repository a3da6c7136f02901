"""A ranked pool of candidates, bred from the best predicted and the fastest timed."""

import math
import random
import time
from collections import Counter
from collections.abc import Sequence

from cost_model.learned.ranker import Ranker
from search_space.records import Params
from search_space.schedule.schedule import Schedule
from tuner.search.space import Point, Space

_SIZE = 400
_ELITE = 4
_PARENTS = 10
_GENERATION = 24
_CONSIDERED = 100
_INHERITED = 0.03
"""How much slower a similar workload's winner may be predicted, and still go first."""
_NOVELTY = 0.015
"""How much slower a candidate may be predicted for each choice in it that was never tried."""
_NOISE = (0.0, 0.02, 0.04, 0.0, 0.02, 0.12)
"""Picks cycle through these errors of prediction. Odd ones keep to neighbours of the fastest."""
_NEIGHBOURHOOD = 2
_BUILD_COST = 0.0005
"""How much faster a candidate must be predicted for each unrolled copy that has to be built."""


class Pool:
    """Untried points, best predicted first. `inherited` are similar workloads' best choices."""

    def __init__(self, space: Space, ranker: Ranker, seed: int, inherited: Sequence[Params] = ()):
        self._space, self.ranker, self._rng = space, ranker, random.Random(seed)
        self._inherited, self.is_started = list(inherited), False
        self._known: set[Schedule] = set()
        self._favoured: set[Schedule] = set()
        self._ranked: list[tuple[float, Point]] = []
        self._elite: list[tuple[float, Params]] = []
        self._tried: Counter[tuple[str, object]] = Counter()
        self._picks = 0

    def remember(self, schedule: Schedule, params: Params, seconds: float | None) -> None:
        """Takes note of a trial of an earlier job."""
        self._known.add(schedule)
        self._tried.update(params.items())
        self.note_time(params, seconds)

    def note_time(self, params: Params, seconds: float | None) -> None:
        if seconds:
            self._elite = sorted([*self._elite, (seconds, params)], key=lambda e: e[0])[:_ELITE]

    def retrain(self) -> None:
        if self.ranker.train():
            ranked, self._ranked = self._ranked, []
            self._admit([point for _, point in ranked])

    def explore(self, draws: int, seconds: float = math.inf) -> None:
        """Grows the pool. The first time, from the template's first choices and inherited ones."""
        end = time.perf_counter() + seconds
        if not self.is_started:
            self.is_started = True
            adapted = [self._space.draw(None, self._known, given) for given in self._inherited]
            self._favoured = {point.schedule for point in adapted if point}
            self._admit([*adapted, self._space.draw(None, self._known)])
        for done in range(0, draws, _GENERATION):
            parents = [point.params for _, point in self._ranked[:_PARENTS]]
            self._admit([self._child(parents) for _ in range(min(_GENERATION, draws - done))])
            if time.perf_counter() > end:
                break

    def take_best(self) -> Point | None:
        return self._ranked.pop(0)[1] if self._ranked else None

    def pick(self) -> Point | None:
        """Takes the most promising point, with some variety from one pick to the next."""
        if not self._ranked:
            return None
        turn, among = self._picks % len(_NOISE), range(min(len(self._ranked), _CONSIDERED))
        near = [n for n in among if turn % 2 and self._is_near_the_fastest(self._ranked[n][1])]
        novelty = _NOVELTY if self._tried else 0

        def promise(position: int) -> float:
            score, point = self._ranked[position]
            untried = sum(item not in self._tried for item in point.params.items())
            cost = _BUILD_COST * point.unrolled * (0.25 if near else 1)
            return score + cost - novelty * untried + self._rng.gauss(0, _NOISE[turn])

        _, point = self._ranked.pop(min(near or among, key=promise))
        self._picks += 1
        self._tried.update(point.params.items())
        return point

    def _child(self, parents: list[Params]) -> Point | None:
        rng, fastest = self._rng, [params for _, params in self._elite]
        families = [[], parents, fastest, self._inherited]
        weights = [1, 3, 4 if fastest else 0, 0.5 if self._inherited else 0]
        family = rng.choices(families, weights)[0]
        given = dict(family[min(rng.randrange(len(family)) for _ in range(2))]) if family else {}
        changed = rng.sample(sorted(given), min(len(given), rng.choice((1, 2, 2, 3))))
        return self._space.draw(rng, self._known, given, frozenset(changed))

    def _admit(self, drawn: Sequence[Point | None]) -> None:
        if points := [point for point in drawn if point]:
            scores = self.ranker.scores([point.features for point in points]).tolist()
            for score, point in zip(scores, points, strict=True):
                bonus = _INHERITED if point.schedule in self._favoured else 0
                self._ranked.append((score - bonus, point))
            self._ranked.sort(key=lambda entry: entry[0])
            self._known -= {point.schedule for _, point in self._ranked[_SIZE:]}
            del self._ranked[_SIZE:]

    def _is_near_the_fastest(self, point: Point) -> bool:
        items = point.params.items()
        return any(len(items - params.items()) <= _NEIGHBOURHOOD for _, params in self._elite[:2])
