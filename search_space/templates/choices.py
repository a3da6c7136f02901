"""Where a template's choices come from."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Choices as Choices
from search_space.target import Target

Choice = bool | int | float | str | None
T = TypeVar("T", bound=Choice)


class HasSchedule(Protocol):
    """A draft, as far as a template's caller needs to know."""

    @property
    def schedule(self) -> Schedule: ...


Template = Callable[[Workload, Target, Choices], Schedule | HasSchedule]
"""A function from choices to a schedule or a draft. It raises `ScheduleError` to reject them."""


class _ByOptions(Choices):
    """Choices that treat a range of numbers like any other options."""

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1) -> int:
        return int(self.suggest_categorical(name, range(low, high + 1, step)))


class RecordedChoices(_ByOptions):
    """Choices that are kept in `params`, at far less cost than an Optuna trial's.

    They repeat the `given` ones, but for those to be `changed`. The others are drawn from `rng`;
    or without one, they are the first of their options.
    """

    def __init__(
        self,
        rng: random.Random | None,
        given: Mapping[str, Choice] | None = None,
        changed: frozenset[str] = frozenset(),
    ):
        self._rng, self._given, self._changed = rng, given or {}, changed
        self.params: dict[str, Choice] = {}

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if name not in self.params:
            known = name in self._given and self._given[name] in choices
            if known and name not in self._changed:
                self.params[name] = self._given[name]
                return self._given[name]
            if known and len(choices) > 1 and not isinstance(choices, range):
                choices = [choice for choice in choices if choice != self._given[name]] or choices
            self.params[name] = self._rng.choice(choices) if self._rng else choices[0]
        return self.params[name]


class FirstChoices(_ByOptions):
    """Choices that are each the first of their options."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return choices[0]


class EveryChoice(_ByOptions):
    """Goes through all of a template's choices, like an odometer: one run of it for each turn."""

    def __init__(self) -> None:
        self._wheels: list[tuple[int, int]] = []
        self.params: dict[str, Choice] = {}

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if name not in self.params:
            if len(self.params) == len(self._wheels):
                self._wheels.append((0, len(choices)))
            self.params[name] = choices[self._wheels[len(self.params)][0] % len(choices)]
        return self.params[name]

    def turn(self) -> bool:
        """Moves on to the next choices, if there are any."""
        self.params = {}
        while self._wheels:
            position, count = self._wheels.pop()
            if position + 1 < count:
                self._wheels.append((position + 1, count))
                return True
        return False


@dataclass(frozen=True)
class Picker:
    """Choices under a prefix, so that each statement has names of its own."""

    choices: Choices
    prefix: str

    def __call__(self, name: str, options: Sequence[T]) -> T:
        if len(options) == 1:
            return options[0]
        return cast(T, self.choices.suggest_categorical(self.prefix + name, options))

    def count(self, name: str, low: int, high: int) -> int:
        return low if high <= low else self.choices.suggest_int(self.prefix + name, low, high)

    def flag(self, name: str) -> bool:
        return self(name, (True, False))
