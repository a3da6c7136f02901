"""The rules that a stream of commands must obey. None of them depends on the data."""

from typing import Any

import numpy as np

from runners.host.arrays import Array
from runners.simulator.model.accesses import ADD, DRAIN, FILL, READ_A, READ_B, START, History
from runners.simulator.model.commands import TENSOR_BITS, CommandError, Stream, Table, expanded
from search_space.targets.systolic.description import ACCUMULATOR, ADDRESS_BITS, SCRATCHPAD, WEIGHTS


def check(stream: Stream, rectangles: Table) -> None:
    """Raises `CommandError`, naming the first command that is at fault."""

    def refuse(faulty: Any, at: Array, problem: str) -> None:
        if np.any(faulty):
            raise CommandError(f"{stream.describe(at[faulty].min())}: {problem}")

    for faulty, at, problem in (*_sizes(stream), *_places(stream, rectangles)):
        refuse(faulty, at, problem)
    found = _by_row(_distinct(stream, rectangles))
    history = History.of(found.row, found.row + found.length, found.at)
    writes = np.isin(found.use, (FILL, START, ADD))
    use, at = found.use[history.accesses], found.at[history.accesses]
    overwrites, written = (use == FILL) | (use == START), history.latest(writes)
    refuse(~overwrites & (written < 0), at, "it reads what was never written")
    previous = history.latest(np.ones(len(found), bool))
    unread = overwrites & (previous >= 0) & writes[previous]
    refuse(unread, at, "it overwrites a tile that is still in use: nothing has read it yet")
    replaced = (use == READ_B) & (found.at[written] > found.since[history.accesses])
    refuse(replaced, found.at[written], "it overwrites preloaded weights that are still in use")


def _sizes(stream: Stream) -> list[tuple[Array, Array, str]]:
    moves, products, array = stream.moves, stream.products, stream.design.array
    limits = (products.m, array.rows), (products.k, array.rows), (products.n, array.columns)
    misfits = np.any([(size < 1) | (size > most) for size, most in limits], axis=0)
    most_rows = max(array.rows, array.columns)
    empty = (np.minimum(moves.rows, moves.columns) < 1) | (moves.skip < 0)
    transposed = {"a": products.a_transposed != 0, "b": products.b_transposed != 0}
    forbidden = transposed["a"] & transposed["b"]
    for operand in transposed.keys() - set(stream.design.transposable):
        forbidden |= transposed[operand]
    return [
        (misfits, products.at, "its tiles do not fit the array"),
        (forbidden, products.at, "the array cannot transpose that"),
        (empty | (moves.rows > most_rows), moves.at, f"a move has 1 to {most_rows} rows"),
    ]


def _places(stream: Stream, found: Table) -> list[tuple[Array, Array, str]]:
    design, (memory, offset) = stream.design, np.divmod(found.row, 1 << ADDRESS_BITS)
    capacity = np.array([*design.capacities, 0])[np.where((memory < 0) | (memory > 2), 3, memory)]
    overflows = offset + (found.rows - 1) * found.pitch + found.skip + found.length > capacity
    weights = WEIGHTS if design.capacities[WEIGHTS] else SCRATCHPAD
    reads = [found.use == READ_A, found.use == READ_B]
    wanted = np.select(reads, [SCRATCHPAD, weights], ACCUMULATOR)
    size = np.where(memory == ACCUMULATOR, design.sums.size, design.input.size)

    moves = stream.moves[~stream.moves.is_zeros]
    number, start = np.divmod(moves.memory, 1 << TENSOR_BITS)
    number = np.where((number < 0) | (number > len(stream.tensors)), len(stream.tensors), number)
    last = start + (moves.rows - 1) * moves.stride * moves.far_size
    end = np.maximum(start, last) + moves.columns * moves.far_size
    outside = (last < 0) | (end > np.array([*(t.nbytes for t in stream.tensors), 0])[number])
    writable = np.array([*(tensor in stream.outputs for tensor in stream.tensors), False])[number]
    return [
        (overflows, found.at, "it overflows its memory"),
        ((found.use != FILL) & (memory != wanted), found.at, "a tile is in the wrong memory"),
        (offset % size != 0, found.at, "an address is inside an element"),
        (outside, moves.at, "it leaves its tensor"),
        (moves.is_store & ~writable, moves.at, "it writes to an input"),
    ]


def _distinct(stream: Stream, found: Table) -> Table:
    """The accesses, less the reads and additions that repeat one since the last move or start."""
    may_repeat = ~np.isin(found.use, (FILL, START, DRAIN))
    phase = np.searchsorted(stream.moves.at, found.at)
    shape = (found.rows * 4096 + found.length) * 8 + found.use
    order = np.lexsort((shape, found.row + (phase << 31)))
    same = np.all([np.diff(key[order], prepend=-1) == 0 for key in (phase, found.row, shape)], 0)
    return found[order[~(same & may_repeat[order])]]


def _by_row(found: Table) -> Table:
    """The accesses as ranges of `length` bytes from `row`: one for each row, unless those join."""
    joined = found.length == found.pitch
    owners, row = expanded(np.where(joined, 1, found.rows))
    start = (found.row + found.skip)[owners] + row * found.pitch[owners]
    length = np.where(joined, found.rows * found.pitch, found.length)[owners]
    kept = Table(at=found.at, since=found.since, use=found.use)[owners]
    return Table(**vars(kept), row=start, length=length)
