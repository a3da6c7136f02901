"""A stage's buffer, how it is addressed, and the loops that cross it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from search_space.dtypes import DType
from search_space.expr import MEMORY, REGISTER, Const, Expr, Load, Tensor, cast, select
from search_space.index import ZERO, Index, Var
from search_space.layout import prove
from search_space.lowering.cursor import Cursor, Span
from search_space.lowering.regions import box
from search_space.lowering.storage import Storage
from search_space.plan import Piece, Plan
from search_space.schedule import Stage


@dataclass(frozen=True)
class Tile:
    """`storage` is the tile as the nest's loops address it.

    Its copies open `pieces` at `cursor`, and address it as `inner` and what it stages as `outer`.
    """

    buffer: Tensor
    storage: Storage
    inner: Storage
    outer: Storage
    pieces: Sequence[Piece]
    cursor: Cursor


def _buffer(
    stage: Stage, name: str, dtype: DType, shape: Sequence[int]
) -> tuple[Tensor, Callable[[list[Index]], Load]]:
    layout = prove(stage.layout, tuple(max(1, extent) for extent in shape))
    suffix = stage.form if stage.scope == MEMORY else stage.scope
    buffer = Tensor(f"{name}_{suffix}", dtype, layout.shape, scope=stage.scope)
    return buffer, lambda coordinates: Load(buffer, layout(coordinates))


def _whole(name: str, axis: Var, span: Span) -> Piece:
    return Piece(name, axis, step=1, tile=span.most, count=span.most)


def packed_tile(
    plan: Plan, stage: Stage, cursor: Cursor, outer: Storage, name: str, dtype: DType
) -> Tile:
    """A dimension for each inner loop. Registers are whole vectors, and may hold partial lanes."""
    pieces = [piece for piece in plan.pieces[stage.depth :] if piece.axis in outer.axes]
    counters = cursor.probe(pieces)[1]
    shape = [counters[piece].extent for piece in pieces]
    partial = plan.partial_lanes() if stage.scope == REGISTER else 0
    if partial:
        shape.append(partial)
    elif stage.scope == REGISTER and plan.vector in pieces:
        # An intrinsic's own loops may follow the vectorised one, but they do not move its output.
        shape[-1] += -shape[-1] % plan.lanes
    buffer, address = _buffer(stage, name, dtype, shape)

    def element(at: Cursor) -> Load:
        coordinates = [at.counters[piece][0] for piece in pieces]
        if partial and plan.vector:
            coordinates.append(at.counters.get(plan.vector, (ZERO,))[0] % partial)
        return address(coordinates)

    storage = Storage(element, outer.axes, stage.scope, holds_padding=True)
    return Tile(buffer, storage, storage, outer, pieces, cursor)


def read_region(stage: Stage, cursor: Cursor, outer: Storage, load: Load) -> Tile:
    """The box around what `load` touches, with its padding written out."""
    boxes = [box(index, cursor.spans) for index in load.indices]
    spans = {Var(f"d{n}", span.most): span for n, span in enumerate(boxes)}
    buffer, address = _buffer(stage, load.tensor.name, load.dtype, [span.most for span in boxes])

    def by_coordinates(indices: tuple[Index, ...]) -> Load:
        return address([index - span.origin for index, span in zip(indices, boxes, strict=True)])

    def coordinates(at: Cursor) -> tuple[Index, ...]:
        return tuple(at.spans[dimension].origin for dimension in spans)

    def source(at: Cursor) -> Expr:
        assert outer.by_coordinates
        conditions = []
        for general, index, extent in zip(
            load.indices, coordinates(at), load.tensor.shape, strict=True
        ):
            low, high = general.bounds
            # Only an affine subscript over unpadded loops is sure to reach its box's corners.
            loose = any(
                general.stride(a) is None or cursor.spans[a].limit for a in general.variables
            )
            conditions += [index] * (low < 0 or loose)
            conditions += [extent - 1 - index] * (high >= extent or loose)
        fill = cast(load.fill or Const(0, load.dtype), load.dtype)
        return select(conditions, outer.by_coordinates(coordinates(at)), fill)

    def element(at: Cursor) -> Load:
        return by_coordinates(tuple(index.substitute(at.point) for index in load.indices))

    return Tile(
        buffer,
        storage=Storage(element, outer.axes, stage.scope, by_coordinates=by_coordinates),
        inner=Storage(lambda at: by_coordinates(coordinates(at)), (), stage.scope),
        outer=Storage(source, (), outer.scope),
        pieces=[_whole(axis.name, axis, span) for axis, span in spans.items()],
        cursor=replace(cursor, spans={**cursor.spans, **spans}),
    )


def write_region(plan: Plan, stage: Stage, cursor: Cursor, outer: Storage, dtype: DType) -> Tile:
    """A dimension for each axis of the output, ordered as their innermost loops are."""
    innermost = dict.fromkeys(p.axis for p in reversed(plan.pieces) if p.axis in outer.axes)
    spans = {axis: cursor.spans[axis] for axis in reversed(innermost)}
    shape = [span.most for span in spans.values()]
    buffer, address = _buffer(stage, plan.statement.output.name, dtype, shape)

    def element(at: Cursor) -> Load:
        return address([at.spans[axis].origin - span.origin for axis, span in spans.items()])

    pieces = [_whole(f"{axis.name}_out", axis, span) for axis, span in spans.items()]
    storage = Storage(element, outer.axes, stage.scope)
    return Tile(buffer, storage, storage, outer, pieces, cursor)
