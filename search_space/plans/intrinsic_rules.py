"""What a nest must be like to hand its innermost loops to an intrinsic."""

from search_space.errors import ScheduleError, suggest
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import paired, prove
from search_space.intrinsics.mismatch import Mismatch, fused_into_integers
from search_space.intrinsics.scope import is_device
from search_space.ir.expr import MEMORY, REGISTER
from search_space.plans.plan import Plan, SizedLoop


def check_loops(plan: Plan) -> None:
    binding, statement, known = plan.nest.intrinsic, plan.statement, plan.target.intrinsics
    if not binding:
        return
    if not (intrinsic := known.get(binding.name)):
        hint = suggest(binding.name, known, "Give the plugin that defines it.")
        message = f"{plan.target.name} has no intrinsic '{binding.name}'. {hint}"
        raise ScheduleError("unknown intrinsic", message)
    prove(statement, intrinsic, binding)
    if intrinsic.fused and plan.number in plan.workload.quantised:
        raise fused_into_integers(intrinsic, statement)
    if (lane := intrinsic.lane_axis) and lane.extent != plan.lanes:
        wanted, found = f"registers of {lane.extent} lanes", f"{plan.lanes} lanes"
        raise Mismatch(intrinsic, plan.target.name, wanted, found, "choose a target that has them")

    roles = [(r, g) for r, g in zip(intrinsic.statement.axes, binding.axes, strict=True) if g]
    depth = max(0, plan.call_depth)
    inner = {
        loop.axes: sized
        for loop, sized in zip(plan.nest.loops[depth:], plan.loops[depth:], strict=True)
    }
    if set(inner) != {group for _, group in roles}:
        last = dict(zip((loop.axes for loop in plan.nest.loops), plan.loops, strict=True))
        names = [last[group].name if group in last else str(list(group)) for _, group in roles]
        raise not_innermost(intrinsic, names, plan.loops)
    for role, group in roles:
        sized = inner[group]
        shorter = intrinsic.may_be_short(role)
        if sized.tile > role.extent or (sized.tile < role.extent and not shorter):
            wanted = " x ".join(f"{'up to ' * (r in intrinsic.sizes)}{r.extent}" for r, _ in roles)
            found = " x ".join(str(inner[g].tile) for _, g in roles)
            subject = f"the loops {', '.join(inner[g].name for _, g in roles)}"
            padded = ", with tail='pad'" * (not shorter and sized.axis.extent % role.extent > 0)
            fix = f"split '{sized.axis.name}' by {role.extent}{padded}"
            raise Mismatch(
                intrinsic, subject, f"extents {wanted}", f"extents {found}", fix, kind="extents"
            )
        if sized.kind != ("vectorized" if role is lane else "serial"):
            message = f"Of the loops in '{intrinsic.name}', just the one along lanes is vectorised."
            raise ScheduleError("binding", f"{message} The others are serial.")


def not_innermost(intrinsic: Intrinsic, names: list[str], loops: list[SizedLoop]) -> Mismatch:
    order = ", ".join(loop.name for loop in loops)
    return Mismatch(
        intrinsic,
        f"the loops {', '.join(names)}",
        "those loops innermost",
        f"the order {order}",
        "reorder so that they come last",
    )


def check_operands(plan: Plan) -> None:
    """Each operand is in its scope, and something can start the sum and go on with it."""
    intrinsic, binding, nest = plan.intrinsic, plan.nest.intrinsic, plan.nest
    if not (intrinsic and binding):
        return
    output = plan.statement.output.name
    if intrinsic.is_exclusive and (
        any(loop.kind == "parallel" and not loop.level for loop in nest.loops)
        or nest.place != "root"
    ):
        found, fix = "a parallel loop or a placed nest", "keep the nest serial and at the root"
        fix += ", or declare thread_safe=True" * (not intrinsic.scopes)
        raise Mismatch(intrinsic, "the loops", "one thread", found, fix)
    if plan.takes_addend and not nest.preload:
        raise ScheduleError(
            "preload", f"'{intrinsic.name}' takes the addend, so preload must be set."
        )

    chains = {read.operand: read.stages for read in nest.reads} | {-1: plan.writes}
    positions = (*binding.operands, -1)
    pairs = paired(plan.statement, intrinsic, binding.operands)
    for position, (formal, actual) in zip(positions, pairs, strict=True):
        name, needed = actual.tensor.name, intrinsic.needs(formal.tensor).scope_name
        found = stages[-1].scope if (stages := chains.get(position)) else MEMORY
        if found != needed and (found, needed, position >= 0) != (MEMORY, REGISTER, True):
            argument = needed if is_device(needed) else repr(needed)
            fix = f"add stage('{name}', at=LOOP, scope={argument})"
            raise Mismatch(
                intrinsic,
                f"the {'output' if position < 0 else 'operand'} '{name}'",
                f"scope '{needed}'",
                f"scope '{found}'",
                fix if found == MEMORY else f"stage '{name}' in '{needed}' instead",
            )
    for position in chains.keys() - set(positions):
        if any(is_device(stage.scope) for stage in chains[position]):
            name = plan.statement.operands[position].tensor.name
            raise ScheduleError("scope", f"'{intrinsic.name}' does not take '{name}' from a scope.")

    if plan.overwrites:
        return
    scope = plan.writes[-1].scope if plan.writes else MEMORY
    if not intrinsic.update and (scope != MEMORY or intrinsic.statement.addend):
        raise Mismatch(
            intrinsic,
            f"the output '{output}'",
            "the whole sum in one call, since a body overwrites",
            "a sum that takes several steps",
            "give the intrinsic a reset and an update, or let it cover the whole reduction",
        )
    if is_device(scope) and not (plan.starting_phase or plan.starts_by_flag):
        has = [p for p in ("preload", "reset", "update") if getattr(intrinsic, p)]
        raise Mismatch(
            intrinsic,
            f"the output '{output}'",
            f"a reset or a preload that can start the sum in '{scope}'",
            "only an update" if has == ["update"] else f"a {has[0]} that this sum cannot use",
            "give the intrinsic a reset, or a preload and a tensor added to its pattern's sum",
        )
