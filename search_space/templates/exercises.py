"""Small workloads that put an intrinsic's code through its paces, and that it must get right."""

from collections.abc import Iterator
from dataclasses import replace

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Expr, Load, Reduce, Tensor, cast, transform
from search_space.ir.index import ZERO, Index, Var
from search_space.ir.workload import Statement, Workload
from search_space.schedule.schedule import Binding, Schedule
from search_space.target import Target
from search_space.templates.intrinsic_nests import largest_fit, repairs, simplest_schedule

_USUAL_BOUND = 67
"""A size with a larger bound is mostly tried at this."""
_LARGEST_BOUND = 1 << 16
_ROW_GAP = 64

Extents = dict[Var, int]


def exercises(intrinsic: Intrinsic, target: Target) -> Iterator[tuple[str, Workload, Schedule]]:
    """First one call alone. Then several: on strided tiles, short ones, and sums under way."""
    pattern, bounded = intrinsic.statement, intrinsic.sizes
    usual = {a: min(a.extent, _USUAL_BOUND) if a in bounded else a.extent for a in pattern.axes}
    several = {axis: 2 * n - (axis in bounded and n > 1) for axis, n in usual.items()}
    if not intrinsic.update:
        several |= {axis: usual[axis] for axis in pattern.axes if axis not in pattern.spatial}
    cases = [("a single tile", usual, True), ("several tiles of larger tensors", several, True)]
    if pattern.addend and intrinsic.reset:
        cases.append(("a sum with no addend", several, False))
    if bounded:
        cases.append(("the least sizes", usual | dict.fromkeys(bounded, 1), True))
        cases.append(("odd sizes", usual | {a: max(1, (usual[a] - 2) | 1) for a in bounded}, True))
    for axis in (axis for axis in bounded if axis.extent > _USUAL_BOUND):
        cases.append(("the largest size", usual | {axis: min(axis.extent, _LARGEST_BOUND)}, True))
    for description, extents, with_addend in cases:
        with_addend &= bool(intrinsic.body or intrinsic.preload)
        workload = _resized(intrinsic, extents, with_addend, spread=extents is several)
        statement = workload.statements[0]
        positions = {axis.name: n for n, axis in enumerate(statement.axes)}
        axes = tuple((positions[axis.name],) if axis.extent > 1 else () for axis in pattern.axes)
        binding = Binding(
            intrinsic.name, tuple(range(len(statement.operands))), axes, intrinsic.digest
        )
        fit = largest_fit(workload, 0, target, binding)
        # What cannot be scheduled even here is refused, with its reason, wherever it is tried.
        if not isinstance(staged := repairs(fit), ScheduleError):
            yield description, workload, simplest_schedule(fit, staged)


def _resized(intrinsic: Intrinsic, extents: Extents, with_addend: bool, spread: bool) -> Workload:
    """With `spread`, tensors have gaps wherever a named stride allows one."""
    pattern = intrinsic.statement
    axes = {axis: Var(axis.name, extent) for axis, extent in extents.items()}
    values = {old: Index.of(new) for old, new in axes.items()}
    tensors: dict[Tensor, Tensor] = {}

    def resize(node: Expr) -> Expr | None:
        if isinstance(node, Reduce):
            term = transform(node.term, resize)
            return replace(node, axes=tuple(axes[axis] for axis in node.axes), term=term)
        if not isinstance(node, Load):
            return None
        indices = tuple(index.substitute(values) for index in node.indices)
        shape = tuple(index.bounds[1] + 1 for index in indices)
        if spread and node.tensor is not pattern.output:
            named = [False, *(isinstance(stride, str) for stride in intrinsic.strides(node.tensor))]
            shape = tuple(n + _ROW_GAP * gap for n, gap in zip(shape, named, strict=False))
        if spread and indices and isinstance(intrinsic.strides(node.tensor)[-1], str):
            indices, shape = (*indices, ZERO), (*shape, 2)
        return Load(
            tensors.setdefault(node.tensor, Tensor(node.tensor.name, node.dtype, shape)), indices
        )

    whole = pattern.value if with_addend or not pattern.reduction else pattern.reduction
    value = cast(transform(whole, resize), pattern.output.dtype)
    resize(pattern.write)
    spatial, output = tuple(axes[axis] for axis in pattern.spatial), tensors[pattern.output]
    spatial += (Var("(spacing)", 2),) * (len(output.shape) - len(spatial))
    statement = Statement(output, spatial, value)
    return Workload(tuple(tensors.values()), (statement,), name=intrinsic.name)
