"""The end of a search: the fastest trials and the stored best race, and the winner is vetted."""

from dataclasses import dataclass, field

from database import Best, Lease, Store, Task, TrialRecord
from runners.fleet import Link
from search_space.records import Outcome, Status
from search_space.target import Target
from tuner.search.budget import FINALISTS

OUTSIDERS = 2
"""Of earlier searches' trials, how many race beside their winners: one may have been cut short."""


@dataclass
class Finals:
    """`finalists` race first. `failures` gathers the trials that are found out."""

    store: Store
    lease: Lease
    task: Task
    target: Target
    finalists: list[TrialRecord]
    failures: list[tuple[TrialRecord, Outcome]] = field(default_factory=list)

    def hold(self, worker: Link, seconds: float) -> Best | None:
        """Stores and returns the best of the schedules that the target serves."""
        store, task, serves = self.store, self.task, self.target.serves
        raced = {record.id for record, _ in self.failures}
        while True:
            reigning = [best.record for best in store.winners(task, serves)]
            chosen = [record for record in self.finalists if record.id not in raced]
            records = [*reigning, *(chosen or store.fastest(task, FINALISTS + len(raced), serves))]
            if not (entrants := {each.id: each for each in records if each.id not in raced}):
                return None
            raced |= entrants.keys()
            if best := self._race(worker, list(entrants.values()), reigning, seconds):
                return best

    def _race(
        self, worker: Link, entrants: list[TrialRecord], reigning: list[TrialRecord], seconds: float
    ) -> Best | None:
        schedules = [record.trial.schedule for record in entrants]
        timings = worker.call("race", schedules, seconds).result()
        ranking = [
            (r, timings[s]) for r, s in zip(entrants, schedules, strict=True) if s in timings
        ]
        ranking.sort(key=lambda entry: entry[1].seconds or 0)
        for record, timing in ranking:
            if record in reigning and timing.seconds:
                self.store.set_best(self.lease, Best(record, timing.seconds, timing.spread))
        for record, timing in ranking:
            verdict = (
                worker.call("vet", record.trial.schedule).result() if timing.seconds else timing
            )
            if timing.seconds and verdict.status is Status.OK:
                best = Best(record, timing.seconds, timing.spread)
                self.store.set_best(self.lease, best)
                return best
            # An earlier job's result is not thrown away over what may be the machine's fault.
            if verdict.status.is_lasting or record.job == self.lease.job:
                self.store.disqualify(self.lease, record, verdict)
                self.failures.append((record, verdict))
        return None
