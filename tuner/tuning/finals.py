"""The end of a search: the fastest trials and the stored best race, and the winner is checked_identity."""

from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median

from database import Best, Lease, Store, Task, TrialRecord
from runners.workers.fleet import WorkerHandle
from search_space.records import Outcome, Status
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from tuner.search.budget import FINALISTS

OUTSIDERS = 2
"""Of earlier searches' trials, how many race beside their winners: one may have been cut short."""


@dataclass
class Finals:
    """`finalists` race first. `failures` gathers the trials that are found out.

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
            reigning = {best.record.id: best for best in store.winners(task, serves)}
            chosen = [record for record in self.finalists if record.id not in raced]
            records = chosen or store.fastest(task, FINALISTS + len(raced), serves)
            known = reigning | {r.id: Best.unraced(r) for r in records if r.id not in reigning}
            if not (entrants := [best for number, best in known.items() if number not in raced]):
                return None
            raced |= known.keys()
            if best := self._race(worker, entrants, reigning.keys(), seconds):
                return best

    def _race(
        self, worker: WorkerHandle, entrants: list[Best], reigning: Collection[int], seconds: float
    ) -> Best | None:
        """`entrants` have the times that were known before."""
        schedules = [entrant.record.trial.schedule for entrant in entrants]
        timings: dict[Schedule, Outcome] = worker.call("race", schedules, seconds).result()
        ranking = []
        for entrant, schedule in zip(entrants, schedules, strict=True):
            if (timing := timings.get(schedule)) and timing.seconds:
                raced = Best(entrant.record, timing.seconds, timing.spread, timing.disturbed)
                ranking.append(entrant if raced.disturbed and not entrant.disturbed else raced)
            elif timing:
                self._reject(entrant.record, timing)
        ranking = ranked(ranking)
        for best in ranking:
            if best.record.id in reigning:
                self.store.set_best(self.lease, best)
        for best in ranking:
            verdict = worker.call("full_check", best.record.trial.schedule).result()
            if verdict.status is Status.OK:
                self.store.set_best(self.lease, best)
                return best
            self._reject(best.record, verdict)
        return None

    def _reject(self, record: TrialRecord, failure: Outcome) -> None:
        """An earlier job's result is not thrown away over what may be the machine's fault."""
        if failure.status.is_lasting or record.job == self.lease.job:
            self.store.disqualify(self.lease, record, failure)
            self.failures.append((record, failure))


def ranked(entrants: list[Best]) -> list[Best]:
    """The fastest first, and the disturbed last.

    A trial's own time is a lucky low one, so it is raised by as much as the raced entrants' rose.
    """
    raced = (best for best in entrants if best.spread is not None and not best.disturbed)
    rises = [best.seconds / Best.unraced(best.record).seconds for best in raced]
    luck = max(1, median(rises or [1]))
    return sorted(
        entrants, key=lambda b: (b.disturbed, b.seconds * luck if b.spread is None else b.seconds)
    )
