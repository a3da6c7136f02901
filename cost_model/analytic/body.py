"""What a nest's straight-line body costs, for each size that its tile can have."""

import itertools
import math
from collections import defaultdict
from functools import lru_cache

from cost_model.analytic.traffic import PAGE, Traffic
from search_space.ir.expr import REGISTER, TRANSCENDENTAL, Call, Cast, Expr, walk
from search_space.ir.index import Var
from search_space.plans.plan import Plan

_LOADS_PER_CYCLE = 2
_ISSUE_WIDTH = 5
_LATENCY = 4
_WAYS = 8
_CALL = 30
_WEIGHTS = {"/": 7, "sqrt": 8, "maximum": 2, "minimum": 2, **dict.fromkeys(TRANSCENDENTAL, 20)}

Counts = defaultdict[str, float]


@lru_cache(maxsize=1024)
def operations(value: Expr) -> float:
    """Vector instructions that one evaluation takes, loads aside."""
    nodes = list(walk(value))
    calls = sum(_WEIGHTS.get(node.op, 1) for node in nodes if isinstance(node, Call))
    return calls + sum(isinstance(node, Cast) for node in nodes)


def count_body(plan: Plan, traffic: Traffic, counts: Counts) -> None:
    """Adds one thread's part of the innermost work to `counts`."""
    if plan.intrinsic and not plan.intrinsic.built_in:
        counts["arithmetic"] += _call_cycles(plan, traffic)
        return
    depth, vector = plan.body_depth, plan.vector_axis
    units = {loop.axis: loop.tile for loop in plan.loops[plan.call_depth :]}
    units |= {vector: plan.lanes} if vector else {}
    inside = list(dict.fromkeys(loop.axis for loop in plan.loops[depth:]))
    repeats = math.prod(n for axis, n in traffic.whole.items() if axis not in inside)
    for sizes in itertools.product(*(_sizes(plan, axis).items() for axis in inside)):
        steps = dict.fromkeys(traffic.whole, 1)
        for axis, (size, _) in zip(inside, sizes, strict=True):
            steps[axis] = -(-size // units.get(axis, 1))
        passes = repeats * math.prod(often for _, often in sizes) / traffic.threads
        _count_pass(plan, traffic, steps, passes, counts)
    counts["passes"] += traffic.trips[depth]
    counts["loop_entries"] += traffic.trips[max(0, depth - 1)]


def _sizes(plan: Plan, axis: Var) -> dict[int, int]:
    """How often the body covers each extent of `axis`."""
    sizes = {axis.extent: 1}
    for loop in plan.loops[: plan.body_depth]:
        if loop.axis is axis:
            cut: dict[int, int] = {}
            for size, often in sizes.items():
                whole, rest = divmod(size, loop.step)
                cut[loop.step] = cut.get(loop.step, 0) + whole * often
                cut[rest] = cut.get(rest, 0) + often
            sizes = {size: often for size, often in cut.items() if size and often}
    return sizes


def _count_pass(
    plan: Plan, traffic: Traffic, steps: dict[Var, int], passes: float, counts: Counts
) -> None:
    """A pass is bound by arithmetic, loads, issue or latency."""
    statement, vector = plan.statement, plan.vector_axis
    terms, loads, unaligned, shuffles = math.prod(steps.values()), 0.0, 0.0, 0.0
    *reads, output = traffic.accesses
    # Steps of a sum that enclose the whole tile share no loads.
    unrolled = plan.loops[plan.body_depth :]
    apart = {loop.axis: 1 for loop in itertools.takewhile(lambda p: p.reduces, unrolled)}
    for n, (access, stage) in enumerate(zip(reads, traffic.stages, strict=False)):
        packed = stage and stage.form == "packed"
        along = vector in access.strides
        count = access.loads(steps | apart, vector) * math.prod(
            steps[axis] for axis in apart if axis in access.strides
        )
        if along and vector and not packed:
            stride = access.weight(vector) if stage and stage.layout else access.strides[vector]
            unaligned += count
            if stride != 1:
                each = 2 if stride == 2 else plan.lanes
                shuffles, count = shuffles + count * each, count * each
        if statement.term_reads[n].dtype.size < 4 and plan.call_depth + 1 >= len(plan.loops):
            shuffles += count * (2 if along else 3)  # Each load is widened.
        if not stage:
            shuffles += 3 * count if statement.term_reads[n].fill else 0
            crowding = (
                steps[a] for a, s in access.strides.items() if s and s * access.size % PAGE == 0
            )
            rows = math.prod(crowding) if not along else 0
            counts["crowded_loads"] += passes * count if rows + 2 > _WAYS else 0
        loads += count
    sums = math.prod(steps[axis] for axis in output.strides)
    if plan.partial_lanes() and vector:
        sums *= steps[vector]
    stores = 0
    if not (plan.writes and plan.writes[-1].scope == REGISTER):
        stores = sums * (1 if not vector or output.strides.get(vector) == 1 else plan.lanes)
    each_term = 1 if plan.intrinsic else operations(statement.term) + bool(statement.reduction)
    arithmetic = terms * each_term + shuffles
    bounds = (
        arithmetic / plan.target.vector_operations_per_cycle,
        (loads + unaligned / 2) / _LOADS_PER_CYCLE,
        (arithmetic + loads + stores + 3) / _ISSUE_WIDTH,
        stores,
        _LATENCY * terms / sums if statement.reduction else 0,
    )
    counts["arithmetic"] += passes * max(bounds)
    # A bound that is nearly reached costs something too.
    counts["near_bounds"] += passes * (sum(b**6 for b in bounds) ** (1 / 6) - max(bounds))
    counts["shuffles"] += passes * shuffles
    counts["unaligned_loads"] += passes * unaligned
    counts["loads"] += passes * loads
    counts["long_bodies"] += passes * terms * terms / 100


def _call_cycles(plan: Plan, traffic: Traffic) -> float:
    """A user's intrinsic is taken to run at a vector a cycle, padding included, plus its call."""
    assert plan.intrinsic and plan.nest.intrinsic
    tiles, points = traffic.tiles[plan.call_depth], 1.0
    for role, group in zip(plan.intrinsic.statement.axes, plan.nest.intrinsic.axes, strict=True):
        if group:
            bounded = role in plan.intrinsic.sizes
            points *= tiles[plan.fusion.variables[group]] if bounded else role.extent
    in_registers = plan.intrinsic.lane_axis and plan.writes
    overhead = _LATENCY / plan.registers(plan.writes[-1].depth) if in_registers else _CALL
    return traffic.trips[plan.call_depth] * (points / plan.lanes + overhead)
