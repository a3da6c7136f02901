"""The harness for this machine's processor and its C compiler."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from runners.cpu import cache
from runners.cpu.compiler import BuildError, Compiler, find_compiler
from runners.cpu.hardware import usable_cores
from runners.cpu.source import Source
from runners.harness import Build, TimingHarness
from search_space.workload import Workload


def runtime_library(compiler: Compiler) -> bytes:
    code = files(__package__).joinpath("runtime.c").read_text()
    with cache.built_once((code, compiler), partial(compiler.build_runtime, code)) as path:
        return path.read_bytes()


class Harness(TimingHarness[Source]):
    def __init__(
        self,
        workload: Workload,
        cores: int | None = None,
        relocated: Callable[[Source], Source] = lambda same: same,
    ):
        super().__init__(workload, cores or usable_cores())
        self.compiler, self._relocated = find_compiler(), relocated

    def build(self, source: Source) -> Build[Source]:
        return super().build(self._relocated(source))

    def _start(self, held: ExitStack) -> tuple[Any, ...]:
        (runtime := self._folder / "runtime.so").write_bytes(runtime_library(self.compiler))
        return "runners.cpu.bench:CpuBench", self.workload, runtime

    def _compile(self, source: Source, path: Path) -> str | None:
        try:
            self.compiler.build(source.code, source.flags, path, source.link, source.generated_only)
        except BuildError as error:
            return str(error)
        return None

    def _identity(self, source: Source) -> object:
        return cache.vetted(self.workload, source, self.compiler)

    def _described(self, source: Source) -> object:
        return source.signature
