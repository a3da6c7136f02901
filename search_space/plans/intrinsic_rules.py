"""What a nest must be like to hand its innermost loops to an intrinsic."""

from search_space.errors import ScheduleError, suggest
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import paired, prove
from search_space.intrinsics.mismatch import Mismatch, fused_into_integers
from search_space.intrinsics.scope import is_device
from search_space.ir.expr import MEMORY, REGISTER
from search_space.plans.plan import Plan, SizedLoop
from search_space.schedule.schedule import OUTPUT


def check_loops(plan: Plan) -> None:
    """Checks that the innermost loops have the axes, extents and kinds of the intrinsic's."""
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
    loops = [(loop.axes, sized) for loop, sized in zip(plan.nest.loops, plan.loops, strict=True)]
    inner, last = dict(loops[max(0, plan.call_depth) :]), dict(loops)
    if set(inner) != {group for _, group in roles}:
        names = [last[group].name if group in last else str(list(group)) for _, group in roles]
        raise not_innermost(intrinsic, names, plan.loops)
    for role, group in roles:
        sized = inner[group]
        shorter = intrinsic.may_be_short(role)
        if sized.tile > role.extent or (sized.tile < role.extent and not shorter):
            limits = (f"up to {r.extent}" if r in intrinsic.sizes else r.extent for r, _ in roles)
            wanted = f"extents {' x '.join(map(str, limits))}"
            found = f"extents {' x '.join(str(inner[g].tile) for _, g in roles)}"
            subject = f"the loops {', '.join(inner[g].name for _, g in roles)}"
            padded = ", with tail='pad'" if not shorter and sized.axis.extent % role.extent else ""
            fix = f"split '{sized.axis.name}' by {role.extent}{padded}"
            raise Mismatch(intrinsic, subject, wanted, found, fix, kind="extents")
        if sized.kind != ("vectorized" if role is lane else "serial"):
            message = f"Of the loops in '{intrinsic.name}', just the one along lanes is vectorised."
            raise ScheduleError("binding", f"{message} The others are serial.")


def not_innermost(intrinsic: Intrinsic, names: list[str], loops: list[SizedLoop]) -> Mismatch:
    """The error for loops that an intrinsic cannot take because others lie inside them."""
    subject, fix = f"the loops {', '.join(names)}", "reorder so that they come last"
    found = f"the order {', '.join(loop.name for loop in loops)}"
    return Mismatch(intrinsic, subject, "those loops innermost", found, fix)


def check_operands(plan: Plan) -> None:
    """Checks that each operand is in its scope, and that the sum can be started and continued."""
    intrinsic, binding, nest = plan.intrinsic, plan.nest.intrinsic, plan.nest
    if not (intrinsic and binding):
        return
    threaded = any(loop.kind == "parallel" and not loop.level for loop in nest.loops)
    if intrinsic.is_exclusive and (threaded or nest.place != "root"):
        found, fix = "a parallel loop or a placed nest", "keep the nest serial and at the root"
        fix += "" if intrinsic.scopes else ", or declare thread_safe=True"
        raise Mismatch(intrinsic, "the loops", "one thread", found, fix)
    if plan.takes_addend and not nest.preload:
        message = f"'{intrinsic.name}' takes the addend, so preload must be set."
        raise ScheduleError("preload", message)

    chains = {read.operand: read.stages for read in nest.reads} | {OUTPUT: plan.writes}
    positions = (*binding.operands, OUTPUT)
    pairs = paired(plan.statement, intrinsic, binding.operands)
    for position, (formal, actual) in zip(positions, pairs, strict=True):
        name, needed = actual.tensor.name, intrinsic.needs(formal.tensor).scope_name
        found = stages[-1].scope if (stages := chains.get(position)) else MEMORY
        if found != needed and (found, needed, position == OUTPUT) != (MEMORY, REGISTER, False):
            argument = needed if is_device(needed) else repr(needed)
            fix = f"add stage('{name}', at=LOOP, scope={argument})"
            fix = fix if found == MEMORY else f"stage '{name}' in '{needed}' instead"
            subject = f"the {'output' if position == OUTPUT else 'operand'} '{name}'"
            raise Mismatch(intrinsic, subject, f"scope '{needed}'", f"scope '{found}'", fix)
    for position in chains.keys() - set(positions):
        if any(is_device(stage.scope) for stage in chains[position]):
            name = plan.statement.operands[position].tensor.name
            raise ScheduleError("scope", f"'{intrinsic.name}' does not take '{name}' from a scope.")

    if plan.overwrites:
        return
    scope = plan.writes[-1].scope if plan.writes else MEMORY
    subject = f"the output '{plan.statement.output.name}'"
    if not intrinsic.update and (scope != MEMORY or intrinsic.statement.addend):
        wanted = "the whole sum in one call, since a body overwrites"
        fix = "give the intrinsic a reset and an update, or let it cover the whole reduction"
        raise Mismatch(intrinsic, subject, wanted, "a sum that takes several steps", fix)
    if is_device(scope) and not (plan.starting_phase or plan.starts_by_flag):
        has = [p for p in ("preload", "reset", "update") if getattr(intrinsic, p)]
        wanted = f"a reset or a preload that can start the sum in '{scope}'"
        found = "only an update" if has == ["update"] else f"a {has[0]} that this sum cannot use"
        fix = "give the intrinsic a reset, or a preload and a tensor added to its pattern's sum"
        raise Mismatch(intrinsic, subject, wanted, found, fix)
