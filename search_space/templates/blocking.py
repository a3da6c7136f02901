"""The builder of every template's tiled loops, and the tiles for threads and caches."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from search_space.ir.workload import Statement
from search_space.schedule.schedule import Binding, Kind, Loop, Tail
from search_space.target import Target
from search_space.templates.choices import Picker
from search_space.templates.groups import Group, balanced

_ORDERS = tuple("".join(order) for order in itertools.permutations("bcr"))
"""Orders of the outermost loops: the batch (all other axes), columns and rows."""
_REDUCTION_BLOCKS = (0, 16, 64, 128, 192, 256, 384, 512, 1024)
_BANDS = (0, 2, 4, 8, 16, 32)
SITES = ("none", "whole", "block", "band", "panel")
_EVEN_ENOUGH = 0.95
_ALWAYS_THREADED = 1 << 23
"""Operations beyond which a statement is never tried on one thread."""


@dataclass(frozen=True)
class Lanes:
    """The axes along a vector. A dot product also sums `depth` steps of `dotted` in each lane."""

    group: Group
    binding: Binding | None = None
    dotted: Group | None = None
    depth: int = 1


@dataclass
class Core:
    """The loops that work on one tile of the output, and what they ask of the loops outside.

    `steps` gives the tile's extent along `columns` and `rows`. `reduced` is in loop order.
    `tails` says how the loop over a group's tiles ends, if not by peeling.
    """

    groups: tuple[Group, ...]
    loops: list[tuple[Group, Loop]] = field(default_factory=list)
    steps: dict[Group, int] = field(default_factory=dict)
    columns: Group | None = None
    rows: Group | None = None
    reduced: list[Group] = field(default_factory=list)
    lanes: Lanes | None = None
    tails: dict[Group, Tail] = field(default_factory=dict)
    threaded: bool = True

    def add(self, group: Group, step: int = 1, kind: Kind = "serial", tail: Tail = "mask") -> None:
        self.loops.append((group, Loop(group.axes, step, kind, tail)))

    @property
    def outer_rows(self) -> Group | None:
        """Another axis that leaves the same operands alone as the rows: an image's height."""
        if not (self.lanes and self.rows and self.columns):
            return None
        reads, rows = range(len(self.rows.strides) - 1), self.rows
        others = (
            g for g in reversed(self.groups) if not g.reduces and g not in (rows, self.columns)
        )
        return next((g for g in others if all(g.moves(n) == rows.moves(n) for n in reads)), None)

    def is_reused(self, operand: int) -> bool:
        """Whether some axis of the output reuses the operand."""
        return any(not group.reduces and not group.moves(operand) for group in self.groups)


