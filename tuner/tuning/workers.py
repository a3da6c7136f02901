"""The workers of a fleet that can serve one job, all of one hardware and one compiler."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from runners.backends import backend_of
from runners.host.turns import LONGEST_WAIT_SECONDS
from runners.measuring.harness import check_size
from runners.sources.plugin_files import PluginFiles
from runners.workers.fleet import Call, Fleet, WorkerHandle, WorkerLost
from search_space.errors import InputError, Outage, TunerError
from search_space.ir.workload import Workload
from tuner import __version__
from tuner.tuning.job import Job
from tuner.tuning.placement import place, serves

VACANCY_SECONDS = 60.0
"""How long a job that has lost all its workers waits for another."""
_MOST_REPLACEMENTS = 4
"""If so many workers in turn are lost with nothing measured, the job may be what ends them."""

Result = TypeVar("Result")


class JobWorkers:
    """Raises `InputError`, naming what is missing, if no worker can serve the job.

    A user's intrinsic that fails its check is left out of `target`, and `say` is told why.
    """

    def __init__(self, fleet: Fleet, job: Job, say: Callable[[str], None] = lambda _: None):
        self.fleet = fleet
        self.setting, able = place(fleet, job)
        self._memory = max(link.machine.memory for link in able)
        for workload in job.workloads:
            check_size(workload, self._memory)
        self._workloads = job.workloads
        self.target = job.target_in(self.setting)
        [(self.toolchain, _)] = Counter(map(self._toolchain, able)).most_common(1)
        plugin_files = (
            PluginFiles.pack(job.extensions.intrinsics) if fleet.is_remote else PluginFiles()
        )
        self._preparation, self._opening = (self.target, plugin_files), tuple[object, ...]()
        self._setup: dict[WorkerHandle, list[Call]] = {}
        self._dismissed: set[WorkerHandle] = set()
        self._error: TunerError | None = None
        self._losses, self._losses_before = 0, dict[WorkerHandle, int]()
        self._faults: dict[str, str] = {}
        self.members(required=True)
        for name, fault in self._faults.items():
            say(f"'{name}' is left out. {fault}")
        sound = {n: each for n, each in self.target.intrinsics.items() if n not in self._faults}
        self.target = replace(self.target, intrinsics=sound)

    def __enter__(self) -> "JobWorkers":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(TunerError):
            for link in self._setup:
                link.call("close")

    def open(self, workload: Workload, limit_scratch: bool, settled: Collection[str]) -> None:
        """Turns all workers, and those that join later, to a workload."""
        self._opening = workload, limit_scratch, settled
        for link, calls in self._setup.items():
            calls.append(link.call("open", *self._opening))

    def members(self, *, required: bool = False) -> list[WorkerHandle]:
        """Those that are ready for work. If one is `required`, it is waited for."""
        end = time.monotonic() + VACANCY_SECONDS
        while (
            not (ready := [link for link in self.fleet.links[:] if self._is_ready(link)])
            and required
        ):
            for link in [link for link in self._setup if link not in self.fleet.links]:
                errors = (call.lost for call in self._setup[link] if call.lost)
                self.dismiss(link, next(errors, WorkerLost()))
            if self._setup:
                end = time.monotonic() + VACANCY_SECONDS
            elif self._error:
                raise self._error
            elif time.monotonic() > end:
                raise Outage(f"{self.fleet.name} has had no worker for {VACANCY_SECONDS:.0f} s.")
            self.fleet.wait(0.25)
        return ready

    def dismiss(self, link: WorkerHandle, lost: WorkerLost) -> None:
        self._dismissed.add(link)
        self._setup.pop(link, None)
        self._error = lost.error
        if lost.error and not isinstance(lost.error, InputError):
            self._error = TunerError(f"On {link.name}: {lost.error}")
        self._losses = max(self._losses, self._losses_before.get(link, 0) + 1)
        if self._losses > _MOST_REPLACEMENTS and not lost.error:
            raise TunerError(f"{self._losses} workers in turn were lost before any measured.")

    def note_progress(self) -> None:
        self._losses, self._losses_before = 0, {}

    def on_one_worker(self, work: Callable[[WorkerHandle], Result]) -> Result:
        """In that worker's turn. If it is lost, another does the work."""
        while True:
            link = self.members(required=True)[0]
            try:
                link.call("begin", LONGEST_WAIT_SECONDS).result()
                result = work(link)
                link.call("end", ()).result()
            except WorkerLost as lost:
                self.dismiss(link, lost)
            else:
                self.note_progress()
                return result

    def _is_ready(self, link: WorkerHandle) -> bool:
        if link not in self._setup:
            if link in self._dismissed or not self._fits(link):
                self._dismissed.add(link)
                return False
            self._losses_before[link] = self._losses
            self._setup[link] = [link.call("prepare", *self._preparation)]
            if self._opening:
                self._setup[link].append(link.call("open", *self._opening))
        calls = self._setup[link]
        while calls and calls[0].done:
            if (call := calls.pop(0)).lost:
                self.dismiss(link, call.lost)
                return False
            self._faults |= call.value or {}
        return not calls

    def _fits(self, link: WorkerHandle) -> bool:
        machine, setting = link.machine, self.setting
        try:
            for workload in self._workloads if machine.memory < self._memory else ():
                check_size(workload, machine.memory)
        except InputError:
            return False
        return serves(machine, setting) and self._toolchain(link) == self.toolchain

    def _toolchain(self, link: WorkerHandle) -> str:
        """Times from different ones are not compared."""
        own = backend_of(self.target).toolchain(link.machine.compiler)
        return f"{own}; tensor-tuner {__version__}"
