"""Hints that bring a tile's cache lines in ahead of their use."""

import math
from collections.abc import Sequence
from dataclasses import replace

from search_space.ir.expr import MEMORY, Load
from search_space.ir.index import ZERO, Index, flatten
from search_space.lowering.ir import Address, Block, invoke
from search_space.lowering.loops.cursor import Cursor
from search_space.lowering.loops.storage import Storage
from search_space.plans.plan import SizedLoop
from search_space.schedule.schedule import OUTPUT, Prefetch

_LINE_BYTES = 64
_MOST_ELEMENTS = 4096
_MOST_LINES = 64
_FARTHEST = 1 << 24


def prefetch(
    wanted: Prefetch, storage: Storage, cursor: Cursor, loops: Sequence[SizedLoop]
) -> Block:
    """A hint for each line that `loops` cross, or none if those are many or unevenly spaced."""
    probe, counters = cursor.probe(loops)
    element = storage.element(probe)
    steps = [counter for loop, counter in counters.items() if loop.axis in storage.axes]
    if not (isinstance(element, Load) and element.indices and element.tensor.scope == MEMORY):
        return ()
    strides = [flatten(element.indices, element.tensor.shape).stride(step) for step in steps]
    if None in strides or math.prod(step.extent for step in steps) > _MOST_ELEMENTS:
        return ()
    offsets = {0}
    for step, stride in zip(steps, strides, strict=True):
        offsets = {offset + n * (stride or 0) for offset in offsets for n in range(step.extent)}
    writes, lines = wanted.operand == OUTPUT, [min(offsets)]
    for offset in sorted(offsets)[1:]:
        # A stream's next pass takes care of the line that this one ends in. A tile's does not.
        ends_a_row = writes and offset + 1 not in offsets
        if ends_a_row or (offset - lines[-1]) * element.dtype.size >= _LINE_BYTES:
            lines.append(offset)
    if abs(wanted.ahead) > _FARTHEST:
        return ()
    first = tuple(
        index.substitute(dict.fromkeys(counters.values(), ZERO)) for index in element.indices
    )
    return _hints(Load(element.tensor, first), Index.of(wanted.ahead), lines, writes)


def prefetch_next_tile(
    storage: Storage, cursor: Cursor, opened: Sequence[SizedLoop], loops: Sequence[SizedLoop]
) -> Block:
    """This pass's slice of the tile after the one that the `opened` loops and `loops` cross.

    A tile is missed all at once when it is first used. This spreads that over the uses of the last.
    """
    probe, _ = cursor.probe(loops)
    moving = [loop for loop in (*opened, *loops) if loop.axis in storage.axes]
    start = {loop: (ZERO, probe.counters[loop][1]) for loop in (*opened, *loops)}
    element = storage.element(replace(probe, counters={**probe.counters, **start}))
    assert isinstance(element, Load)
    size, counts = math.prod(loop.count for loop in moving), [loop.count for loop in opened]
    share = -(-size // math.prod(counts))
    visit = flatten((cursor.counters[loop][0] for loop in opened), counts)
    lines = range(0, share, _LINE_BYTES // element.dtype.size)
    return _hints(element, visit * share + size, lines, writes=False)


def _hints(start: Load, ahead: Index, lines: Sequence[int], writes: bool) -> Block:
    if len(lines) > _MOST_LINES or not start.indices:
        return ()
    *rows, column = start.indices
    places = (Load(start.tensor, (*rows, column + ahead + line)) for line in lines)
    code = f"__builtin_prefetch($address, {int(writes)});"
    return tuple(invoke("prefetch", code, {"address": Address(place)}) for place in places)
