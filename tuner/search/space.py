"""The schedules that a template can make for one workload."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cost_model.analytic.kinds import Features, features
from runners.backends import Source, backend_of
from runners.toolchain.plugins import users_error
from search_space.errors import InputError, ScheduleError
from search_space.ir.workload import Workload
from search_space.records import Params
from search_space.schedule.schedule import Schedule
from search_space.target import Target, validate
from search_space.targets.built_in import TEMPLATES
from search_space.templates.choices import Choices, RecordedChoices, Template
from tuner.search.choices import SteadyChoices


@dataclass(frozen=True, eq=False)
class Point:
    """A valid schedule and the choices that made it. Its bodies are `unrolled` this many times."""

    schedule: Schedule
    params: Params
    features: Features
    unrolled: int


@dataclass
class Space:
    """`rejected` counts invalid points by reason; `examples` keeps a message for each reason."""

    workload: Workload
    target: Target
    template: Template
    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    _options: dict[str, Sequence[Any]] = field(default_factory=dict)

    def schedule(self, choices: Choices) -> Schedule | None:
        """None if the choices are rejected."""
        name = getattr(self.template, "__name__", "given")
        try:
            made = self.template(self.workload, self.target, SteadyChoices(choices, self._options))
        except ScheduleError as error:
            self.reject(error)
            return None
        except (Exception, SystemExit) as error:
            if self.is_built_in:
                raise
            raise users_error(f"The template '{name}' failed", error) from error
        if not isinstance(schedule := getattr(made, "schedule", made), Schedule):
            raise InputError(
                f"The template '{name}' must return a draft or a schedule, not {made!r}."
            )
        if (required := self.target.required) and required not in Schedule.read_variant(
            schedule.variant
        ):
            self.reject(
                ScheduleError("intrinsic unused", f"The schedule does not use '{required}'.")
            )
            return None
        return schedule

    def point(self, schedule: Schedule, params: Params) -> Point | None:
        """None if the schedule is not valid."""
        try:
            plans = validate(self.workload, schedule, self.target)
        except ScheduleError as error:
            self.reject(error)
            return None
        return Point(schedule, params, features(plans), sum(plan.unrolled for plan in plans))

    @property
    def is_built_in(self) -> bool:
        return self.template in TEMPLATES.values()

    def source(self, schedule: Schedule) -> Source | None:
        """None if no worker would build it."""
        try:
            return backend_of(self.target).source(
                self.workload, schedule, self.target, self.is_built_in
            )
        except ScheduleError as error:
            self.reject(error)
            return None

    def draw(
        self,
        rng: random.Random | None,
        known: set[Schedule],
        given: Params | None = None,
        changed: frozenset[str] = frozenset(),
    ) -> Point | None:
        """The point that `RecordedChoices` of these make, if it is valid and not `known`."""
        choices = RecordedChoices(rng, given, changed)
        if not (schedule := self.schedule(choices)) or schedule in known:
            return None
        known.add(schedule)
        return self.point(schedule, choices.params)

    def reject(self, error: ScheduleError) -> None:
        self.rejected[error.reason] += 1
        self.examples.setdefault(error.reason, error.message)
