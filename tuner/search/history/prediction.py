"""A schedule for an untuned workload, chosen with no timing."""

from cost_model.analytic.kinds import feature_set
from cost_model.learned.ranker import Ranker
from database import Store
from search_space.errors import NotFoundError
from search_space.ir.workload import Workload
from search_space.records import Setting
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from search_space.targets.built_in import TEMPLATES
from search_space.templates.fits import require_fit
from tuner.search.history.learning import current_model, relatives
from tuner.search.pool import Pool
from tuner.search.space import Space

_DRAWS = 700


def predict(
    store: Store, workload: Workload, setting: Setting, target: Target
) -> tuple[Schedule, float, str | None]:
    """A schedule, its likely time, and the name of the most similar tuned workload.

    The answer is the same for as long as the database stays the same.
    """
    if target.required:
        require_fit(workload, target, target.required)
    model = current_model(store, setting.hardware).clocked_for(target)
    space = Space(workload, target, TEMPLATES["tiled"])
    similar = relatives(store, workload, setting)
    pool = Pool(space, Ranker(model), 0, [relative.params for relative in similar])
    pool.explore(_DRAWS)
    while point := pool.take_best():
        if space.source(point.schedule):
            seconds, nearest = model.seconds(point.features), similar[0].name if similar else None
            least = feature_set(target).least_seconds(workload, target)
            return point.schedule, max(seconds, least), nearest
    raise NotFoundError(f"No schedule could be predicted for '{workload.name}'. Tune it.")
