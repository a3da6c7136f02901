"""How a packed stage lays out the tile that an intrinsic receives."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

from search_space.expr import REGISTER, Load
from search_space.index import Var
from search_space.intrinsic import Intrinsic
from search_space.plan import Piece

Dimensions = list[tuple[tuple[Piece, ...], int]]
"""A buffer's dimensions, outermost first: the loops that cross each, row-major, and its extent."""


def is_plain(formal: Load) -> bool:
    """Whether each of a pattern's dimensions has one index of its own, unlike a window's."""
    used = [index.bare for index in formal.indices if index.terms]
    return None not in used and len(set(used)) == len(used)


def arrange(
    intrinsic: Intrinsic, formal: Load, pieces: Mapping[Var, Piece], counts: Mapping[Piece, int]
) -> Dimensions | None:
    """The pattern's dimensions, ordered and padded for its strides and its alignment."""
    needs = intrinsic.needs(formal.tensor)
    if needs.scope == REGISTER or not is_plain(formal):
        return None
    declared = zip(formal.indices, intrinsic.strides(formal.tensor), strict=True)
    crossed = [(pieces[i.bare], stride) for i, stride in declared if i.bare and i.bare in pieces]
    fixed = [(piece, stride) for piece, stride in reversed(crossed) if isinstance(stride, int)]
    free = [piece for piece, stride in crossed if isinstance(stride, str)]

    # Fixed strides go smallest first. Loops with named strides fill the gaps that those leave.
    dimensions: Dimensions = []
    loops: tuple[Piece, ...] = ()
    step = 1
    for piece, stride in sorted(fixed, key=lambda entry: entry[1]):
        extent = math.prod(counts[loop] for loop in loops)
        if stride % step == 0:
            extent = max(extent, stride // step)
            nested = _best_filling(free, extent // _iterations(loops))
            free = [loop for loop in free if loop not in nested]
            loops = (*nested, *loops)
        dimensions.insert(0, (loops, extent))
        loops, step = (piece,), step * extent
    dimensions.insert(0, (loops, math.prod(counts[loop] for loop in loops)))
    dimensions[:0] = [((piece,), counts[piece]) for piece in free]

    (loops, extent), *inner = dimensions
    slice_bytes = math.prod(n for _, n in inner) * formal.dtype.size
    while extent * slice_bytes % needs.alignment:
        extent += 1
    dimensions[0] = loops, extent
    return [(loops, extent) for loops, extent in dimensions if loops or extent > 1]


def _best_filling(loops: Sequence[Piece], room: int) -> tuple[Piece, ...]:
    """The subset of `loops` with the most iterations that fit in `room`."""
    subsets = (subset for n in range(len(loops) + 1) for subset in combinations(loops, n))
    return max((s for s in subsets if _iterations(s) <= room), key=_iterations, default=())


def _iterations(loops: Sequence[Piece]) -> int:
    """The size of a whole tile, so that a shorter one is arranged in the same order."""
    return math.prod(loop.count for loop in loops)
