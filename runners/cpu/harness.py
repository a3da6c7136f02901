"""The harness for this machine's processor and its C compiler."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from runners.cpu.runtime import runtime_image
from runners.host.hardware import usable_cores
from runners.host.thread_counts import with_thread_counts
from runners.measuring.harness import Build, TimingHarness
from runners.sources.c_source import CSource, Signature
from runners.toolchain import cache
from runners.toolchain.compiler import BuildError, find_compiler
from search_space.ir.workload import Workload

if TYPE_CHECKING:
    from runners.cpu.bench import CpuBench


def _new_bench(workload: Workload) -> "CpuBench":
    from runners.cpu.bench import CpuBench  # Only the sandbox pays for this import.

    return CpuBench(workload)


class Harness(TimingHarness[CSource, Signature]):
    """Builds and times C. Users' code may start threads, so gets the caller's `thread_counts`."""

    def __init__(
        self,
        workload: Workload,
        cores: int | None = None,
        relocated: Callable[[CSource], CSource] = lambda same: same,
        thread_counts: Mapping[str, str] | None = None,
    ):
        super().__init__(workload, cores or usable_cores())
        self.compiler, self._relocated = find_compiler(), relocated
        self._builder, self._thread_counts = self.compiler, thread_counts

    def build(self, source: CSource) -> Build[CSource]:
        return super().build(self._relocated(source))

    def _start(self, held: ExitStack) -> Callable[[], "CpuBench"]:
        runtime_image()  # The sandbox finds it in the cache.
        return partial(_new_bench, self.workload)

    def _environment(self) -> dict[str, str]:
        counts = self._thread_counts
        variables = super()._environment() if counts is None else with_thread_counts(counts)
        return variables | {"OMP_DYNAMIC": "false"}

    def _compile(self, source: CSource, path: Path) -> str | None:
        try:
            self.compiler.build(source.code, source.flags, path, source.link, source.generated_only)
        except BuildError as error:
            return str(error)
        return None

    def _identity(self, source: CSource) -> object:
        return cache.checked_identity(self.workload, source.digest)

    def _described(self, source: CSource) -> Signature:
        return source.signature
