"""One search's ranker: the machine's model, corrected by that workload's own trials."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cost_model.analytic.kinds import Features
from cost_model.learned.forest import Forest, train_forest
from cost_model.learned.model import LEAST_EXAMPLES, Example, Model, errors

_TREES = 24
_MOST_EXAMPLES = 1500


class Ranker:
    """Orders one search's candidates by predicted time, learning from its trials."""

    def __init__(self, model: Model):
        self.model = model
        self._examples: list[Example] = []
        self._correction: Forest | None = None
        self._new = 0

    def add(self, features: Features, seconds: float | None) -> None:
        self._examples.append((features, seconds))
        self._new += 1

    def train(self) -> bool:
        """Refits if enough trials are new, and says whether it did."""
        examples = self._examples = self._examples[-_MOST_EXAMPLES:]
        due = len(examples) >= LEAST_EXAMPLES and self._new >= max(4, len(examples) // 5)
        if not (due and any(seconds for _, seconds in examples)):
            return False
        table = np.array([row for row, _ in examples], np.float32)
        labels, weights, _ = errors(examples, self.model.scores(table))
        self._correction = train_forest(
            table, labels, weights, _TREES, eta=0.15, min_child_weight=0.8
        )
        self._new = 0
        return True

    def scores(self, rows: Sequence[Features]) -> NDArray[np.float64]:
        """The logarithms of the predicted times, up to a constant."""
        table = np.array(rows, np.float32)
        correction = self._correction.predict(table) if self._correction else 0
        return self.model.scores(table) + correction
