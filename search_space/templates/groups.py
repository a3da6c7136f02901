"""A statement's axes as templates see them: fused where memory allows, with their strides."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from search_space.intrinsics.matcher import stride_of
from search_space.ir.expr import Load
from search_space.ir.index import Index, Op, flatten
from search_space.ir.workload import Statement, Workload
from search_space.schedule.schedule import Rewrite, SplitAxis


@dataclass(frozen=True, eq=False)
class Group:
    """Axes that one run of loops crosses.

    `strides` has one for each read of the term, then the output's; None where it varies.
    """

    axes: tuple[int, ...]
    name: str
    extent: int
    reduces: bool
    strides: tuple[int | None, ...]

    def moves(self, operand: int) -> bool:
        return self.strides[operand] != 0


@lru_cache(maxsize=4096)
def make_group(statement: Statement, positions: tuple[int, ...]) -> Group:
    """The group of the axes at these positions, fused in that order."""
    axes = [statement.axes[n] for n in positions]
    strides = []
    for access in (*statement.term_reads, statement.write):
        even = all(_continues(access, statement, *pair) for pair in pairwise(positions))
        strides.append(stride_of(access, axes[-1]) if even else None)
    return Group(
        axes=positions,
        name="+".join(map(str, positions)),
        extent=math.prod(axis.extent for axis in axes),
        reduces=positions[0] >= len(statement.spatial),
        strides=tuple(strides),
    )


@lru_cache(maxsize=256)
def groups_of(statement: Statement, fuse: bool = True) -> tuple[Group, ...]:
    """The axes longer than 1, neighbours fused if they lie one after the other in every tensor."""
    runs: list[list[int]] = []
    accesses, spatial = (*statement.reads, statement.write), len(statement.spatial)
    for n, axis in enumerate(statement.axes):
        if axis.extent == 1:
            continue
        joins = fuse and runs and (runs[-1][-1] < spatial) == (n < spatial)
        if joins and all(_continues(access, statement, runs[-1][-1], n) for access in accesses):
            runs[-1].append(n)
        else:
            runs.append([n])
    return tuple(make_group(statement, tuple(run)) for run in runs)


def _continues(access: Load, statement: Statement, outer: int, inner: int) -> bool:
    first, second = statement.axes[outer], statement.axes[inner]
    if access.fill and not access.variables.isdisjoint((first, second)):
        return False
    stride = stride_of(access, second)
    return stride is not None and stride_of(access, first) == stride * second.extent


@lru_cache(maxsize=1024)
def is_window(read: Load) -> bool:
    """Whether the read is padded or overlaps itself, so that packing it would repeat elements."""
    return read.fill is not None or any(map(_overlaps, read.indices))


def _overlaps(index: Index) -> bool:
    reach = 0
    for atom, weight in sorted(index.terms.items(), key=lambda term: abs(term[1])):
        low, high = Index.of(atom).bounds
        if high > low and abs(weight) <= reach:
            return True
        reach += abs(weight) * (high - low)
    return False


def slide_together(statement: Statement, reads: Sequence[Load], *groups: Group) -> bool:
    """Whether the groups share a dimension of one of `reads`, and overlap in it."""
    axes = {statement.axes[group.axes[-1]] for group in groups}
    return any(axes <= i.variables and _overlaps(i) for read in reads for i in read.indices)


@lru_cache(maxsize=1024)
def ungrouping(workload: Workload, number: int) -> tuple[Rewrite, ...]:
    """Splits a spatial axis that a reduction divides, as a grouped convolution does."""
    statement = workload.statements[number]
    atoms = (a for read in statement.term_reads for index in read.indices for a in index.terms)
    for atom in atoms if statement.reduction else ():
        if not (isinstance(atom, Op) and (axis := atom.left.bare) and axis in statement.spatial):
            continue
        if axis.extent % atom.right.constant == 0:
            return (SplitAxis(number, statement.spatial.index(axis), atom.right.constant),)
    return ()


@lru_cache(maxsize=1024)
def contiguous_run(statement: Statement, access: Load, group: tuple[int, ...]) -> tuple[int, int]:
    """How many elements along these fused axes lie side by side, and the power of two of bytes
    that such runs start at a multiple of.
    """
    length, rest = 1, list(statement.axes)
    for axis in (statement.axes[n] for n in reversed(group)):
        if stride_of(access, axis) != length:
            break
        length *= axis.extent
        rest.remove(axis)
    strides = (stride_of(access, axis) or 0 for axis in rest if axis.extent > 1)
    start = flatten(access.indices, access.tensor.shape).constant
    return length, math.gcd(4096, access.dtype.size * math.gcd(start, *strides))


def balanced(extent: int, unit: int, parts: int) -> int:
    """The step, a multiple of `unit`, that cuts `extent` into at most `parts` even tiles."""
    units = -(-extent // unit)
    return -(-units // parts) * unit


def sorted_layout(keys: Iterable[int]) -> tuple[str, ...]:
    """The layout that orders a tile's dimensions by their keys. Empty if they are in order."""
    order = [n for _, n in sorted((key, n) for n, key in enumerate(keys))]
    return () if order == sorted(order) else tuple(f"d{n}" for n in order)
