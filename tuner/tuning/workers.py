"""The workers of a fleet that can serve one job, all of one hardware and one compiler."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from runners.backends import backend_of
from runners.host.turns import LONGEST_WAIT_SECONDS
from runners.measuring.harness import check_size
from runners.sources.plugin_files import PluginFiles
from runners.workers.base import Call, Fleet, Result, WorkerHandle, WorkerLost
from runners.workers.worker import Worker
from search_space.errors import InputError, Outage, TunerError
from search_space.ir.workload import Workload
from tuner.tuning.job import Job
from tuner.tuning.placement import place, serves
from tuner.version import __version__

VACANCY_SECONDS = 60.0
"""How long a job that has lost all its workers waits for another."""
_MOST_REPLACEMENTS = 4
"""If so many workers in turn are lost with nothing measured, the job may be what ends them."""


class JobWorkers(AbstractContextManager["JobWorkers"]):
    """One job's workers. It prepares those that join the fleet, and drops those that are lost.

    Raises `InputError`, naming what is missing, if no worker can serve the job.
    A user's intrinsic that fails its check is left out of `target`, and `say` is told why.
    """

    def __init__(self, fleet: Fleet, job: Job, say: Callable[[str], None] = lambda _: None):
        self.fleet = fleet
        self.setting, able = place(fleet, job)
        self._memory = max(worker.machine.memory for worker in able)
        for workload in job.workloads:
            check_size(workload, self._memory)
        self._workloads = job.workloads
        self.target = job.target_in(self.setting)
        [(self.toolchain, _)] = Counter(map(self._toolchain, able)).most_common(1)
        files = PluginFiles.pack(job.extensions.intrinsics) if fleet.is_remote else PluginFiles()
        self._preparation = self.target, files
        self._opening: tuple[Workload, bool, Collection[str]] | None = None
        self._setup: dict[WorkerHandle, list[Call[Any]]] = {}
        self._dismissed: set[WorkerHandle] = set()
        self._error: TunerError | None = None
        self._losses, self._losses_before = 0, dict[WorkerHandle, int]()
        self._faults: dict[str, str] = {}
        self.members(required=True)
        for name, fault in self._faults.items():
            say(f"'{name}' is left out. {fault}")
        sound = {n: each for n, each in self.target.intrinsics.items() if n not in self._faults}
        self.target = replace(self.target, intrinsics=sound)

    def __exit__(self, *_: object) -> None:
        with suppress(TunerError):
            for worker in self._setup:
                worker.call(Worker.close)

    def open(self, workload: Workload, limit_scratch: bool, measured: Collection[str]) -> None:
        """Turns all workers, and those that join later, to a workload."""
        self._opening = workload, limit_scratch, measured
        for worker, calls in self._setup.items():
            calls.append(worker.call(Worker.open, *self._opening))

    def members(self, *, required: bool = False) -> list[WorkerHandle]:
        """The workers that are ready for work. If one is `required`, it is waited for."""
        end = time.monotonic() + VACANCY_SECONDS
        while True:
            ready = [worker for worker in self.fleet.workers[:] if self._is_ready(worker)]
            if ready or not required:
                return ready
            for worker in [worker for worker in self._setup if worker not in self.fleet.workers]:
                errors = (call.lost for call in self._setup[worker] if call.lost)
                self.dismiss(worker, next(errors, WorkerLost()))
            if self._setup:
                end = time.monotonic() + VACANCY_SECONDS
            elif self._error:
                raise self._error
            elif time.monotonic() > end:
                raise Outage(f"{self.fleet.name} has had no worker for {VACANCY_SECONDS:.0f} s.")
            self.fleet.wait(0.25)

    def dismiss(self, worker: WorkerHandle, lost: WorkerLost) -> None:
        """Drops a lost worker. Raises if too many in a row were lost with nothing measured."""
        self._dismissed.add(worker)
        self._setup.pop(worker, None)
        self._error = lost.error
        if lost.error and not isinstance(lost.error, InputError):
            self._error = TunerError(f"On {worker.name}: {lost.error}")
        self._losses = max(self._losses, self._losses_before.get(worker, 0) + 1)
        if self._losses > _MOST_REPLACEMENTS and not lost.error:
            raise TunerError(f"{self._losses} workers in turn were lost before any measured.")

    def note_progress(self) -> None:
        self._losses, self._losses_before = 0, {}

    def on_one_worker(self, work: Callable[[WorkerHandle], Result]) -> Result:
        """Does the work in one worker's turn. If that worker is lost, another does it again."""
        while True:
            worker = self.members(required=True)[0]
            try:
                worker.call(Worker.begin_turn, LONGEST_WAIT_SECONDS).result()
                result = work(worker)
                worker.call(Worker.end_turn, ()).result()
            except WorkerLost as lost:
                self.dismiss(worker, lost)
            else:
                self.note_progress()
                return result

    def _is_ready(self, worker: WorkerHandle) -> bool:
        if worker not in self._setup:
            if worker in self._dismissed or not self._fits(worker):
                self._dismissed.add(worker)
                return False
            self._losses_before[worker] = self._losses
            self._setup[worker] = [worker.call(Worker.prepare, *self._preparation)]
            if self._opening:
                self._setup[worker].append(worker.call(Worker.open, *self._opening))
        calls = self._setup[worker]
        while calls and calls[0].done:
            if (call := calls.pop(0)).lost:
                self.dismiss(worker, call.lost)
                return False
            self._faults |= call.value or {}
        return not calls

    def _fits(self, worker: WorkerHandle) -> bool:
        machine, setting = worker.machine, self.setting
        try:
            for workload in self._workloads if machine.memory < self._memory else ():
                check_size(workload, machine.memory)
        except InputError:
            return False
        return serves(machine, setting) and self._toolchain(worker) == self.toolchain

    def _toolchain(self, worker: WorkerHandle) -> str:
        """What builds a worker's kernels. Times from different toolchains are not compared."""
        own = backend_of(self.target).toolchain(worker.machine.compiler)
        return f"{own}; tensor-tuner {__version__}"
