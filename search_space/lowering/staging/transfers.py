"""Copies between memory and a device's scope, made by that scope's own code."""

from collections.abc import Callable, Sequence

from search_space.ir.expr import MEMORY, Expr, Load, Tensor, substitute
from search_space.ir.index import ZERO, Index, flatten
from search_space.ir.printing import show
from search_space.lowering.ir import Address, Allocate, Block, invoke
from search_space.lowering.loops.cursor import Cursor, nest
from search_space.lowering.loops.storage import Storage
from search_space.lowering.staging.calls import IntrinsicCalls
from search_space.lowering.staging.copies import copy_nest
from search_space.lowering.staging.stages import Tile
from search_space.plans.plan import SizedLoop
from search_space.schedule.schedule import OUTPUT, Copy, Stage

Evaluate = Callable[[Expr, Cursor], Expr]


class Transfers:
    """Moves a nest's tiles to and from a device's scopes. A kind with a DMA overrides both ways."""

    def __init__(self, calls: IntrinsicCalls):
        self.calls = calls

    def copy_in(self, operand: int, tile: Tile) -> Block:
        return _transfer(self.calls, operand, tile, "copy_in")

    def copy_out(self, tile: Tile, to_output: bool, evaluate: Evaluate) -> Block:
        """Moves results out. An override may `evaluate` the epilogue on the way `to_output`."""
        return _transfer(self.calls, OUTPUT, tile, "copy_out")


