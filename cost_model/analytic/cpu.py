"""A schedule as numbers: ratios to the hardware, so that one workload's trials teach another."""

import math
from collections.abc import Sequence

from cost_model.analytic.estimate import PRICES, Estimate, estimate
from search_space.plans.plan import Plan
from search_space.schedule.schedule import OUTPUT, Place

VERSION = 10
"""Raise it when the features or the estimate change. Stored rows are then worked out afresh."""

_OPERAND = ("stage", "constant", "tile_over_l1", "times_fetched", "run_bytes", "gap_alignment")
NAMES = (
    "log_cycles",
    *(f"share_of_{name}" for name in PRICES),
    *("main_nest_share", "placed_nests", "cycles_over_peak", "threads_used", "log_peak_cycles"),
    *("tasks_per_thread", "terms_per_instruction", "partial_sums", "registers_used"),
    *("tile_vectors", "tile_rows", "unrolled_terms", "inner_loop_length", "reduction_blocks"),
    *("reduction_block_length", "ragged_loops", "columns_inside", "inner_tile_loop_length"),
    *("columns_outermost", "write_stages", "tile_over_l1", "panel_over_l2", "thread_data_over_l2"),
    *("prefetch_distance", "tile_prefetched", "output_prefetched"),
    *(f"{role}_{name}" for role in ("vector_operand", "broadcast_operand") for name in _OPERAND),
)


def features(plans: Sequence[Plan]) -> tuple[float, ...]:
    """One for each of `NAMES`. After the estimate and its parts, they are of the costliest nest."""
    costs: dict[int, Estimate] = {}
    for plan in reversed(plans):
        place = plan.nest.place
        if place != "inline" and plan.statement.output not in plan.workload.constants:
            host = costs.get(place.host) if isinstance(place, Place) else None
            costs[plan.number] = estimate(plan, host)
    parts = dict.fromkeys(PRICES, 0.0)
    for cost in costs.values():
        for name, count in cost.counts.items():
            parts[name] += PRICES[name] * count
    cycles = sum(parts.values())
    longest, main = max((cost.cycles, number) for number, cost in costs.items())
    return (
        math.log(cycles),
        *(part / cycles for part in parts.values()),
        longest / cycles,
        sum(isinstance(plan.nest.place, Place) for plan in plans),
        longest / costs[main].ideal,
        *_describe(plans[main], costs[main]),
    )


def _describe(plan: Plan, cost: Estimate) -> list[float]:
    traffic, target, loops = cost.traffic, plan.target, plan.loops
    vector = plan.vector_axis
    core = plan.writes[-1].depth if plan.writes else 0
    unrolled = [loop for loop in loops if loop.kind == "unrolled"]
    outer = [loop for loop in loops[:core] if not loop.reduces]
    values = [
        traffic.threads / target.threads,
        math.log(cost.ideal),
        math.prod(loop.count for loop in loops if loop.kind == "parallel") / target.threads,
        plan.intrinsic.statement.points / plan.lanes if plan.intrinsic else 0,
        plan.partial_lanes() / plan.lanes,
        plan.registers(core) / target.registers if plan.writes else 0,
        math.prod(loop.count for loop in unrolled if loop.axis is vector),
        math.prod(p.count for p in unrolled if p.axis is not vector and not p.reduces),
        math.prod(loop.count for loop in unrolled if loop.reduces),
        loops[plan.body_depth - 1].count if plan.body_depth else 1,
        math.prod(loop.count for loop in loops[:core] if loop.reduces),
        math.prod(loop.count for loop in loops[core:] if loop.reduces),
        sum(loop.ragged for loop in loops if loop.tail == "peel"),
        bool(outer) and outer[-1].axis is vector,
        outer[-1].count if outer else 1,
        bool(loops) and loops[0].axis is vector,
        len(plan.writes),
        traffic.occupied(core) / target.caches[0],
        traffic.occupied(max(0, core - 1)) / target.caches[1],
        traffic.occupied(0) / target.caches[1],
        max((each.ahead for each in plan.nest.prefetches), default=0),
        any(each.depth is not None for each in plan.nest.prefetches),
        any(each.operand == OUTPUT for each in plan.nest.prefetches),
    ]
    operands = range(len(traffic.accesses) - 1)
    reads = sorted(operands, key=lambda n: vector not in traffic.accesses[n].strides)
    for n in (reads[0], reads[-1]) if reads else ():
        access, stage = traffic.accesses[n], traffic.stages[n]
        depth = stage.depth if stage else core
        run, gap = access.run(traffic.tiles[depth])
        values += [
            0 if not stage else 1 if depth else 2,
            plan.statement.operands[n].tensor in plan.workload.constants,
            access.elements(traffic.tiles[depth]) * access.size / target.caches[0],
            traffic.moved(access, depth) / traffic.moved(access, 0),
            run,
            gap & -gap,
        ]
    padding = [] if reads else [0.0] * (2 * len(_OPERAND))
    return [*map(float, values), *padding]
