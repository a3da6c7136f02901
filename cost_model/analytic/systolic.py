"""The analytic estimate of a schedule on a systolic array, and its features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from search_space.ir.workload import Workload
from search_space.plans.plan import Plan, SizedLoop
from search_space.plans.spec import TargetSpec
from search_space.schedule.schedule import OUTPUT, Stage
from search_space.targets.systolic.description import Design, design_in
from search_space.templates.groups import contiguous_run

VERSION = 1001
_STREAM = ("share", "visit_share", "buffers", "run_bytes")
NAMES = (
    *("log_cycles", "array_share", "dma_share", "preload_share", "products_per_preload"),
    *("block_rows", "block_columns", "ragged_loops", "sums_inside"),
    *(f"{stream}_{name}" for stream in ("a", "b", "output") for name in _STREAM),
)
_CROWDING = 12
"""The power of the soft maximum by which the array and the DMA, when both are busy, collide."""


@dataclass(frozen=True)
class _Stream:
    """The DMA's `cycles` for an operand, which comes in `visits`, in runs of `run_bytes`."""

    cycles: float
    visits: float
    buffers: int
    run_bytes: int

    @property
    def exposed(self) -> float:
        """The cycles that arithmetic does not hide: with several buffers, only one visit's."""
        return self.cycles / self.visits * (1 + 0.5 * (self.visits - 1) * float(self.buffers == 1))


def features(plans: Sequence[Plan]) -> tuple[float, ...]:
    """One for each of `NAMES`: the estimate, and then those of the costliest nest."""
    design = design_in(plans[0].target)
    rows = [_nest(plan, design) for plan in plans if plan.intrinsic] or [[1.0] * len(NAMES)]
    cycles = design.host.call_cycles + sum(row[0] for row in rows)
    return math.log(cycles), *map(float, max(rows)[1:])


def cycle_seconds(target: TargetSpec) -> float:
    return 1 / design_in(target).host.cycles_per_second


def least_seconds(workload: Workload, target: TargetSpec) -> float:
    """A bound that no schedule beats: the call, and every cell of the array busy throughout."""
    design = design_in(target)
    products = sum(statement.points for statement in workload.statements if statement.reduction)
    busy = math.ceil(products / (design.array.rows * design.array.columns))
    return (design.host.call_cycles + busy) / design.host.cycles_per_second


def _nest(plan: Plan, design: Design) -> list[float]:
    intrinsic, binding, array = plan.intrinsic, plan.nest.intrinsic, design.array
    assert intrinsic and binding
    axes = [plan.fusion.variables.get(group) for group in binding.axes]
    products = _iterations(plan, plan.call_depth)
    streamed, held = (axes[0], (axes[1], axes[2])) if design.holds_weights else (axes[2], axes[:2])
    depth = plan.call_depth
    while depth and plan.loops[depth - 1].axis is streamed and streamed not in held:
        depth -= 1
    preloads = _iterations(plan, depth)
    length = streamed.extent / -(-streamed.extent // array.rows) if streamed else 1
    if array.overlap_preloads:
        length = max(length, array.least_cycles)
        waits = preloads * max(0, array.rows - length)
    else:
        waits = preloads * (2 * array.rows + array.columns - 2)
    busy = products * length + waits

    chains = {read.operand: read.stages for read in plan.nest.reads}
    streams = [
        *(_stream(plan, design, n, chains.get(binding.operands[n], plan.writes)) for n in (0, 1)),
        _stream(plan, design, OUTPUT, plan.writes),
    ]
    moving = sum(stream.cycles for stream in streams)
    if plan.takes_addend:
        moving += math.prod(plan.statement.output.shape) / array.columns
    cycles = (busy**_CROWDING + moving**_CROWDING) ** (1 / _CROWDING)
    cycles += sum(stream.exposed for stream in streams)
    inside = plan.loops[plan.writes[-1].depth : plan.call_depth] if plan.writes else []
    return [
        *(cycles, busy / cycles, moving / cycles, waits / cycles, products / preloads),
        *(math.prod(loop.count for loop in inside if loop.axis is axis) for axis in axes[:2]),
        sum(loop.ragged for loop in plan.loops),
        any(loop.reduces for loop in inside[-2:]),
        *(x for s in streams for x in (s.cycles / cycles, 1 / s.visits, s.buffers, s.run_bytes)),
    ]


def _iterations(plan: Plan, depth: int) -> float:
    """How often the place at `depth` is reached."""
    steps = {loop.axis: loop.step for loop in plan.loops[:depth]}
    return math.prod(-(-axis.extent // step) for axis, step in steps.items())


def _stream(plan: Plan, design: Design, operand: int, chain: Sequence[Stage]) -> _Stream:
    intrinsic, binding, statement = plan.intrinsic, plan.nest.intrinsic, plan.statement
    assert intrinsic and binding
    stage = chain[-1] if chain else Stage(0)
    access = statement.write if operand == OUTPUT else statement.operands[binding.operands[operand]]
    along = intrinsic.accesses[operand].indices[-1].bare
    group = binding.axes[intrinsic.statement.axes.index(along)]
    moved = {loop.axis for loop in plan.inner(0, access)}
    steps = {p.axis: p.step for p in plan.loops[: stage.depth] if p.axis not in moved}
    elements = math.prod(axis.extent for axis in moved)
    elements *= math.prod(-(-axis.extent // step) for axis, step in steps.items())

    size, axis = access.dtype.size, plan.fusion.variables.get(group)
    length, alignment = contiguous_run(statement, access, group)
    own: list[SizedLoop] = [loop for loop in plan.loops[stage.depth :] if loop.axis is axis][-2:]
    span = own[0].tile if own else 1
    if len(chain) > 1:
        length, alignment = span, design.dma.request_bytes
    if axis and span < axis.extent:
        alignment = math.gcd(alignment, span * size)
    extent = min(length, span) * size
    request = design.dma.request_bytes
    run = -(-extent // math.ceil(extent / request))
    moved_bytes = min(extent, request) if alignment >= request else run
    cycles = elements * size / run * design.run_cycles(moved_bytes, alignment)
    return _Stream(cycles, _iterations(plan, stage.depth), stage.buffers, run)
