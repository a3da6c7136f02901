"""What a search learns from the trials of earlier jobs."""

from functools import cache

from cost_model.features import VERSION, Features, features
from cost_model.ranker import Ranker
from database import Store, Task, TrialRecord
from search_space.errors import ScheduleError
from search_space.notation import parse
from search_space.validation import validate
from search_space.workload import Workload
from tuner.settings import target_of

_OTHER_TRIALS = 1500
_OWN_TRIALS = 2000


def train_from(store: Store, task: Task, own: list[TrialRecord]) -> Ranker:
    """A ranker that holds the task's newest trials, and those of others on the same hardware."""
    tasks = {other.id: other for other in store.tasks(machine=task.setting.hardware)}

    @cache
    def workload_of(number: int) -> Workload:
        return parse(tasks[number].text)

    def features_of(record: TrialRecord) -> Features | None:
        if record.trial.feature_version == VERSION:
            return record.trial.features
        target = target_of(tasks[record.task].setting)
        try:
            return features(validate(workload_of(record.task), record.trial.schedule, target))
        except ScheduleError:
            return None

    ranker = Ranker(current=task.id)
    for record in [*own[-_OWN_TRIALS:], *store.recent_trials(task, _OTHER_TRIALS)]:
        if record.task in tasks and (row := features_of(record)):
            ranker.add(record.task, row, record.trial.outcome.seconds)
    return ranker
