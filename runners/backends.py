"""What a kind of target must provide. Each kind is a module, imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload
from search_space.records import Outcome
from search_space.schedule.schedule import Schedule
from search_space.target import Target

if TYPE_CHECKING:
    from runners.cpu.library import Addresses
    from runners.cuda.hardware import Card
    from runners.runtime.kernel import Kernel
    from runners.sources.c_source import Signature
    from runners.sources.plugin_files import PluginFiles
    from runners.sources.standalone import Standalone

_MODULES = {
    "cpu": "runners.cpu.backend",
    "sim": "runners.simulator.backend",
    "cuda": "runners.cuda.backend",
}


@dataclass(frozen=True)
class Workplace:
    """What a worker has for a job: cores, the plugins' files, and perhaps a GPU."""

    cores: int
    plugin_files: PluginFiles
    card: Card | None


class Source(Protocol):
    @property
    def digest(self) -> str: ...


class Harness(Protocol):
    """Measures one workload's kernels. A build starts at once, and is known only to its harness."""

    @property
    def check_seconds(self) -> float: ...

    def build(self, source: Any) -> Any: ...

    def wait_for(self, builds: Iterable[Any]) -> None: ...

    def is_built(self, build: Any) -> bool: ...

    def measure(self, build: Any, best: float | None = None) -> Outcome: ...

    def race(self, builds: Sequence[Any], seconds: float) -> list[Outcome]: ...

    def full_check(self, build: Any) -> Outcome: ...

    def keep(self, build: Any) -> None: ...

    def discard(self, build: Any) -> None: ...


class Library(Protocol):
    """Each call takes the addresses of the parameters, the prepared constants and the scratch."""

    signature: Signature

    def prepare(self, arguments: Addresses) -> None: ...

    def run(self, arguments: Addresses) -> None: ...

    def fast_call(
        self,
        free: Sequence[tuple[Tensor, int, int]],
        outputs: int,
        fixed: Sequence[int],
        prepares: bool,
        /,
    ) -> Callable[[tuple[object, ...], Any], bool]:
        """Runs the kernel on arrays that are just right and gives True, or does nothing."""


class Backend(Protocol):
    times_on_host: bool
    """Whether other work on the worker's cores disturbs its timings."""

    def toolchain(self, compiler: str) -> str:
        """What a time depends on, beside the hardware."""

    def prepare(self, target: Target, place: Workplace) -> Mapping[str, str] | None:
        """Raises if this machine cannot build. Gives the faults of users' intrinsics, by name."""

    def source(
        self, workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
    ) -> Source:
        """A `limit_scratch` one keeps to the built-in template's limit on scratch memory."""

    def harness(
        self, workload: Workload, target: Target, place: Workplace
    ) -> AbstractContextManager[Harness]: ...

    def checked_kernel(self, workload: Workload, schedule: Schedule, target: Target) -> Kernel:
        """Unless this very code has passed the full check, it faces it now."""

    def readable(self, workload: Workload, schedule: Schedule, target: Target) -> str: ...

    def standalone(
        self, workload: Workload, schedule: Schedule, target: Target, name: str
    ) -> Standalone: ...


def backend_of(target: Target) -> Backend:
    return cast(Backend, import_module(_MODULES[target.kind]))
