"""Copies between memory and a device's scope, made by that scope's own code."""

from search_space.expr import MEMORY, Load, substitute
from search_space.index import ZERO, Index, flatten
from search_space.lowering.calls import IntrinsicCalls
from search_space.lowering.cursor import Cursor, nest
from search_space.lowering.dma import Mover
from search_space.lowering.ir import Address, Block, invoke
from search_space.lowering.stages import Tile
from search_space.plan import Piece
from search_space.printing import show
from search_space.scope import DmaScope


def transfer(calls: IntrinsicCalls, operand: int, tile: Tile, phase: str) -> Block:
    """The scope's `copy_in` or `copy_out`, called on the largest blocks of rows that there are."""
    scope = calls.plan.target.scopes[tile.buffer.scope]
    if isinstance(scope, DmaScope):
        return Mover(calls, operand, tile).block()
    formal, actual = calls.pair(operand)
    if not (code := getattr(scope, phase)):
        fix = f"give the scope a {phase}"
        if operand < 0 and phase == "copy_in":
            fix += ", or move its stage outside the reduction's loops"
        raise calls.mismatch(operand, f"a {phase} for '{scope.name}'", "none", fix)

    probe, counters = tile.cursor.probe(tile.pieces)
    near, far = tile.inner.element(probe), tile.outer.load(probe)
    through = _through_memory(calls, operand, scope.name)
    if not (isinstance(far, Load) and isinstance(near, Load) and far.tensor.scope == MEMORY):
        found = f"{show(actual)}, with elements that are padded, computed or not in memory"
        raise calls.mismatch(operand, "a tile that is stored whole", found, through, restage=True)
    offsets = [flatten(load.indices, load.tensor.shape) for load in (near, far)]
    strides = {
        piece: [offset.stride(counters[piece]) for offset in offsets]
        for piece in tile.pieces
        if piece.step == 1 and counters[piece].extent > 1 and piece is _last(tile, piece)
    }
    columns = next((piece for piece, (inside, _) in strides.items() if inside == 1), None)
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
    rows = min(even, key=lambda piece: strides[piece][0] or 0, default=None)
    block = [piece for piece in (rows, columns) if piece]

    def call(at: Cursor) -> Block:
        inside, steps = at.probe(block)
        origin = dict.fromkeys(steps.values(), ZERO)
        ends = [substitute(side.element(inside), origin) for side in (tile.inner, tile.outer)]
        width = at.count(columns) if columns else Index.of(1)
        pitches = [Index.of(stride or 0) for stride in strides[rows]] if rows else [width, width]
        arguments: dict[str, Address | Index] = {
            "rows": at.count(rows) if rows else Index.of(1),
            "columns": width,
            "element_bytes": Index.of(near.dtype.size),
        }
        for side, end, pitch in zip(("tile", "memory"), ends, pitches, strict=True):
            assert isinstance(end, Load)
            arguments |= {side: Address(end), f"{side}_stride": pitch}
        return (invoke(f"{scope.name}.{phase}", code, arguments),)

    return nest([piece for piece in tile.pieces if piece not in block], tile.cursor, call)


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


def _fills_a_gap(calls: IntrinsicCalls, formal: Load, piece: Piece) -> bool:
    """Whether a loop has a named stride beside a fixed one, so is contiguous only to save room."""
    declared = list(zip(formal.indices, calls.intrinsic.strides(formal.tensor), strict=True))
    named = [calls.pieces.get(i.bare) for i, s in declared if i.bare and isinstance(s, str)]
    return piece in named and any(isinstance(s, int) and s > 1 for _, s in declared)


def _last(tile: Tile, piece: Piece) -> Piece:
    return next(other for other in reversed(tile.pieces) if other.axis is piece.axis)
