"""The loops around a core: tiles for threads and caches, and where operands are staged.

From the outside in: the threads' tiles, a block of the reduction, a band of the inner register
loop, and the two loops over register tiles. An axis like the rows' may go just outside them.
"""

import itertools
import math
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from search_space.ir.workload import Statement
from search_space.schedule.schedule import Loop, Tail
from search_space.target import Target
from search_space.targets.cpu.template.register_tile import Core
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


@dataclass
class Blocking:
    """The loops so far. `sites` names depths; loops from `serial_from` on are one thread's own."""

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

    def elements(self, depth: int, operand: int) -> int:
        """How many an operand has when it is packed at `depth`."""
        tiles, total = {group: group.extent for group, _ in self.loops}, 1
        for position, (group, loop) in enumerate(self.loops):
            if position >= depth and group.moves(operand):
                total *= -(-tiles[group] // loop.step)
            tiles[group] = loop.step
        return total

    def hoisted(self, site: str, operand: int) -> int:
        """The depth of `site`, moved out of the loops that do not move the operand."""
        depth = self.sites[site]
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


def block(statement: Statement, core: Core, target: Target, pick: Picker) -> Blocking:
    """All of the nest's loops."""
    blocking = Blocking(sites={"whole": 0})
    tiled = {"c": core.columns, "r": core.rows}
    mate = core.row_mate if core.reduced else None
    mate_parts = pick("mate_tiles", (0, *_tile_counts(target.threads))) if mate else 0
    for letter in pick("order", _ORDERS):
        if letter == "b":
            for group in core.groups:
                if group is mate and mate_parts:
                    blocking.split(group, balanced(group.extent, 1, mate_parts))
                elif not group.reduces and group not in tiled.values():
                    tail: Tail = "pad" if core.tails.get(group) == "pad" else "mask"
                    blocking.split(group, core.steps.get(group, 1), tail)
        elif cut := tiled[letter]:
            name = "column_tiles" if letter == "c" else "row_tiles"
            parts = pick(name, _tile_counts(target.threads))
            blocking.split(cut, balanced(cut.extent, core.steps[cut], parts))
    if core.threaded and wants_threads(statement.operations, target, pick):
        counts = [-(-group.extent // loop.step) for group, loop in blocking.loops]
        blocking.serial_from = shared = parallel_prefix(counts, target.threads)
        blocking.loops[:shared] = [
            (g, replace(o, kind="parallel")) for g, o in blocking.loops[:shared]
        ]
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
        if group is core.rows and mate:
            blocking.split(mate, 1)
        step, tile = core.steps[group], blocking.tile(group)
        tail = core.tails.get(group, "peel")
        if step < tile or tail == "pad" or (tile < group.extent and group.extent % tile):
            blocking.loops.append((group, Loop(group.axes, step, tail=tail)))
    blocking.mark("core")
    blocking.loops += core.loops
    return blocking
