"""Conflicts in shared memory's 32 banks of 4 bytes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_BANKS, _BANK_BYTES = 32, 4


@dataclass(frozen=True)
class BankConflicts:
    """The most ways in which any one access conflicts. 1 means that none does."""

    stores: int
    loads: int


def ways(starts: Iterable[int], size: int) -> int:
    """For accesses of `size` bytes that are made at once."""
    spans = (range(start // _BANK_BYTES, (start + size - 1) // _BANK_BYTES + 1) for start in starts)
    return max(Counter(word % _BANKS for word in set().union(*spans)).values())


def warp_ways(starts: Sequence[int], size: int) -> int:
    """For one access by each lane. Wide ones run in phases of fewer lanes."""
    lanes = _BANKS * _BANK_BYTES // max(size, _BANK_BYTES)
    return max(ways(starts[n : n + lanes], size) for n in range(0, len(starts), lanes))
