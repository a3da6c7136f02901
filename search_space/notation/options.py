"""The `key=value` words of a shorthand, with errors that point at them."""

import re
from collections.abc import Collection

from search_space.errors import WorkloadError, suggest
from search_space.ir.dtypes import DType
from search_space.notation.hints import name_hint, type_hint
from search_space.notation.source import SourceText

_WORD = re.compile(r"(?P<key>\w+)\s*=\s*(?P<value>[^\s=]*(?![^\s=]*=))|(?P<bare>\S+)")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Options:
    """A shorthand's options. `finish` refuses those that were not read, then names missing ones."""

    def __init__(self, text: str):
        self._source = SourceText(" ".join(text.splitlines()), "shorthand")
        self._values: dict[str, str] = {}
        self._columns: dict[str, int] = {}
        self._known: dict[str, None] = {}
        self._missing: list[str] = []
        self._head, *words = _WORD.finditer(self._source.lines[0].lstrip())
        for word in words:
            key = word["key"] or (word["bare"] if word["bare"].isidentifier() else "")
            self._columns[key] = word.start()
            if key in self._values:
                cause = f"'{key}' is given twice" if key else f"'{word[0]}' is not an option"
                raise self.error(key, cause, "Write each option once, as key=value.")
            value = word["value"] if word["key"] else "true" if key else word["bare"]
            self._values[key] = value.strip("'\"").rstrip(",")

    def error(self, key: str, cause: str, fix: str) -> WorkloadError:
        """An error at an option; or, since placeholders may be its cause, at a missing one."""
        if self._missing:
            key = self._missing[0]
            cause = f"{self._head[0]} needs '{key}'"
            fix = f"Add {key}=N, and quote the shorthand to keep it in one argument."
        return self._source.error_at(1, self._columns.get(key, 0), cause, fix)

    def head(self, names: Collection[str]) -> str:
        if (name := self._head[0]) not in names:
            cause = f"there is no shorthand '{name}'"
            raise self._source.error_at(1, 0, cause, name_hint(name, names))
        return name

    def positional(self, what: str) -> str:
        if not (value := self._get("")):
            raise self.error("", f"{self._head[0]} needs {what}", "Put it after the name.")
        return value

    def extent(self, key: str, default: int | None = None) -> int:
        return self._numbers(key, default, least=1, most_parts=1)[0]

    def pair(self, key: str, default: int | None = None, least: int = 1) -> tuple[int, int]:
        """`3` or `3x5`: a value for rows and one for columns."""
        numbers = self._numbers(key, default, least, most_parts=2)
        return numbers[0], numbers[-1]

    def flag(self, key: str) -> bool:
        return _FLAGS[self.word(key, _FLAGS, "false")]

    def word(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """One of `choices`; without a default, the first."""
        if (value := self._get(key)) is None:
            return default or next(iter(choices))
        if value.lower() not in choices:
            raise self._bad_value(key, name_hint(value, choices))
        return value.lower()

    def dtype(self, key: str, default: str) -> DType:
        value = self._get(key)
        if value is not None and value not in list(DType):
            raise self._bad_value(key, type_hint(value))
        return DType(value or default)

    def finish(self) -> None:
        for key, value in self._values.items():
            if key not in self._known:
                cause = f"{self._head[0]} has no option '{key or value}'"
                known = filter(None, self._known)
                fix = suggest(key, known) if key else "Put spaces between options."
                raise self._source.error_at(1, self._columns[key], cause, fix)
        if self._missing:
            raise self.error("", "", "")

    def _get(self, key: str) -> str | None:
        self._known[key] = None
        return self._values.get(key)

    def _numbers(self, key: str, default: int | None, least: int, most_parts: int) -> list[int]:
        if (value := self._get(key)) is None:
            if default is None:
                self._missing.append(key)
            return [1 if default is None else default]
        parts = re.split("[x,]", value)
        whole = all(re.fullmatch("[0-9]{1,14}", part) and int(part) >= least for part in parts)
        if not whole or len(parts) > most_parts:
            pair = ", or two as in 3x5" if most_parts == 2 else ""
            raise self._bad_value(key, f"Use a whole number of at least {least}{pair}.")
        return list(map(int, parts))

    def _bad_value(self, key: str, fix: str) -> WorkloadError:
        cause = f"'{key}' cannot be '{self._values[key]}'"
        return self._source.error_at(1, self._columns[key], cause, fix)
