"""The schedules that a template can make for one workload."""

import random
import zlib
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

_PLAIN = {bool, int, float, str, type(None)}


class ConditionalChoices:
    """Lets a template's options depend on its earlier choices, which Optuna alone would refuse.

    Each set of options gets a parameter of its own; `first` holds each name's first set. Options
    that are not plain values, such as tuples, are chosen by their positions.
    """

    def __init__(self, choices: Choices, first: dict[str, Sequence[Any]]):
        self._choices, self._first = choices, first

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if self._first.get(name) is choices and isinstance(choices, tuple):
            return self._choices.suggest_categorical(name, choices)
        if not (options := tuple(choices)):
            raise ValueError(f"'{name}' has no options")
        if _PLAIN.issuperset(map(type, options)):
            return self._choices.suggest_categorical(self._name(name, options), options)
        positions = tuple(range(len(options)))
        return options[self._choices.suggest_categorical(self._name(name, positions), positions)]

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1) -> int:
        if not (options := range(low, high + 1, step)):
            raise ValueError(f"'{name}' has no values from {low} to {high}")
        return self._choices.suggest_int(self._name(name, options), low, options[-1], step=step)

    def _name(self, name: str, options: Sequence[Any]) -> str:
        if self._first.setdefault(name, options) == options:
            return name
        return f"{name}#{zlib.crc32(repr(options).encode()):08x}"


@dataclass(frozen=True, eq=False)
class Point:
    """A valid schedule and the choices that made it. Its bodies are `unrolled` this many times."""

    schedule: Schedule
    params: Params
    features: Features
    unrolled: int


@dataclass
class Space:
    """A template's search space. Invalid points are `rejected`, with `examples`, by reason."""

    workload: Workload
    target: Target
    template: Template
    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    _options: dict[str, Sequence[Any]] = field(default_factory=dict)

    def schedule(self, choices: Choices) -> Schedule | None:
        """The schedule that these choices make, or None if they are rejected."""
        name = getattr(self.template, "__name__", "given")
        try:
            made = self.template(
                self.workload, self.target, ConditionalChoices(choices, self._options)
            )
        except ScheduleError as error:
            self.reject(error)
            return None
        except (Exception, SystemExit) as error:
            if self.is_built_in:
                raise
            raise users_error(f"The template '{name}' failed", error) from error
        if not isinstance(schedule := getattr(made, "schedule", made), Schedule):
            fault = f"must return a draft or a schedule, not {made!r}"
            raise InputError(f"The template '{name}' {fault}.")
        required = self.target.required
        if required and required not in Schedule.read_variant(schedule.variant):
            message = f"The schedule does not use '{required}'."
            self.reject(ScheduleError("intrinsic unused", message))
            return None
        return schedule

    def point(self, schedule: Schedule, params: Params) -> Point | None:
        """The schedule with its features, or None if it is not valid."""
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
        """The schedule's code, or None if no worker would build it."""
        backend = backend_of(self.target)
        try:
            return backend.source(self.workload, schedule, self.target, self.is_built_in)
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
