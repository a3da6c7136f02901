"""A product's nest on a systolic array, from its mapping and its tiling."""

from dataclasses import dataclass

from search_space.schedule.schedule import OUTPUT, Loop, Nest, Read, Stage
from search_space.target import Mapping
from search_space.targets.systolic.description import COLUMNS, ROWS, SUM, design_in
from search_space.templates.blocking import LoopBuilder
from search_space.templates.groups import Group, make_group

Product = Mapping
"""A mapping onto a tile product, whose operands are the two factors and then any bias."""
_BIAS = 2


@dataclass(frozen=True)
class Tiling:
    """How a product is cut up, in tiles: blocks of `rows` by `columns`, and chunks of the sum.

    Each factor stays for a "chunk", a "block", a "panel" of blocks or the "whole", or as long as
    there is room; and has up to so many buffers. `sums_inside` turns the inner order round.
    A `depth` cuts the sum outside its chunks.
    """

    rows: int = 1
    columns: int = 1
    chunk: int = 1
    columns_first: bool = False
    sums_inside: bool = False
    operands: tuple[tuple[str, int], tuple[str, int]] = (("chunk", 1), ("chunk", 1))
    sum_buffers: int = 2
    packed: frozenset[int] = frozenset()
    depth: int | None = None


def contiguous_axis(product: Product, operand: int) -> int:
    """The pattern's axis that runs along the rows of the operand's tiles."""
    along = product.intrinsic.accesses[operand].indices[-1].bare
    return product.intrinsic.statement.axes.index(along)


def room_for_sums(product: Product) -> int:
    """How many tiles the accumulator holds."""
    capacity = product.target.scopes[product.scope(OUTPUT)].capacity or 0
    return capacity // product.intrinsic.statement.output.nbytes


def array_nest(product: Product, tiling: Tiling) -> Nest:
    """The loops of a tiling, with the stages of the factors and the sums."""
    loops, binding = _tile_loops(product, tiling), product.binding
    calls = [(make_group(product.statement, axes), Loop(axes)) for axes in binding.axes if axes]
    every = loops.loops + calls
    chains = dict(enumerate([stage] for stage in _factor_stages(product, tiling, loops)))
    for operand in sorted(tiling.packed.union(map(binding.operands.index, product.staged))):
        chains[operand] = [_rows_copy(product, operand, every), *chains.get(operand, [])]
    reads = tuple(Read(binding.operands[n], tuple(chain)) for n, chain in chains.items())
    block = loops.sites["block"]
    fitting = room_for_sums(product) // loops.elements(block, OUTPUT)
    buffers = max(1, min(tiling.sum_buffers, fitting, loops.visits(block)))
    sums = Stage(block, product.scope(OUTPUT), buffers=buffers)
    preload = len(binding.operands) > _BIAS
    return Nest(tuple(loop for _, loop in every), reads, (sums,), binding, preload)


def _tile_loops(product: Product, tiling: Tiling) -> LoopBuilder:
    """The loops outside the call, with a site for each span that a factor may stay for."""
    loops, statement = LoopBuilder(), product.statement
    free = [make_group(statement, (n,)) for n in product.free_axes]
    bound = {n: make_group(statement, axes) for n, axes in enumerate(product.binding.axes) if axes}

    def split(axis: int, tiles: int | None) -> None:
        if tiles and axis in bound:
            loops.split(bound[axis], tiles * product.sizes[axis])

    for group in free:
        if not group.reduces:
            loops.split(group, 1)
    outer = [(ROWS, tiling.rows), (COLUMNS, tiling.columns)][:: -1 if tiling.columns_first else 1]
    for site, (axis, tiles) in zip(("whole", "panel"), outer, strict=True):
        loops.mark(site)
        split(axis, tiles)
    loops.mark("block")
    for group in free:
        if group.reduces:
            loops.split(group, 1)
    split(SUM, tiling.depth)
    split(SUM, tiling.chunk)
    loops.mark("chunk")
    if design_in(product.target).holds_weights:
        order = (COLUMNS, SUM, ROWS) if tiling.sums_inside else (SUM, COLUMNS, ROWS)
    else:
        order = (SUM, COLUMNS, ROWS) if tiling.sums_inside else (COLUMNS, ROWS, SUM)
    for axis in order:
        split(axis, 1)
    return loops


def _factor_stages(product: Product, tiling: Tiling, loops: LoopBuilder) -> list[Stage]:
    """The factors' stages. If they share a memory, each gets one buffer, then more in turn."""
    scopes, operands = [product.scope(operand) for operand in (0, 1)], product.binding.operands
    tile_bytes = [access.tensor.nbytes for access in product.intrinsic.accesses]
    depths = [loops.sites[site] for site, _ in tiling.operands]
    free = {scope: product.target.scopes[scope].capacity or 0 for scope in scopes}
    while True:
        sizes = [loops.elements(depths[n], operands[n]) * tile_bytes[n] for n in (0, 1)]
        used = [sum(sizes[m] for m in (0, 1) if scopes[m] == scopes[n]) for n in (0, 1)]
        crowded = [n for n in (0, 1) if used[n] > free[scopes[n]] and depths[n] < len(loops.loops)]
        if not crowded:
            break
        depths[max(crowded, key=sizes.__getitem__)] += 1
    depths, buffers = [loops.hoisted(depths[n], operands[n]) for n in (0, 1)], [1, 1]
    for n in (0, 1):
        free[scopes[n]] -= sizes[n]
    for count in range(2, max(most for _, most in tiling.operands) + 1):
        for n, (_, most) in enumerate(tiling.operands):
            if count <= min(most, loops.visits(depths[n])) and sizes[n] <= free[scopes[n]]:
                buffers[n], free[scopes[n]] = buffers[n] + 1, free[scopes[n]] - sizes[n]
    return [Stage(depths[n], scopes[n], buffers=buffers[n]) for n in (0, 1)]


def _rows_copy(product: Product, operand: int, loops: list[tuple[Group, Loop]]) -> Stage:
    """A constant's copy in which the rows of neighbouring tiles join, to fill DMA requests."""
    if operand == _BIAS:
        return Stage(0)
    moving = [loop for group, loop in loops if group.moves(product.binding.operands[operand])]
    along = product.binding.axes[contiguous_axis(product, operand)]
    blocks = [n for n, loop in enumerate(moving) if loop.axes == along][-2:]
    order = sorted(range(len(moving)), key=lambda n: n in blocks)
    return Stage(0, layout=tuple(f"d{n}" for n in order))
