"""The small nests that move a tile between two storages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from search_space.ir.expr import REGISTER, Expr, Load, walk
from search_space.ir.index import Index, Var, flatten
from search_space.lowering.ir import Block
from search_space.lowering.loops.cursor import Body, Cursor, Span, nest
from search_space.lowering.loops.storage import Storage
from search_space.lowering.staging.stages import Tile
from search_space.plans.plan import MAX_STRIPS, SizedLoop
from search_space.plans.spec import SEGMENT_BYTES
from search_space.schedule.schedule import Kind, Stage, Tail

_TASKS_PER_THREAD = 4
_MAX_UNROLLED = 8

Strides = Callable[[SizedLoop], int | None]


@dataclass(frozen=True, eq=False)
class _Run:
    """The innermost loops of one axis, crossed as one loop of single steps."""

    loops: tuple[SizedLoop, ...]
    length: int

    def loop(self, kind: Kind = "serial", step: int = 1, lanes: int = 1) -> SizedLoop:
        last = self.loops[-1]
        name = f"{last.name}_block" if step > 1 else last.name
        return replace(
            last, name=name, kind=kind, step=step, lanes=lanes, tail="peel", reduces=False
        )

    def counted(self, start: Cursor, inner: Cursor) -> Cursor:
        """`inner`, with counters for these loops, given where the run started."""
        axis = self.loops[-1].axis
        position, counters = inner.spans[axis].origin - start.spans[axis].origin, {}
        for loop in self.loops:
            counters[loop] = position // loop.step, Index.of(loop.count)
            position %= loop.step
        return replace(inner, counters={**inner.counters, **counters})


def copy_nest(stage: Stage, tile: Tile, destination: Storage, body: Body, threads: int) -> Block:
    """Runs `body` on each element of a stage's tile.

    Registers are crossed as the nest crosses them. Any other tile is crossed in the order of the
    storage that it stages. Vectors lie along the dimension that is contiguous in `destination`;
    or if the source has another, along that, with a few rows unrolled for a pass to transpose.
    """
    sized_loops, cursor = tile.loops, tile.cursor
    if stage.scope == REGISTER:
        return nest(sized_loops, cursor, body)
    probe, counters = cursor.probe(sized_loops)
    distance = _strides(tile.outer.element(probe), counters)
    by_distance = sorted(sized_loops, key=lambda loop: -abs(distance(loop) or 2**62))
    queues = {loop.axis: [p for p in sized_loops if p.axis is loop.axis] for loop in sized_loops}
    order = [queues[loop.axis].pop(0) for loop in by_distance]

    written = destination.element(probe)
    source = tile.outer if destination is tile.inner else tile.inner
    there, here = _strides(written, counters), _strides(source.element(probe), counters)
    columns = rows = None
    if stage.copy.lanes > 1:
        columns = _contiguous_run(sized_loops, counters, there, here)
        if columns and here(columns.loops[-1]) not in (0, 1):
            along = _contiguous_run(sized_loops, counters, here, there)
            if along and there(along.loops[-1]):
                columns, rows = along, columns
    runs = [run for run in (rows, columns) if run]
    order = [loop for loop in order if all(loop not in run.loops for run in runs)]
    outer = _styled(order, counters, threads if stage.copy.parallel else 0, bool(runs))

    def inside(at: Cursor) -> Block:
        counted = {old: at.counters[new] for old, new in zip(order, outer, strict=True)}
        at = replace(at, counters={**at.counters, **counted})
        if not columns:
            return body(at)
        outwards = destination is not tile.inner
        loops = _inner_loops(rows, columns, stage.copy.lanes, written.dtype.size, outwards)
        cross = partial(_cross, runs, loops, at, body)
        axis = columns.loops[-1].axis
        parts = _parts(at.spans[axis], tile.interiors.get(axis))
        return tuple(
            s for part in parts for s in cross(replace(at, spans={**at.spans, axis: part}))
        )

    return nest(outer, cursor, inside)


def _contiguous_run(
    loops: Sequence[SizedLoop], counters: dict[SizedLoop, Var], stride: Strides, other: Strides
) -> _Run | None:
    """The run along which `stride` is 1, as long as `other` stays even too."""
    for axis in dict.fromkeys(loop.axis for loop in loops):
        *outer, last = (loop for loop in loops if loop.axis is axis)
        if stride(last) != 1 or counters[last].extent == 1:
            continue
        run, length = [last], counters[last].extent
        for loop in reversed(outer):
            even = stride(loop) == loop.step and other(loop) == loop.step * (other(last) or 0)
            padded = loop.tail == "pad" and loop.ragged
            if padded or not (even or counters[loop].extent == 1):
                break
            run, length = [loop, *run], length * counters[loop].extent
        return _Run(tuple(run), length)
    return None


def _parts(span: Span, interior: range | None) -> list[Span]:
    """`span` cut where it enters and leaves `interior`, so that no part needs a test."""
    if interior is None or (start := span.origin.value) is None or span.size.value is None:
        return [span]
    end = start + span.size.value
    cuts = sorted({start, end, *(n for n in (interior.start, interior.stop) if start < n < end)})
    return [Span.fixed(high - low, Index.of(low)) for low, high in pairwise(cuts)]


def _cross(
    runs: list[_Run], loops: list[SizedLoop], start: Cursor, body: Body, part: Cursor
) -> Block:
    def counted(at: Cursor) -> Block:
        for run in runs:
            at = run.counted(start, at)
        return body(at)

    return nest(loops, part, counted)


def _inner_loops(
    rows: _Run | None, columns: _Run, most_lanes: int, size: int, outwards: bool
) -> list[SizedLoop]:
    """A transposing copy follows the rows of the tensor, whether it reads or writes those."""
    # Only whole vectors of narrow elements are quick.
    whole = 1 << (columns.length.bit_length() - 1)
    lanes = min(most_lanes, whole) if size < 4 or whole == columns.length else most_lanes
    vector = columns.loop("vectorized", lanes=lanes)
    if not rows:
        is_short = MAX_STRIPS * lanes < columns.length <= _MAX_UNROLLED * lanes
        return [columns.loop("unrolled", step=lanes), vector] if is_short else [vector]
    blocks = [rows.loop(step=min(SEGMENT_BYTES // size, lanes)), columns.loop(step=lanes)]
    return [*blocks[:: -1 if outwards else 1], rows.loop("unrolled"), vector]


def _styled(
    order: list[SizedLoop], counters: dict[SizedLoop, Var], threads: int, vectors: bool
) -> list[SizedLoop]:
    """The outermost loops are shared among `threads`, if there are any."""
    styled: list[SizedLoop] = []
    tasks, open_to_threads = 1, True
    for loop in order:
        count, innermost = counters[loop].extent, loop in order[-1 if vectors else -2 :]
        open_to_threads &= tasks < _TASKS_PER_THREAD * threads
        open_to_threads &= vectors or loop is not order[-1]
        open_to_threads &= all(p.axis is not loop.axis or p.kind != "parallel" for p in styled)
        if open_to_threads and count > 1:
            tail: Tail = "pad" if loop.tail == "pad" else "mask"
            styled.append(replace(loop, kind="parallel", tail=tail, lanes=1))
            tasks *= count
        else:
            unrolled = innermost and loop.kind == "unrolled" and count <= _MAX_UNROLLED
            styled.append(replace(loop, kind="unrolled" if unrolled else "serial", lanes=1))
    return styled


def _strides(value: Expr, counters: dict[SizedLoop, Var]) -> Strides:
    """For each loop, how far it moves the first read in `value`."""
    load = next((node for node in walk(value) if isinstance(node, Load)), None)
    if load is None:
        return lambda _: None
    offset = flatten(load.indices, load.tensor.shape)
    return lambda loop: offset.stride(counters[loop])
