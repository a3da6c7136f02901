"""An analytic estimate of a nest's cycles: counts of what it does, each with a price."""

import math
from collections import defaultdict
from dataclasses import dataclass

from cost_model.analytic.body import Counts, count_body, operations
from cost_model.analytic.traffic import LINE, Access, Traffic
from search_space.ir.expr import REGISTER
from search_space.plans.plan import Plan
from search_space.schedule.schedule import OUTPUT, Stage

PRICES = {
    "arithmetic": 1.0,
    "loads": 0.034,
    "unaligned_loads": 0.052,
    "crowded_loads": 0.4,
    "near_bounds": 0.019,
    "shuffles": 0.032,
    "long_bodies": 0.012,
    "passes": 0.14,
    "loop_entries": 0.67,
    "tiles": 0.13,
    "result_vectors": 1.5,
    "scattered_results": 0.33,
    "lane_sums": 16.0,
    "epilogue": 0.6,
    "copies": 14.0,
    "copied_vectors": 1.7,
    "copied_rows": 1.6,
    "transposed_elements": 0.19,
    "copied_far_lines": 2.6,
    "copied_far_runs": 0.77,
    "staged_past_l1": 1.3,
    "staged_past_l2": 2.9,
    "shared_lines": 1.1,
    "contested_lines": 93.0,
    "l1_lines": 0.13,
    "l1_runs": 0.88,
    "l1_stalls": 1.1,
    "l2_lines": 0.18,
    "l2_runs": 7.0,
    "l2_stalls": 0.33,
    "l2_output_lines": 0.25,
    "l2_bursts": 0.15,
    "l3_lines": 2.0,
    "l3_lines_in_one_stream": 0.16,
    "l1_lines_in_streams": 0.048,
    "l3_bursts": 0.43,
    "l3_stalls": 0.12,
    "prefetches": 0.05,
    "regions": 6200.0,
    "calls": 30.0,
}
"""In cycles. They were fitted to random products and convolutions on an x86 core (Zen 3); the
learned model corrects them for the machine at hand."""

_BYTES_PER_CYCLE = (32, 14, 5)
"""Into the first, second and third level of cache, for one core."""
_UNHIDDEN = 0.5
"""The share of a stream's waiting that is left when it is prefetched."""


@dataclass(frozen=True)
class Estimate:
    """A nest's cost: the busiest thread's `counts`, and the `ideal` cycles at the peak rate."""

    counts: dict[str, float]
    ideal: float
    traffic: Traffic

    @property
    def cycles(self) -> float:
        return sum(PRICES[name] * count for name, count in self.counts.items())


def estimate(plan: Plan, host: Estimate | None = None) -> Estimate:
    """The cost of one nest. A placed one runs on its `host`'s threads, on data in the cache."""
    traffic, target = Traffic(plan), plan.target
    counts: Counts = defaultdict(float)
    count_body(plan, traffic, counts)
    _count_results(plan, traffic, counts)
    peak = plan.lanes * target.vector_operations_per_cycle * target.threads
    ideal = plan.statement.points / peak
    if host:
        return Estimate({n: c / host.traffic.threads for n, c in counts.items()}, ideal, traffic)
    _count_memory(plan, traffic, counts)
    shared = [n for n, loop in enumerate(plan.loops) if loop.kind == "parallel"]
    regions = traffic.trips[shared[0]] if shared else 0
    for read in plan.nest.reads:
        constant = plan.statement.operands[read.operand].tensor in plan.workload.constants
        for stage in read.stages if read.operand < len(traffic.accesses) - 1 else ():
            if stage.depth or not constant:
                _count_copy(plan, traffic, traffic.accesses[read.operand], stage, counts)
                regions += traffic.trips[stage.depth] if stage.copy.parallel else 0
    uneven = _busiest_share(plan, shared) * traffic.threads
    scaled = {name: count * uneven for name, count in counts.items()}
    return Estimate(scaled | {"regions": regions, "calls": 1}, ideal, traffic)