@dataclass
class LoopBuilder:
    """A nest's loops, gathered from the outermost in.

    `sites` names the depths where stages may go. Loops from `serial_from` on are one thread's own.
    """

    loops: list[tuple[Group, Loop]] = field(default_factory=list)
    sites: dict[str, int] = field(default_factory=dict)
    serial_from: int = 0
    tiles: dict[Group, int] = field(default_factory=dict)

    @property
    def splits_sums(self) -> bool:
        """Whether the reduction is cut into blocks, between which partial sums must wait."""
        return self.sites["block"] > self.sites["tile"]

    def tile(self, group: Group) -> int:
        return self.tiles.get(group, group.extent)

    def split(self, group: Group, step: int, tail: Tail = "mask") -> None:
        """Adds a loop, unless it would change nothing."""
        if step < self.tile(group) or tail == "pad":
            self.loops.append((group, Loop(group.axes, step, tail=tail)))
            self.tiles[group] = step

    def mark(self, site: str) -> None:
        self.sites[site] = len(self.loops)

    def trip_counts(self) -> Iterator[tuple[Group, int]]:
        tiles: dict[Group, int] = {}
        for group, loop in self.loops:
            yield group, -(-tiles.get(group, group.extent) // loop.step)
            tiles[group] = loop.step

    def elements(self, depth: int, operand: int) -> int:
        """How many places of an operand the loops inside `depth` reach."""
        inside = itertools.islice(self.trip_counts(), depth, None)
        return math.prod([count for group, count in inside if group.moves(operand)])

    def visits(self, depth: int) -> int:
        """How many times the loops outside `depth` come to it."""
        return math.prod([count for _, count in itertools.islice(self.trip_counts(), depth)])

    def hoisted(self, depth: int, operand: int) -> int:
        """The depth, moved out of the loops that do not move the operand."""
        while depth > self.serial_from and not self.loops[depth - 1][0].moves(operand):
            depth -= 1
        return depth


def wants_threads(operations: int, target: Target, pick: Picker) -> bool:
    return target.threads > 1 and (operations > _ALWAYS_THREADED or pick.flag("threads"))


def parallel_prefix(counts: list[int], threads: int) -> int:
    """How many of the outermost loops, of these counts, threads must share to be evenly loaded."""
    for n, tasks in enumerate(itertools.accumulate(counts, lambda a, b: a * b), 1):
        if tasks / (-(-tasks // threads) * threads) >= _EVEN_ENOUGH:
            return n
    return len(counts)


@lru_cache(maxsize=64)
def _tile_counts(threads: int) -> tuple[int, ...]:
    divisors = (d for d in range(1, threads + 1) if threads % d == 0)
    return tuple(sorted({*divisors, *(threads * factor for factor in (2, 4, 8, 32))}))


def block(statement: Statement, core: Core, target: Target, pick: Picker) -> LoopBuilder:
    """All of a nest's loops, around its core.

    From the outside in: the threads' tiles, a block of the reduction, a band of the inner register
    loop, and the two loops over the core's tiles. The outer rows go just outside the rows.
    """
    blocking = LoopBuilder(sites={"whole": 0})
    tiled = {"c": core.columns, "r": core.rows}
    outer_rows = core.outer_rows if core.reduced else None
    outer_parts = pick("mate_tiles", (0, *_tile_counts(target.threads))) if outer_rows else 0
    for letter in pick("order", _ORDERS):
        if letter == "b":
            for group in core.groups:
                if group is outer_rows and outer_parts:
                    blocking.split(group, balanced(group.extent, 1, outer_parts))
                elif not group.reduces and group not in tiled.values():
                    tail: Tail = "pad" if core.tails.get(group) == "pad" else "mask"
                    blocking.split(group, core.steps.get(group, 1), tail)
        elif cut := tiled[letter]:
            name = "column_tiles" if letter == "c" else "row_tiles"
            parts = pick(name, _tile_counts(target.threads))
            blocking.split(cut, balanced(cut.extent, core.steps[cut], parts))
    if core.threaded and wants_threads(statement.operations, target, pick):
        counts = [count for _, count in blocking.trip_counts()]
        blocking.serial_from = shared = parallel_prefix(counts, target.threads)
        for depth, (group, loop) in enumerate(blocking.loops[:shared]):
            blocking.loops[depth] = group, replace(loop, kind="parallel")
    blocking.mark("tile")

    if core.reduced and (size := pick("reduction_block", _REDUCTION_BLOCKS)):
        group = core.reduced[0]
        unit = next(loop.step for other, loop in core.loops if other is group)
        parts = round(math.prod(other.extent for other in core.reduced) / size)
        if parts > 1 and any(o is group and loop.kind == "serial" for o, loop in core.loops):
            blocking.split(group, balanced(group.extent, unit, parts))
    blocking.mark("block")

    order = [group for group in (core.columns, core.rows) if group]
    if len(order) == 2 and not pick.flag("rows_inside"):
        order.reverse()
    if len(order) == 2 and (band := pick("band", _BANDS)):
        tile, step = blocking.tile(order[1]), core.steps[order[1]]
        blocking.split(order[1], balanced(tile, step, -(-tile // (band * step))))
    blocking.mark("band")
    blocking.mark("panel")
    for group in order:
        blocking.mark("panel")
        if group is core.rows and outer_rows:
            blocking.split(outer_rows, 1)
        step, tile = core.steps[group], blocking.tile(group)
        tail = core.tails.get(group, "peel")
        if step < tile or tail == "pad" or (tile < group.extent and group.extent % tile):
            blocking.loops.append((group, Loop(group.axes, step, tail=tail)))
    blocking.mark("core")
    blocking.loops += core.loops
    return blocking
