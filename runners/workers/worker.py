"""One machine's side of a job. It takes and gives plain values, so Ray can run it as it is."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from runners.backends import Source, Workplace, backend_of
from runners.cuda import compiler as nvrtc
from runners.cuda.hardware import Card, cards
from runners.host.hardware import detect, usable_cores, usable_memory, usable_threads
from runners.host.turns import machine_turn
from runners.sources.plugin_files import PluginFiles
from runners.toolchain.compiler import find_compiler
from runners.workers.drift import Drift
from search_space.errors import InputError, ScheduleError
from search_space.ir.workload import Workload
from search_space.records import Hardware, Outcome
from search_space.schedule.schedule import Schedule
from search_space.target import Target

_ROOM_ON_GPU = 4
"""A check keeps fewer copies on a GPU than in main memory, by about this factor."""


@dataclass(frozen=True)
class Machine:
    """What a worker has: the `cores` that a kernel's threads can fill, and `memory` in bytes.

    One that `needs_quiet` is disturbed by a driver on its cores.
    """

    hardware: Hardware
    cores: int
    memory: int
    compiler: str
    cannot_build: str | None = None
    needs_quiet: bool = True


@dataclass(frozen=True)
class Measurement:
    """`usual` is the time with drift allowed for. A full check will take about `check_seconds`."""

    outcome: Outcome
    usual: float | None
    check_seconds: float


class Worker:
    """`prepare` for a job and `open` a workload. Then, between `begin` and `end`: `offer` a batch,
    `settle`, and `measure` each; or `race` and `full_check`.
    """

    def __init__(self, cores: int | None = None, gpu: int | None = None):
        """It times on the processor, or on the machine's GPU of that number."""
        self._cores, self._gpu = min(usable_cores(), cores or usable_cores()), gpu
        self._card: Card | None = None
        self._opened, self._turn = ExitStack(), ExitStack()
        self._builds: dict[Schedule, object] = {}

    def describe(self) -> Machine:
        machine = Machine(detect(), min(self._cores, usable_threads()), usable_memory(), "")
        if self._gpu is not None:
            if self._gpu >= len(cards()):
                raise InputError(f"Found no GPU number {self._gpu} that can be used.")
            card = self._card = cards()[self._gpu]
            memory = min(machine.memory, _ROOM_ON_GPU * card.memory)
            return Machine(card.hardware, self._cores, memory, nvrtc.version())
        try:
            return replace(machine, compiler=find_compiler().version)
        except InputError as error:
            return replace(machine, cannot_build=str(error))

    def prepare(self, target: Target, plugin_files: PluginFiles) -> Mapping[str, str]:
        """Gives the faults of users' intrinsics that the job must go without, by name."""
        self._target, self._backend = target, backend_of(target)
        self._place = Workplace(self._cores, plugin_files, self._card)
        return self._backend.prepare(target, self._place) or {}

    def open(self, workload: Workload, limit_scratch: bool, settled: Collection[str]) -> None:
        """Code whose digest is `settled` has been measured, and is not worth building."""
        self.close()
        harness = self._backend.harness(workload, self._target, self._place)
        self._workload, self._harness = workload, self._opened.enter_context(harness)
        self._frugal, self._seen, self._drift = limit_scratch, set(settled), Drift(self._harness)
        self._best = self._deadline = math.inf

    def close(self) -> None:
        self._builds.clear()
        self._opened.close()
        self._turn.close()

    def begin(self, patience: float, on_wait: Callable[[], None] = lambda: None) -> None:
        self._turn.enter_context(
            machine_turn(patience, on_wait, self._card.uuid if self._card else None)
        )

    def end(self, finalists: Collection[Schedule]) -> None:
        self._turn.close()
        for schedule, build in list(self._builds.items()):
            if schedule not in finalists and build is not self._drift.anchor:
                self._harness.discard(self._builds.pop(schedule))

    def offer(self, schedule: Schedule) -> str | ScheduleError:
        """The digest of its code, whose build starts if that is new; or why it has none."""
        try:
            source = self._backend.source(self._workload, schedule, self._target, self._frugal)
        except ScheduleError as error:
            return ScheduleError(error.reason, error.message)
        if source.digest not in self._seen:
            self._seen.add(source.digest)
            self._build(schedule, source)
        return source.digest

    def settle(self, seconds: float) -> None:
        """Waits for the builds. The batch may last for `seconds` from now."""
        self._deadline = time.monotonic() + seconds
        self._harness.wait_for(self._builds.values())
        self._is_cold = True

    def measure(self, schedule: Schedule, best: float | None) -> Measurement | None:
        """None if the batch's time is over, once some kernel has passed."""
        best = min(self._best, best or math.inf)
        if best < math.inf and time.monotonic() > self._deadline:
            return None
        build, drift = self._build(schedule), self._drift
        if self._is_cold:
            self._is_cold = False
            drift.check()
        outcome = self._harness.measure(build, best * drift.slowdown if best < math.inf else None)
        usual = outcome.seconds
        if usual and not outcome.disturbed:
            usual = drift.usual(build, usual, best)
        self._best = min(best, usual or math.inf)
        return Measurement(replace(outcome, inputs=None), usual, self._harness.check_seconds)

    def race(self, schedules: Sequence[Schedule], seconds: float) -> dict[Schedule, Outcome]:
        """Of those that can be built here."""
        builds = {}
        for schedule in schedules:
            try:
                builds[schedule] = self._build(schedule)
            except ScheduleError:
                continue
        ready = {
            schedule: build for schedule, build in builds.items() if self._harness.is_built(build)
        }
        timings = self._harness.race(list(ready.values()), seconds) if ready else []
        return dict(zip(ready, timings, strict=True))

    def full_check(self, schedule: Schedule) -> Outcome:
        """The full check. A build that passes is cached, for `load`."""
        outcome = self._harness.full_check(build := self._build(schedule))
        if not outcome.reason:
            self._harness.keep(build)
        return replace(outcome, inputs=None)

    def _build(self, schedule: Schedule, source: Source | None = None) -> object:
        if schedule not in self._builds:
            source = source or self._backend.source(self._workload, schedule, self._target)
            self._builds[schedule] = self._harness.build(source)
        return self._builds[schedule]
