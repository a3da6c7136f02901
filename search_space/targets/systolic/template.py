"""Templates for a systolic array: a block of sums stays in the accumulator while operands pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from search_space.errors import InputError
from search_space.ir.workload import Workload
from search_space.records import Params
from search_space.schedule.schedule import Nest, Schedule
from search_space.target import Target
from search_space.targets.systolic.description import Design
from search_space.targets.systolic.mappings import mappings, ungrouped
from search_space.targets.systolic.product import Product, Tiling, array_nest
from search_space.templates.choices import Choices, Picker
from search_space.templates.plain import inlined

BASELINE: Params = {"tiler": "stock"}
"""The choices under which `tiled_array` is `stock`. A search always tries them."""

_SIDES = (4, 8, 1, 2, 3, 5, 6, 7, 10, 12, 13, 14, 16, 20, 25, 28, 32, 49, 64, 128)
_CHUNKS = (1, 2, 4, 0)
"""The depth of a chunk of the sum, in DMA requests. 0 is a single tile."""
_SITES = ("chunk", "block", "panel", "whole")
_BUFFERS = (16, 4, 2, 1)


def tiled_array(workload: Workload, target: Target, choices: Choices) -> Schedule:
    if Picker(choices, "")("tiler", ("free", "stock")) == "stock":
        return stock(workload, target, choices)
    return _schedule(workload, target, lambda options, n: _free(options, Picker(choices, f"{n}.")))


def stock(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Gemmini's own tiler: the largest even blocks that half of each memory holds."""
    if not isinstance(target.device, Design):
        raise InputError(f"The template 'stock' is for a simulated array, not for {target.name}.")
    return _schedule(workload, target, lambda options, _: _stock(options[0]))


def _schedule(
    workload: Workload, target: Target, make: Callable[[tuple[Product, ...], int], Nest]
) -> Schedule:
    workload, rewrites = ungrouped(workload)
    nests = (
        Nest(place="inline") if n in inlined(workload) else make(mappings(workload, n, target), n)
        for n in range(len(workload.statements))
    )
    return Schedule(tuple(nests), rewrites)


def _free(options: tuple[Product, ...], pick: Picker) -> Nest:
    product = options[pick("mapping", range(len(options)))]
    rows, columns = (
        min(pick(name, _SIDES), product.tiles(role)) for name, role in (("rows", 0), ("columns", 1))
    )
    # The longer side gives way until the block's sums fit.
    buffers = pick("sum_buffers", (2, 4, 1))
    while rows * columns > max(1, product.room(-1) // buffers):
        rows, columns = (rows - 1, columns) if rows >= columns else (rows, columns - 1)
    operands = [
        (pick(f"{name}_stays", _SITES), pick(f"{name}_buffers", _BUFFERS)) for name in ("a", "b")
    ]
    packed = frozenset(
        role for role in (0, 1) if product.is_constant(role) and pick.flag(f"pack{role}")
    )
    tiling = Tiling(
        rows=rows,
        columns=columns,
        chunk=max(1, pick("chunk", _CHUNKS) * product.request_tiles),
        columns_first=pick("columns_first", (False, True)),
        sums_inside=pick("sums_inside", (False, True)),
        operands=(operands[0], operands[1]),
        sum_buffers=buffers,
        packed=packed,
    )
    return array_nest(product, tiling)


@dataclass(frozen=True)
class StockTiles:
    rows: int
    columns: int
    depth: int


def stock_tiles(design: Design, rows: int, columns: int, depth: int) -> StockTiles:
    """For a product of so many tiles each way."""
    array, (scratchpad, weights, accumulator) = design.array, design.capacities
    operands = (scratchpad + weights) // (2 * array.rows * max(array.rows, array.columns))
    operands //= design.input.size
    sums = accumulator // (2 * array.rows * array.columns * design.sums.size)
    side = max(1, math.isqrt(sums))
    i, j, k = min(rows, side), min(columns, side), min(depth, max(1, operands // 2 // side))

    def fits(i: int, j: int, k: int) -> bool:
        within = i <= rows and j <= columns and k <= depth
        return within and (i + j) * k <= operands and i * j <= sums

    while True:
        before = i, j, k
        j += fits(i, j + 1, k)
        i += fits(i + 1, j, k)
        k += fits(i, j, k + 1)
        if (i, j, k) == before:
            return StockTiles(i, j, k)


def _stock(product: Product) -> Nest:
    """Its operands pass in chunks, as the hardware's loop unroller issues them."""
    tiles = stock_tiles(product.design, *map(product.tiles, range(3)))
    chunk = product.request_tiles
    two_tiles = "chunk", 2 * -(-tiles.depth // chunk)
    tiling = Tiling(
        tiles.rows, tiles.columns, chunk, operands=(two_tiles, two_tiles), depth=tiles.depth
    )
    return array_nest(product, tiling)
