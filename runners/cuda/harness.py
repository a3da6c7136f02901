"""Builds one workload's kernels on the host's cores, then checks and times them on one GPU."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from runners.cuda import compiler
from runners.cuda.codegen.source import CudaSource
from runners.cuda.faults import attributed
from runners.cuda.hardware import Card
from runners.measuring.harness import TimingHarness
from runners.measuring.sandbox import SandboxFailure, SandboxPool
from search_space.ir.workload import Workload
from search_space.records import Outcome

if TYPE_CHECKING:
    from runners.cuda.bench import GpuBench

_BUILD_SECONDS = 120.0
_DRIVER_MEMORY = 4 << 30


def checked_identity(workload: Workload, source: CudaSource, card: Card) -> object:
    """The identity of a kernel that has passed the full check."""
    return workload.key, source.digest, compiler.version(), card.hardware


def _new_bench(workload: Workload, index: int) -> "GpuBench":
    from runners.cuda.bench import GpuBench  # Only the sandbox pays for this import.

    return GpuBench(workload, index)


class Harness(TimingHarness[CudaSource, CudaSource]):
    """The harness for a GPU. A fault that is the machine's raises `Outage`, and has no outcome."""

    def __init__(self, workload: Workload, cores: int, card: Card):
        super().__init__(workload, cores)
        self._card = card
        self._memory += _DRIVER_MEMORY

    def _outcome_of(self, failure: SandboxFailure) -> Outcome:
        return attributed(failure.outcome)

    def _start(self, held: ExitStack) -> Callable[[], "GpuBench"]:
        make = partial(compiler.Compiler, self._card.hardware.family)
        compilers = SandboxPool(self._cores, make, _BUILD_SECONDS, _DRIVER_MEMORY)
        self._compiler = held.enter_context(compilers).proxy(_BUILD_SECONDS)
        return partial(_new_bench, self.workload, self._card.index)

    def _compile(self, source: CudaSource, path: Path) -> str | None:
        try:
            return self._compiler.build(source.code, path)
        except SandboxFailure as failure:
            return f"the compiler failed: {failure}"

    def _identity(self, source: CudaSource) -> object:
        return checked_identity(self.workload, source, self._card)

    def _described(self, source: CudaSource) -> CudaSource:
        return source
