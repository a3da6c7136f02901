"""A place where a stage can live."""

import re
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from string import Template

from search_space.errors import InputError, suggest
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY, REGISTER

MAX_ALIGNMENT = 4096
_COPY_HOLES = ("tile", "memory", "rows", "columns", "tile_stride", "memory_stride", "element_bytes")


@dataclass(frozen=True)
class Scope:
    """A device's memory, of `capacity` bytes, that only its copies and intrinsics can reach.

    `copy_in` and `copy_out` are C that moves `$rows` rows of `$columns` elements between the
    address `$tile` and the pointer `$memory`. Rows are `$tile_stride` and `$memory_stride` elements
    apart, and an element has `$element_bytes`. In memory, each row starts at a multiple of
    `alignment` bytes, or of the operand's alignment if that is larger.

    A tile's address is the C expression `allocate`, given the `$bytes` needed and a free `$offset`
    that is a multiple of `alignment`. It counts bytes, and need not be a pointer. `release`
    is C that frees `$tile`. `source` goes at the top of the file.
    """

    name: str
    capacity: int | None = None
    _: KW_ONLY
    copy_in: str | None = None
    copy_out: str | None = None
    allocate: str = "$offset"
    release: str | None = None
    alignment: int = 1
    source: str = ""

    def __post_init__(self) -> None:
        owner = f"The scope '{self.name}'"
        check_name(self.name)
        check_alignment(owner, self.alignment)
        if self.capacity is not None and not (isinstance(self.capacity, int) and self.capacity > 0):
            raise InputError(f"{owner} needs a capacity of a whole number of bytes, or None.")
        check_holes(f"{owner}'s copy_in", self.copy_in, _COPY_HOLES)
        check_holes(f"{owner}'s copy_out", self.copy_out, _COPY_HOLES)
        check_holes(f"{owner}'s allocate", self.allocate, ("offset", "bytes"))
        check_holes(f"{owner}'s release", self.release, ("tile", "bytes"))


@dataclass(frozen=True, kw_only=True)
class DmaScope(Scope):
    """A scope that a DMA fills with rectangles, of up to `request_bytes` a row, or with zeros. On
    the way out, it can scale sums to the `narrow` type. Its moves overlap the intrinsic's work.
    """

    move_in: str
    move_zeros: str
    move_out: str
    request_bytes: int
    narrow: DType


def is_device(scope: str) -> bool:
    return scope not in (MEMORY, REGISTER)


def check_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise InputError(f"{name!r} cannot be a name: use letters, digits, '_', '.' and '-'.")


def check_alignment(owner: str, alignment: object) -> None:
    if alignment not in [1 << bits for bits in range(MAX_ALIGNMENT.bit_length())]:
        legal = f"a power of two, up to {MAX_ALIGNMENT}"
        raise InputError(f"{owner} needs an alignment that is {legal}.")


def check_holes(owner: str, code: str | None, known: Collection[str]) -> None:
    """Checks that the `$names` in some C are all `known`."""
    if code is None:
        return
    if not isinstance(code, str) or not Template(code).is_valid():
        raise InputError(f"{owner} must be C in which each '$' starts a name; '$$' is a plain one.")
    for hole in Template(code).get_identifiers():
        if hole not in known:
            raise InputError(f"{owner} has ${hole}, which it is not given. {suggest(hole, known)}")
