"""Backends: one object for each kind of target, which knows its hardware and runs its kernels.

Every query of the database imports a backend, so each imports its code generator only on use.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from search_space.errors import InputError
from search_space.ir.workload import Workload
from search_space.plans.spec import TargetSpec
from search_space.records import Hardware, Outcome, Setting
from search_space.schedule.schedule import Schedule

if TYPE_CHECKING:
    from runners.runtime.kernel import Kernel
    from runners.sources.plugin_files import PluginFiles
    from runners.sources.standalone import Standalone
    from search_space.target import Target

_MODULES = {
    "cpu": "runners.cpu.backend",
    "cuda": "runners.cuda.backend",
    "sim": "runners.simulator.backend",
}
"""The module that has each kind's `BACKEND`. A kind is what precedes `:` in a target's name."""
DEFAULT_TARGET = "cpu"
"""On hardware of any kind, this name stands for the best target that it runs."""


@dataclass(frozen=True)
class Card:
    """A GPU. `index` counts those that this process may see; `uuid` names it in every process."""

    index: int
    uuid: str
    hardware: Hardware
    memory: int
    compiler: str


@dataclass(frozen=True)
class Workplace:
    """What a worker has for a job: cores, the plugins' files, and perhaps a GPU."""

    cores: int
    plugin_files: PluginFiles
    card: Card | None


@dataclass(frozen=True)
class Roofs:
    """The limits in a roofline plot, by name: `rates` in GFLOP/s, and `bandwidths` in GB/s."""

    rates: dict[str, float]
    bandwidths: dict[str, float]
    origin: str


class Source(Protocol):
    """A kernel's generated code. Two with the same digest are the same kernel."""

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


class Backend(ABC):
    """All that shared code needs of a kind of target. Each overrides the defaults that differ."""

    names: tuple[str, ...]
    """The target names to suggest for a misspelt one."""
    times_on_host = False
    """Whether kernels run on the worker's own cores: with threads, and disturbed by other work."""
    takes_user_intrinsics = False
    needs_gpu = False
    is_simulated = False
    """Whether a target's name describes its hardware in full, so that any processor can run it."""
    hardware_prefix: str | None = None
    """The start of the `--hardware` names that select this backend without a `--target`."""

    @abstractmethod
    def local_hardware(self, name: str) -> Hardware:
        """What the target of this name runs on here. Raises `InputError` if there is none."""

    def check_name(self, name: str) -> None:
        """Raises `InputError` if no machine has a target of this name."""
        self.local_hardware(name)

    def hardware_of(self, target: Target) -> Hardware:
        """What this target runs on here."""
        return self.local_hardware(target.name)

    def cards(self) -> Sequence[Card]:
        """This machine's GPUs of this kind. Raises `InputError` if they cannot be used."""
        return ()

    @abstractmethod
    def available_hardware(self) -> list[Hardware]:
        """What this machine has of this kind, or has built in."""

    @abstractmethod
    def full_name(self, hardware: Hardware, name: str) -> str:
        """The name that results are stored under, such as `cpu:avx2` for `cpu`."""

    def runnable_names(self, hardware: Hardware) -> list[str]:
        """The targets that the hardware runs, best first."""
        return [self.full_name(hardware, DEFAULT_TARGET)]

    def stand_in(self, name: str) -> str:
        """A target that accepts the same jobs as this one, and needs no device to describe."""
        return name

    def is_known(self, setting: Setting) -> bool:
        """Whether this release has the setting's target. A later one may have stored others."""
        return True

    def require_runnable(self, setting: Setting, hardware: Hardware | None = None) -> None:  # noqa: B027
        """Raises `InputError` unless the hardware, by default this machine's, runs such kernels."""

    @abstractmethod
    def spec(self, setting: Setting) -> TargetSpec:
        """The description of the setting's target, which imports no template and no lowering."""

    @abstractmethod
    def target(self, setting: Setting) -> Target: ...

    def label(self, name: str, threads: int, design: str | None) -> str:
        """A target as messages show it."""
        return name

    def design(self, hardware: Hardware) -> str | None:
        """How simulated hardware differs from the default design."""
        return None

    def cycles(
        self, hardware: Hardware, seconds: float, profile: Mapping[str, int] | None
    ) -> tuple[int | None, float | None]:
        """A time as cycles, and the share of the peak rate, if the hardware counts cycles."""
        return None, None

    def roofs(self, setting: Setting, workloads: Mapping[str, Workload]) -> Roofs | None:
        """The hardware's limits, if they can be had here. `workloads` go by their input types."""
        return None

    def toolchain(self, compiler: str) -> str:
        """What a time depends on, beside the hardware."""
        return compiler

    def prepare(self, target: Target, place: Workplace) -> Mapping[str, str]:
        """Raises if this machine cannot build. Gives the faults of users' intrinsics, by name."""
        return {}

    @abstractmethod
    def source(
        self, workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
    ) -> Source:
        """The code to build. With `limit_scratch`, it keeps to `Target.scratch_limit`."""

    @abstractmethod
    def harness(
        self, workload: Workload, target: Target, place: Workplace
    ) -> AbstractContextManager[Harness]: ...

    @abstractmethod
    def checked_kernel(self, workload: Workload, schedule: Schedule, target: Target) -> Kernel:
        """A callable kernel. It faces the full check now, unless this very code has passed it."""

    @abstractmethod
    def readable(self, workload: Workload, schedule: Schedule, target: Target) -> str:
        """The code as `tuner show --as source` prints it."""

    def listing(self, workload: Workload, schedule: Schedule, target: Target) -> str:
        """The code as a report shows it."""
        return self.readable(workload, schedule, target)

    @abstractmethod
    def standalone(
        self, workload: Workload, schedule: Schedule, target: Target, name: str
    ) -> Standalone:
        """The files that `tuner export` writes, whose symbols start with `name`."""


def backend_of(subject: TargetSpec | Hardware) -> Backend:
    """The backend for a target, or for a kind of hardware."""
    return backend_named(subject.kind)


def backend_named(target: str, hardware: str | None = None) -> Backend:
    """The backend that `--target` and `--hardware` select. The default one refuses other names."""
    if target == DEFAULT_TARGET and hardware:
        for backend in all_backends():
            if backend.hardware_prefix and str(hardware).startswith(backend.hardware_prefix):
                return backend
    module = _MODULES.get(str(target).partition(":")[0], _MODULES[DEFAULT_TARGET])
    return cast(Backend, import_module(module).BACKEND)


def all_backends() -> list[Backend]:
    return [backend_named(kind) for kind in _MODULES]


def find_card(number: int) -> Card:
    """This machine's GPU of that number. Raises `InputError`, with the cause, if there is none."""
    cards = [card for backend in all_backends() for card in backend.cards()]
    if number >= len(cards):
        raise InputError(f"Found no GPU number {number} that can be used.")
    return cards[number]
