"""What a machine offers a schedule, as data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from search_space.errors import InputError, suggest
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.scope import Scope
from search_space.ir.dtypes import DType
from search_space.ir.expr import REGISTER
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule

SEGMENT_BYTES = 16
"""Processors interleave vectors cheaply within parts of this size."""


@dataclass(frozen=True, eq=False)
class TargetSpec:
    """What a machine offers a schedule.

    `caches` are data-cache sizes in bytes, nearest first. `levels` are the parallel levels that
    loops can be bound to, and `copies` the instructions that can fill a stage ahead of its use.

    With a `required` intrinsic, only schedules that use it count. A `fence` is C that follows each
    nest, and waits for the device. Stages in the `buffered_scopes` may have several buffers, and
    sums in the `finishing_scopes` get their epilogue on the way out. With `sums_in_registers`, a
    plain reduction accumulates in one. `device` is the description that only its own kind reads.
    """

    name: str
    threads: int
    vector_bytes: int
    vector_operations_per_cycle: float
    caches: tuple[int, int, int]
    scopes: Mapping[str, Scope]
    intrinsics: Mapping[str, Intrinsic]
    levels: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()
    required: str | None = None
    fence: str | None = None
    buffered_scopes: tuple[str, ...] = ()
    finishing_scopes: tuple[str, ...] = ()
    sums_in_registers: bool = False
    device: object = None

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector register when arithmetic is done on `dtype`."""
        return self.vector_bytes // dtype.compute.size

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return (self.scopes[REGISTER].capacity or 0) // self.vector_bytes

    def scratch_limit(self, workload: Workload) -> int:
        """What a kernel of the built-in template may use: its tensors' size, or its caches'."""
        return max(sum(tensor.nbytes for tensor in workload.tensors), self.threads * self.caches[1])

    def extended(self, intrinsics: Iterable[Intrinsic] = (), scopes: Iterable[Scope] = ()) -> Self:
        """With more intrinsics, the scopes that they use, and further `scopes`."""
        known, places = dict(self.intrinsics), dict(self.scopes)
        for intrinsic in intrinsics:
            if repr(known.setdefault(intrinsic.name, intrinsic)) != repr(intrinsic):
                raise InputError(f"Two different intrinsics are named '{intrinsic.name}'.")
        for scope in (*scopes, *(s for intrinsic in known.values() for s in intrinsic.scopes)):
            if places.setdefault(scope.name, scope) != scope:
                raise InputError(f"Two different scopes are named '{scope.name}'.")
        unchanged = (len(known), len(places)) == (len(self.intrinsics), len(self.scopes))
        return self if unchanged else replace(self, intrinsics=known, scopes=places)

    def requiring(self, name: str) -> Self:
        if name not in self.intrinsics:
            hint = suggest(name, self.intrinsics)
            raise InputError(f"Neither {self.name} nor a plugin has an intrinsic '{name}'. {hint}")
        return replace(self, required=name)

    def serves(self, variant: str, *, missing: bool = False) -> bool:
        """Whether schedules of this `Schedule.variant` count: their intrinsics are here, unchanged.

        With `missing`, an intrinsic that is not here at all is let through.
        """
        used = Schedule.read_variant(variant)
        return (not self.required or self.required in used) and all(
            self.intrinsics[name].digest == digest if name in self.intrinsics else missing
            for name, digest in used.items()
        )
