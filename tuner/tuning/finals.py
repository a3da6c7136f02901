"""The end of a search: the fastest trials and the stored best race, and the winner is checked."""

from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from database import Best, Lease, Store, Task, TrialRecord
from runners.workers.base import WorkerHandle
from runners.workers.worker import Worker
from search_space.records import Outcome, Status
from search_space.target import Target
from tuner.search.budget import FINALISTS

EARLIER_FINALISTS = 2
"""Of earlier searches' trials, how many race beside their winners: one may have been cut short."""
_SECOND_CHANCES = 2


class Entry(NamedTuple):
    """A trial on the shortlist, with its time as `measured` and as `corrected` for drift."""

    measured: float
    corrected: float
    record: TrialRecord
    disturbed: bool = False


@dataclass
class Shortlist:
    """The trials of a search that go on to its final race.

    Half are the fastest as measured, which drift can hide but never flatter, and the rest the
    fastest as corrected. The fastest disturbed trials are added to these: the race may be quiet.
    """

    entries: list[Entry] = field(default_factory=list)

    @property
    def records(self) -> list[TrialRecord]:
        return [entry.record for entry in self.entries]

    def add(self, entry: Entry) -> None:
        ranked = sorted([*self.entries, entry], key=lambda each: each.measured)
        quiet = [each for each in ranked if not each.disturbed]
        sure, rest = quiet[: FINALISTS // 2], quiet[FINALISTS // 2 :]
        chosen = (sure + sorted(rest, key=lambda each: each.corrected))[:FINALISTS]
        disturbed = [each for each in ranked if each.disturbed]
        self.entries = chosen + disturbed[: max(_SECOND_CHANCES, FINALISTS - len(chosen))]


@dataclass
class Finals:
    """Races the `finalists` against the stored winners. `failures` gathers those that fail.

    An entrant whose race is disturbed keeps the quiet time that it had, and a disturbed time never
    beats a quiet one.
    """

    store: Store
    lease: Lease
    task: Task
    target: Target
    finalists: list[TrialRecord]
    failures: list[tuple[TrialRecord, Outcome]] = field(default_factory=list)

    def hold(self, worker: WorkerHandle, seconds: float) -> Best | None:
        """Stores and returns the best of the schedules that the target serves."""
        store, task, serves = self.store, self.task, self.target.serves
        raced = {record.id for record, _ in self.failures}
        while True:
            incumbents = {best.record.id: best for best in store.winners(task, serves)}
            chosen = [record for record in self.finalists if record.id not in raced]
            records = chosen or store.fastest(task, FINALISTS + len(raced), serves)
            known = incumbents | {r.id: Best.unraced(r) for r in records if r.id not in incumbents}
            if not (entrants := [best for number, best in known.items() if number not in raced]):
                return None
            raced |= known.keys()
            if best := self._race(worker, entrants, incumbents.keys(), seconds):
                return best

    def _race(
        self,
        worker: WorkerHandle,
        entrants: list[Best],
        incumbents: Collection[int],
        seconds: float,
    ) -> Best | None:
        """Stores and gives the fastest that passes. `entrants` have the times known before."""
        schedules = [entrant.record.trial.schedule for entrant in entrants]
        timings = worker.call(Worker.race, schedules, seconds).result()
        ranking = []
        for entrant, schedule in zip(entrants, schedules, strict=True):
            if (timing := timings.get(schedule)) and timing.seconds:
                raced = Best(entrant.record, timing.seconds, timing.spread, timing.disturbed)
                ranking.append(entrant if raced.disturbed and not entrant.disturbed else raced)
            elif timing:
                self._reject(entrant.record, timing)
        ranking = ranked(ranking)
        for best in ranking:
            if best.record.id in incumbents:
                self.store.set_best(self.lease, best)
        for best in ranking:
            verdict = worker.call(Worker.full_check, best.record.trial.schedule).result()
            if verdict.status is Status.OK:
                self.store.set_best(self.lease, best)
                return best
            self._reject(best.record, verdict)
        return None

    def _reject(self, record: TrialRecord, failure: Outcome) -> None:
        """Disqualifies a trial, unless it is an earlier job's and the machine may be at fault."""
        if failure.status.is_lasting or record.job == self.lease.job:
            self.store.disqualify(self.lease, record, failure)
            self.failures.append((record, failure))


def ranked(entrants: list[Best]) -> list[Best]:
    """The entrants in order: the fastest first, and the disturbed last.

    A trial's own time is a lucky low one, so it is raised by as much as the raced entrants' rose.
    """
    raced = (best for best in entrants if best.spread is not None and not best.disturbed)
    rises = [best.seconds / Best.unraced(best.record).seconds for best in raced]
    luck = max(1, median(rises or [1]))
    return sorted(
        entrants, key=lambda b: (b.disturbed, b.seconds * luck if b.spread is None else b.seconds)
    )
