"""The Optuna study of a search, and its default sampler, which hands out a pool's picks."""

from typing import Any

import optuna
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from search_space.records import Params
from tuner.search.pool import Pool


class ModelSampler(BaseSampler):
    def __init__(self, pool: Pool, seed: int):
        self._pool, self._fallback = pool, RandomSampler(seed)
        self._picked: Params = {}

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        point = None if "fixed_params" in trial.system_attrs else self._pool.pick()
        self._picked = point.params if point else {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if param_name in self._picked:
            return self._picked[param_name]
        return self._fallback.sample_independent(study, trial, param_name, param_distribution)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}


def new_study(sampler: str, pool: Pool | None, seed: int) -> Study:
    chosen: BaseSampler = TPESampler(seed=seed) if sampler == "tpe" else RandomSampler(seed)
    chosen = ModelSampler(pool, seed) if pool else chosen
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=chosen)
    optuna.logging.set_verbosity(verbosity)
    return study
