"""The trials of a search that go on to its final race."""

from dataclasses import dataclass, field
from typing import NamedTuple

from database import TrialRecord
from tuner.search.budget import FINALISTS

_SECOND_CHANCES = 2


class Entry(NamedTuple):
    """`usual` is its time with the machine's drift allowed for."""

    measured: float
    usual: float
    record: TrialRecord
    disturbed: bool = False


@dataclass
class Shortlist:
    """Half are the fastest as measured, which drift can hide but never flatter. The rest are the
    fastest with drift allowed for. The fastest disturbed trials take no place of theirs, but join
    them: the race may be quiet.
    """

    entries: list[Entry] = field(default_factory=list)

    @property
    def records(self) -> list[TrialRecord]:
        return [entry.record for entry in self.entries]

    def add(self, entry: Entry) -> None:
        ranked = sorted([*self.entries, entry], key=lambda each: each.measured)
        quiet = [each for each in ranked if not each.disturbed]
        sure, rest = quiet[: FINALISTS // 2], quiet[FINALISTS // 2 :]
        chosen = (sure + sorted(rest, key=lambda each: each.usual))[:FINALISTS]
        disturbed = [each for each in ranked if each.disturbed]
        self.entries = chosen + disturbed[: max(_SECOND_CHANCES, FINALISTS - len(chosen))]
