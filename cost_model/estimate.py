"""An analytic estimate of a nest's cycles, by cause, with the constants of a recent x86 core."""

import math
from dataclasses import dataclass
from functools import lru_cache

from cost_model.traffic import Access, Traffic
from search_space.expr import REGISTER, TRANSCENDENTAL, Call, Cast, Expr, walk
from search_space.index import Var
from search_space.plan import Plan
from search_space.schedule import Stage

_LOADS_PER_CYCLE = 2
_ISSUE_WIDTH = 4.5
_LATENCY = 4
_STRADDLE = 0.3
"""What a vector loaded from a caller's array costs beyond one from an aligned, packed panel."""
_LOOP_ENTRY = 3
_TILE_ENTRY = 12
_PARALLEL_REGION = 3500
_CALL = 30
_BYTES_PER_CYCLE = (32, 14, 5)
"""Into the first, second and third level of cache, for one core."""
_WEIGHTS = {"/": 6, "sqrt": 8, "maximum": 2, "minimum": 2, **dict.fromkeys(TRANSCENDENTAL, 30)}


@dataclass(frozen=True)
class Estimate:
    """Cycles of one core summed over all threads, and the `speedup` that threads give."""

    ideal: float
    arithmetic: float
    results: float
    copies: float
    memory: tuple[float, ...]
    speedup: float
    regions: float
    traffic: Traffic

    @property
    def cycles(self) -> float:
        near, middle, far = self.memory
        busy = self.arithmetic + self.results
        # Prefetchers hide most of the smaller of the two behind the larger.
        streams = max(near, middle + far)
        work = max(busy, streams) + 0.3 * min(busy, middle + far) + 0.06 * near + self.copies
        return work / self.speedup + self.regions * _PARALLEL_REGION + _CALL


@lru_cache(maxsize=1024)
def _operations(value: Expr) -> float:
    """Vector instructions that one evaluation takes, loads aside."""
    nodes = list(walk(value))
    calls = sum(_WEIGHTS.get(node.op, 1) for node in nodes if isinstance(node, Call))
    return calls + sum(isinstance(node, Cast) for node in nodes)


