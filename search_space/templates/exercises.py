"""Small workloads that put an intrinsic's code through its paces, and that it must get right."""

from collections.abc import Iterator
from dataclasses import replace

from search_space.errors import ScheduleError
from search_space.expr import Expr, Load, Reduce, Tensor, cast, transform
from search_space.index import Index, Var
from search_space.intrinsic import Intrinsic
from search_space.schedule import Binding, Schedule
from search_space.target import Target
from search_space.templates.tensorized import Fit, repairs, simplest_schedule
from search_space.workload import Statement, Workload

_LONGEST_BOUNDED = 67
"""A size with a larger bound is tried at this."""


def exercises(intrinsic: Intrinsic, target: Target) -> Iterator[tuple[str, Workload, Schedule]]:
    """First one call alone. Then several: on strided tiles, short ones, and sums under way."""
    pattern = intrinsic.statement
    sizes = {
        a: min(a.extent, _LONGEST_BOUNDED) if a in intrinsic.sizes else a.extent
        for a in pattern.axes
    }
    larger = {a: n + (n + 1) // 2 if a in intrinsic.sizes else 2 * n for a, n in sizes.items()}
    if not intrinsic.update:
        larger |= {axis: sizes[axis] for axis in pattern.axes if axis not in pattern.spatial}
    cases = [("a single tile", sizes, True), ("several tiles of larger tensors", larger, True)]
    if pattern.addend and intrinsic.reset:
        cases.append(("a sum with no addend", larger, False))
    for description, extents, with_addend in cases:
        with_addend &= bool(intrinsic.body or intrinsic.preload)
        workload = _resized(intrinsic, extents, with_addend)
        operands = tuple(range(len(workload.statements[0].operands)))
        axes = tuple((n,) if axis.extent > 1 else () for n, axis in enumerate(pattern.axes))
        binding = Binding(intrinsic.name, operands, axes, intrinsic.digest)
        fit = Fit(workload, 0, target, binding, tuple(sizes.values()))
        # What cannot be scheduled even here is refused, with its reason, wherever it is tried.
        if not isinstance(staged := repairs(fit), ScheduleError):
            yield description, workload, simplest_schedule(fit, staged)


def _resized(intrinsic: Intrinsic, extents: dict[Var, int], with_addend: bool) -> Workload:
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
        return Load(
            tensors.setdefault(node.tensor, Tensor(node.tensor.name, node.dtype, shape)), indices
        )

    whole = pattern.value if with_addend or not pattern.reduction else pattern.reduction
    value = cast(transform(whole, resize), pattern.output.dtype)
    resize(pattern.write)
    statement = Statement(tensors[pattern.output], tuple(axes[a] for a in pattern.spatial), value)
    return Workload(tuple(tensors.values()), (statement,), name=intrinsic.name)
