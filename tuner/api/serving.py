"""A server: it runs the queue's jobs, oldest first, with the plugins that it was started with."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from database import JobRecord, JobState, Location, Store
from runners.workers.base import Fleet
from runners.workers.fleet import open_fleet
from search_space.errors import InputError, Outage, TunerError
from tuner.options.extensions import Extensions, Plugins
from tuner.results import TuneResult
from tuner.tuning.job import Job, duration
from tuner.tuning.leases import LEASE_SECONDS, HeldJob, current_state, this_machine
from tuner.tuning.run import Report, Results, Run, Say
from tuner.tuning.workers import JobWorkers

_POLL_SECONDS = 0.5
_REST_SECONDS = 10.0
"""How long a server leaves a job that its own disk, cluster or database has stopped."""
_LEAST_LEASE_SECONDS = 1.0
_MOST_LAPSES = 3
"""A job that has lost this many servers in a row without a trial may be what ends them."""


def serve(
    *,
    until_idle: bool = False,
    lease: float | None = None,
    plugin: Plugins = None,
    ray: str | None = None,
    db: Location = None,
) -> list[TuneResult]:
    """Runs queued jobs for ever, or `until_idle`: until none is left that it can run."""
    return list(served(until_idle, lease, plugin, ray, db))


def served(
    until_idle: bool,
    lease: float | None,
    plugin: Plugins,
    ray: str | None,
    db: Location,
    report: Report = lambda _: None,
    say: Say = lambda _: None,
) -> Results:
    """`serve`, yielding each result as it comes."""
    if (seconds := duration("lease", lease) or LEASE_SECONDS) < _LEAST_LEASE_SECONDS:
        raise InputError(f"A lease lasts at least {_LEAST_LEASE_SECONDS:.0f} s, not {lease}.")
    extensions = Extensions.gather(plugin)
    with Store(db, writable=True) as store, open_fleet(ray, gpus=True) as fleet:
        say(f"serving {store.name}")
        server = _Server(store, fleet, extensions, seconds, report, say)
        while True:
            try:
                if (yield from server.run_next()):
                    continue
            except (Outage, OSError) as error:
                if until_idle:
                    raise
                say(str(error))
            if until_idle:
                return
            time.sleep(_POLL_SECONDS)


@dataclass
class _Server:
    """Takes jobs from the queue, and remembers those that it cannot run now."""

    _store: Store
    _fleet: Fleet
    _extensions: Extensions
    _lease: float
    _report: Report
    _say: Say
    _workers_seen: list[object] = field(default_factory=list)
    _passed_over_until: dict[int, float] = field(default_factory=dict)

    def run_next(self) -> Generator[TuneResult, None, bool]:
        """Runs the oldest job that it can, and says whether there was one."""
        for record in self._candidates():
            try:
                if (yield from self._try(record)):
                    return True
            except (Outage, OSError):
                self._passed_over_until[record.id] = time.monotonic() + _REST_SECONDS
                raise
        return False

    def _try(self, record: JobRecord) -> Generator[TuneResult, None, bool]:
        try:
            job = Job.stored(self._store.queue.parts(record.id), record.options, self._extensions)
            workers = JobWorkers(self._fleet, job, self._say)
        except Outage:
            raise
        except TunerError as error:
            self._passed_over_until[record.id] = math.inf
            self._say(f"job {record.id} is left for another server. {error}")
            return False
        with workers:
            options = job.pinned(workers.setting).options
            if held := HeldJob.claim(self._store, record, options, self._lease):
                yield from self._run(record, Run(job, held, workers, self._report))
        return True

    def _candidates(self) -> Iterator[JobRecord]:
        """The jobs to try. One that was passed over gets another look when the workers change."""
        self._fleet.wait(0)
        if self._workers_seen != self._fleet.workers:
            for hardware in {worker.machine.hardware for worker in self._fleet.workers}:
                self._store.add_hardware(hardware)
            self._workers_seen, self._passed_over_until = [*self._fleet.workers], {}
        for record in self._store.queue.waiting(this_machine()):
            is_due = self._passed_over_until.get(record.id, 0) < time.monotonic()
            if is_due and current_state(record) is not JobState.RUNNING:
                yield record

    def _run(self, record: JobRecord, run: Run) -> Results:
        self._say(f"job {record.id} {'taken over' if record.holder else 'started'}")
        try:
            with (
                run.held.running(if_interrupted=JobState.QUEUED),
                closing(run.results()) as results,
            ):
                if record.holder and record.lapses + 1 >= _MOST_LAPSES:
                    raise TunerError(f"{_MOST_LAPSES} servers died on it before storing a trial.")
                yield from results
        except (Outage, OSError):
            self._say(f"job {record.id} goes back to the queue")
            raise
        except Exception as error:  # One job's fault must not end the service.
            self._say(f"job {record.id} stopped: {error}")
        else:
            self._say(f"job {record.id} done")
