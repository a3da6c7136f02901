"""The learned ranker: XGBoost on what the analytic estimate gets wrong."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cost_model.features import Features

if TYPE_CHECKING:
    import xgboost

_LEAST_EXAMPLES = 12
_ROUNDS = 40
_PARAMETERS = {
    "max_depth": 5,
    "eta": 0.15,
    "min_child_weight": 0.3,
    "lambda": 1.0,
    "colsample_bytree": 0.6,
    "max_bin": 64,
    "base_score": 0.0,
    "nthread": 1,
    "verbosity": 0,
}
_FAILURE = math.log(4)
"""A failure is learnt as this much slower than its estimate."""
_OTHER_WORKLOADS = 200
"""Other workloads' trials weigh together at most as much as this many of the current one's."""


class Ranker:
    """Scores schedules by their features: the logarithm of a time, up to a constant for each group.

    A group is the trials whose times compare: one workload in one setting.
    """

    def __init__(self, current: Hashable):
        self._current = current
        self._groups: dict[Hashable, list[tuple[Features, float | None]]] = defaultdict(list)
        self._booster: xgboost.Booster | None = None
        self.examples = self.learnt = 0

    def add(self, group: Hashable, features: Features, seconds: float | None) -> None:
        self._groups[group].append((features, seconds))
        self.examples += 1

    def train(self) -> bool:
        """Refits if enough trials are new, and says whether it did."""
        own = len(self._groups[self._current])
        if self.examples < _LEAST_EXAMPLES or self.examples - self.learnt < max(4, own // 5):
            return False
        import xgboost

        rows, labels, weights = [], [], []
        for group, examples in self._groups.items():
            if not (times := [seconds for _, seconds in examples if seconds]):
                continue
            errors = [math.log(seconds) - row[0] if seconds else None for row, seconds in examples]
            offset = float(np.median([error for error in errors if error is not None]))
            share = 1 if group == self._current else min(0.3, _OTHER_WORKLOADS / self.examples)
            for (row, seconds), error in zip(examples, errors, strict=True):
                rows.append(row[1:])
                labels.append(_FAILURE if error is None else error - offset)
                # What matters is the order of the fast ones.
                weights.append(share * (min(times) / seconds if seconds else 0.5))
        if rows:
            data = xgboost.DMatrix(np.array(rows, np.float32), labels, weight=weights, nthread=1)
            self._booster = xgboost.train(_PARAMETERS, data, _ROUNDS)
        self.learnt = self.examples
        return True

    def scores(self, rows: Sequence[Features]) -> NDArray[np.float64]:
        table = np.array(rows, np.float64)
        if not self._booster:
            return table[:, 0]
        return np.asarray(table[:, 0] + self._booster.inplace_predict(table[:, 1:]))
