"""What all of a machine's trials teach: boosted trees on what the analytic estimate gets wrong."""

import json
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cost_model.analytic.kinds import Features, FeatureSet, feature_set
from cost_model.learned.forest import Forest, Table, train_forest
from search_space.plans.spec import TargetSpec

LEAST_EXAMPLES = 12
_FAILURE = math.log(4)
"""A failure is learnt as this much slower than its estimate."""

Example = tuple[Features, float | None]
Group = Sequence[Example]
"""Trials whose times compare: one workload in one setting. A failure has no time."""


@dataclass(frozen=True)
class Model:
    """A predictor of times, learnt from `trials` of `workloads`; with none, the analytic one."""

    forest: Forest | None = None
    cycle_seconds: float = 1 / 3e9
    trials: int = 0
    workloads: int = 0

    def scores(self, rows: Sequence[Features] | Table) -> NDArray[np.float64]:
        """The logarithms of the predicted cycles."""
        table = np.asarray(rows, np.float32)
        corrections = self.forest.predict(table) if self.forest else 0
        return np.asarray(table[:, 0].astype(np.float64) + corrections)

    def clocked_for(self, target: TargetSpec) -> "Model":
        """The model with the target's own clock, unless trials have taught it one."""
        known = feature_set(target).cycle_seconds(target)
        return replace(self, cycle_seconds=known) if known and not self.trials else self

    def seconds(self, row: Features) -> float:
        return math.exp(self.scores([row])[0]) * self.cycle_seconds

    def to_json(self, features: FeatureSet) -> str:
        fields = vars(self) | {"forest": self.forest and self.forest.to_data()}
        return json.dumps(fields | {"version": features.version})

    @staticmethod
    def from_json(text: str | bytes, features: FeatureSet) -> "Model | None":
        """The stored model, or None if it is damaged or is for other features."""
        try:
            data = json.loads(text)
            forest = data["forest"] and Forest.from_data(data["forest"], len(features.names))
            counts = int(data["trials"]), int(data["workloads"])
            model = Model(forest or None, float(data["cycle_seconds"]), *counts)
            is_usable = data["version"] == features.version and 0 < model.cycle_seconds < 1
            return model if is_usable else None
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            return None


def errors(group: Group, scores: NDArray[np.float64]) -> tuple[list[float], list[float], float]:
    """What `scores` get wrong, up to a constant; each error's weight; and that constant."""
    misses = [s and math.log(s) - score for (_, s), score in zip(group, scores, strict=True)]
    offset = statistics.median(miss for miss in misses if miss is not None)
    fastest = min(seconds for _, seconds in group if seconds)
    # What matters is the order of the fast ones.
    weights = [fastest / seconds if seconds else 0.5 for _, seconds in group]
    return [_FAILURE if miss is None else miss - offset for miss in misses], weights, offset


def learn(groups: Iterable[Group]) -> Model:
    """Trains a model on what the analytic estimate gets wrong within each group."""
    timed = [group for group in groups if any(seconds for _, seconds in group)]
    tables = [np.array([row for row, _ in group], np.float32) for group in timed]
    if not (count := sum(map(len, timed))):
        return Model()
    found = list(map(errors, timed, (table[:, 0].astype(np.float64) for table in tables)))
    cycle_seconds = math.exp(statistics.median(offset for _, _, offset in found))
    if count < LEAST_EXAMPLES:
        return Model(None, cycle_seconds, count, len(timed))
    labels = [label for each in found for label in each[0]]
    weights = [weight for each in found for weight in each[1]]
    trees = min(100, 20 + count // 20)
    rows = np.concatenate(tables)
    forest = train_forest(rows, labels, weights, trees, eta=0.08, min_child_weight=3)
    return Model(forest, cycle_seconds, count, len(timed))
