"""Hints that bring a tile's cache lines in ahead of their use."""

import math
from collections.abc import Sequence

from search_space.expr import MEMORY, Load
from search_space.index import ZERO, flatten
from search_space.lowering.cursor import Cursor
from search_space.lowering.ir import Address, Block, invoke
from search_space.lowering.storage import Storage
from search_space.plan import Piece
from search_space.schedule import Prefetch

_LINE_BYTES = 64
_MOST_ELEMENTS = 4096
_MOST_LINES = 64
_FARTHEST = 1 << 24


def prefetch(wanted: Prefetch, storage: Storage, cursor: Cursor, pieces: Sequence[Piece]) -> Block:
    """A hint for each line that `pieces` cross, or none if those are many or unevenly spaced."""
    probe, counters = cursor.probe(piece for piece in pieces if piece.axis in storage.axes)
    element, steps = storage.element(probe), counters.values()
    if not (isinstance(element, Load) and element.indices and element.tensor.scope == MEMORY):
        return ()
    strides = [flatten(element.indices, element.tensor.shape).stride(step) for step in steps]
    if None in strides or math.prod(step.extent for step in steps) > _MOST_ELEMENTS:
        return ()
    offsets = {0}
    for step, stride in zip(steps, strides, strict=True):
        offsets = {offset + n * (stride or 0) for offset in offsets for n in range(step.extent)}
    writes, lines = wanted.operand < 0, [min(offsets)]
    for offset in sorted(offsets)[1:]:
        # A stream's next pass takes care of the line that this one ends in. A tile's does not.
        ends_a_row = writes and offset + 1 not in offsets
        if ends_a_row or (offset - lines[-1]) * element.dtype.size >= _LINE_BYTES:
            lines.append(offset)
    if len(lines) > _MOST_LINES or abs(wanted.ahead) > _FARTHEST:
        return ()
    *rows, column = (index.substitute(dict.fromkeys(steps, ZERO)) for index in element.indices)
    places = (Load(element.tensor, (*rows, column + line + wanted.ahead)) for line in lines)
    code = f"__builtin_prefetch($address, {int(writes)});"
    return tuple(invoke("prefetch", code, {"address": Address(place)}) for place in places)
