"""The rules that a schedule must keep. They read the value; nothing is lowered.

Rules about addresses (an intrinsic's strides, a tile's size in a scope) are lowering's to check.
"""

from itertools import groupby, pairwise

from search_space.errors import ScheduleError, suggest
from search_space.intrinsics.scope import is_device
from search_space.ir.expr import MEMORY, REGISTER
from search_space.ir.workload import Statement, Workload
from search_space.plans.intrinsic_rules import check_loops, check_operands
from search_space.plans.plan import Plan
from search_space.plans.spec import TargetSpec
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import OUTPUT, Nest, Place, Prefetch, Schedule, Stage

MAX_UNROLLED = 512
MAX_LOOPS = 64
MAX_BUFFERS = 4096
MAX_STEP = 2**40


def checked_plans(workload: Workload, schedule: Schedule, target: TargetSpec) -> list[Plan]:
    """A plan for each statement of the rewritten workload. Raises `ScheduleError`."""
    workload = rewritten(workload, schedule.rewrites)
    if (found := len(schedule.nests)) != (wanted := len(workload.statements)):
        raise ScheduleError("nests", f"The schedule has {found} nest(s) for {wanted} statement(s).")
    plans = []
    for number, nest in enumerate(schedule.nests):
        _check_place(workload, schedule, number)
        if nest.place != "inline":
            _check_coverage(workload.statements[number], nest)
        plan = Plan(workload, number, nest, target)
        check_loops(plan)
        _check_kinds(plan)
        _check_order(plan)
        _check_stages(plan)
        check_operands(plan)
        plans.append(plan)
    return plans


def _misplaced(name: str, problem: str) -> ScheduleError:
    return ScheduleError("place", f"'{name}' {problem}.")


def _check_place(workload: Workload, schedule: Schedule, number: int) -> None:
    nest, statement = schedule.nests[number], workload.statements[number]
    name, place = statement.output.name, nest.place
    if place == "root":
        return
    if not workload.consumers[number]:
        raise _misplaced(name, "is an output, so it is computed at the root")
    if statement.subscripts:
        raise _misplaced(name, "has a split axis, so it is computed at the root")
    if not isinstance(place, Place):
        if statement.reduction or nest != Nest(place="inline"):
            raise _misplaced(name, "can be inlined only if it has no reduction, loops or stages")
        return
    host = schedule.nests[place.host] if number < place.host < len(schedule.nests) else None
    if not host or host.place != "root":
        raise _misplaced(name, "must be placed in a later statement at the root")
    outer = host.loops[: place.depth]
    if not 0 <= place.depth <= len(host.loops) or any(o.kind == "vectorized" for o in outer):
        raise _misplaced(name, "must be placed at a depth of its host outside any vectorised loop")
    if any(loop.kind == "parallel" or len(loop.axes) > 1 for loop in nest.loops):
        problem = "is placed in another nest, so its loops cannot be parallel or fused"
        raise _misplaced(name, problem)
    readers = list(workload.consumers[number])
    for reader in readers:
        where = schedule.nests[reader].place
        held = isinstance(where, Place) and where.host == place.host and where.depth >= place.depth
        if where == "inline":
            readers += workload.consumers[reader]
        elif reader != place.host and not held:
            other = workload.statements[reader].output.name
            raise _misplaced(other, f"reads '{name}' outside the loop that holds it")


def _check_coverage(statement: Statement, nest: Nest) -> None:
    """Every axis is crossed once, by steps that shrink to 1."""
    if len(nest.loops) > MAX_LOOPS:
        raise ScheduleError("loops", f"A nest has at most {MAX_LOOPS} loops.")
    steps: dict[tuple[int, ...], int] = {}
    for loop in nest.loops:
        if not 1 <= loop.step <= steps.get(loop.axes, MAX_STEP):
            message = f"The loops over axes {list(loop.axes)} need positive steps, largest first."
            raise ScheduleError("loops", message)
        steps[loop.axes] = loop.step
    covered = [axis for group in steps for axis in group]
    needed = {n for n, axis in enumerate(statement.axes) if axis.extent > 1}
    known = set(range(len(statement.axes)))
    if () in steps or len(set(covered)) < len(covered) or not needed <= set(covered) <= known:
        axes = ", ".join(f"{n} ({axis.name})" for n, axis in enumerate(statement.axes))
        message = f"The loops for '{statement.output.name}' must cover each axis once: {axes}."
        raise ScheduleError("loops", message)
    for group, step in steps.items():
        names = ", ".join(statement.axes[n].name for n in group)
        if step != 1:
            raise ScheduleError("loops", f"The innermost loop over {names} must have step 1.")
        if min(group) < len(statement.spatial) <= max(group):
            message = f"Of {names}, only some are reduced; they cannot be fused."
            raise ScheduleError("loops", message)