def _transfer(calls: IntrinsicCalls, operand: int, tile: Tile, phase: str) -> Block:
    """The scope's `copy_in` or `copy_out`, called on the largest blocks of rows that there are."""
    scope = calls.plan.target.scopes[tile.buffer.scope]
    formal, actual = calls.pair(operand)
    if not (code := getattr(scope, phase)):
        fix = f"give the scope a {phase}"
        if operand == OUTPUT and phase == "copy_in":
            fix += ", or move its stage outside the reduction's loops"
        raise calls.mismatch(operand, f"a {phase} for '{scope.name}'", "none", fix)

    probe, counters = tile.cursor.probe(tile.loops)
    near, far = tile.inner.element(probe), tile.outer.load(probe)
    through = _through_memory(calls, operand, scope.name)
    if not (isinstance(far, Load) and isinstance(near, Load) and far.tensor.scope == MEMORY):
        found = f"{show(actual)}, with elements that are padded, computed or not in memory"
        raise calls.mismatch(operand, "a tile that is stored whole", found, through, restage=True)
    offsets = [flatten(load.indices, load.tensor.shape) for load in (near, far)]
    strides = {
        loop: [offset.stride(counters[loop]) for offset in offsets]
        for loop in tile.loops
        if loop.step == 1 and counters[loop].extent > 1 and loop is _last(tile, loop)
    }
    columns = next((loop for loop, (inside, _) in strides.items() if inside == 1), None)
    if columns and strides[columns][1] != 1 and _fills_a_gap(calls, formal, columns):
        columns = None
    if columns and (apart := strides[columns][1]) != 1:
        raise calls.mismatch(
            operand,
            f"{show(formal)}, copied in rows that run along '{columns.axis.name}'",
            f"{show(actual)}, with {f'stride {apart}' if apart else 'no one stride'} along it",
            f"{through}, which puts it in that order",
            restage=True,
        )
    even = [p for p, pair in strides.items() if p is not columns and min(s or 0 for s in pair) > 0]
    rows = min(even, key=lambda loop: strides[loop][0] or 0, default=None)
    block = [loop for loop in (rows, columns) if loop]
    alignment, size = calls.alignment(operand, scope), near.dtype.size
    tile_pitch, memory_pitch = (stride or 0 for stride in strides[rows]) if rows else (0, 0)

    def call(at: Cursor, memory: Storage, pitch: int) -> Block:
        """One copy of the block at `at`, through a buffer if `memory` has unaligned rows."""
        start = _first_element(memory, at, block)
        offset = flatten(start.indices, start.tensor.shape) * size
        if not offset.multiple_of(alignment) or pitch * size % alignment:
            aligned = _aligned_rows(tile, at, rows, columns, alignment)
            copy = call(at, aligned.inner, aligned.buffer.shape[1])
            return _buffered(calls, aligned, copy, phase)
        width = padded = at.count(columns) if columns else Index.of(1)
        if alignment > size:
            calls.require_alignment(start.tensor, alignment)
            padded += -width % (alignment // size)
        arguments: dict[str, Address | Index] = {
            "tile": Address(_first_element(tile.inner, at, block)),
            "memory": Address(start),
            "rows": at.count(rows) if rows else Index.of(1),
            "columns": width,
            "tile_stride": Index.of(tile_pitch) if rows else width,
            "memory_stride": Index.of(pitch) if rows else padded,
            "element_bytes": Index.of(size),
        }
        return (invoke(f"{scope.name}.{phase}", code, arguments),)

    around = [loop for loop in tile.loops if loop not in block]
    return nest(around, tile.cursor, lambda at: call(at, tile.outer, memory_pitch))


def _first_element(storage: Storage, cursor: Cursor, block: Sequence[SizedLoop]) -> Load:
    inside, steps = cursor.probe(block)
    first = substitute(storage.element(inside), dict.fromkeys(steps.values(), ZERO))
    assert isinstance(first, Load)
    return first


def _aligned_rows(
    tile: Tile, cursor: Cursor, rows: SizedLoop | None, columns: SizedLoop | None, alignment: int
) -> Tile:
    """A buffer in memory for one block of a tile, with each row padded to `alignment` bytes."""
    block, dtype = [loop for loop in (rows, columns) if loop], tile.buffer.dtype
    steps = cursor.probe(block)[1]
    height, width = (steps[loop].extent if loop else 1 for loop in (rows, columns))
    width += -width % (alignment // dtype.size)
    buffer = Tensor(f"{tile.buffer.name}_aligned", dtype, (height, width))

    def element(at: Cursor) -> Load:
        return Load(buffer, tuple(at.counters[p][0] if p else ZERO for p in (rows, columns)))

    storage = Storage(element, (), MEMORY)
    return Tile(buffer, storage, storage, tile.outer, block, cursor)


def _buffered(calls: IntrinsicCalls, aligned: Tile, copy: Block, phase: str) -> Block:
    """A scope's `copy`, with its buffer filled before a `copy_in` or emptied after a `copy_out`."""
    stage = Stage(0, copy=Copy(calls.plan.target.lanes(aligned.buffer.dtype)))

    def move(source: Storage, destination: Storage) -> Block:
        return copy_nest(
            stage, aligned, destination, lambda at: destination.store(at, source.load(at)), 1
        )

    if phase == "copy_in":
        return (Allocate(aligned.buffer, move(aligned.outer, aligned.inner) + copy),)
    return (Allocate(aligned.buffer, copy + move(aligned.inner, aligned.outer)),)


def _through_memory(calls: IntrinsicCalls, operand: int, scope: str) -> str:
    """The advice that gives a scope's copy a whole tile in memory, in the order of its own."""
    name, stages = calls.pair(operand)[1].tensor.name, calls.stages(operand)
    in_memory = [stage for stage in stages if stage.scope == MEMORY]
    if len(stages) - len(in_memory) > 1:
        return f"keep just one stage of '{name}' outside memory"
    if not in_memory:
        return f"add stage('{name}') in memory, ahead of '{scope}'"
    return (
        calls.restaging(operand, in_memory)
        or calls.restaging(operand, stages)
        or f"give the stages of '{name}' in memory and in '{scope}' the same loop and layout"
    )


def _fills_a_gap(calls: IntrinsicCalls, formal: Load, loop: SizedLoop) -> bool:
    """Whether a loop has a named stride beside a fixed one, so is contiguous only to save room."""
    declared = list(zip(formal.indices, calls.intrinsic.strides(formal.tensor), strict=True))
    named = [calls.loops.get(i.bare) for i, s in declared if i.bare and isinstance(s, str)]
    return loop in named and any(isinstance(s, int) and s > 1 for _, s in declared)


def _last(tile: Tile, loop: SizedLoop) -> SizedLoop:
    return next(other for other in reversed(tile.loops) if other.axis is loop.axis)
