"""The trials of a search that go on to its final race."""

from dataclasses import dataclass, field
from typing import NamedTuple

from database import TrialRecord
from tuner.search.budget import FINALISTS


class Entry(NamedTuple):
    """`usual` is its time with the machine's drift allowed for."""

    measured: float
    usual: float
    record: TrialRecord


@dataclass
class Shortlist:
    """Half are the fastest as measured, which drift can hide but never flatter. The rest are the
    fastest with drift allowed for.
    """

    entries: list[Entry] = field(default_factory=list)

    @property
    def records(self) -> list[TrialRecord]:
        return [entry.record for entry in self.entries]

    def add(self, entry: Entry) -> None:
        ranked = sorted([*self.entries, entry], key=lambda each: each.measured)
        sure, rest = ranked[: FINALISTS // 2], ranked[FINALISTS // 2 :]
        self.entries = (sure + sorted(rest, key=lambda each: each.usual))[:FINALISTS]
