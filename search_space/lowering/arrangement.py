"""How a packed stage lays out the tile that an intrinsic receives."""

import math
from collections.abc import Mapping

from search_space.expr import REGISTER, Load
from search_space.index import Var
from search_space.intrinsic import Intrinsic
from search_space.plan import Piece

Dimensions = list[tuple[Piece | None, int]]
"""Outermost first, each with the loop that crosses it, if any, and its extent."""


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
    # Fixed strides go innermost, smallest first; the others keep the pattern's order.
    crossed.reverse()
    crossed.sort(key=lambda entry: entry[1] if isinstance(entry[1], int) else math.inf)
    dimensions: Dimensions = [(None, 1)]
    step = 1
    for piece, stride in crossed:
        inner, extent = dimensions[0]
        if isinstance(stride, int) and stride % step == 0:
            extent = max(extent, stride // step)
        dimensions[:1] = [(piece, counts[piece]), (inner, extent)]
        step *= extent
    outer, extent = dimensions[0]
    while extent * step * formal.dtype.size % needs.alignment:
        extent += 1
    dimensions[0] = outer, extent
    return [(piece, extent) for piece, extent in dimensions if piece or extent > 1]
