"""The schedules that a template can make for one workload."""

import random
from collections import Counter
from dataclasses import dataclass, field

from cost_model.features import Features, features
from search_space.errors import ScheduleError
from search_space.records import Params
from search_space.schedule import Schedule
from search_space.target import Target
from search_space.templates import Choices, RecordedChoices, Template
from search_space.validation import validate
from search_space.workload import Workload


@dataclass(frozen=True, eq=False)
class Point:
    """A valid schedule and the choices that made it."""

    schedule: Schedule
    params: Params
    features: Features


@dataclass
class Space:
    """`rejected` counts invalid points by reason; `examples` keeps a message for each reason."""

    workload: Workload
    target: Target
    template: Template
    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def schedule(self, choices: Choices) -> Schedule | None:
        try:
            return self.template(self.workload, self.target, choices)
        except ScheduleError as error:
            self.reject(error)
            return None

    def features(self, schedule: Schedule) -> Features | None:
        """None if the schedule is not valid."""
        try:
            return features(validate(self.workload, schedule, self.target))
        except ScheduleError as error:
            self.reject(error)
            return None

    def draw(
        self, rng: random.Random, known: set[Schedule], given: Params | None = None
    ) -> Point | None:
        """A point with the `given` choices and random others, if it is valid and not `known`."""
        choices = RecordedChoices(rng, given)
        if not (schedule := self.schedule(choices)) or schedule in known:
            return None
        known.add(schedule)
        found = self.features(schedule)
        return Point(schedule, choices.params, found) if found else None

    def reject(self, error: ScheduleError) -> None:
        self.rejected[error.reason] += 1
        self.examples.setdefault(error.reason, error.message)
