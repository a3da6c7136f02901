"""What a nest must be like to run on a GPU. A draft need keep them only once it is finished."""

import math

from search_space.errors import ScheduleError
from search_space.intrinsics.fragment import FRAGMENT, LANES, SHARED
from search_space.ir.expr import REGISTER
from search_space.plans.plan import Plan
from search_space.schedule.schedule import OUTPUT
from search_space.targets.cuda.description import BLOCK, LANE, MAX_REGISTERS, REGISTER_FILE, WARP
from search_space.targets.cuda.shared_tile import shared_operand

_MOST_OF_A_LEVEL = {BLOCK: 2**31 - 1, WARP: 32, LANE: LANES}
_SPARE_REGISTERS = 40
"""For addresses and counters."""


def bound(plan: Plan, level: str) -> int:
    """How many blocks, warps or lanes the loops that are bound to `level` take."""
    return math.prod(loop.count for loop in plan.loops if loop.level == level)


def registers(plan: Plan) -> int:
    """About how many registers each thread needs."""
    intrinsic, binding = plan.intrinsic, plan.nest.intrinsic
    if not (intrinsic and binding):
        return _SPARE_REGISTERS
    stages = {read.operand: read.stages[-1] for read in plan.nest.reads} | {OUTPUT: plan.writes[-1]}
    words = 0
    for operand, formal in zip((*binding.operands, OUTPUT), intrinsic.accesses, strict=True):
        access = plan.statement.write if operand == OUTPUT else plan.statement.operands[operand]
        inner = plan.inner(stages[operand].depth, access)
        tiles = math.prod(
            p.count for p in inner if p in plan.loops[: plan.call_depth] and not p.level
        )
        fragment = intrinsic.needs(formal.tensor).fragment
        words += tiles * (fragment.slots if fragment else 0) * formal.dtype.size // 4
    return words + _SPARE_REGISTERS


def shared_bytes(plan: Plan) -> int:
    operands = (shared_operand(plan, read.operand) for read in plan.nest.reads if plan.intrinsic)
    return sum(each.shared.buffers * each.tile.nbytes for each in operands)


def check_gpu_nest(plan: Plan) -> None:
    """Raises `ScheduleError` for the first rule that the nest breaks."""

    def require(condition: object, reason: str, message: str) -> None:
        if not condition:
            raise ScheduleError(reason, message)

    nest, name = plan.nest, plan.statement.output.name
    require(
        nest.place in ("root", "inline"), "place", f"On a GPU, '{name}' is a kernel, or inlined."
    )
    for loop in plan.loops:
        is_plain = loop.kind in ("serial", "unrolled")
        message = f"On a GPU, '{loop.name}' is serial, unrolled, or bound to a block, warp or lane."
        require(is_plain != bool(loop.level) and loop.kind != "vectorized", "level", message)
        message = f"On a GPU, each loop's step divides the one outside it, unlike '{loop.name}'."
        message += " Split by a divisor, or with tail='pad'."
        is_outermost = loop is next(p for p in plan.loops if p.axis is loop.axis)
        require(is_outermost or loop.tile % loop.step == 0, "loops", message)
    for level, most in _MOST_OF_A_LEVEL.items():
        count = bound(plan, level)
        message = f"The loops bound to '{level}' take {count}, and the limit is {most}."
        require(count <= most, f"too many {level}s", message)
    require(not nest.prefetches, "prefetch", "A GPU's kernels take no prefetches.")
    if not plan.intrinsic:
        inside = plan.loops[plan.reduction_depth :] if plan.statement.reduction else []
        for loop in inside:
            message = f"'{loop.name}' is bound, so reorder it outside the loops of the reduction."
            require(not loop.level, "level", message)
        in_registers = not nest.reads and all(stage.scope == REGISTER for stage in plan.writes)
        message = "With no intrinsic, a GPU stages only a thread's sums, outside their loops:"
        require(in_registers, "stage", f"{message} stage('{name}', at=LOOP, scope='register').")
        return

    require(bound(plan, LANE) == 1, "level", "An intrinsic takes all of a warp's lanes.")
    require(not nest.preload, "preload", "On a GPU, an intrinsic's sums start from zero.")
    chains = [[stage.scope for stage in read.stages] for read in nest.reads]
    message = f"Each factor is staged in '{SHARED}' and then '{FRAGMENT}'; and the sums in"
    message += f" '{FRAGMENT}', outside the loops of the reduction."
    require(chains == [[SHARED, FRAGMENT]] * 2 and len(plan.writes) == 1, "stage", message)
    [(depth, _), *others] = {(read.stages[0].depth, read.stages[0].buffers) for read in nest.reads}
    outside, inside = plan.loops[:depth], plan.loops[depth : plan.call_depth]
    message = "Both factors come into shared memory at one serial loop, with as many buffers,"
    require(
        not others
        and depth > plan.writes[0].depth
        and outside[-1].kind == "serial"
        and all(loop.level != WARP for loop in outside)
        and all(loop.level != BLOCK for loop in inside),
        "stage",
        f"{message} inside the blocks and the sums' stage, and outside the warps.",
    )
    taken = {loop.axis for loop in plan.loops[plan.call_depth :]}
    message = "Inside a stage in shared memory, all loops are over the intrinsic's axes."
    require(all(loop.axis in taken for loop in inside), "stage", message)
    threads, needed = bound(plan, WARP) * LANES, registers(plan)
    most = min(MAX_REGISTERS, REGISTER_FILE // threads)
    require(
        needed <= most, "too few registers", f"A thread needs {needed} registers, and has {most}."
    )
    needed, most = shared_bytes(plan), plan.target.scopes[SHARED].capacity or 0
    message = f"The stages take {needed} bytes of shared memory, and there are {most}."
    require(needed <= most, "too much shared memory", message)