def _check_kinds(plan: Plan) -> None:
    loops = enumerate(plan.nest.loops)
    parallel = [n for n, loop in loops if loop.kind == "parallel" and not loop.level]
    for n, (sized, loop) in enumerate(zip(plan.loops, plan.nest.loops, strict=True)):
        if loop.level and loop.level not in plan.target.levels:
            hint = f"It has {', '.join(plan.target.levels) or 'none'}."
            raise ScheduleError("level", f"{plan.target.name} has no level '{loop.level}'. {hint}")
        if sized.kind == "parallel" and sized.reduces:
            message = f"'{sized.name}' is reduced, so threads would race to add to one sum."
            raise ScheduleError("parallel reduction", f"{message} Use split_reduction first.")
        if sized.kind == "parallel" and (sized.tail == "peel" or n >= plan.call_depth):
            message = f"The parallel loop '{sized.name}' cannot be peeled or inside an intrinsic."
            raise ScheduleError("parallel", message)
        innermost = n == len(plan.loops) - 1 or n >= plan.call_depth
        if sized.kind == "vectorized" and not (innermost and sized is plan.vector):
            message = f"Only the innermost loop can be vectorised, and '{sized.name}' is not it."
            raise ScheduleError("vectorize", message)
    distinct = len({plan.loops[n].axis for n in parallel}) == len(parallel)
    if parallel and not (distinct and parallel[-1] - parallel[0] < len(parallel)):
        raise ScheduleError("parallel", "Parallel loops must be adjacent, over different axes.")
    if (copies := plan.unrolled) > MAX_UNROLLED:
        message = f"Unrolling makes {copies} copies of the body; the limit is {MAX_UNROLLED}."
        raise ScheduleError("unrolled too far", message)


def _check_order(plan: Plan) -> None:
    """A float sum that feeds an integer adds its terms as written, so that all targets agree."""
    if plan.number not in plan.workload.ordered_sums:
        return
    loops = zip(plan.nest.loops, plan.loops, strict=True)
    groups = [loop.axes for loop, sized in loops if sized.reduces and sized.count > 1]
    axes = [n for group, _ in groupby(groups) for n in group if plan.statement.axes[n].extent > 1]
    reordered = plan.nest.preload and not plan.statement.adds_to_old_value
    if axes != sorted(set(axes)) or plan.partial_lanes() or reordered:
        message = f"The float sum for '{plan.statement.output.name}' feeds an integer, so its"
        message += " loops keep their order and are not vectorised."
        raise ScheduleError("sum order", message)


def _check_prefetch(plan: Plan, wanted: Prefetch) -> None:
    reads = plan.statement.term_reads
    if not OUTPUT <= wanted.operand < len(reads):
        legal = f"an operand from 0 to {len(reads) - 1}, or of {OUTPUT}"
        names = ", ".join(access.tensor.name for access in (*reads, plan.statement.write))
        raise ScheduleError("prefetch", f"A prefetch is of {legal}: {names}.")
    if wanted.depth is None:
        return
    stages = (read.stages[-1:] for read in plan.nest.reads if read.operand == wanted.operand)
    in_order = [s for s in next(stages, ()) if s.form == "packed" and not s.layout]
    if not any(s.scope == MEMORY and s.depth <= wanted.depth < plan.body_depth for s in in_order):
        message = "A prefetch's depth is that of a serial loop inside its operand's last stage,"
        raise ScheduleError("prefetch", f"{message} which is packed in memory with no layout.")


