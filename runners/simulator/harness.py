"""Simulates one workload's programs, one on each core."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple, Self

from runners.host.hardware import usable_memory
from runners.measuring.sandbox import SandboxFailure, SandboxPool
from runners.simulator.bench import Bench
from runners.simulator.source import ArraySource, checked_identity
from runners.toolchain import cache
from search_space.ir.workload import Workload
from search_space.lowering.ir import Program
from search_space.records import Outcome, Status
from search_space.targets.systolic.description import Design

_PATIENCE_SECONDS = 900.0


class Build(NamedTuple):
    """A program, and the outcome of its trial, which may be under way."""

    source: ArraySource
    outcome: Future[Outcome]


class Harness:
    """Runs each whole trial as its build: cycles do not depend on what else the machine does."""

    def __init__(self, workload: Workload, design: Design, cores: int):
        self.workload, self._design = workload, design
        make = partial(Bench, workload, design)
        self._benches = SandboxPool(cores, make, _PATIENCE_SECONDS, usable_memory())
        self._bench = self._benches.proxy(_PATIENCE_SECONDS)
        self._threads = ThreadPoolExecutor(cores)

    def __enter__(self) -> Self:
        self._benches.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._benches.__exit__()
        self._threads.shutdown(cancel_futures=True)

    @property
    def check_seconds(self) -> float:
        return self._benches.all[0].check_seconds

    def build(self, source: ArraySource) -> Build:
        return Build(source, self._threads.submit(_outcome, self._bench.trial, source.program))

    def wait_for(self, builds: Iterable[Build]) -> None:
        wait([build.outcome for build in builds])

    def is_built(self, build: Build) -> bool:
        return True

    def measure(self, build: Build, best: float | None = None) -> Outcome:
        return build.outcome.result()

    def race(self, builds: Sequence[Build], seconds: float) -> list[Outcome]:
        return [build.outcome.result() for build in builds]

    def full_check(self, build: Build) -> Outcome:
        if cache.find(checked_identity(self.workload, self._design, build.source)):
            return Outcome(Status.OK)
        return _outcome(self._bench.full_check, build.source.program)

    def keep(self, build: Build) -> None:
        cache.keep(checked_identity(self.workload, self._design, build.source), b"passed")

    def discard(self, build: Build) -> None:
        build.outcome.cancel()


def _outcome(run: Callable[[Program], Outcome], program: Program) -> Outcome:
    try:
        return run(program)
    except SandboxFailure as failure:
        return failure.outcome
