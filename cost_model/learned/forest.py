"""Boosted trees as plain arrays. XGBoost grows them; using them needs only NumPy."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.float32]

DEPTH = 6
_NODES = 2**DEPTH - 1
_PARAMETERS = {
    "objective": "reg:pseudohubererror",
    "huber_slope": 0.3,
    "max_depth": DEPTH,
    "max_delta_step": 0.5,
    "colsample_bytree": 0.5,
    "max_bin": 48,
    "base_score": 0.0,
    "nthread": 1,
    "verbosity": 0,
}


@dataclass(frozen=True)
class Forest:
    """Complete binary trees, one to a row. Node `n` leads to `2n + 1` if its feature is under its
    threshold, and else to `2n + 2`. `gains` says how much each feature explained.
    """

    features: NDArray[np.intp]
    thresholds: Table
    leaves: Table
    gains: tuple[float, ...]

    def predict(self, rows: Table) -> Table:
        trees, positions = np.arange(len(self.leaves)), np.arange(len(rows))[:, None]
        nodes = np.zeros((len(rows), len(trees)), np.intp)
        for _ in range(DEPTH):
            above = rows[positions, self.features[trees, nodes]] >= self.thresholds[trees, nodes]
            nodes = 2 * nodes + 1 + above
        return np.asarray(self.leaves[trees, nodes - _NODES].sum(axis=1))

    def to_data(self) -> dict[str, Any]:
        return {name: np.asarray(values).tolist() for name, values in vars(self).items()}

    @staticmethod
    def from_data(data: Any, width: int) -> "Forest":
        """A stored forest of `width` features. Raises `ValueError`, `TypeError`, `LookupError`."""
        features = np.array(data["features"], np.intp).reshape(-1, _NODES)
        thresholds = np.array(data["thresholds"], np.float32).reshape(features.shape)
        leaves = np.array(data["leaves"], np.float32).reshape(len(features), _NODES + 1)
        gains = np.array(data["gains"], float).reshape(width)
        if not (((features >= 0) & (features < width)).all() and (abs(leaves) < 10).all()):
            raise ValueError("not a forest")
        return Forest(features, thresholds, leaves, tuple(gains.tolist()))


def train_forest(
    rows: Table, labels: Sequence[float], weights: Sequence[float], trees: int, **parameters: float
) -> Forest:
    import xgboost

    data = xgboost.DMatrix(rows, labels, weight=weights, nthread=1)
    booster = xgboost.train(_PARAMETERS | parameters, data, trees)
    grown = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    features, thresholds = np.zeros((trees, _NODES), np.intp), np.zeros((trees, _NODES), np.float32)
    leaves, gains = np.zeros((trees, _NODES + 1), np.float32), [0.0] * rows.shape[1]
    for number, tree in enumerate(grown):
        pending = [(0, 0, 0)]
        for node, place, depth in pending:
            # XGBoost keeps a leaf's value where a split has its threshold.
            value, feature = tree["split_conditions"][node], tree["split_indices"][node]
            if (left := tree["left_children"][node]) < 0:
                first = (place + 1 << DEPTH - depth) - 1 - _NODES
                leaves[number, first : first + (1 << DEPTH - depth)] = value
                continue
            features[number, place], thresholds[number, place] = feature, value
            gains[feature] += tree["loss_changes"][node]
            children = left, tree["right_children"][node]
            pending += [(child, 2 * place + 1 + n, depth + 1) for n, child in enumerate(children)]
    return Forest(features, thresholds, leaves, tuple(gains))
