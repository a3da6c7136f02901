"""The plain records that the tuner, its workers, the cost model and the database exchange."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from search_space.schedule.schedule import Schedule

Params = dict[str, bool | int | float | str | None]
NVIDIA = "nvidia"
SIMULATED = "sim"
"""The vendor of simulated hardware, whose features are its description's keys."""


@dataclass(frozen=True)
class Hardware:
    """A kind of processor. Virtual machines' model names say nothing, so none is kept."""

    vendor: str
    family: str
    model: str
    features: tuple[str, ...]
    caches: tuple[int, int, int]

    @property
    def kind(self) -> str:
        """The kind of the targets that it runs."""
        return {SIMULATED: "sim", NVIDIA: "cuda"}.get(self.vendor, "cpu")

    @cached_property
    def name(self) -> str:
        """A readable name that differs for any two kinds of processor."""
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:8]
        return f"{self.vendor}-{self.family}-{self.model}-{digest}"


@dataclass(frozen=True)
class Setting:
    """The hardware, target and threads of a time. Times of different ones are never compared."""

    hardware: Hardware
    target: str
    threads: int


class Status(StrEnum):
    """How a trial ended."""

    OK = "ok"
    WRONG = "wrong"
    BUILD_FAILED = "build_failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"

    @property
    def is_lasting(self) -> bool:
        """Whether the kernel would do the same again. Other failures may be the machine's."""
        return self in (Status.OK, Status.WRONG, Status.CRASHED)


@dataclass(frozen=True)
class Outcome:
    """The result of building, checking and timing one schedule.

    A failure has a reason and no time. `spread` is the interquartile range over the median.
    A `disturbed` time was taken while other work had the machine, so it may be far too long.
    `details` are a simulator's counts. For a wrong result, `witness` shows the values that one
    wrong element was made from, and `inputs` holds the arrays, if small. Those two are not stored.
    """

    status: Status
    seconds: float | None = None
    reason: str | None = None
    spread: float | None = None
    disturbed: bool = False
    details: dict[str, int] | None = field(default=None, hash=False)
    witness: tuple[str, ...] = field(default=(), compare=False)
    inputs: dict[str, object] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Trial:
    """One schedule that was sent to be built.

    `params` are the choices that made it, and `source` is the digest of its code. `toolchain` names
    the compiler and the generator: times from different ones are not compared.
    """

    schedule: Schedule
    outcome: Outcome
    params: Params = field(default_factory=dict)
    features: tuple[float, ...] = ()
    feature_version: int = 0
    toolchain: str = ""
    source: str = ""
