"""Conflicts in shared memory's 32 banks of 4 bytes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_BANKS, _BANK_BYTES = 32, 4


@dataclass(frozen=True)
class BankConflicts:
    """The worst bank conflict of any store and of any load, as n-way. 1 means none."""

    stores: int
    loads: int


def ways(starts: Iterable[int], size: int) -> int:
    """The n of the n-way conflict among accesses of `size` bytes that are made at once."""
    spans = (range(start // _BANK_BYTES, (start + size - 1) // _BANK_BYTES + 1) for start in starts)
    return max(Counter(word % _BANKS for word in set().union(*spans)).values())


def warp_ways(starts: Sequence[int], size: int) -> int:
    """The worst conflict when each lane makes one access. Wide ones run a few lanes at a time."""
    lanes = _BANKS * _BANK_BYTES // max(size, _BANK_BYTES)
    return max(ways(starts[n : n + lanes], size) for n in range(0, len(starts), lanes))
