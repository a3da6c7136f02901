"""The small nests that move a tile between two storages."""

from collections.abc import Callable
from dataclasses import replace

from search_space.expr import REGISTER, Expr, Load, walk
from search_space.index import Var, flatten
from search_space.lowering.cursor import Body, Cursor, nest
from search_space.lowering.ir import Block
from search_space.lowering.stages import Tile
from search_space.lowering.storage import Storage
from search_space.plan import Piece
from search_space.schedule import Stage, Tail

_TASKS_PER_THREAD = 4
_MAX_UNROLLED = 8


def copy_nest(stage: Stage, tile: Tile, destination: Storage, body: Body, threads: int) -> Block:
    """Runs `body` on each element of a stage's tile.

    Registers are crossed as the nest crosses them. Any other tile is crossed in the order of the
    storage that it stages, with vectors along the dimension that is contiguous in `destination`.
    """
    pieces, cursor = tile.pieces, tile.cursor
    if stage.scope == REGISTER:
        return nest(pieces, cursor, body)
    probe, counters = cursor.probe(pieces)
    distance = _strides(tile.outer.element(probe), counters)
    by_distance = sorted(pieces, key=lambda piece: -abs(distance(piece) or 2**62))
    queues = {piece.axis: [p for p in pieces if p.axis is piece.axis] for piece in pieces}
    order = [queues[piece.axis].pop(0) for piece in by_distance]

    stride = _strides(destination.element(probe), counters)
    last = {piece.axis: piece for piece in pieces}.values()
    contiguous = (piece for piece in last if stride(piece) == 1 and counters[piece].extent > 1)
    vector = next(contiguous, None) if stage.copy.lanes > 1 else None
    order.sort(key=lambda piece: piece is vector)

    styled: list[Piece] = []
    tasks, open_to_threads = 1, stage.copy.parallel
    for piece in order:
        count = counters[piece].extent
        open_to_threads &= tasks < _TASKS_PER_THREAD * threads and piece is not order[-1]
        open_to_threads &= all(p.axis is not piece.axis or p.kind != "parallel" for p in styled)
        if piece is vector:
            styled.append(replace(piece, kind="vectorized", lanes=stage.copy.lanes))
        elif open_to_threads and count > 1:
            tail: Tail = "pad" if piece.tail == "pad" else "mask"
            styled.append(replace(piece, kind="parallel", tail=tail, lanes=1))
            tasks *= count
        else:
            innermost = piece in order[-2:] and piece.kind == "unrolled" and count <= _MAX_UNROLLED
            styled.append(replace(piece, kind="unrolled" if innermost else "serial", lanes=1))

    def with_original_loops(inner: Cursor) -> Block:
        counted = {old: inner.counters[new] for old, new in zip(order, styled, strict=True)}
        return body(replace(inner, counters={**inner.counters, **counted}))

    return nest(styled, cursor, with_original_loops)


def _strides(value: Expr, counters: dict[Piece, Var]) -> Callable[[Piece], int | None]:
    """For each loop, how far it moves the first read in `value`."""
    load = next((node for node in walk(value) if isinstance(node, Load)), None)
    if load is None:
        return lambda _: None
    offset = flatten(load.indices, load.tensor.shape)
    return lambda piece: offset.stride(counters[piece])
