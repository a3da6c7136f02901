"""Fits the analytic estimate's prices to a database's trials, and prints them.

    python -m benchmarks.prices FILE.db

Fill the database with `tuner tune` on many shapes, by the `model` and the `random` sampler.
"""

import sys

import numpy as np
from scipy.optimize import least_squares

from cost_model.analytic.estimate import PRICES
from database import Store
from runners.host.hardware import detect
from tuner.search.history.learning import examples

_FIXED = ("arithmetic", "calls")
_PULL = 0.1
"""How strongly a price is held to its present value, for want of evidence."""


def fit(groups: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each group is its trials' counts and seconds. The order of the fast ones matters most."""
    old = np.array(list(PRICES.values()))
    free = np.array([name not in _FIXED for name in PRICES])
    cycle = np.percentile(np.concatenate([seconds / counts[:, 0] for counts, seconds in groups]), 1)

    def errors(changes: np.ndarray) -> np.ndarray:
        parts = [_PULL * changes]
        for counts, seconds in groups:
            misses = np.log(seconds / cycle / (counts @ (old * np.exp(changes * free))))
            weights = (seconds.min() / seconds) ** 2
            offset = np.average(misses, weights=weights)
            parts += [(misses - offset) * np.sqrt(30 * weights / weights.sum()), [2 * offset]]
        return np.concatenate(parts)

    return old * np.exp(free * least_squares(errors, 0 * old, loss="soft_l1", f_scale=0.05).x)


def read(path: str) -> list[tuple[np.ndarray, np.ndarray]]:
    with Store(path) as store:
        found = [group for groups in examples(store, detect()).values() for group in groups]
    groups = []
    for timed in ([example for example in group if example[1]] for group in found):
        rows, seconds = map(np.array, zip(*timed, strict=True))
        cycles = rows[:, 1 : len(PRICES) + 1] * np.exp(rows[:, :1])
        groups.append((cycles / list(PRICES.values()), seconds))
    return groups


if __name__ == "__main__":
    for name, price in zip(PRICES, fit(read(sys.argv[1])), strict=True):
        print(f'    "{name}": {float(f"{price:.2g}")},')
