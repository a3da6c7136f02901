"""What each command does to the array's memories, and in what order commands meet on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runners.host.arrays import Array
from runners.simulator.model.commands import Stream, Table, expanded

FILL, READ_A, READ_B, START, ADD, DRAIN = range(6)
"""What an access does: move in, read a factor, overwrite or add to sums, move out."""
LOAD, EXECUTE, STORE = range(3)
_QUEUES = np.array([LOAD, EXECUTE, EXECUTE, EXECUTE, EXECUTE, STORE])
_COLUMNS = ("use", "row", "skip", "rows", "length", "pitch", "since")


def rectangles(stream: Stream) -> Table:
    """A table of the tiles that commands touch: `length` bytes of `rows` rows, `pitch` apart, from
    `skip` bytes into the one at `row`. A stationary tile has been in use `since` its preload.
    """
    moves, products, design = stream.moves, stream.products, stream.design
    owners, block = expanded(np.maximum(1, -(-(moves.skip + moves.columns) // moves.width)))
    moves, before = moves[owners], block * moves.width[owners]
    first = np.maximum(moves.skip - before, 0)
    last = np.minimum(moves.skip + moves.columns - before, moves.width)
    parts = [
        Table(
            at=moves.at,
            since=moves.at,
            use=np.where(moves.is_store, DRAIN, FILL),
            row=moves.tile + block * moves.step,
            skip=first * moves.size,
            rows=moves.rows,
            length=(last - first) * moves.size,
            pitch=moves.width * moves.size,
        )
    ]
    m, k, n, array = products.m, products.k, products.n, design.array
    b_width = np.where(products.b_transposed, array.rows, array.columns)
    sums = np.where(products.accumulate, ADD, START)
    uses: list[tuple[Any, Array, Array, Array, Any, Any, int]] = [
        (READ_A, products.a, m, k, products.a_transposed, array.rows, design.input.size),
        (READ_B, products.b, k, n, products.b_transposed, b_width, design.input.size),
        (sums, products.c, m, n, 0, array.columns, design.sums.size),
    ]
    for use, row, rows, columns, transposed, width, size in uses:
        is_held = use is READ_B and design.holds_weights
        parts.append(
            Table(
                at=products.at,
                since=products.held_at if is_held else products.at,
                use=np.broadcast_to(use, m.shape),
                row=row,
                rows=np.where(transposed, columns, rows),
                length=np.where(transposed, rows, columns) * size,
                pitch=np.broadcast_to(width * size, m.shape),
            )
        )
    return Table.joined(parts, _COLUMNS, ordered=False)


@dataclass(frozen=True)
class History:
    """The accesses in order to each segment of memory, which is cut so that none splits one.

    `accesses` holds their numbers, and `opened` where each one's segment starts in that.
    """

    accesses: Array
    opened: Array

    @staticmethod
    def of(starts: Array, ends: Array, times: Array) -> "History":
        cuts = np.unique(np.concatenate([starts, ends]))
        first = np.searchsorted(cuts, starts)
        owners, within = expanded(np.searchsorted(cuts, ends) - first)
        segments = first[owners] + within
        order = np.argsort(segments * (times.max(initial=0) + 1) + times[owners])
        positions, opens = np.arange(len(order)), np.diff(segments[order], prepend=-1) != 0
        return History(owners[order], np.maximum.accumulate(np.where(opens, positions, 0)))

    def latest(self, counts: Array) -> Array:
        """For each of `accesses`, the last one before it on its segment that `counts`, or -1."""
        marked = np.where(counts[self.accesses], np.arange(len(self.accesses)), -1)
        before = np.concatenate([[-1], np.maximum.accumulate(marked)])[:-1]
        return np.where(before >= self.opened, self.accesses[before], -1)


class Hazards:
    """The dependences between a stream's commands. The hardware tracks them by whole rows."""

    def __init__(self, stream: Stream):
        self.stream, self.rectangles = stream, rectangles(stream)

    @cached_property
    def waits(self) -> Array:
        """By queue and command: the last earlier command of that queue to touch its rows, or -1."""
        found = self.rectangles
        history = History.of(found.row, found.row + found.rows * found.pitch, found.since)
        waits, commands = np.full((3, len(self.stream)), -1), found.since[history.accesses]
        for queue in (LOAD, EXECUTE, STORE):
            latest = history.latest(_QUEUES[found.use] == queue)
            np.maximum.at(waits[queue], commands, np.where(latest < 0, -1, found.since[latest]))
        return waits
