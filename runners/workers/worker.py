"""One machine's side of a job. It takes and gives plain values, so Ray can run it as it is."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from runners.backends import Card, Harness, Source, Workplace, backend_of, find_card
from runners.host.hardware import detect, usable_cores, usable_memory, usable_threads
from runners.host.turns import machine_turn
from runners.sources.plugin_files import PluginFiles
from runners.toolchain.compiler import find_compiler
from search_space.errors import InputError, ScheduleError
from search_space.ir.workload import Workload
from search_space.records import Hardware, Outcome
from search_space.schedule.schedule import Schedule
from search_space.target import Target

_ROOM_ON_GPU = 4
"""A check keeps fewer copies on a GPU than in main memory, by about this factor."""
_SLOWED = 1.25
_TRIES = 4
_OUTDATED = 0.85
"""A kernel that takes this share of the anchor's time becomes the anchor."""


@dataclass(frozen=True)
class Machine:
    """A worker's resources: the `cores` that a kernel's threads can fill, and `memory` in bytes.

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
    """A trial's outcome, its time `corrected` for drift, and how long a full check should take."""

    outcome: Outcome
    corrected: float | None
    check_seconds: float


@dataclass
class Drift:
    """Corrects timings for drift in a machine's speed, which is more than good kernels differ by.

    It finds the `slowdown` by timing an `anchor` kernel that normally takes `seconds`.
    """

    harness: Harness
    anchor: object = None
    seconds: float = 0.0
    slowdown: float = 1.0

    def check(self) -> None:
        """Measures the slowdown before a batch, waiting out the slow moment after builds."""
        for _ in range(_TRIES):
            self.slowdown = self._measure()
            if self.slowdown < _SLOWED:
                break

    def corrected(self, build: object, seconds: float, to_beat: float) -> float:
        """What a kernel that just took `seconds` would take at the normal speed."""
        if seconds / self.slowdown < to_beat < seconds:
            # It ranks well only if the machine is still slow, so that must be shown again.
            self.slowdown = min(self.slowdown, self._measure())
        corrected = seconds / self.slowdown
        if not self.anchor or max(corrected, seconds) < _OUTDATED * self.seconds:
            self.anchor, self.seconds = build, corrected
        return corrected

    def _measure(self) -> float:
        """A disturbed timing says nothing of how fast the machine is between disturbances."""
        now = self.harness.measure(self.anchor, self.seconds) if self.anchor else None
        return now.seconds / self.seconds if now and now.seconds and not now.disturbed else 1.0


class Worker:
    """Builds, checks and times kernels, on the processor or on the GPU of that number.

    `prepare` it for a job and `open` a workload. Then, in a turn on the machine: `build` a batch,
    `wait_for_builds` and `measure` each; or `race` the finalists and give one the `full_check`.
    """

    def __init__(self, cores: int | None = None, gpu: int | None = None):
        self._cores, self._gpu = min(usable_cores(), cores or usable_cores()), gpu
        self.on_wait: Callable[[], None] = lambda: None
        self._card: Card | None = None
        self._opened, self._turn = ExitStack(), ExitStack()
        self._builds: dict[Schedule, object] = {}

    def describe(self) -> Machine:
        machine = Machine(detect(), min(self._cores, usable_threads()), usable_memory(), "")
        if self._gpu is not None:
            card = self._card = find_card(self._gpu)
            memory = min(machine.memory, _ROOM_ON_GPU * card.memory)
            return Machine(card.hardware, self._cores, memory, card.compiler)
        try:
            return replace(machine, compiler=find_compiler().version)
        except InputError as error:
            return replace(machine, cannot_build=str(error))

    def prepare(self, target: Target, plugin_files: PluginFiles) -> Mapping[str, str]:
        """Sets up for a job. Gives the faults of users' intrinsics that fail here, by name."""
        self._target, self._backend = target, backend_of(target)
        self._place = Workplace(self._cores, plugin_files, self._card)
        return self._backend.prepare(target, self._place)

    def open(self, workload: Workload, limit_scratch: bool, measured: Collection[str]) -> None:
        """Turns to a workload. Code whose digest is among the `measured` is not built again."""
        self.close()
        harness = self._backend.harness(workload, self._target, self._place)
        self._workload, self._harness = workload, self._opened.enter_context(harness)
        self._limit_scratch, self._seen = limit_scratch, set(measured)
        self._drift, self._best, self._deadline = Drift(self._harness), math.inf, math.inf

    def close(self) -> None:
        self._builds.clear()
        self._opened.close()
        self._turn.close()

    def begin_turn(self, patience: float) -> None:
        """Takes the machine for this job, waiting at most `patience` seconds for other jobs."""
        device = self._card.uuid if self._card else None
        self._turn.enter_context(machine_turn(patience, self.on_wait, device))

    def end_turn(self, finalists: Collection[Schedule]) -> None:
        """Gives the machine up, and discards the builds that will not be timed again."""
        self._turn.close()
        for schedule, build in list(self._builds.items()):
            if schedule not in finalists and build is not self._drift.anchor:
                self._harness.discard(self._builds.pop(schedule))

    def build(self, schedule: Schedule) -> str | ScheduleError:
        """Lowers a schedule, and starts a build if its code is new. Gives a digest or a refusal."""
        try:
            source = self._source(schedule, self._limit_scratch)
        except ScheduleError as error:
            return ScheduleError(error.reason, error.message)
        if source.digest not in self._seen:
            self._seen.add(source.digest)
            self._build(schedule, source)
        return source.digest

    def wait_for_builds(self, seconds: float) -> None:
        """Waits for the builds. The batch may last for `seconds` from now."""
        self._deadline = time.monotonic() + seconds
        self._harness.wait_for(self._builds.values())
        self._is_cold = True

    def measure(self, schedule: Schedule, best: float | None) -> Measurement | None:
        """Checks and times a build. None if the batch's time is over and some kernel has passed."""
        best = min(self._best, best or math.inf)
        if best < math.inf and time.monotonic() > self._deadline:
            return None
        build, drift = self._build(schedule), self._drift
        if self._is_cold:
            self._is_cold = False
            drift.check()
        outcome = self._harness.measure(build, best * drift.slowdown if best < math.inf else None)
        corrected = outcome.seconds
        if corrected and not outcome.disturbed:
            corrected = drift.corrected(build, corrected, best)
        self._best = min(best, corrected or math.inf)
        return Measurement(replace(outcome, inputs=None), corrected, self._harness.check_seconds)

    def race(self, schedules: Sequence[Schedule], seconds: float) -> dict[Schedule, Outcome]:
        """Times the schedules against one another, leaving out any that cannot be built here."""
        builds = {}
        for schedule in schedules:
            with suppress(ScheduleError):
                builds[schedule] = self._build(schedule)
        ready = {each: build for each, build in builds.items() if self._harness.is_built(build)}
        timings = self._harness.race(list(ready.values()), seconds) if ready else []
        return dict(zip(ready, timings, strict=True))

    def full_check(self, schedule: Schedule) -> Outcome:
        """Runs the check that a winner faces. A build that passes is cached, for `load`."""
        outcome = self._harness.full_check(build := self._build(schedule))
        if not outcome.reason:
            self._harness.keep(build)
        return replace(outcome, inputs=None)

    def _build(self, schedule: Schedule, source: Source | None = None) -> object:
        if schedule not in self._builds:
            self._builds[schedule] = self._harness.build(source or self._source(schedule))
        return self._builds[schedule]

    def _source(self, schedule: Schedule, limit_scratch: bool = False) -> Source:
        return self._backend.source(self._workload, schedule, self._target, limit_scratch)
