"""The Optuna study of a search, and its default sampler, which hands out a pool's picks."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from search_space.records import Params
from tuner.search.pool import Pool


class ModelSampler(RandomSampler):
    """Gives each trial the choices of the pool's next pick, and any others at random."""

    def __init__(self, pool: Pool, seed: int):
        super().__init__(seed)
        self._pool = pool
        self._picked: Params = {}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        point = None if "fixed_params" in trial.system_attrs else self._pool.pick()
        self._picked = point.params if point else {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if param_name in self._picked:
            return self._picked[param_name]
        return super().sample_independent(study, trial, param_name, param_distribution)


def new_study(sampler: str, pool: Pool | None, seed: int) -> optuna.Study:
    """A study in memory, which logs nothing. Only the `model` sampler has a `pool`."""
    plain = TPESampler(seed=seed) if sampler == "tpe" else RandomSampler(seed)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=ModelSampler(pool, seed) if pool else plain)
    optuna.logging.set_verbosity(verbosity)
    return study
