"""Checks and times built kernels of one workload. It runs in the sandbox: any call may crash."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from runners.checking.inputs import search_probes, stress_probes
from runners.checking.probe import Probe
from search_space.ir.workload import Workload
from search_space.records import Outcome, Status

Timer = Callable[[int], float]
"""Gives the mean seconds of so many calls."""
Wait = Callable[[], float]
"""Gives how long a timed thread was kept waiting for a core since this was last asked."""

_WAITING_SHARE = 0.05
"""A sample is disturbed if a thread waited for more than this share of it."""
_WIDEST_SPREAD = 0.3
"""A race with a wider spread was disturbed unseen, as by another virtual machine."""
_LEAST_QUIET = 3
_SAMPLE_SECONDS = 2e-4
"""The least that one timing lasts: calls are repeated to fill it."""
_TRIAL_SECONDS = 6e-3
_RESTED_SECONDS, _RAMP_SECONDS = 0.05, 0.015
"""After a pause in its work, such as a build, a processor takes a while to reach full speed."""
_CLEAR_LOSER = 2.5
_LIKELY_LOSER = 1.25
_RACE_TURN_SECONDS = 2e-3
_LEAST_ROUNDS = 3
_LONGEST_SAMPLING_SECONDS = 0.08
"""How long a trial goes on in the hope of quiet samples."""
_RETAKE = 2
"""How many times as long a race is when it is run again."""
_LONG_CALL_SECONDS = 0.02
_STRESS_COST = 1.5
_KEPT_PROBE_BYTES = 64 << 20

Description = TypeVar("Description")
Loaded = TypeVar("Loaded")


@dataclass
class Samples:
    """A kernel's timings in seconds a call, with those that other work disturbed kept apart."""

    timer: Timer
    wait: Wait
    quiet: list[float] = field(default_factory=list)
    disturbed: list[float] = field(default_factory=list)
    quiet_seconds: float = 0.0

    def take(self, calls: int) -> float:
        self.wait()
        seconds = self.timer(calls)
        if self.wait() > _WAITING_SHARE * seconds * calls:
            self.disturbed.append(seconds)
        else:
            self.quiet.append(seconds)
            self.quiet_seconds += seconds * calls
        return seconds

    def low(self) -> Outcome:
        """The lower quartile. Noise only ever adds time, so a low sample ranks kernels best."""
        times, disturbed = self._usable()
        return Outcome(Status.OK, sorted(times)[(len(times) - 1) // 4], disturbed=disturbed)

    def median(self) -> Outcome:
        """The median and the spread, which need two samples."""
        times, disturbed = self._usable()
        low, middle, high = statistics.quantiles(times, method="inclusive")
        spread = (high - low) / middle
        disturbed = disturbed or spread > _WIDEST_SPREAD
        return Outcome(Status.OK, middle, spread=spread, disturbed=disturbed)

    def _usable(self) -> tuple[list[float], bool]:
        """The samples to go by, and whether disturbed ones are among them."""
        if len(self.quiet) >= min(_LEAST_QUIET, len(self.disturbed) + 1):
            return self.quiet, False
        return self.quiet + self.disturbed, True


class Bench(ABC, Generic[Description, Loaded]):
    """Checks and times builds, each given as its path and its harness's description of it."""

    def __init__(self, workload: Workload):
        self._workload, self._parameters = workload, workload.inputs + workload.outputs
        start = time.perf_counter()
        self._probes = search_probes(workload)
        self._setup_seconds = time.perf_counter() - start
        self._last_timed = 0.0
        self._stress: list[Probe] | None = None

    @abstractmethod
    def _loaded(self, built: tuple[Path, Description]) -> AbstractContextManager[Loaded]: ...

    @abstractmethod
    def _fault(self, library: Loaded, probes: Iterable[Probe], at_start: bool) -> Outcome | None:
        """The first fault on these inputs. With `at_start`, tensors are guarded at their start."""

    @abstractmethod
    def _timer(self, library: Loaded) -> AbstractContextManager[Timer]:
        """A timer of the kernel, which is prepared and warm."""

    def _wait_for_cores(self, library: Loaded) -> float:
        """The kernel's `Wait`. It is none for a device, whose clock does not count the host's."""
        return 0.0

    def check_seconds(self) -> float:
        """About how long `full_check` will spend on the reference."""
        return _STRESS_COST * self._setup_seconds

    def trial(self, built: tuple[Path, Description], best: float | None) -> Outcome:
        """Checks a kernel, then times it: briefly if it is far slower than `best`."""
        with self._loaded(built) as library:
            if fault := self._fault(library, self._probes, at_start=False):
                return fault
            with self._timer(library) as timer:
                return self._samples(timer, partial(self._wait_for_cores, library), best).low()

    def full_check(self, built: tuple[Path, Description]) -> Outcome:
        """The full check that a winner faces."""
        if self._stress is None and sum(t.nbytes for t in self._parameters) < _KEPT_PROBE_BYTES:
            self._stress = list(stress_probes(self._workload))
        with self._loaded(built) as library:
            if fault := self._fault(library, self._probes, at_start=False):
                return fault
            stress = self._stress or stress_probes(self._workload)
            return self._fault(library, stress, at_start=True) or Outcome(Status.OK)

    def race(self, entrants: list[tuple[Path, Description]], seconds: float) -> list[Outcome]:
        """Times kernels in turns, so that all meet the same noise. Gives medians and spreads.

        A race that is disturbed is run again, for longer.
        """
        with ExitStack() as stack:
            libraries = [stack.enter_context(self._loaded(built)) for built in entrants]
            timers = [stack.enter_context(self._timer(library)) for library in libraries]
            wait = partial(self._wait_for_cores, libraries[0])
            results = _race(timers, wait, seconds)
            if any(result.disturbed for result in results):
                again = _race(timers, wait, _RETAKE * seconds)
                pairs = zip(results, again, strict=True)
                results = [a if b.disturbed and not a.disturbed else b for a, b in pairs]
        return results

    def _samples(self, timer: Timer, wait: Wait, best: float | None) -> Samples:
        start, samples = time.perf_counter(), Samples(timer, wait)
        first = samples.take(1)
        calls = max(1, int(_SAMPLE_SECONDS / first))
        if start - self._last_timed > _RESTED_SECONDS and first < _RAMP_SECONDS:
            while time.perf_counter() - start < _RAMP_SECONDS:
                samples = Samples(timer, wait)
                samples.take(calls)
        while not _enough(samples.quiet, best, samples.quiet_seconds):
            count = len(samples.quiet) + len(samples.disturbed)
            if count > _LEAST_ROUNDS and time.perf_counter() - start > _LONGEST_SAMPLING_SECONDS:
                break
            calls = max(1, int(_SAMPLE_SECONDS / min(first, samples.take(calls))))
        self._last_timed = time.perf_counter()
        return samples


def _race(timers: list[Timer], wait: Wait, seconds: float) -> list[Outcome]:
    entrants = [Samples(timer, wait) for timer in timers]
    quickest, rounds, end = [timer(1) for timer in timers], 0, time.perf_counter() + seconds
    while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for number, samples in enumerate(entrants):
            # A rival has cooled the caches, which matters unless a call is long.
            if len(timers) > 1 and (rounds == 1 or quickest[number] < _LONG_CALL_SECONDS):
                timers[number](1)
            calls = max(1, int(_RACE_TURN_SECONDS / quickest[number]))
            quickest[number] = min(quickest[number], samples.take(calls))
    return [samples.median() for samples in entrants]


def _enough(samples: list[float], best: float | None, spent: float) -> bool:
    if spent < _TRIAL_SECONDS / 2:
        return False
    behind = min(samples) / best if best else 0
    if behind > _CLEAR_LOSER:
        # One short sample may only show a hiccup.
        return len(samples) > 1 or samples[0] > _LONG_CALL_SECONDS
    return len(samples) >= 3 and (behind > _LIKELY_LOSER or spent > _TRIAL_SECONDS)
