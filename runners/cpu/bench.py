"""The bench for this machine's processor: tensors at guard pages, and timing loops in C."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from runners.checking.probe import Probe
from runners.codegen.memory import ALIGNMENT
from runners.cpu.guarded import Guarded
from runners.cpu.library import Library
from runners.cpu.runtime import keep_spinning, runtime
from runners.host.arrays import Array, aligned_bytes, aligned_copy, numpy_type
from runners.measuring.bench import Bench, Timer
from runners.runtime.library import addresses
from runners.sources.c_source import Signature
from search_space.errors import InputError
from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload
from search_space.records import Outcome


class CpuBench(Bench[Signature, Library]):
    """Checks and times shared libraries, loaded into this process."""

    def __init__(self, workload: Workload):
        keep_spinning()
        self._types = {tensor: numpy_type(tensor.dtype) for tensor in workload.tensors}
        self._guarded: dict[tuple[Tensor, int, bool], Guarded] = {}
        self._timed: dict[tuple[Tensor, int], Array] = {}
        super().__init__(workload)

    @contextmanager
    def _loaded(self, built: tuple[Path, Signature]) -> Iterator[Library]:
        path, signature = built
        library = Library(path.read_bytes(), signature, private=True)
        try:
            yield library
        finally:
            library.unload()

    def _fault(self, library: Library, probes: Iterable[Probe], at_start: bool) -> Outcome | None:
        """The first fault. The full check, with `at_start`, also tries the least alignment."""
        alignments = dict(zip(self._parameters, library.signature.alignments, strict=True))
        memory = {}
        for tensor, alignment in alignments.items():
            if (key := (tensor, alignment, at_start)) not in self._guarded:
                self._guarded[key] = Guarded(tensor.nbytes, alignment, at_start)
            memory[tensor] = self._guarded[key]
        if (fault := self._fault_in(memory, library, probes)) or not at_start:
            return fault
        memory = {
            tensor: Guarded(tensor.nbytes, max(alignment, tensor.dtype.size), misaligned=True)
            for tensor, alignment in alignments.items()
        }
        probe = self._probes[0].noting("in arrays with no more alignment than was declared")
        return self._fault_in(memory, library, [probe])

    def _fault_in(
        self, memory: dict[Tensor, Guarded], library: Library, probes: Iterable[Probe]
    ) -> Outcome | None:
        """The first fault of a kernel whose parameters lie in `memory`."""
        signature = library.signature
        arrays = {t: m.bytes.view(self._types[t]).reshape(t.shape) for t, m in memory.items()}
        sizes = signature.prepared_bytes, signature.scratch_bytes
        extra = [Guarded(size, at_start=True) for size in sizes]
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
            intact = all(region.margins_intact for region in regions)
            if fault := probe.harm(arrays, intact) or probe.fault(arrays):
                return fault
        return None

    @contextmanager
    def _timer(self, library: Library) -> Iterator[Timer]:
        """A timer on arrays as NumPy allocates them for users."""
        signature, arrays = library.signature, []
        _require_team(signature.threads)
        for tensor, alignment in zip(self._parameters, signature.alignments, strict=True):
            if (tensor, alignment) not in self._timed:
                array = np.zeros(tensor.shape, self._types[tensor])
                array[...] = self._probes[0].arrays.get(tensor, 0)
                if alignment > 1:
                    array = aligned_copy(array, max(alignment, ALIGNMENT))
                self._timed[tensor, alignment] = array
            arrays.append(self._timed[tensor, alignment])
        arrays += map(aligned_bytes, (signature.prepared_bytes, signature.scratch_bytes))
        arguments = addresses([array.ctypes.data for array in arrays])
        library.prepare(arguments)
        library.run(arguments)
        yield partial(library.time, arguments)

    def _wait_for_cores(self, library: Library) -> float:
        """The whole team's wait, even for a serial kernel, or a busy machine would favour it."""
        return float(runtime().tuner_team_wait(library.signature.threads))


def _require_team(threads: int) -> None:
    if (size := runtime().tuner_team_size(threads)) != threads:
        found = f"OpenMP gives {size} thread(s) where {threads} are to be timed."
        raise InputError(f"{found} Lift its limit in the environment, or use --threads {size}.")
