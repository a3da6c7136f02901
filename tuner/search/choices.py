"""Lets a template's options depend on its earlier choices, which Optuna alone would refuse."""

import zlib
from collections.abc import Sequence
from typing import Any

from search_space.templates.choices import Choices

_PLAIN = {bool, int, float, str, type(None)}


class SteadyChoices:
    """Gives each set of options a parameter of its own. `first` holds each name's first set.

    Options that are not plain values, such as tuples, are chosen by their positions.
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
