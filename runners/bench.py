"""Checks and times built kernels of one workload. It runs in the sandbox: any call may crash."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Generic, TypeVar

from runners.checking.probe import Probe
from runners.checking.probes import search_probes, stress_probes
from search_space.records import Outcome, Status
from search_space.workload import Workload

_SAMPLE_SECONDS = 2e-4
"""The least that one timing lasts: calls are repeated to fill it."""
_TRIAL_SECONDS = 6e-3
_RESTED_SECONDS, _RAMP_SECONDS = 0.05, 0.015
"""After a pause in its work, such as a build, a processor takes a while to reach full speed."""
_CLEAR_LOSER = 2.5
_LIKELY_LOSER = 1.25
_RACE_TURN_SECONDS = 2e-3
_LEAST_ROUNDS = 3
_LONG_CALL_SECONDS = 0.02
_STRESS_COST = 1.5
_KEPT_PROBE_BYTES = 64 << 20

Timer = Callable[[int], float]
"""Gives the mean seconds of so many calls."""
Loaded = TypeVar("Loaded")


class Bench(ABC, Generic[Loaded]):
    """A build comes as its path, and what its harness says of it."""

    def __init__(self, workload: Workload):
        self._workload, self._parameters = workload, workload.inputs + workload.outputs
        start = time.perf_counter()
        self._probes = search_probes(workload)
        self._setup_seconds = time.perf_counter() - start
        self._last_timed = 0.0
        self._stress: list[Probe] | None = None

    @abstractmethod
    def _loaded(self, built: Any) -> AbstractContextManager[Loaded]: ...

    @abstractmethod
    def _fault(self, library: Loaded, probes: Iterable[Probe], at_start: bool) -> Outcome | None:
        """With `at_start`, strays ahead of a tensor matter more than those past its end."""

    @abstractmethod
    def _timer(self, library: Loaded) -> AbstractContextManager[Timer]:
        """With the kernel prepared and warm."""

    def vet_seconds(self) -> float:
        """About how long `vet` will spend on the reference."""
        return _STRESS_COST * self._setup_seconds

    def trial(self, built: Any, best: float | None) -> Outcome:
        """Checks a kernel, then times it: briefly if it is far slower than `best`."""
        with self._loaded(built) as library:
            if fault := self._fault(library, self._probes, at_start=False):
                return fault
            with self._timer(library) as timer:
                samples = self._samples(timer, best)
        # Noise only ever adds time, so a low sample ranks kernels best.
        return Outcome(Status.OK, sorted(samples)[(len(samples) - 1) // 4])

    def vet(self, built: Any) -> Outcome:
        """The full check that a winner faces."""
        if self._stress is None and sum(t.nbytes for t in self._parameters) < _KEPT_PROBE_BYTES:
            self._stress = list(stress_probes(self._workload))
        with self._loaded(built) as library:
            fault = self._fault(library, self._probes, at_start=False) or self._fault(
                library, self._stress or stress_probes(self._workload), at_start=True
            )
        return fault or Outcome(Status.OK)

    def race(self, entrants: list[Any], seconds: float) -> list[Outcome]:
        """Times kernels in turns, so that all meet the same noise. Gives medians and spreads."""
        with ExitStack() as stack:
            libraries = (stack.enter_context(self._loaded(built)) for built in entrants)
            timers = [stack.enter_context(self._timer(library)) for library in libraries]
            calls = [max(1, int(_RACE_TURN_SECONDS / timer(1))) for timer in timers]
            samples: list[list[float]] = [[] for _ in timers]
            end = time.perf_counter() + seconds
            while len(samples[0]) < _LEAST_ROUNDS or time.perf_counter() < end:
                for timer, count, times in zip(timers, calls, samples, strict=True):
                    # A rival has cooled the caches, which matters unless a call is long.
                    if len(timers) > 1 and (not times or times[-1] < _LONG_CALL_SECONDS):
                        timer(1)
                    times.append(timer(count))
        quartiles = [statistics.quantiles(times, method="inclusive") for times in samples]
        return [Outcome(Status.OK, q2, spread=(q3 - q1) / q2) for q1, q2, q3 in quartiles]

    def _samples(self, timer: Timer, best: float | None) -> list[float]:
        start = time.perf_counter()
        samples = [timer(1)]
        calls = max(1, int(_SAMPLE_SECONDS / samples[0]))
        if start - self._last_timed > _RESTED_SECONDS and samples[0] < _RAMP_SECONDS:
            while time.perf_counter() - start < _RAMP_SECONDS:
                samples = [timer(calls)]
            start = time.perf_counter()
        while not _enough(samples, best, time.perf_counter() - start):
            samples.append(timer(calls))
        self._last_timed = time.perf_counter()
        return samples


def _enough(samples: list[float], best: float | None, spent: float) -> bool:
    behind = min(samples) / best if best else 0
    if spent < _TRIAL_SECONDS / 2:
        return False
    if behind > _CLEAR_LOSER:
        # One short sample may only show that two threads met on a core.
        return len(samples) > 1 or samples[0] > _LONG_CALL_SECONDS
    return len(samples) >= 3 and (behind > _LIKELY_LOSER or spent > _TRIAL_SECONDS)
