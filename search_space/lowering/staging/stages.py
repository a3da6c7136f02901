"""A stage's buffer, how it is addressed, and the loops that cross it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import gt

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import (
    MEMORY,
    REGISTER,
    Const,
    Expr,
    Load,
    Tensor,
    cast,
    select,
    variables,
)
from search_space.ir.index import ZERO, Index, Var, flatten
from search_space.lowering.loops.cursor import Cursor, Span
from search_space.lowering.loops.regions import box
from search_space.lowering.loops.storage import Storage
from search_space.lowering.staging.arrangement import Dimensions, arrange
from search_space.lowering.staging.calls import IntrinsicCalls
from search_space.plans.plan import Plan, SizedLoop
from search_space.schedule.layout import prove
from search_space.schedule.schedule import Stage


@dataclass(frozen=True)
class Tile:
    """A stage's buffer, with the ways to address it.

    The nest's loops address it as `storage`. Its copies open `loops` at `cursor`, and address it
    as `inner` and what it stages as `outer`. `interiors` gives, for a region's dimensions, the
    positions that are inside the tensor.
    """

    buffer: Tensor
    storage: Storage
    inner: Storage
    outer: Storage
    loops: Sequence[SizedLoop]
    cursor: Cursor
    interiors: Mapping[Var, range] = field(default_factory=dict)


def _buffer(
    stage: Stage, name: str, dtype: DType, shape: Sequence[int], cursor: Cursor
) -> tuple[Tensor, Callable[[list[Index]], Load]]:
    """A stage's buffer, and its element at given coordinates. Several are used in turn."""
    shape = tuple(max(1, extent) for extent in shape)
    # A peeled tail has a smaller tile, which lies in a corner of the layout.
    if stage.shape and (len(shape) != len(stage.shape) or any(map(gt, shape, stage.shape))):
        message = f"The layout is for a tile of {stage.shape}, but that of '{name}' is {shape}."
        raise ScheduleError("layout", message)
    layout = prove(stage.layout, stage.shape or shape)
    suffix = stage.form if stage.scope == MEMORY else stage.scope
    ring = [(stage.buffers, cursor.visit % stage.buffers)] if stage.buffers > 1 else []
    buffer = Tensor(
        f"{name}_{suffix}", dtype, (*(n for n, _ in ring), *layout.shape), scope=stage.scope
    )
    return buffer, lambda coordinates: Load(buffer, (*(at for _, at in ring), *layout(coordinates)))


def _whole(name: str, axis: Var, span: Span) -> SizedLoop:
    return SizedLoop(name, axis, step=1, tile=span.most, count=span.most)


def packed_tile(
    plan: Plan,
    stage: Stage,
    cursor: Cursor,
    outer: Storage,
    element: Tensor,
    wanted: tuple[IntrinsicCalls, Load] | None,
) -> Tile:
    """A tile with a dimension for each inner loop, named and typed after `element`.

    Registers are whole vectors, and may hold partial lanes. If an intrinsic's pattern has the tile
    as `wanted`, its own loops are arranged as it needs.
    """
    roles = wanted[0].loops if wanted else {}
    taken = [loop for role, loop in roles.items() if wanted and role in wanted[1].variables]
    sized_loops = [p for p in plan.loops[stage.depth :] if p.axis in outer.axes or p in taken]
    if shared := [
        p for p in sized_loops if p in roles.values() and p not in taken and not p.reduces
    ]:
        # The intrinsic reads one element for all of such a loop, as in a group of a convolution.
        probe, counters = cursor.probe(sized_loops)
        moving = variables(outer.element(probe))
        sized_loops = [
            p
            for p in sized_loops
            if p not in shared or (counters[p] in moving and p.axis.extent > 1)
        ]
    counts = {loop: var.extent for loop, var in cursor.probe(sized_loops)[1].items()}
    dimensions: Dimensions = [((loop,), count) for loop, count in counts.items()]
    if (
        wanted
        and not stage.layout
        and (own := arrange(wanted[0].intrinsic, wanted[1], roles, counts))
    ):
        dimensions = [((loop,), n) for loop, n in counts.items() if loop not in taken] + own
    shape = [extent for _, extent in dimensions]
    partial = plan.partial_lanes() if stage.scope == REGISTER else 0
    if partial:
        shape.append(partial)
    elif stage.scope == REGISTER and plan.vector in sized_loops:
        # An intrinsic's own loops may follow the vectorised one, but they do not move its output.
        shape[-1] += -shape[-1] % plan.lanes
    buffer, address = _buffer(stage, element.name, element.dtype, shape, cursor)

    def locate(at: Cursor) -> Load:
        coordinates = [
            flatten((at.counters[loop][0] for loop in loops), (counts[loop] for loop in loops))
            for loops, _ in dimensions
        ]
        if partial and plan.vector:
            coordinates.append(at.counters.get(plan.vector, (ZERO,))[0] % partial)
        return address(coordinates)

    storage = Storage(locate, outer.axes, stage.scope, padded=frozenset(outer.axes))
    return Tile(buffer, storage, storage, outer, sized_loops, cursor)


