"""What a machine offers a schedule, as data."""

from collections.abc import Mapping
from dataclasses import dataclass

from search_space.dtypes import DType
from search_space.intrinsic import Intrinsic


@dataclass(frozen=True)
class Scope:
    """A place where a stage can live. `capacity` and `alignment` are in bytes."""

    name: str
    capacity: int | None = None
    alignment: int = 64


@dataclass(frozen=True, eq=False)
class Target:
    """`caches` are data-cache sizes in bytes, nearest first. `levels` are those of a GPU."""

    name: str
    threads: int
    vector_bytes: int
    vector_operations_per_cycle: float
    caches: tuple[int, int, int]
    scopes: Mapping[str, Scope]
    intrinsics: Mapping[str, Intrinsic]
    levels: tuple[str, ...] = ()

    def lanes(self, dtype: DType) -> int:
        """Elements in a vector register when arithmetic is done on `dtype`."""
        return self.vector_bytes // dtype.compute.size
