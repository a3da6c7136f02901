"""Builds one workload's kernels on the host's cores, then checks and times them on one GPU."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runners.cuda import compiler
from runners.cuda.faults import attributed
from runners.cuda.hardware import Card
from runners.cuda.source import CudaSource
from runners.measuring.harness import Build, TimingHarness
from runners.measuring.sandbox import SandboxFailure, SandboxPool
from search_space.ir.workload import Workload
from search_space.records import Outcome

_BUILD_SECONDS = 120.0
_DRIVER_MEMORY = 4 << 30


def checked_identity(workload: Workload, source: CudaSource, card: Card) -> object:
    """The identity of a kernel that has passed the full check."""
    return workload.key, source.digest, compiler.version(), card.hardware


class Harness(TimingHarness[CudaSource]):
    """The harness for a GPU. A fault that is the machine's raises `Outage`, and has no outcome."""

    def __init__(self, workload: Workload, cores: int, card: Card):
        super().__init__(workload, cores)
        self._card = card
        self._memory += _DRIVER_MEMORY

    def measure(self, build: Build[CudaSource], best: float | None = None) -> Outcome:
        return attributed(super().measure(build, best))

    def full_check(self, build: Build[CudaSource]) -> Outcome:
        return attributed(super().full_check(build))

    def race(self, builds: Sequence[Build[CudaSource]], seconds: float) -> list[Outcome]:
        return [attributed(outcome) for outcome in super().race(builds, seconds)]

    def _start(self, held: ExitStack) -> tuple[Any, ...]:
        maker = "runners.cuda.compiler:Compiler", self._card.hardware.family
        compilers = SandboxPool(self._cores, maker, _BUILD_SECONDS, _DRIVER_MEMORY)
        self._compilers = held.enter_context(compilers)
        return "runners.cuda.bench:GpuBench", self.workload, self._card.index

    def _compile(self, source: CudaSource, path: Path) -> str | None:
        try:
            error: str | None = self._compilers.call(_BUILD_SECONDS, "build", source.code, path)
        except SandboxFailure as failure:
            return f"the compiler failed: {failure}"
        return error

    def _identity(self, source: CudaSource) -> object:
        return checked_identity(self.workload, source, self._card)

    def _described(self, source: CudaSource) -> object:
        return source
