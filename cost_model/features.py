"""A schedule as numbers: ratios to the hardware, so that one workload's trials teach another."""

import math
from collections.abc import Sequence

from cost_model.estimate import Estimate, estimate
from search_space.plan import Plan

VERSION = 1
"""Raise it when the features or the estimate change. Stored rows are then worked out afresh."""

Features = tuple[float, ...]


def features(plans: Sequence[Plan]) -> Features:
    """The first is the logarithm of the estimated cycles. The rest describe the costliest nest."""
    timed = [
        (plan, estimate(plan))
        for plan in plans
        if plan.nest.place != "inline" and plan.statement.output not in plan.workload.constants
    ]
    hosts = {plan.number: cost for plan, cost in timed}
    cycles = []
    for plan, cost in timed:
        host = hosts.get(getattr(plan.nest.place, "host", -1))
        # A placed nest runs on its host's threads, on data that is still in the cache.
        cycles.append((cost.arithmetic + cost.results) / host.speedup if host else cost.cycles)
    plan, cost = timed[cycles.index(max(cycles))]
    placed = sum(plan.nest.place != "root" for plan in plans)
    return (math.log(sum(cycles)), max(cycles) / sum(cycles), placed, *_describe(plan, cost))


def _describe(plan: Plan, cost: Estimate) -> list[float]:
    traffic, target, pieces = cost.traffic, plan.target, plan.pieces
    vector = plan.vector and plan.vector.axis
    core = plan.writes[-1].depth if plan.writes else 0
    unrolled = [piece for piece in pieces if piece.kind == "unrolled"]
    serial = [piece for piece in pieces if piece.kind == "serial"]
    outer = [piece for piece in pieces[:core] if not piece.reduces]
    values = [
        cost.cycles * target.threads / cost.ideal,
        *(part / cost.ideal for part in (cost.arithmetic, cost.results, cost.copies, *cost.memory)),
        cost.speedup / target.threads,
        cost.regions,
        math.log(cost.ideal),
        math.prod(piece.count for piece in pieces if piece.kind == "parallel") / target.threads,
        bool(plan.intrinsic),
        plan.partial_lanes() / plan.lanes,
        plan.registers(core) / target.registers if plan.writes else 0,
        math.prod(piece.count for piece in unrolled if piece.axis is vector),
        math.prod(
            piece.count for piece in unrolled if piece.axis is not vector and not piece.reduces
        ),
        math.prod(piece.count for piece in unrolled if piece.reduces),
        serial[-1].count if serial else 1,
        math.prod(piece.count for piece in pieces[:core] if piece.reduces),
        math.prod(piece.count for piece in pieces[core:] if piece.reduces),
        sum(piece.ragged for piece in pieces if piece.tail == "peel"),
        bool(outer) and outer[-1].axis is vector,
        outer[-1].count if outer else 1,
        bool(pieces) and pieces[0].axis is vector,
        len(plan.writes),
        traffic.occupied(core) / target.caches[0],
        traffic.occupied(max(0, core - 1)) / target.caches[1],
        traffic.occupied(0) / target.caches[1],
    ]
    # The operand along the lanes, then the one that is broadcast.
    reads = sorted(
        range(len(traffic.accesses) - 1), key=lambda n: vector not in traffic.accesses[n].strides
    )
    for n in (reads[0], reads[-1]) if reads else ():
        access, staged_at = traffic.accesses[n], traffic.staged_at[n]
        depth = core if staged_at == math.inf else int(staged_at)
        run, gap = access.run(traffic.tiles[depth])
        whole = access.elements(traffic.tiles[0]) * access.size
        values += [
            0 if staged_at == math.inf else 1 if depth else 2,
            plan.statement.operands[n].tensor in plan.workload.constants,
            access.elements(traffic.tiles[depth]) * access.size / target.caches[0],
            traffic.moved(access, depth) / whole,
            run,
            gap & -gap,
        ]
    return [float(value) for value in values] + [0.0] * (0 if reads else 12)
