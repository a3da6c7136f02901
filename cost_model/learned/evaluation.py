"""How well a model ranks the trials of workloads that it has not seen."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from cost_model.learned.model import LEAST_EXAMPLES, Group, Model, learn

_MOST_FOLDS = 32


def rank_correlations(workloads: Mapping[str, Sequence[Group]]) -> tuple[float, float] | None:
    """Spearman's correlation for the learned model and the analytic one, averaged over workloads.

    Each is left out in turn, in all its settings; if there are many, several at a time. None if
    too few workloads have enough trials.
    """
    folds = [list(workloads)[n::_MOST_FOLDS] for n in range(min(len(workloads), _MOST_FOLDS))]
    pairs = []
    for fold in folds if len(folds) > 1 else ():
        timed = ([e for e in group if e[1]] for name in fold for group in workloads[name])
        if tested := [group for group in timed if len(group) >= LEAST_EXAMPLES]:
            model = learn(g for name in workloads if name not in fold for g in workloads[name])
            pairs += [(_spearman(model, group), _spearman(Model(), group)) for group in tested]
    return (fmean(p[0] for p in pairs), fmean(p[1] for p in pairs)) if pairs else None


def _spearman(model: Model, group: Group) -> float:
    from scipy.stats import spearmanr

    scores, times = model.scores([row for row, _ in group]), [seconds for _, seconds in group]
    varied = scores.min() < scores.max() and len(set(times)) > 1
    return float(spearmanr(scores, times).statistic) if varied else 0.0
