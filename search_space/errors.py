"""The errors that users can cause. Anything else that is raised is a bug."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class TunerError(Exception):
    """A failure whose message is written for the user."""


class InputError(TunerError, ValueError):
    """Bad input: a workload, a schedule, an option, an array or a database."""


class NotFoundError(TunerError, LookupError):
    """Nothing is stored for the query, or no candidate worked."""


class Outage(TunerError):
    """A disk, a server or a cluster has failed. A job that it stops can go on later."""


class WorkloadError(InputError):
    """A mistake at one place in a workload's text. Lines and columns count from 1."""

    def __init__(self, cause: str, fix: str, origin: str, line: int, column: int, text: str):
        super().__init__(cause, fix, origin, line, column, text)
        self.cause, self.fix, self.origin = cause, fix, origin
        self.line, self.column, self.text = line, column, text

    def __str__(self) -> str:
        start = max(0, self.column - 70)
        excerpt = "".join(c if c.isprintable() else " " for c in self.text[start : start + 110])
        return (
            f"{self.origin}, line {self.line}, column {self.column}: {self.cause}\n"
            f"    {excerpt}\n"
            f"    {' ' * (self.column - 1 - start)}^\n"
            f"{self.fix}"
        )


class ScheduleError(InputError):
    """A schedule that does not fit its workload or target. `reason` is a short, countable label."""

    def __init__(self, reason: str, message: str):
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return self.message


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest known word, or else `otherwise`, or else all of them."""
    spellings = {name.lower(): name for name in known}
    if close := get_close_matches(str(word).lower(), spellings, n=1):
        return f"Did you mean '{spellings[close[0]]}'?"
    return otherwise or f"Choose from: {', '.join(spellings.values())}."


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(f"{feature} needs the '{extra}' extra: pip install 'tensor-tuner[{extra}]'")


def without_passwords(text: str) -> str:
    """With *** for the password of any URL or connection string in it."""
    return re.sub(r"(:/+[^:/\s]*:).*(?=@)|(password *= *)[^&\s]*", r"\1\2***", text)
