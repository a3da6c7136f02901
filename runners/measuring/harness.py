"""Builds one workload's kernels on all cores, then checks and times them one by one."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from runners.host.children import temporary_folder
from runners.host.hardware import usable_memory
from runners.measuring.sandbox import Sandbox, SandboxFailure
from runners.toolchain import cache
from search_space.errors import InputError, TunerError
from search_space.ir.workload import Workload
from search_space.records import Outcome, Status

if TYPE_CHECKING:
    from runners.measuring.bench import Bench

MAX_POINTS = 2**40
MEMORY_FACTOR = 12
"""Checking holds a workload's tensors this many times over, at most."""

_BASE_MEMORY = 1 << 30
_BASE_SECONDS = 2.0
_SLOWEST_OPERATION_SECONDS = 1e-7
_SLOWEST_RATIO = 500
"""Once a kernel has been timed, a trial is hung if it lasts this many times as long."""
_CHECKED_BYTE_SECONDS = 5e-8
_SETUP_SECONDS = 60.0
_CHECK_SECONDS = 10.0

SourceType = TypeVar("SourceType")
Description = TypeVar("Description")


def check_size(workload: Workload, memory: float | None = None) -> None:
    """Refuses a workload that cannot be tuned with that much memory, by default this machine's."""
    size = sum(tensor.nbytes for tensor in workload.tensors)
    room = (memory or usable_memory()) / MEMORY_FACTOR
    if size > room:
        raise InputError(
            f"The tensors take {size / 2**30:.3g} GiB. The limit on the machine is "
            f"{room / 2**30:.3g} GiB: 1/{MEMORY_FACTOR} of its memory, since checks keep copies."
        )
    if (points := sum(statement.points for statement in workload.statements)) > MAX_POINTS:
        raise InputError(
            f"One call would evaluate {points:.3g} terms. The limit is 2^40 ({MAX_POINTS:.2g}), "
            "past which no budget is enough: tune a slice of the workload."
        )


@dataclass(frozen=True)
class Build(Generic[SourceType]):
    """A library that is being built. `error` becomes None, or what the compiler said."""

    source: SourceType
    path: Path
    error: Future[str | None]


class TimingHarness(ABC, Generic[SourceType, Description]):
    """Builds kernels, and has a `Bench` in a sandbox check and time them. Use it in `with`."""

    _builder: object = None
    """What tells its builds in the cache from those of another compiler."""

    def __init__(self, workload: Workload, cores: int):
        self.workload, self._cores, self._numbers = workload, cores, itertools.count()
        size = sum(tensor.nbytes for tensor in workload.tensors)
        self._slowest = _SLOWEST_OPERATION_SECONDS * (workload.operations + size)
        self._checking = _BASE_SECONDS + _CHECKED_BYTE_SECONDS * size
        self._memory = _BASE_MEMORY + 2 * MEMORY_FACTOR * size

    @abstractmethod
    def _start(self, held: ExitStack) -> Callable[[], "Bench[Description, Any]"]:
        """Sets up what building needs. Gives what makes the bench, in the sandbox."""

    @abstractmethod
    def _compile(self, source: SourceType, path: Path) -> str | None:
        """Builds the source into `path`. Gives what went wrong, if anything did."""

    @abstractmethod
    def _identity(self, source: SourceType) -> object:
        """Its key in the cache, once it has passed the full check."""

    @abstractmethod
    def _described(self, source: SourceType) -> Description:
        """What the bench must know of it."""

    def _outcome_of(self, failure: SandboxFailure) -> Outcome:
        return failure.outcome

    def _environment(self) -> dict[str, str]:
        """The sandbox's variables. The reference's BLAS threads must sleep, or be timed too."""
        blas = {"OPENBLAS_NUM_THREADS": str(self._cores), "OPENBLAS_THREAD_TIMEOUT": "4"}
        return {**os.environ, **blas}

    def __enter__(self) -> Self:
        with ExitStack() as held:
            self._folder = held.enter_context(temporary_folder())
            self._builders = ThreadPoolExecutor(self._cores)
            held.callback(self._builders.shutdown, cancel_futures=True)
            make, seconds = self._start(held), _SETUP_SECONDS + 10 * self._slowest
            self._bench = Sandbox(make, self._environment(), seconds, self._memory)
            held.callback(self._bench.close)
            self._bench.start()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def check_seconds(self) -> float:
        return self._bench.check_seconds

    def build(self, source: SourceType) -> Build[SourceType]:
        """Starts a build and returns at once."""
        path = self._folder / f"{next(self._numbers)}.so"
        return Build(source, path, self._builders.submit(self._compile, source, path))

    def checked(self, source: SourceType) -> bytes:
        """Builds the source and gives it the full check. Gives the library, and caches it."""
        if reason := self.full_check(build := self.build(source)).reason:
            raise TunerError(f"The kernel for '{self.workload.name}' fails here: {reason}")
        self.keep(build)
        return build.path.read_bytes()

    def wait_for(self, builds: Iterable[Build[SourceType]]) -> None:
        wait([build.error for build in builds])

    def is_built(self, build: Build[SourceType]) -> bool:
        return not build.error.result()

    def measure(self, build: Build[SourceType], best: float | None = None) -> Outcome:
        """Checks and times a build. Every other build should have finished first."""
        if error := build.error.result():
            return Outcome(Status.BUILD_FAILED, reason=error)
        seconds = min(self._slowest, _SLOWEST_RATIO * best) if best else self._slowest
        bench = self._bench.proxy(self._checking + seconds)
        return self._outcome(lambda: bench.trial(self._built(build), best))

    def full_check(self, build: Build[SourceType]) -> Outcome:
        """The full check, without timing, unless this very code has passed it before."""
        if error := build.error.result():
            return Outcome(Status.BUILD_FAILED, reason=error)
        if cache.find(self._identity(build.source), self._builder):
            return Outcome(Status.OK)
        bench = self._bench.proxy(_CHECK_SECONDS + 3 * self._slowest)
        return self._outcome(lambda: bench.full_check(self._built(build)))

    def race(self, builds: Sequence[Build[SourceType]], seconds: float) -> list[Outcome]:
        """Times builds that have passed a trial, interleaved. If one fails, each goes alone."""
        limit = self._checking + 2 * seconds + self._slowest * len(builds)
        try:
            return self._bench.proxy(limit).race([self._built(build) for build in builds], seconds)
        except SandboxFailure as failure:
            if len(builds) == 1:
                return [self._outcome_of(failure)]
            return [self.race([build], seconds / len(builds))[0] for build in builds]

    def keep(self, build: Build[SourceType]) -> None:
        """Caches a build that has passed the full check."""
        cache.keep(self._identity(build.source), build.path.read_bytes(), self._builder)

    def discard(self, build: Build[SourceType]) -> None:
        build.path.unlink(missing_ok=True)

    def _outcome(self, call: Callable[[], Outcome]) -> Outcome:
        try:
            outcome = call()
        except SandboxFailure as failure:
            return self._outcome_of(failure)
        if outcome.status is Status.WRONG:
            # A wrong kernel may have written anywhere, the reference included.
            self._bench.close()
        return outcome

    def _built(self, build: Build[SourceType]) -> tuple[Path, Description]:
        return build.path, self._described(build.source)
