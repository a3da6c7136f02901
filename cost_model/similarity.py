"""How alike two workloads are, as far as their best schedules go."""

import math
from functools import lru_cache

from search_space.ir.workload import Workload
from search_space.templates.groups import Group, groups_of, is_window

_DIFFERENT_KIND = 4.0
"""A difference in kind counts as much as this many doublings of a size."""


def distance(first: Workload, second: Workload) -> float:
    """0 for the same form and sizes. Infinite unless both reduce as many operands alike."""
    (kinds, sizes), (other_kinds, other_sizes) = _profile(first), _profile(second)
    if kinds[0] != other_kinds[0]:
        return math.inf
    differences = sum(a != b for a, b in zip(kinds, other_kinds, strict=True))
    roles = sizes.keys() | other_sizes.keys()
    doublings = sum(abs(sizes.get(role, 0) - other_sizes.get(role, 0)) for role in roles)
    return _DIFFERENT_KIND * differences + doublings


@lru_cache(maxsize=1024)
def _profile(workload: Workload) -> tuple[tuple[object, ...], dict[object, float]]:
    """Of the costliest statement: its kinds, and the bits in the extent of each role of axis."""
    statement = max(workload.statements, key=lambda each: each.operations)
    groups, reads = groups_of(statement), statement.term_reads

    def role(group: Group) -> tuple[bool, ...]:
        return tuple(stride != 0 for stride in group.strides)

    sizes: dict[object, float] = {}
    for group in groups:
        sizes[role(group)] = sizes.get(role(group), 0) + math.log2(group.extent)
    kinds = (
        (statement.reduction and statement.reduction.op, len(reads)),
        len(workload.statements),
        [read.dtype for read in reads],
        [read.tensor in workload.constants for read in reads],
        list(map(is_window, reads)),
        [[role(g) for g in groups if g.strides[n] == 1][:1] for n in range(len(reads) + 1)],
    )
    return kinds, sizes
