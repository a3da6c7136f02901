"""Templates for a systolic array: a block of sums stays in the accumulator while operands pass."""

import math

from search_space.errors import InputError
from search_space.ir.workload import Workload
from search_space.records import Params
from search_space.schedule.schedule import Nest, Schedule
from search_space.target import Target
from search_space.targets.systolic.description import COLUMNS, ROWS, SUM, Design, design_in
from search_space.targets.systolic.mappings import best_mappings, ungrouped
from search_space.targets.systolic.product import Product, Tiling, array_nest, room_for_sums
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
    """Chooses between Gemmini's tiler and a free choice of mapping, blocks and buffers."""
    is_free = Picker(choices, "")("tiler", ("free", "stock")) == "free"
    return _schedule(workload, target, choices if is_free else None)


def stock(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Gemmini's own tiler: the largest even blocks that half of each memory holds."""
    if not isinstance(target.device, Design):
        raise InputError(f"The template 'stock' is for a simulated array, not for {target.name}.")
    return _schedule(workload, target, None)


def _schedule(workload: Workload, target: Target, choices: Choices | None) -> Schedule:
    """A nest for each product: by the choices, or without any, by Gemmini's tiler."""
    workload, rewrites = ungrouped(workload)
    nests = [Nest(place="inline") for _ in workload.statements]
    for n in sorted(set(range(len(nests))) - inlined(workload)):
        options = best_mappings(workload, n, target)
        nests[n] = _free(options, Picker(choices, f"{n}.")) if choices else _stock(options[0])
    return Schedule(tuple(nests), rewrites)


def _free(options: tuple[Product, ...], pick: Picker) -> Nest:
    product = options[pick("mapping", range(len(options)))]
    rows = min(pick("rows", _SIDES), product.tiles(ROWS))
    columns = min(pick("columns", _SIDES), product.tiles(COLUMNS))
    # The longer side gives way until the block's sums fit.
    buffers = pick("sum_buffers", (2, 4, 1))
    while rows * columns > max(1, room_for_sums(product) // buffers):
        rows, columns = (rows - 1, columns) if rows >= columns else (rows, columns - 1)
    operands = [
        (pick(f"{name}_stays", _SITES), pick(f"{name}_buffers", _BUFFERS)) for name in ("a", "b")
    ]
    packed = frozenset(n for n in (0, 1) if product.is_constant(n) and pick.flag(f"pack{n}"))
    tiling = Tiling(
        rows=rows,
        columns=columns,
        chunk=max(1, pick("chunk", _CHUNKS) * _request_tiles(product)),
        columns_first=pick("columns_first", (False, True)),
        sums_inside=pick("sums_inside", (False, True)),
        operands=(operands[0], operands[1]),
        sum_buffers=buffers,
        packed=packed,
    )
    return array_nest(product, tiling)


def _request_tiles(product: Product) -> int:
    """How many tiles of the sum one DMA request spans."""
    design = design_in(product.target)
    return max(1, design.dma.request_bytes // (product.sizes[SUM] * design.input.size))


def stock_tiles(design: Design, rows: int, columns: int, depth: int) -> tuple[int, int, int]:
    """The rows, columns and depth of Gemmini's block, for a product of so many tiles each way."""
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
            return before


def _stock(product: Product) -> Nest:
    """Gemmini's nest. Operands pass in chunks, as the hardware's loop unroller issues them."""
    rows, columns, depth = stock_tiles(design_in(product.target), *map(product.tiles, range(3)))
    chunk = _request_tiles(product)
    two_blocks = "chunk", 2 * -(-depth // chunk)
    tiling = Tiling(rows, columns, chunk, operands=(two_blocks, two_blocks), depth=depth)
    return array_nest(product, tiling)