def read_region(plan: Plan, stage: Stage, cursor: Cursor, outer: Storage, load: Load) -> Tile:
    """The box around what `load` touches, with its padding written out."""
    rounded = _rounded_sums(plan, stage.depth, cursor, load)
    boxes = [box(index, {**cursor.spans, **rounded}) for index in load.indices]
    spans = {Var(f"d{n}", span.most): span for n, span in enumerate(boxes)}
    buffer, address = _buffer(
        stage, load.tensor.name, load.dtype, [span.most for span in boxes], cursor
    )

    def by_coordinates(indices: tuple[Index, ...]) -> Load:
        return address([index - span.origin for index, span in zip(indices, boxes, strict=True)])

    def coordinates(at: Cursor) -> tuple[Index, ...]:
        return tuple(at.spans[dimension].origin for dimension in spans)

    def source(at: Cursor) -> Expr:
        assert outer.by_coordinates
        conditions, real = [], []
        for general, index, extent in zip(
            load.indices, coordinates(at), load.tensor.shape, strict=True
        ):
            low, high = general.bounds
            # Only an affine subscript over unpadded loops is sure to reach its box's corners.
            loose = any(
                general.stride(a) is None or cursor.spans[a].limit for a in general.variables
            )
            if low < 0 or loose:
                conditions.append(index)
            if high >= extent or loose:
                conditions.append(extent - 1 - index)
            if general.bare in rounded:
                real.append(extent - 1 - index)
        fill = cast(load.fill or Const(0, load.dtype), load.dtype)
        value = outer.by_coordinates(coordinates(at))
        if outer.region_depth == stage.depth:
            return value
        return select(real, select(conditions, value, fill), Const(0, load.dtype))

    def element(at: Cursor) -> Load:
        return by_coordinates(tuple(index.substitute(at.point) for index in load.indices))

    # The box has room for a tile that was padded outside it, and padded outputs are thrown away.
    unsafe = [
        p.axis
        for n, p in enumerate(plan.loops)
        if p.axis not in rounded and (p.reduces or (p.tail == "pad" and n >= stage.depth))
    ]
    covered = frozenset(outer.axes).difference(unsafe)
    return Tile(
        buffer,
        storage=Storage(element, outer.axes, stage.scope, covered, by_coordinates, stage.depth),
        inner=Storage(lambda at: by_coordinates(coordinates(at)), (), stage.scope),
        outer=Storage(source, (), outer.scope),
        loops=[_whole(axis.name, axis, span) for axis, span in spans.items()],
        cursor=replace(cursor, spans={**cursor.spans, **spans}),
        interiors=dict(zip(spans, map(range, load.tensor.shape), strict=True)),
    )


def _rounded_sums(plan: Plan, depth: int, cursor: Cursor, load: Load) -> dict[Var, Span]:
    """The reduced axes whose padding a region can hold as zeros, each with its padded span."""
    spans: dict[Var, Span] = {}
    for index, extent in zip(load.indices, load.tensor.shape, strict=True):
        own = [(n, loop) for n, loop in enumerate(plan.loops) if loop.axis is index.bare]
        padded = [(n, loop) for n, loop in own if loop.tail == "pad"]
        if len(padded) != 1 or sum(index.bare in other.variables for other in load.indices) > 1:
            continue
        [(position, loop)] = padded
        at_the_end = all(outer.step % loop.step == 0 for n, outer in own if n < position)
        if loop.reduces and position >= depth and at_the_end and extent == loop.axis.extent:
            span, step = cursor.spans[loop.axis], loop.step
            sizes = frozenset(size + -size % step for size in span.sizes)
            spans[loop.axis] = Span(span.origin, cursor.count(loop) * step, sizes)
    return spans


def in_tensor_order(plan: Plan, stage: Stage) -> bool:
    """Whether a write stage is a region whose dimensions are ordered as the output's are.

    The other regions follow the loops: one that lowering adds, and one that takes vectors and has
    no layout, so that their lanes stay side by side.
    """
    listed = any(stage is own for own in plan.nest.writes)
    return stage.form == "region" and listed and bool(stage.layout or not plan.vector)


def write_region(
    plan: Plan, stage: Stage, cursor: Cursor, outer: Storage, dtype: DType, by_loops: bool
) -> Tile:
    """The box around the outputs that the inner loops write, with a dimension for each axis.

    They are in the tensor's order, or with `by_loops`, in that of their innermost loops.
    """
    axes = list(plan.fusion.variables.values())
    if by_loops:
        innermost = {loop.axis: depth for depth, loop in enumerate(plan.loops)}
        axes.sort(key=innermost.__getitem__)
    spans = {axis: cursor.spans[axis] for axis in axes if axis in outer.axes}
    shape = [span.most for span in spans.values()]
    buffer, address = _buffer(stage, plan.statement.output.name, dtype, shape, cursor)

    def element(at: Cursor) -> Load:
        return address([at.spans[axis].origin - span.origin for axis, span in spans.items()])

    loops = [_whole(f"{axis.name}_out", axis, span) for axis, span in spans.items()]
    storage = Storage(element, outer.axes, stage.scope)
    return Tile(buffer, storage, storage, outer, loops, cursor)
