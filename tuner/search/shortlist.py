"""The trials of a search that go on to its final race."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from database import TrialRecord
from runners.worker import Build
from tuner.search.budget import FINALISTS


class Entry(NamedTuple):
    """`usual` is its time with the machine's drift allowed for."""

    measured: float
    usual: float
    record: TrialRecord
    build: Build


@dataclass
class Shortlist:
    """Half are the fastest as measured, which drift can hide but never flatter. The rest are the
    fastest with drift allowed for.
    """

    entries: list[Entry] = field(default_factory=list)

    @property
    def to_beat(self) -> float:
        """The usual time under which a trial would lead."""
        return min((entry.usual for entry in self.entries), default=math.inf)

    def add(self, entry: Entry) -> Entry | None:
        """Gives the one that drops out, if any does."""
        ranked = sorted([*self.entries, entry], key=lambda each: each.measured)
        sure, rest = ranked[: FINALISTS // 2], ranked[FINALISTS // 2 :]
        self.entries = sure + sorted(rest, key=lambda each: each.usual)
        return self.entries.pop() if len(self.entries) > FINALISTS else None
