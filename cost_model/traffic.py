"""How many bytes a nest moves into each level of the cache."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from search_space.expr import loads, substitute
from search_space.index import Var, flatten
from search_space.plan import Plan, fuse
from search_space.workload import Statement

_LINE, _PAGE = 64, 4096
_USABLE = 0.8
"""The share of a cache that a working set can fill and still stay in it."""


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

    def elements(self, tiles: Mapping[Var, float]) -> float:
        count = 1.0
        for axis in self.plain:
            count *= tiles[axis]
        for window in self.windows:
            count *= 1 + sum(weight * (tiles[axis] - 1) for axis, weight in window)
        return count

    def run(self, tiles: Mapping[Var, float]) -> tuple[float, int]:
        """The bytes in each contiguous run of a tile, and the bytes from one run to the next."""
        run = 1.0
        for axis, stride in self.strides.items():
            if stride and tiles[axis] > 1:
                if stride > 2 * run:
                    return run * self.size, stride * self.size
                run += stride * (tiles[axis] - 1)
        return run * self.size, 0


@lru_cache(maxsize=1024)
def accesses(statement: Statement, groups: frozenset[tuple[int, ...]]) -> tuple[Access, ...]:
    fusion, found = fuse(statement, groups), []
    for load in (*loads(statement.term), statement.write):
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


class Traffic:
    """Depth `d` is entered `trips[d]` times, and covers the mean extents `tiles[d]`."""

    def __init__(self, plan: Plan):
        self.accesses = accesses(plan.statement, frozenset(plan.fusion.variables))
        self.staged_at = [math.inf] * len(self.accesses)
        for read in plan.nest.reads:
            if read.operand < len(self.accesses) - 1:
                self.staged_at[read.operand] = read.stages[0].depth
        current: dict[Var, float] = {axis: axis.extent for axis in plan.fusion.variables.values()}
        self.tiles, self.trips = [current], [1.0]
        for piece in plan.pieces:
            count = math.ceil(current[piece.axis] / piece.step - 1e-9)
            current = {**current, piece.axis: current[piece.axis] / count}
            self.tiles.append(current)
            self.trips.append(self.trips[-1] * count)
        self._innermost = plan.writes[-1].depth if plan.writes else max(0, len(plan.pieces) - 1)
        self._occupied: dict[int, float] = {}

    def occupied(self, depth: int) -> float:
        """Bytes of cache that the loops inside `depth` take, conflicts between sets counted."""
        if depth not in self._occupied:
            total, tiles = 0.0, self.tiles[depth]
            for access, staged_at in zip(self.accesses, self.staged_at, strict=True):
                size = access.elements(tiles) * access.size
                if depth < staged_at:
                    run, gap = access.run(tiles)
                    size *= max(1, max(_LINE, min(gap & -gap, _PAGE)) / run) if gap else 1
                total += size
            self._occupied[depth] = total
        return self._occupied[depth]

    def into(self, capacity: float) -> float:
        """Bytes that enter a cache of this size, with short runs weighed by their misses."""
        # Find the innermost loop that overflows. Its body fits, so it fetches each element once.
        depth = self._innermost
        while self.occupied(depth) <= _USABLE * capacity:
            if (depth := depth - 1) < 0:
                return 0.0
        total = 0.0
        for n, access in enumerate(self.accesses):
            weight = 1.0 if depth >= self.staged_at[n] else self.scatter(access, depth)
            total += self.moved(access, depth) * weight
        return total

    def moved(self, access: Access, depth: int) -> float:
        """Bytes moved if the access's tile at `depth` is fetched every time."""
        return access.elements(self.tiles[depth]) * access.size * self.trips[depth]

    def scatter(self, access: Access, depth: int) -> float:
        run, gap = access.run(self.tiles[depth])
        return 1 + _LINE * (2 if gap >= _PAGE // 2 else 0.75) / run if gap else 1
