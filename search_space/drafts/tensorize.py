"""The `tensorize` step: finds the binding under which given loops can go to an intrinsic."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import match, paired
from search_space.intrinsics.mismatch import Mismatch
from search_space.intrinsics.scope import is_device
from search_space.ir.printing import show
from search_space.plans.intrinsic_rules import not_innermost
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Binding, Nest


def tensorize(
    plan: Plan,
    intrinsic: Intrinsic,
    chosen: Sequence[int],
    mapping: Mapping[str, str | None],
    check: Callable[[Nest], object],
) -> Nest:
    """The plan's nest with the loops at `chosen`, or else its innermost, bound to the intrinsic.

    Of the bindings that agree with `mapping`, it takes the first that `check` does not refuse.
    """
    statement, sized_loops, loops = plan.statement, plan.loops, plan.nest.loops
    if isinstance(anywhere := match(statement, intrinsic), Mismatch):
        raise anywhere
    needed = sum(axis.extent > 1 for axis in intrinsic.statement.axes)
    # Loops over whole axes of extent 1 change nothing, so they need not be named or moved.
    long = (n for n, loop in enumerate(sized_loops) if loop.axis.extent > 1 or loop.tile > 1)
    real = sorted({*long, *chosen})
    chosen = sorted(set(chosen)) or real[max(0, len(real) - needed) :]
    names = [sized_loops[n].name for n in chosen]
    groups = tuple(loops[n].axes for n in chosen)
    if chosen != real[len(real) - len(chosen) :]:
        raise not_innermost(intrinsic, names, sized_loops)
    found = match(statement, intrinsic, groups)
    if isinstance(found, Mismatch) and found.kind == "window":
        raise found
    candidates = () if isinstance(found, Mismatch) else found
    bindings = [b for b in candidates if sorted(filter(None, b.axes)) == sorted(groups)]
    if not bindings:
        axes = ("".join(statement.axes[n].name for n in g) for g in anywhere[0].axes if g)
        wanted = f"one innermost loop over each of {', '.join(axes)}"
        given = f"loops over {', '.join(sized_loops[n].axis.name for n in chosen)}"
        fix = "split those axes, and reorder so that their inner pieces come last"
        raise Mismatch(intrinsic, f"the loops {', '.join(names)}", wanted, given, fix)

    offered = {binding: _by_name(plan, intrinsic, binding) for binding in bindings}
    bindings = [b for b in bindings if _agrees(mapping, offered[b])]
    if not bindings:
        choices = " or ".join(map(str, offered.values()))
        raise ScheduleError("step", f"{mapping!r} is not a mapping here. Choose from: {choices}.")
    refusals: list[ScheduleError] = []
    for binding in bindings:
        nest = _bound(plan, intrinsic, binding, chosen)
        try:
            check(nest)
        except ScheduleError as refusal:
            refusals.append(refusal)
        else:
            return nest
    # A mapping whose extents agree is the one that was meant.
    raise min(refusals, key=lambda each: isinstance(each, Mismatch) and each.kind == "extents")


def _by_name(plan: Plan, intrinsic: Intrinsic, binding: Binding) -> dict[str, str | None]:
    """The read or loop that stands for each of the pattern's operands and axes, if any does."""
    pattern, pairs = intrinsic.statement, paired(plan.statement, intrinsic, binding.operands)
    reads = {formal: show(actual) for formal, actual in pairs}
    loops = {loop.axes: sized.name for loop, sized in zip(plan.nest.loops, plan.loops, strict=True)}
    axes = {a.name: loops.get(group) for a, group in zip(pattern.axes, binding.axes, strict=True)}
    return {formal.tensor.name: reads.get(formal) for formal in pattern.operands} | axes


def _agrees(mapping: Mapping[str, str | None], offered: Mapping[str, str | None]) -> bool:
    """Whether `mapping` is part of `offered`. A read may go by its tensor's name."""
    names = ((k, v and v.removeprefix("pad(").partition("[")[0]) for k, v in offered.items())
    legal = [*offered.items(), *names]
    return isinstance(mapping, Mapping) and all(item in legal for item in mapping.items())


def _bound(plan: Plan, intrinsic: Intrinsic, binding: Binding, chosen: Sequence[int]) -> Nest:
    nest = plan.nest
    roles = zip(intrinsic.statement.axes, binding.axes, strict=True)
    lanes = next((group for role, group in roles if role is intrinsic.lane_axis), None)
    loops = [loop for n, loop in enumerate(nest.loops) if n not in chosen]
    for loop in (nest.loops[n] for n in chosen):
        loops.append(replace(loop, kind="vectorized") if loop.axes == lanes else loop)
    takes_addend = len(plan.statement.term_reads) in binding.operands
    in_device = is_device(intrinsic.needs(intrinsic.statement.output).scope_name)
    staged_addend = any(read.operand == len(plan.statement.term_reads) for read in nest.reads)
    preload = takes_addend or staged_addend or (nest.preload and not in_device)
    return replace(nest, loops=tuple(loops), intrinsic=binding, preload=preload)