def _check_stages(plan: Plan) -> None:
    statement, nest = plan.statement, plan.nest
    if nest.preload and not statement.addend:
        message = f"Nothing is added to a sum for '{statement.output.name}', so none can start it."
        raise ScheduleError("preload", message)
    available = len(statement.operands) if nest.preload else len(statement.term_reads)
    staged = [read.operand for read in nest.reads]
    if len(set(staged)) < len(staged) or not set(staged) <= set(range(available)):
        message = f"Each of operands 0 to {available - 1} is staged at most once."
        raise ScheduleError("stage", message)
    for read in nest.reads:
        name = statement.operands[read.operand].tensor.name
        _check_chain(plan, name, read.stages)
        if read.operand >= len(statement.term_reads) and read.stages:
            _check_addend(plan, name, read.stages[-1])
        if any(stage.scope == REGISTER for stage in read.stages):
            message = f"'{name}' cannot be staged in registers: it is loaded as it is used."
            raise ScheduleError("stage", message)
    for each in nest.prefetches:
        _check_prefetch(plan, each)
    _check_chain(plan, statement.output.name, nest.writes)
    _check_chain(plan, statement.output.name, plan.writes)
    for stage in plan.writes:
        if stage.scope == REGISTER:
            _check_registers(plan, stage)


def _check_addend(plan: Plan, name: str, stage: Stage) -> None:
    start = plan.writes[-1] if plan.writes else Stage(plan.reduction_depth)
    if stage.depth > start.depth or (stage.form, start.form) == ("packed", "region"):
        message = f"'{name}' starts the sum, so it is staged outside the accumulator"
        raise ScheduleError("stage", f"{message}, and is packed only if that is.")


def _check_chain(plan: Plan, name: str, stages: tuple[Stage, ...]) -> None:
    target = plan.target
    deepest = min(plan.call_depth, len(plan.loops) - 1) if plan.vector else plan.call_depth
    for stage in stages:
        problem, overlaps = None, stage.scope in target.buffered_scopes
        threaded = any(loop.kind == "parallel" for loop in plan.loops[: stage.depth])
        if stage.scope not in target.scopes:
            hint = suggest(stage.scope, target.scopes, "Use memory, register, or a Scope itself.")
            problem = f"is in the unknown scope '{stage.scope}'. {hint}"
        elif not 0 <= stage.depth <= deepest:
            problem = f"needs a depth from 0 to {deepest}, outside vectors and intrinsics."
        elif stage.copy.lanes not in (1, 2, 4, 8, 16, 32, 64):
            problem = f"is copied by a power of two of lanes, up to 64, not by {stage.copy.lanes}."
        elif stage.copy.intrinsic not in (None, *target.copies):
            problem = f"asks for '{stage.copy.intrinsic}', a copy that {target.name} does not have."
            problem += f" It has {', '.join(target.copies) or 'none'}."
        elif not 1 <= stage.buffers <= (MAX_BUFFERS if overlaps else 1):
            memories = "an array's or a GPU's shared memory"
            problem = f"has one buffer, or up to {MAX_BUFFERS} in {memories}."
        elif stage.copy.parallel and (plan.nest.place != "root" or threaded):
            problem = "cannot be copied in parallel from inside another parallel loop or nest."
        if problem:
            raise ScheduleError("stage", f"A stage of '{name}' {problem}")
    for outer, inner in pairwise(stages):
        if is_device(outer.scope) and not is_device(inner.scope):
            message = f"'{name}' cannot be staged in '{inner.scope}' inside '{outer.scope}'."
            raise ScheduleError("stage", message)
        if inner.depth < outer.depth or (outer.form, inner.form) == ("packed", "region"):
            message = f"The stages of '{name}' go outermost first, regions before packed tiles."
            raise ScheduleError("stage", message)


def _check_registers(plan: Plan, stage: Stage) -> None:
    name = plan.statement.output.name
    shared = any(loop.kind == "parallel" for loop in plan.loops[stage.depth :])
    if stage is not plan.writes[-1] or stage.form != "packed" or stage.layout or shared:
        message = f"The register tile of '{name}' is packed, the last stage, and one thread's own."
        raise ScheduleError("stage", message)
    capacity = plan.target.registers
    if (needed := plan.registers(stage.depth)) > capacity:
        message = f"The tile of '{name}' needs {needed} registers, and there are {capacity}."
        raise ScheduleError("too few registers", message)