def _busiest_share(plan: Plan, shared: list[int]) -> float:
    """Threads get equal numbers of tasks, of which only the last along each loop is short."""
    if not shared:
        return 1
    loops = [plan.loops[n] for n in shared]
    tasks = math.prod(loop.count for loop in loops)
    left, share, size = -(-tasks // plan.target.threads), 0.0, 1.0
    for loop in loops:
        tasks //= loop.count
        size *= min(1, loop.step / loop.tile)
        whole, left = divmod(left, tasks)
        share += whole * size
    return min(1, share)


def _count_results(plan: Plan, traffic: Traffic, counts: Counts) -> None:
    """Starting the sums, moving them outwards, and the epilogue."""
    if not plan.writes:
        return
    output, vector = traffic.accesses[OUTPUT], plan.vector_axis
    outputs = output.elements(traffic.tiles[0])
    lanes = plan.lanes if vector in output.strides else 1
    epilogue = plan.statement.value, plan.statement.term
    counts["epilogue"] += outputs * (operations(epilogue[0]) - operations(epilogue[1])) / lanes
    for n, stage in enumerate(plan.writes):
        if stage.scope != REGISTER:
            _count_copy(plan, traffic, output, stage, counts)
            continue
        visits = traffic.moved(output, stage.depth) / output.size
        counts["tiles"] += traffic.trips[stage.depth]
        if plan.partial_lanes():
            counts["lane_sums"] += visits
        elif vector and lanes > 1 and (n > 0 or output.strides[vector] == 1):
            counts["result_vectors"] += (2 * visits - outputs) / lanes
        else:
            # Rows that are contiguous in the output are stored several at a time.
            rows = output.run(traffic.tiles[stage.depth])[0] / output.size
            stored = visits * (1 if rows >= 4 else 1.5 if rows >= 2 else 2.5)
            counts["scattered_results"] += stored + 2.5 * (visits - outputs)


def _count_memory(plan: Plan, traffic: Traffic, counts: Counts) -> None:
    first, second, third = plan.target.caches
    busy, output = counts["arithmetic"], traffic.accesses[OUTPUT]
    prefetched = {each.operand for each in plan.nest.prefetches}
    reads_left = _UNHIDDEN if prefetched - {OUTPUT} else 1
    streams = any(s and s.form == "packed" and s.layout for s in traffic.stages)
    near, middle, far = map(traffic.into, (first, second, third / traffic.threads))
    counts["l1_lines"] += (near[0] + near[2]) / LINE
    counts["l1_runs"] += near[1]
    counts["l2_lines"] += middle[0] / LINE * reads_left
    counts["l2_runs"] += middle[1] * reads_left
    counts["l2_output_lines"] += middle[2] / LINE * (_UNHIDDEN if OUTPUT in prefetched else 1)
    counts["l3_lines"] += (far[0] * reads_left + far[2]) / LINE
    counts["l3_lines_in_one_stream"] += far[0] / LINE * float(not streams)
    counts["l1_lines_in_streams"] += near[0] / LINE * float(streams)
    _count_bursts(plan, traffic, far[0], counts)
    for level, (read, _, written) in enumerate((near, middle, far)):
        waiting = max(0, (read + written) / _BYTES_PER_CYCLE[level] - busy)
        counts[f"l{level + 1}_stalls"] += waiting
        busy += waiting
    if prefetched - {OUTPUT}:
        counts["prefetches"] += near[0] / LINE
    if OUTPUT in prefetched and plan.writes:
        counts["prefetches"] += 2 * traffic.moved(output, plan.writes[-1].depth) / LINE
    if traffic.threads > 1:
        # Where two threads' parts of the output meet, they fight over a line.
        run, gap = output.run(traffic.tiles[0])
        visits = traffic.moved(output, plan.writes[0].depth if plan.writes else 0)
        counts["contested_lines"] += visits / run if gap else 0


def _count_bursts(plan: Plan, traffic: Traffic, far_bytes: float, counts: Counts) -> None:
    """The largest operand is fetched only while the first of the tiles that share it is worked on,
    unless all of them share the prefetching of the next.
    """
    position, largest = max(enumerate(traffic.accesses), key=lambda a: a[1].elements(traffic.whole))
    if any(each.operand == position and each.depth is not None for each in plan.nest.prefetches):
        return
    tile = traffic.tiles[plan.writes[-1].depth if plan.writes else 0]
    sharers = math.prod(
        n / tile[a] for a, n in traffic.tiles[0].items() if a not in largest.strides
    )
    hidden = counts["arithmetic"] / sharers
    counts["l3_bursts"] += max(0, far_bytes / _BYTES_PER_CYCLE[2] - hidden)
    stage, own = traffic.stages[position], traffic.moved(largest, 0)
    if stage and not stage.depth and not far_bytes and own > plan.target.caches[1]:
        # The third cache is shared with the rest of a model, so these may come from memory.
        counts["l2_bursts"] += max(0, own / _BYTES_PER_CYCLE[2] - hidden)


def _count_copy(plan: Plan, traffic: Traffic, access: Access, stage: Stage, counts: Counts) -> None:
    moved, trips = traffic.moved(access, stage.depth), traffic.trips[stage.depth]
    if traffic.threads > 1 and all(p.kind != "parallel" for p in plan.loops[: stage.depth]):
        # One tile for all threads: each reads lines that another has written.
        whole = access.elements(traffic.whole) * access.size
        counts["shared_lines"] += moved / LINE
        moved = whole / (traffic.threads if stage.copy.parallel else 1)
    inner = [p for p in plan.loops[stage.depth :] if p.axis in access.strides and p.count > 1]
    is_read, elements = access is not traffic.accesses[OUTPUT], moved / access.size
    run = access.run(traffic.tiles[stage.depth])[0]
    if stage.form == "region" and is_read:
        straight = not stage.layout
    else:
        straight = not inner or access.strides[inner[-1].axis] == 1
    counts["copies"] += trips
    counts["copied_rows"] += moved / run
    if straight:
        width = stage.copy.lanes if stage.form == "region" or not inner else inner[-1].count
        counts["copied_vectors"] += elements / min(width, stage.copy.lanes)
    else:
        counts["transposed_elements"] += elements * min(1, access.size / 4)
    if traffic.occupied(0) > plan.target.caches[1]:
        counts["copied_far_lines"] += moved / LINE
        counts["copied_far_runs"] += moved / run
    # A stage that outgrows a cache is written to the next, and read back from there.
    for level, capacity in enumerate(plan.target.caches[:2], 1):
        lost = min(1, max(0, 2 * moved / trips / capacity - 0.6))
        counts[f"staged_past_l{level}"] += lost * moved / LINE
