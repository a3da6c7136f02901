"""The end of a search: the fastest trials and the stored best race, and the winner is vetted."""

from dataclasses import dataclass, field

from database import Best, Store, Task, TrialRecord
from runners.cpu.source import loadable_source
from runners.worker import Build, Worker
from search_space.errors import ScheduleError
from search_space.records import Outcome, Status
from search_space.target import Target
from tuner import __version__
from tuner.search.budget import FINALISTS

_OUTSIDERS = 2
"""Of earlier jobs' trials, how many race beside their winners: a job may have been cut short."""


def toolchain(worker: Worker) -> str:
    """Times from different ones are not compared."""
    return f"{worker.compiler.version}; tensor-tuner {__version__}"


@dataclass
class Finals:
    """`built` are the job's own finalists. `failures` gathers the trials that are found out."""

    store: Store
    job: int
    task: Task
    worker: Worker
    target: Target
    built: list[tuple[TrialRecord, Build]]
    failures: list[tuple[TrialRecord, Outcome]] = field(default_factory=list)

    def hold(self, seconds: float) -> Best | None:
        """Stores and returns the best of the schedules that the target serves."""
        store, task, serves = self.store, self.task, self.target.serves
        raced: set[int] = set()
        own = [record for record, _ in self.built]
        while True:
            reigning = [best.record for best in store.winners(task, serves)]
            fastest = store.fastest(task, FINALISTS + len(raced), serves)
            # At first, the job's own ranking stands for its trials: it has allowed for drift.
            others = [record for record in fastest if record.job != self.job][:_OUTSIDERS]
            records = [*reigning, *([*own, *others] if own and not raced else fastest)]
            if not (entrants := {each.id: each for each in records if each.id not in raced}):
                return None
            raced |= entrants.keys()
            if best := self._race(list(entrants.values()), reigning, seconds):
                return best

    def _race(
        self, entrants: list[TrialRecord], reigning: list[TrialRecord], seconds: float
    ) -> Best | None:
        started = [(record, build) for record in entrants if (build := self._build(record))]
        if not (
            ready := [(record, build) for record, build in started if not build.error.result()]
        ):
            return None
        timings = self.worker.race([build for _, build in ready], seconds)
        ranking = sorted(zip(ready, timings, strict=True), key=lambda entry: entry[1].seconds or 0)
        for (record, _), timing in ranking:
            if record in reigning and timing.seconds:
                self.store.set_best(Best(record, timing.seconds, timing.spread))
        for (record, build), timing in ranking:
            verdict = self.worker.vet(build) if timing.seconds else timing
            if timing.seconds and verdict.status is Status.OK:
                best = Best(record, timing.seconds, timing.spread)
                self.store.set_best(best)
                self.worker.keep(build)
                return best
            # An earlier job's result is not thrown away over what may be the machine's fault.
            if verdict.status.is_lasting or record.job == self.job:
                self.store.disqualify(record, verdict)
                self.failures.append((record, verdict))
        return None

    def _build(self, record: TrialRecord) -> Build | None:
        if at_hand := next((build for own, build in self.built if own.id == record.id), None):
            return at_hand
        try:
            source = loadable_source(self.worker.workload, record.trial.schedule, self.target)
        except ScheduleError:
            return None
        return self.worker.build(source)