def estimate(plan: Plan) -> Estimate:
    traffic, target, statement = Traffic(plan), plan.target, plan.statement
    shared = [n for n, piece in enumerate(plan.pieces) if piece.kind == "parallel"]
    speedup, regions = 1.0, 0.0
    if shared:
        tasks = math.prod(plan.pieces[n].count for n in shared)
        share = math.prod(min(1, plan.pieces[n].step / plan.pieces[n].tile) for n in shared)
        speedup = max(1, 1 / (-(-tasks // target.threads) * share))
        regions = traffic.trips[shared[0]]

    copies = 0.0
    for read in plan.nest.reads:
        if read.operand >= len(traffic.accesses) - 1:
            continue
        tensor, access = statement.operands[read.operand].tensor, traffic.accesses[read.operand]
        for stage in read.stages:
            if stage.depth == 0 and tensor in plan.workload.constants:
                continue
            cycles = _copy_cycles(plan, traffic, access, stage)
            outside_threads = bool(shared) and stage.depth <= shared[0]
            copies += cycles * (speedup if outside_threads and not stage.copy.parallel else 1)
            # A shared tile is written by one core and read by the others.
            copies += outside_threads * traffic.moved(access, stage.depth) / _BYTES_PER_CYCLE[2]
            regions += stage.copy.parallel * traffic.trips[stage.depth]

    levels = zip(target.caches, _BYTES_PER_CYCLE, strict=True)
    memory = [traffic.into(capacity) / rate for capacity, rate in levels]
    per_term = 1 if plan.intrinsic else _operations(statement.term) + bool(statement.reduction)
    ideal = statement.points / plan.lanes / target.vector_operations_per_cycle
    if plan.intrinsic and not plan.intrinsic.built_in:
        arithmetic = _call_cycles(plan, traffic)
    else:
        arithmetic = _arithmetic_cycles(plan, traffic, per_term)
    results = _result_cycles(plan, traffic)
    return Estimate(ideal, arithmetic, results, copies, tuple(memory), speedup, regions, traffic)


def _arithmetic_cycles(plan: Plan, traffic: Traffic, per_term: float) -> float:
    """The unrolled body, bound by arithmetic, loads, issue or latency, times its repeats."""
    depth = len(plan.pieces)
    while depth and plan.pieces[depth - 1].kind in ("unrolled", "vectorized"):
        depth -= 1
    vector, counts = plan.vector and plan.vector.axis, dict(traffic.tiles[depth])
    if vector:
        tiles = vector.extent / counts[vector]
        counts[vector] = max(1, math.ceil(vector.extent / plan.lanes) / tiles)
    terms = math.prod(counts.values())

    loads = extra = straddling = 0.0
    for n, access in enumerate(traffic.accesses[:-1]):
        count = math.prod(counts[axis] for axis in access.strides)
        staged = traffic.staged_at[n] <= depth
        packed = staged and any(
            r.operand == n and r.stages[-1].form == "packed" for r in plan.nest.reads
        )
        if vector in access.strides and not packed:
            stride = access.strides[vector]
            # Lanes are gathered one by one; a contiguous vector may still straddle two lines.
            count *= plan.lanes if stride not in (1, None) else 1.25
            extra += count * (stride not in (1, None))
            straddling += count
        if not staged:
            extra += 2 * count * bool(plan.statement.operands[n].fill)
        loads += count
    output = traffic.accesses[-1]
    sums = math.prod(counts[axis] for axis in output.strides)
    if plan.partial_lanes():
        sums *= counts[vector] if vector else 1
    in_registers = bool(plan.writes) and plan.writes[-1].scope == REGISTER
    stores = (
        0
        if in_registers
        else sums * (1 if not vector or output.strides.get(vector) == 1 else plan.lanes)
    )
    operations = terms * per_term + extra
    cycles = max(
        operations / plan.target.vector_operations_per_cycle,
        loads / _LOADS_PER_CYCLE,
        (operations + loads + stores + 3) / _ISSUE_WIDTH,
        stores,
        _LATENCY * terms / sums * bool(plan.statement.reduction),
    )
    # Too few sums in flight leave no slack for a load that is late.
    cycles *= 1 + 0.008 * max(0, 12 - sums) * bool(plan.statement.reduction)
    cycles += _STRADDLE * straddling
    # Long bodies press on the decoders, and are slow to build.
    cycles *= 1 + terms / 2000
    return cycles * traffic.trips[depth] + _LOOP_ENTRY * traffic.trips[max(0, depth - 1)]


def _call_cycles(plan: Plan, traffic: Traffic) -> float:
    """A user's intrinsic is taken to run at a vector a cycle, padding included, plus its call."""
    assert plan.intrinsic and plan.nest.intrinsic
    tiles, points = traffic.tiles[plan.call_depth], 1.0
    for role, group in zip(plan.intrinsic.statement.axes, plan.nest.intrinsic.axes, strict=True):
        if group:
            points *= (
                tiles[plan.fusion.variables[group]] if role in plan.intrinsic.sizes else role.extent
            )
    in_registers = plan.intrinsic.lane_axis and plan.writes
    overhead = _LATENCY / plan.registers(plan.writes[-1].depth) if in_registers else _CALL
    return traffic.trips[plan.call_depth] * (points / plan.lanes + overhead)


def _result_cycles(plan: Plan, traffic: Traffic) -> float:
    """Starting the sums, moving them outwards, and the epilogue."""
    if not plan.writes:
        return 0.0
    output, vector = traffic.accesses[-1], plan.vector and plan.vector.axis
    outputs = math.prod(plan.statement.output.shape)
    epilogue = _operations(plan.epilogue(plan.statement.write))
    cycles = outputs * epilogue / (plan.lanes if vector in output.strides else 1) / 2
    for n, stage in enumerate(plan.writes):
        elements = traffic.moved(output, stage.depth) / output.size
        if stage.scope != REGISTER:
            cycles += _copy_cycles(plan, traffic, output, stage)
            continue
        contiguous = vector in output.strides and (n > 0 or output.strides[vector] == 1)
        each = 1.5 / plan.lanes if contiguous else 6 if plan.partial_lanes() else 2
        cycles += (2 * elements - outputs) * each + _TILE_ENTRY * traffic.trips[stage.depth]
    return cycles


def _copy_cycles(plan: Plan, traffic: Traffic, access: Access, stage: Stage) -> float:
    moved = traffic.moved(access, stage.depth)
    inner = [piece for piece in plan.pieces[stage.depth :] if piece.axis in access.strides]
    along: Var | None = next((piece.axis for piece in reversed(inner) if piece.count > 1), None)
    is_read = access is not traffic.accesses[-1]
    contiguous = (stage.form == "region" and is_read) or (along and access.strides[along] == 1)
    each = 2 / stage.copy.lanes if contiguous else 1.1
    whole = access.elements(traffic.tiles[0]) * access.size
    level = sum(whole > capacity / 2 for capacity in plan.target.caches[1:])
    fetch = moved * traffic.scatter(access, stage.depth) / _BYTES_PER_CYCLE[level]
    return moved / access.size * each + fetch + _TILE_ENTRY * traffic.trips[stage.depth]
