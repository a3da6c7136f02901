"""Checks and times built kernels of one workload. It runs in the sandbox: any call may crash."""

import ctypes
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from runners.arrays import Array, aligned_bytes, aligned_copy, numpy_type
from runners.c.memory import ALIGNMENT
from runners.checking.probe import Probe
from runners.checking.probes import search_probes, stress_probes
from runners.cpu.guarded import Guarded
from runners.cpu.library import Addresses, Library, addresses
from runners.cpu.source import Signature
from search_space.expr import Tensor
from search_space.records import Outcome, Status
from search_space.workload import Workload

_SAMPLE_SECONDS = 2e-4
"""The least that one timing lasts: calls are repeated in C to fill it."""
_TRIAL_SECONDS = 6e-3
_RESTED_SECONDS, _RAMP_SECONDS = 0.05, 0.015
"""After a pause in vector work, such as a build, a processor takes a while to reach full speed."""
_CLEAR_LOSER = 2.5
_LIKELY_LOSER = 1.25
_RACE_TURN_SECONDS = 2e-3
_LEAST_ROUNDS = 3
_LONG_CALL_SECONDS = 0.02
_STRESS_COST = 1.5
_KEPT_PROBE_BYTES = 64 << 20

Built = tuple[Path, Signature]


class Bench:
    def __init__(self, workload: Workload, runtime: Path):
        """`runtime` is the build of `runtime.c`."""
        self._runtime = ctypes.CDLL(str(runtime))
        self._workload = workload
        self._parameters = workload.inputs + workload.outputs
        self._types = {t: numpy_type(t.dtype) for t in self._parameters}
        start = time.perf_counter()
        self._probes = search_probes(workload)
        self._setup_seconds = time.perf_counter() - start
        self._last_timed = 0.0
        self._stress: list[Probe] | None = None
        self._guarded: dict[tuple[Tensor, int, bool], Guarded] = {}
        self._timed: dict[tuple[Tensor, int], Array] = {}

    def vet_seconds(self) -> float:
        """About how long `vet` will spend on the reference."""
        return _STRESS_COST * self._setup_seconds

    def trial(self, built: Built, best: float | None) -> Outcome:
        """Checks a kernel, then times it: briefly if it is far slower than `best`."""
        with _loaded(built) as library:
            if fault := self._fault(library, self._probes, at_start=False):
                return fault
            with self._arguments(library) as arguments:
                samples = self._samples(library, arguments, best)
        # Noise only ever adds time, so a low sample ranks kernels best.
        return Outcome(Status.OK, sorted(samples)[(len(samples) - 1) // 4])

    def vet(self, built: Built) -> Outcome:
        """The full check that a winner faces."""
        if self._stress is None and sum(t.nbytes for t in self._parameters) < _KEPT_PROBE_BYTES:
            self._stress = list(stress_probes(self._workload))
        with _loaded(built) as library:
            fault = self._fault(library, self._probes, at_start=False) or self._fault(
                library, self._stress or stress_probes(self._workload), at_start=True
            )
        return fault or Outcome(Status.OK)

    def race(self, entrants: list[Built], seconds: float) -> list[Outcome]:
        """Times kernels in turns, so that all meet the same noise. Gives medians and spreads."""
        with ExitStack() as stack:
            runs = []
            for built in entrants:
                library = stack.enter_context(_loaded(built))
                runs.append((library, stack.enter_context(self._arguments(library))))
            calls = [
                max(1, int(_RACE_TURN_SECONDS / run.time(self._runtime, args, 1)))
                for run, args in runs
            ]
            samples: list[list[float]] = [[] for _ in runs]
            end = time.perf_counter() + seconds
            while len(samples[0]) < _LEAST_ROUNDS or time.perf_counter() < end:
                for (library, arguments), count, times in zip(runs, calls, samples, strict=True):
                    # A rival has cooled the caches, which matters unless a call is long.
                    if len(runs) > 1 and (not times or times[-1] < _LONG_CALL_SECONDS):
                        library.run(arguments)
                    times.append(library.time(self._runtime, arguments, count))
        quartiles = [statistics.quantiles(times, method="inclusive") for times in samples]
        return [Outcome(Status.OK, q2, spread=(q3 - q1) / q2) for q1, q2, q3 in quartiles]

    def _samples(self, library: Library, arguments: Addresses, best: float | None) -> list[float]:
        start = time.perf_counter()
        samples = [library.time(self._runtime, arguments, 1)]
        calls = max(1, int(_SAMPLE_SECONDS / samples[0]))
        if start - self._last_timed > _RESTED_SECONDS and samples[0] < _RAMP_SECONDS:
            while time.perf_counter() - start < _RAMP_SECONDS:
                samples = [library.time(self._runtime, arguments, calls)]
            start = time.perf_counter()
        while not _enough(samples, best, time.perf_counter() - start):
            samples.append(library.time(self._runtime, arguments, calls))
        self._last_timed = time.perf_counter()
        return samples

    def _fault(self, library: Library, probes: Iterable[Probe], at_start: bool) -> Outcome | None:
        signature = library.signature
        memory = {}
        for tensor, alignment in zip(self._parameters, signature.alignments, strict=True):
            if (key := (tensor, alignment, at_start)) not in self._guarded:
                self._guarded[key] = Guarded(tensor.nbytes, alignment, at_start)
            memory[tensor] = self._guarded[key]
        arrays = {t: m.bytes.view(self._types[t]).reshape(t.shape) for t, m in memory.items()}
        extra = [
            Guarded(n, at_start=True) for n in (signature.prepared_bytes, signature.scratch_bytes)
        ]
        regions = [*memory.values(), *extra]
        for probe in probes:
            for region in regions:
                region.reset_margins()
            for region in extra:
                region.bytes[:] = 0xFF
            probe.fill(arrays)
            arguments = addresses([region.address for region in regions])
            library.prepare(arguments)
            library.run(arguments)
            for tensor in self._workload.inputs:
                if not _same_bytes(arrays[tensor], probe.arrays[tensor]):
                    return Outcome(Status.WRONG, reason=f"the input '{tensor.name}' was changed")
            if not all(region.margins_intact for region in regions):
                return Outcome(Status.WRONG, reason="memory outside the tensors was written")
            if fault := probe.fault(arrays):
                return fault
        return None

    @contextmanager
    def _arguments(self, library: Library) -> Iterator[Addresses]:
        """Arrays as NumPy allocates them for users, with the kernel prepared and warm."""
        signature, arrays = library.signature, []
        for tensor, alignment in zip(self._parameters, signature.alignments, strict=True):
            if (tensor, alignment) not in self._timed:
                array = np.zeros(tensor.shape, self._types[tensor])
                array[...] = self._probes[0].arrays.get(tensor, 0)
                self._timed[tensor, alignment] = (
                    array if alignment == 1 else aligned_copy(array, max(alignment, ALIGNMENT))
                )
            arrays.append(self._timed[tensor, alignment])
        arrays += map(aligned_bytes, (signature.prepared_bytes, signature.scratch_bytes))
        arguments = addresses([array.ctypes.data for array in arrays])
        library.prepare(arguments)
        library.run(arguments)
        yield arguments


@contextmanager
def _loaded(built: Built) -> Iterator[Library]:
    library = Library(*built)
    try:
        yield library
    finally:
        library.unload()


def _enough(samples: list[float], best: float | None, spent: float) -> bool:
    behind = min(samples) / best if best else 0
    if spent < _TRIAL_SECONDS / 2:
        return False
    if behind > _CLEAR_LOSER:
        # One short sample may only show that two threads met on a core.
        return len(samples) > 1 or samples[0] > _LONG_CALL_SECONDS
    return len(samples) >= 3 and (behind > _LIKELY_LOSER or spent > _TRIAL_SECONDS)


def _same_bytes(first: Array, second: Array) -> bool:
    kind = f"u{first.itemsize}"
    return bool(np.array_equal(first.view(kind), second.view(kind)))
