"""How many bytes a nest moves into each level of the cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from search_space.ir.expr import loads, substitute
from search_space.ir.index import Var, flatten
from search_space.ir.workload import Statement
from search_space.plans.plan import Plan, fuse
from search_space.schedule.schedule import OUTPUT, Stage

LINE, PAGE = 64, 4096
_STRADDLED = 48
"""The bytes of its first and last lines that a run does not use, on average."""
_FITS, _OVERFLOWS = 0.6, 1.3
"""A working set stays in a cache up to the first share of it, and is lost from the second on."""

Extents = Mapping[Var, float]


@dataclass(frozen=True)
class Access:
    """A read of the term, or the output, in terms of a nest's fused axes.

    `strides` is in elements, smallest first, and None where it varies. Each of `windows` is a
    dimension that several axes share, as their weights. `plain` axes have dimensions of their own.
    """

    size: int
    strides: dict[Var, int | None]
    plain: tuple[Var, ...]
    windows: tuple[tuple[tuple[Var, int], ...], ...]

    def elements(self, tiles: Extents) -> float:
        count = 1.0
        for axis in self.plain:
            count *= tiles[axis]
        for window in self.windows:
            box = points = 1.0
            for axis, weight in window:
                box += weight * max(0, tiles[axis] - 1)
                points *= tiles[axis]
            count *= min(box, points)
        return count

    def loads(self, steps: Extents, vector: Var | None) -> float:
        """The distinct loads of unrolled code. Vectors that only overlap are loaded apart."""
        count = self.elements(steps)
        for window in self.windows:
            if any(axis is vector for axis, _ in window):
                points = math.prod(steps[axis] for axis, _ in window)
                count *= points / min(points, 1 + sum(w * (steps[axis] - 1) for axis, w in window))
        return count

    def weight(self, axis: Var) -> int:
        """How far a step of `axis` moves in its own dimension."""
        return next((w for window in self.windows for other, w in window if other is axis), 1)

    def run(self, tiles: Extents) -> tuple[float, int]:
        """The bytes in each contiguous run of a tile, and the bytes from one run to the next."""
        run = 1.0
        for axis, stride in self.strides.items():
            if stride and tiles[axis] > 1:
                if stride > run + LINE / self.size / 2:
                    return run * self.size, stride * self.size
                run += stride * (tiles[axis] - 1)
        return run * self.size, 0


@lru_cache(maxsize=1024)
def accesses(statement: Statement, groups: frozenset[tuple[int, ...]]) -> tuple[Access, ...]:
    fusion, found = fuse(statement, groups), []
    for load in (*statement.term_reads, statement.write):
        indices = loads(substitute(load, fusion.values))[0].indices
        offset = flatten(indices, load.tensor.shape)
        used = [v for v in fusion.variables.values() if any(v in i.variables for i in indices)]
        strides = {axis: (s := offset.stride(axis)) and abs(s) for axis in used}
        affine = (i for i in indices if len(i.terms) > 1 and set(i.terms) == i.variables)
        windows = [tuple((a, abs(i.terms[a])) for a in used if a in i.terms) for i in affine]
        shared = {axis for window in windows for axis, _ in window}
        ordered = dict(sorted(strides.items(), key=lambda item: item[1] or 0))
        plain = tuple(axis for axis in used if axis not in shared)
        found.append(Access(load.dtype.size, ordered, plain, tuple(windows)))
    return tuple(found)


class Footprint(NamedTuple):
    """The tiles at one depth: the cache that they take, bytes read, their runs, bytes written."""

    occupied: float
    read: float
    runs: float
    written: float


class Traffic:
    """The memory traffic of one of the `threads` that share a nest.

    It enters depth `d` `trips[d]` times, over the mean extents `tiles[d]`.
    """

    def __init__(self, plan: Plan):
        self.accesses = accesses(plan.statement, frozenset(plan.fusion.variables))
        self.stages: list[Stage | None] = [None] * len(self.accesses)
        for read in plan.nest.reads:
            if read.operand < len(self.accesses) - 1 and read.stages:
                self.stages[read.operand] = read.stages[0]
        if len(plan.writes) > 1:
            self.stages[OUTPUT] = plan.writes[0]
        self.whole: Extents = {axis: axis.extent for axis in plan.fusion.variables.values()}
        current: dict[Var, float] = dict(self.whole)
        self.threads = 1.0
        for loop in plan.loops:
            if loop.kind == "parallel":
                sharing = min(loop.count, plan.target.threads / self.threads)
                current[loop.axis] /= sharing
                self.threads *= sharing
        self.tiles, self.trips = [current], [1.0]
        for loop in plan.loops:
            count = math.ceil(current[loop.axis] / loop.step - 1e-9)
            current = {**current, loop.axis: current[loop.axis] / count}
            self.tiles.append(current)
            self.trips.append(self.trips[-1] * count)
        self._innermost = plan.writes[-1].depth if plan.writes else max(0, len(plan.loops) - 1)
        self._footprints: dict[int, Footprint] = {}

    def footprint(self, depth: int) -> Footprint:
        if depth not in self._footprints:
            tiles = self.tiles[depth]
            occupied = read = runs = size = own_runs = 0.0
            for access, stage in zip(self.accesses, self.stages, strict=True):
                read, runs = read + size, runs + own_runs
                size = access.elements(tiles) * access.size
                run, gap = (size, 0) if stage and depth >= stage.depth else access.run(tiles)
                # Runs that are a large power of two apart crowd into a few of a cache's sets.
                spread = max(run + _STRADDLED, min(gap & -gap, PAGE))
                occupied += size * spread / run if gap else size
                own_runs = size / run if gap else 0
            self._footprints[depth] = Footprint(occupied, read, runs, size)
        return self._footprints[depth]

    def occupied(self, depth: int) -> float:
        return self.footprint(depth).occupied

    def into(self, capacity: float) -> tuple[float, float, float]:
        """What enters a cache of this size: bytes read, their runs, and bytes written."""
        # A loop that overflows, and whose body fits, fetches each element of its tile once.
        read = runs = written = lost = 0.0
        if self.occupied(0) <= _FITS * capacity:
            return read, runs, written
        for depth in range(self._innermost, -1, -1):
            tiles = self.footprint(depth)
            fill = (tiles.occupied / capacity - _FITS) / (_OVERFLOWS - _FITS)
            if (share := min(1, fill) - lost) > 0:
                weight = share * self.trips[depth]
                read += weight * tiles.read
                runs += weight * tiles.runs
                written += weight * tiles.written
                if (lost := lost + share) >= 1:
                    break
        return read, runs, written

    def moved(self, access: Access, depth: int) -> float:
        """Bytes moved if the access's tile at `depth` is fetched every time."""
        return access.elements(self.tiles[depth]) * access.size * self.trips[depth]
