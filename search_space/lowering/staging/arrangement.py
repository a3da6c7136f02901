"""How a packed stage lays out the tile that an intrinsic receives."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import REGISTER, Load
from search_space.ir.index import Var
from search_space.plans.plan import SizedLoop

Dimensions = list[tuple[tuple[SizedLoop, ...], int]]
"""A buffer's dimensions, outermost first: the loops that cross each, row-major, and its extent."""


def is_plain(formal: Load) -> bool:
    """Whether each of a pattern's dimensions has one index of its own, unlike a window's."""
    used = [index.bare for index in formal.indices if index.terms]
    return None not in used and len(set(used)) == len(used)


def arrange(
    intrinsic: Intrinsic,
    formal: Load,
    sized_loops: Mapping[Var, SizedLoop],
    counts: Mapping[SizedLoop, int],
) -> Dimensions | None:
    """The pattern's dimensions, ordered and padded for its strides and its alignment."""
    needs = intrinsic.needs(formal.tensor)
    if needs.scope == REGISTER or not is_plain(formal):
        return None
    declared = zip(formal.indices, intrinsic.strides(formal.tensor), strict=True)
    crossed = [
        (sized_loops[i.bare], stride) for i, stride in declared if i.bare and i.bare in sized_loops
    ]
    fixed = [(sized, stride) for sized, stride in reversed(crossed) if isinstance(stride, int)]
    free = [sized for sized, stride in crossed if isinstance(stride, str)]

    # Fixed strides go smallest first. Loops with named strides fill the gaps that those leave.
    dimensions: Dimensions = []
    loops: tuple[SizedLoop, ...] = ()
    step = 1
    for sized, stride in sorted(fixed, key=lambda entry: entry[1]):
        extent = math.prod(counts[loop] for loop in loops)
        if stride % step == 0:
            extent = max(extent, stride // step)
            nested = _best_filling(free, extent // _iterations(loops))
            free = [loop for loop in free if loop not in nested]
            loops = (*nested, *loops)
        dimensions.insert(0, (loops, extent))
        loops, step = (sized,), step * extent
    dimensions.insert(0, (loops, math.prod(counts[loop] for loop in loops)))
    dimensions[:0] = [((sized,), counts[sized]) for sized in free]

    (loops, extent), *inner = dimensions
    slice_bytes = math.prod(n for _, n in inner) * formal.dtype.size
    while extent * slice_bytes % needs.alignment:
        extent += 1
    dimensions[0] = loops, extent
    return [(loops, extent) for loops, extent in dimensions if loops or extent > 1]


def _best_filling(loops: Sequence[SizedLoop], room: int) -> tuple[SizedLoop, ...]:
    """The subset of `loops` with the most iterations that fit in `room`."""
    subsets = (subset for n in range(len(loops) + 1) for subset in combinations(loops, n))
    return max((s for s in subsets if _iterations(s) <= room), key=_iterations, default=())


def _iterations(loops: Sequence[SizedLoop]) -> int:
    """The size of a whole tile, so that a shorter one is arranged in the same order."""
    return math.prod(loop.count for loop in loops)
