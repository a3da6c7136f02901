"""What the cost model has learnt, and how well."""

from dataclasses import dataclass

from cost_model.analytic.kinds import feature_set
from cost_model.learned.evaluation import rank_correlations
from database import Location, Store
from runners.host.turns import machine_turn
from search_space.errors import NotFoundError
from tuner.options.settings import find_hardware
from tuner.search.history.learning import current_model, examples

_SHOWN_FEATURES = 10


@dataclass(frozen=True)
class ModelReport:
    """The state of a cost model, which has learnt from `trials` of the `stored_trials`.

    The correlations are Spearman's between predicted and measured times, on workloads left out of
    training; None until two workloads have trials. `features` gives the largest shares of the gain.
    """

    hardware: str
    trials: int
    stored_trials: int
    workloads: int
    correlation: float | None
    analytic_correlation: float | None
    features: dict[str, float]


def model(*, hardware: str | None = None, db: Location = None) -> ModelReport:
    """Evaluates the cost model, storing nothing. Raises `NotFoundError` if there are no trials."""
    with Store(db) as store:
        machine = find_hardware(hardware, store)
        if not (stored := store.trials_after(machine, 0)[0]):
            raise NotFoundError(
                f"{store.name} has no trials on {machine.name}. Tune something first."
            )
        learnt = current_model(store, machine)
        with machine_turn():
            learned, analytic = rank_correlations(examples(store, machine)) or (None, None)
    gains = learnt.forest.gains if learnt.forest else ()
    ranked = sorted(zip(gains, feature_set(machine).names, strict=False), reverse=True)
    shares = {name: gain / sum(gains) for gain, name in ranked[:_SHOWN_FEATURES] if gain > 0}
    return ModelReport(
        machine.name, learnt.trials, stored, learnt.workloads, learned, analytic, shares
    )
