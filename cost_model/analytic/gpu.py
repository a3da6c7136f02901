"""The analytic estimate of a schedule on a GPU, and its features.

Its rates are a multiprocessor's nominal ones for each cycle, and only order the first trials.
"""

import math
from collections.abc import Sequence

from search_space.intrinsics.fragment import LANES
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.plans.plan import Plan
from search_space.targets.cuda.description import BLOCK, REGISTER_FILE, WARP, Gpu, gpu_in
from search_space.targets.cuda.rules import bound, registers, shared_bytes
from search_space.targets.cuda.shared_tile import shared_operand
from search_space.templates.groups import contiguous_run

VERSION = 2001
_OPERAND = ("store_conflicts", "load_conflicts", "by_matrices", "width")
NAMES = (
    *("log_cycles", "main_kernel_share", "waves", "resident_warps", "warps", "registers", "steps"),
    *("arithmetic_share", "shared_share", "fetch_share", "padding", "buffers", "grouped"),
    *("warp_rows", "warp_columns", "step_depth"),
    *(f"{operand}_{name}" for operand in "ab" for name in _OPERAND),
)
_TENSOR_CORE_RATE, _LANE_RATE = 2048, 256
"""Multiply-adds a cycle, times the bytes of an element."""
_SHARED_BYTES, _L2_BYTES, _DRAM_BYTES = 128, 32, 12
_LATENCY, _LAUNCH, _BARRIER = 500, 4000, 40
_HIDING_WARPS, _MOST_WARPS, _MOST_BLOCKS = 8, 48, 16


def features(plans: Sequence[Plan]) -> tuple[float, ...]:
    """One for each of `NAMES`: the estimate, and then those of the costliest kernel."""
    gpu = gpu_in(plans[0].target)
    roots = (plan for plan in plans if plan.nest.place == "root")
    rows = [_kernel(p, gpu) for p in roots if p.statement.output not in p.workload.constants]
    cycles, (longest, *rest) = sum(_LAUNCH + row[0] for row in rows), max(rows)
    described = (math.log(cycles), longest / cycles, *map(float, rest))
    return described + (0.0,) * (len(NAMES) - len(described))


def _kernel(plan: Plan, gpu: Gpu) -> list[float]:
    warps, needed, blocks = bound(plan, WARP), registers(plan), bound(plan, BLOCK)
    room = REGISTER_FILE // (needed * warps * LANES), gpu.shared_bytes // max(1, shared_bytes(plan))
    each = -(-blocks // gpu.multiprocessors)
    resident = max(1, min(*room, _MOST_WARPS // warps, _MOST_BLOCKS, each))
    statement, waves = plan.statement, each / resident
    tensors = {access.tensor for access in (*statement.reads, statement.write)}
    streaming = sum(tensor.nbytes for tensor in tensors) / (_DRAM_BYTES * gpu.multiprocessors)
    if plan.intrinsic:
        cycles, steps, described = _product(plan, warps, resident)
        cycles = cycles * each + _LATENCY * math.ceil(waves)
    else:
        steps = math.prod(loop.count for loop in plan.loops if not loop.level)
        busy, waiting = each * warps * 2 * len(statement.reads), math.ceil(waves) * _LATENCY / 4
        cycles, described = steps * max(busy, waiting), []
    cycles = math.hypot(cycles, streaming)
    return [cycles, waves, resident * warps, warps, needed, steps, *described]


def _uses_tensor_cores(intrinsic: Intrinsic) -> bool:
    """Whether a warp holds each element of a factor once. Lanes that work alone need copies."""
    factor = intrinsic.accesses[0].tensor
    fragment = intrinsic.operands[factor.name].fragment
    return fragment is not None and fragment.slots * LANES == math.prod(factor.shape)


def _product(plan: Plan, warps: int, resident: int) -> tuple[float, int, list[float]]:
    """One block's share of a multiprocessor's cycles, its steps, and its features."""
    intrinsic, binding = plan.intrinsic, plan.nest.intrinsic
    assert intrinsic and binding
    operands = [shared_operand(plan, operand) for operand in binding.operands]
    (rows, depth), (columns, _) = (each.tile.shape for each in operands)
    stage, size = operands[0].shared, operands[0].tile.size
    steps = math.prod(p.count for p in plan.loops[: stage.depth] if not p.level)
    rate = (_TENSOR_CORE_RATE if _uses_tensor_cores(intrinsic) else _LANE_RATE) / size
    arithmetic = rows * columns * depth / rate
    sharing = [
        math.prod(p.count for p in plan.loops if p.level == WARP and p.axis is each.loops[0].axis)
        for each in operands
    ]
    shared, fetch, described = 0.0, 0.0, list[float]()
    for role, (operand, each) in enumerate(zip(binding.operands, operands, strict=True)):
        group = binding.axes[2 if each.tile.along else role]
        run, alignment = contiguous_run(plan.statement, plan.statement.operands[operand], group)
        width = math.gcd(each.tile.run * size, run * size, alignment)
        read = 16 if each.reading.by_matrices else len(each.reading.runs[0]) * size
        tile, conflicts = math.prod(each.tile.shape) * size, each.conflicts
        shared += tile * sharing[1 - role] * conflicts.loads * max(1, 8 / read) / _SHARED_BYTES
        shared += tile * conflicts.stores * max(1, 16 / width) / _SHARED_BYTES
        has_short_rows = each.tile.shape[each.tile.along] * size < 128
        fetch += tile / _L2_BYTES * (1.3 if has_short_rows else 1) * max(1, 8 / width)
        described += [conflicts.stores, conflicts.loads, each.reading.by_matrices, width]
    step = (arithmetic**3 + shared**3 + fetch**3) ** (1 / 3) + _BARRIER / resident
    step *= max(1, _HIDING_WARPS / (resident * warps)) ** 0.5
    step = max(step, _LATENCY / resident / max(0.7, stage.buffers - 1))
    if stage.buffers == 1:
        step += _LATENCY / resident
    padding = bound(plan, BLOCK) * rows * columns * depth * steps / plan.statement.points
    grouped = sum(p.level == BLOCK and p.axis is operands[0].loops[0].axis for p in plan.loops) > 1
    shares = arithmetic / step, shared / step, fetch / step, padding, stage.buffers, grouped
    sides = rows / sharing[0], columns / sharing[1], depth * size
    return step * steps + rows * columns / 16, steps, [*shares, *sides, *described]
