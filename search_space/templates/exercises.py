"""Small workloads that test the code of a user's intrinsic before a search relies on it."""

from collections.abc import Iterator
from dataclasses import replace

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Expr, Load, Reduce, Tensor, cast, transform
from search_space.ir.index import ZERO, Index, Var
from search_space.ir.workload import Statement, Workload
from search_space.schedule.schedule import Binding, Schedule
from search_space.target import Mapping, Target
from search_space.templates.fits import repaired
from search_space.templates.intrinsic_nests import largest_fit, simplest_schedule

_TRIED_BOUND = 67
"""A size with a larger bound is mostly tried at this."""
_LARGEST_BOUND = 1 << 16
_ROW_GAP = 64


def exercises(intrinsic: Intrinsic, target: Target) -> Iterator[tuple[str, Workload, Schedule]]:
    """The tests, each with its description: one call, then strided, short and partial tiles."""
    pattern, bounded = intrinsic.statement, intrinsic.sizes
    single = {a: min(a.extent, _TRIED_BOUND) if a in bounded else a.extent for a in pattern.axes}
    several = {
        axis: 2 * n - 1 if axis in bounded and n > 1 else 2 * n for axis, n in single.items()
    }
    if not intrinsic.update:
        several |= {axis: single[axis] for axis in pattern.axes if axis not in pattern.spatial}
    cases = [("a single tile", single, True), ("several tiles of larger tensors", several, True)]
    if pattern.addend and intrinsic.reset:
        cases.append(("a sum with no addend", several, False))
    if bounded:
        cases.append(("the least sizes", single | dict.fromkeys(bounded, 1), True))
        cases.append(
            ("odd sizes", single | {a: max(1, (single[a] - 2) | 1) for a in bounded}, True)
        )
    for axis in (axis for axis in bounded if axis.extent > _TRIED_BOUND):
        cases.append(("the largest size", single | {axis: min(axis.extent, _LARGEST_BOUND)}, True))
    for description, extents, with_addend in cases:
        with_addend &= bool(intrinsic.body or intrinsic.preload)
        workload = _resized(intrinsic, extents, with_addend, spread=extents is several)
        statement = workload.statements[0]
        positions = {axis.name: n for n, axis in enumerate(statement.axes)}
        axes = tuple((positions[axis.name],) if axis.extent > 1 else () for axis in pattern.axes)
        binding = Binding(
            intrinsic.name, tuple(range(len(statement.operands))), axes, intrinsic.digest
        )
        mapping = Mapping(workload, 0, target, binding, tuple(a.extent for a in pattern.axes))
        # What cannot be scheduled even here is refused, with its reason, wherever it is tried.
        if isinstance(fit := repaired(largest_fit(mapping)), Mapping):
            yield description, workload, simplest_schedule(fit)


def _resized(intrinsic: Intrinsic, sizes: dict[Var, int], addend: bool, spread: bool) -> Workload:
    """The pattern as a workload. With `spread`, tensors have gaps where a named stride allows."""
    pattern = intrinsic.statement
    axes = {axis: Var(axis.name, extent) for axis, extent in sizes.items()}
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
            shape = tuple(n + _ROW_GAP if gap else n for n, gap in zip(shape, named, strict=False))
        if spread and indices and isinstance(intrinsic.strides(node.tensor)[-1], str):
            indices, shape = (*indices, ZERO), (*shape, 2)
        return Load(
            tensors.setdefault(node.tensor, Tensor(node.tensor.name, node.dtype, shape)), indices
        )

    whole = pattern.value if addend or not pattern.reduction else pattern.reduction
    value = cast(transform(whole, resize), pattern.output.dtype)
    resize(pattern.write)
    spatial, output = tuple(axes[axis] for axis in pattern.spatial), tensors[pattern.output]
    spatial += (Var("(spacing)", 2),) * (len(output.shape) - len(spatial))
    statement = Statement(output, spatial, value)
    return Workload(tuple(tensors.values()), (statement,), name=intrinsic.name)
