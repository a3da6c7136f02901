"""A product's nest on a systolic array, from its mapping and its tiling."""

import math
from dataclasses import dataclass

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Load
from search_space.ir.workload import Statement, Workload
from search_space.schedule.schedule import Binding, Loop, Nest, Read, Stage
from search_space.target import Target
from search_space.targets.systolic.description import Design, design_in

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Product:
    """A mapping onto a tile product. Its axes go by role: 0 rows, 1 columns, 2 the sum. Its
    operands go as in the pattern: 0 and 1 the factors, 2 the bias, -1 the output.

    The constants `repacked` can be read only from a copy.
    """

    workload: Workload
    number: int
    target: Target
    binding: Binding
    repacked: frozenset[int] = frozenset()

    @property
    def statement(self) -> Statement:
        return self.workload.statements[self.number]

    @property
    def intrinsic(self) -> Intrinsic:
        return self.target.intrinsics[self.binding.name]

    @property
    def design(self) -> Design:
        return design_in(self.target)

    @property
    def request_tiles(self) -> int:
        """How many tiles of the sum one DMA request spans."""
        return max(1, self.design.dma.request_bytes // (self.unit(2) * self.design.input.size))

    def unit(self, role: int) -> int:
        return self.intrinsic.statement.axes[role].extent

    def extent(self, role: int) -> int:
        return math.prod(self.statement.axes[n].extent for n in self.binding.axes[role])

    def tiles(self, role: int) -> int:
        return -(-self.extent(role) // self.unit(role))

    def access(self, operand: int) -> Load:
        statement = self.statement
        return (
            statement.write if operand < 0 else statement.operands[self.binding.operands[operand]]
        )

    def contiguous_role(self, operand: int) -> int:
        """The one that runs along the rows of the operand's tiles."""
        along = self.intrinsic.accesses[operand].indices[-1].bare
        return self.intrinsic.statement.axes.index(along)

    def is_constant(self, operand: int) -> bool:
        return self.access(operand).tensor in self.workload.constants

    def scope(self, operand: int) -> str:
        return self.intrinsic.needs(self.intrinsic.accesses[operand].tensor).scope_name

    def tile_bytes(self, operand: int) -> int:
        return self.intrinsic.accesses[operand].tensor.nbytes

    def room(self, operand: int) -> int:
        """How many of the operand's tiles its memory holds."""
        return (self.target.scopes[self.scope(operand)].capacity or 0) // self.tile_bytes(operand)


@dataclass(frozen=True)
class Tiling:
    """In tiles: a block is `rows` by `columns`, and its sum comes in chunks, within `depth`.

    Each factor stays for a "chunk", a "block", a "panel" of blocks or the "whole", or as long as
    there is room; and has up to so many buffers. `sums_inside` turns the inner order round.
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


class _Loops:
    """They gather outermost first, each with its count. One that would run once is left out."""

    def __init__(self, product: Product):
        self.product, self.loops = product, list[tuple[Loop, int]]()
        self._left = {role: product.extent(role) for role in range(3)}

    def __len__(self) -> int:
        return len(self.loops)

    def split(self, role: int, tiles: int | None) -> None:
        if tiles and (step := tiles * self.product.unit(role)) < self._left[role]:
            self.loops.append(
                (Loop(self.product.binding.axes[role], step), -(-self._left[role] // step))
            )
            self._left[role] = step

    def others(self, reduced: bool) -> None:
        """Over the axes that the intrinsic does not take."""
        statement, bound = self.product.statement, sum(self.product.binding.axes, ())
        for n, axis in enumerate(statement.axes):
            if n not in bound and axis.extent > 1 and (n >= len(statement.spatial)) == reduced:
                self.loops.append((Loop((n,)), axis.extent))

    def moves(self, loop: Loop, operand: int) -> bool:
        axes, used = self.product.statement.axes, self.product.access(operand).variables
        return any(axes[n] in used for n in loop.axes)

    def tile_bytes(self, depth: int, operand: int) -> int:
        counts = (count for loop, count in self.loops[depth:] if self.moves(loop, operand))
        return math.prod(counts) * self.product.tile_bytes(operand)

    def hoisted(self, depth: int, operand: int) -> int:
        while depth and not self.moves(self.loops[depth - 1][0], operand):
            depth -= 1
        return depth

    def visits(self, depth: int) -> int:
        return math.prod(count for _, count in self.loops[:depth])


def array_nest(product: Product, tiling: Tiling) -> Nest:
    loops, sites = _Loops(product), {}
    loops.others(reduced=False)
    outer = [(0, tiling.rows), (1, tiling.columns)][:: -1 if tiling.columns_first else 1]
    for site, (role, tiles) in zip(("whole", "panel"), outer, strict=True):
        sites[site] = len(loops)
        loops.split(role, tiles)
    sites["block"] = len(loops)
    loops.others(reduced=True)
    loops.split(2, tiling.depth)
    loops.split(2, tiling.chunk)
    sites["chunk"] = len(loops)
    sums_inside = tiling.sums_inside == product.design.holds_weights
    for role in (
        ((1, 2, 0) if product.design.holds_weights else (1, 0, 2)) if sums_inside else (2, 1, 0)
    ):
        loops.split(role, 1)

    calls = [Loop(axes) for axes in product.binding.axes if axes]
    every = (*(loop for loop, _ in loops.loops), *calls)
    chains = dict(enumerate([stage] for stage in _factor_stages(product, tiling, loops, sites)))
    for operand in sorted(product.repacked | tiling.packed):
        copy = _rows_copy(product, operand, [x for x in every if loops.moves(x, operand)])
        chains[operand] = [copy, *chains.get(operand, [])]
    reads = (Read(product.binding.operands[n], tuple(chain)) for n, chain in chains.items())
    fitting = product.room(-1) * product.tile_bytes(-1) // loops.tile_bytes(sites["block"], -1)
    buffers = max(1, min(tiling.sum_buffers, fitting, loops.visits(sites["block"])))
    sums = Stage(sites["block"], product.scope(-1), buffers=buffers)
    return Nest(every, tuple(reads), (sums,), product.binding, len(product.binding.operands) > 2)


def _factor_stages(
    product: Product, tiling: Tiling, loops: _Loops, sites: dict[str, int]
) -> list[Stage]:
    """Factors that share a scratchpad first get one buffer each, then more in turn."""
    scopes = [product.scope(operand) for operand in (0, 1)]
    depths = [sites[site] for site, _ in tiling.operands]
    free = {scope: product.target.scopes[scope].capacity or 0 for scope in scopes}
    while True:
        sizes = [loops.tile_bytes(depths[n], n) for n in (0, 1)]
        used = [sum(sizes[m] for m in (0, 1) if scopes[m] == scopes[n]) for n in (0, 1)]
        crowded = [n for n in (0, 1) if used[n] > free[scopes[n]] and depths[n] < len(loops)]
        if not crowded:
            break
        depths[max(crowded, key=sizes.__getitem__)] += 1
    depths, buffers = [loops.hoisted(depths[n], n) for n in (0, 1)], [1, 1]
    for n in (0, 1):
        free[scopes[n]] -= sizes[n]
    for count in range(2, max(most for _, most in tiling.operands) + 1):
        for n, (_, most) in enumerate(tiling.operands):
            if count <= min(most, loops.visits(depths[n])) and sizes[n] <= free[scopes[n]]:
                buffers[n], free[scopes[n]] = buffers[n] + 1, free[scopes[n]] - sizes[n]
    return [Stage(depths[n], scopes[n], buffers=buffers[n]) for n in (0, 1)]


def _rows_copy(product: Product, operand: int, moving: list[Loop]) -> Stage:
    """A constant's copy in which the rows of neighbouring tiles join, to fill DMA requests."""
    if operand == 2:
        return Stage(0)
    along = product.binding.axes[product.contiguous_role(operand)]
    blocks = [n for n, loop in enumerate(moving) if loop.axes == along][-2:]
    order = sorted(range(len(moving)), key=lambda n: n in blocks)
    return Stage(0, layout=tuple(f"d{n}" for n in order))
