"""The statements at the root, split into those that run once and those that run in each call."""

from contextlib import suppress

from search_space.errors import ScheduleError
from search_space.gpu_rules import check_gpu_nest
from search_space.lowering.gpu_nests import GpuLowering
from search_space.lowering.ir import Allocate, Block, Program, invoke
from search_space.lowering.nests import NestLowering, Shared
from search_space.lowering.stages import in_tensor_order
from search_space.lowering.storage import Tensors
from search_space.schedule import Place, Schedule
from search_space.target import Target
from search_space.validation import validate
from search_space.workload import Workload


def lower(
    workload: Workload, schedule: Schedule, target: Target, *, expand: bool = True
) -> Program:
    """Validates and lowers. Without `expand`, loops stay whole: right for reading, not for C."""
    plans = validate(workload, schedule, target)
    try:
        return _program(Shared(plans, expand))
    except ScheduleError:
        # A saved schedule may have a layout or an intrinsic that suits only the loops' order.
        if any(in_tensor_order(plan, stage) for plan in plans for stage in plan.writes):
            with suppress(ScheduleError):
                return _program(Shared(plans, expand, regions_by_loops=True))
        raise


def _program(shared: Shared) -> Program:
    plans, expand = shared.plans, shared.expand
    workload, target = plans[0].workload, plans[0].target
    tensors = Tensors(
        inlined={p.statement.output: p.statement for p in plans if p.nest.place == "inline"},
        placed={p.statement.output: None for p in plans if isinstance(p.nest.place, Place)},
    )
    run: Block = ()
    temporaries = []
    for plan in plans:
        if target.gpu and expand and isinstance(plan.nest.place, Place):
            check_gpu_nest(plan)
        if plan.nest.place != "root":
            continue
        # An unfinished draft for a GPU is shown as plain loops.
        lowering = GpuLowering if target.gpu and (expand or plan.intrinsic) else NestLowering
        output, block = plan.statement.output, lowering(plan, shared).lower(tensors)
        if output in workload.constants:
            shared.prepared.append(output)
            shared.prepare += block
            continue
        run += block + ((invoke("fence", target.fence, {}),) if target.fence else ())
        if output not in workload.outputs:
            temporaries.append(output)
    for temporary in reversed(temporaries):
        run = (Allocate(temporary, run),)
    return Program(
        inputs=workload.inputs,
        outputs=workload.outputs,
        prepared=tuple(shared.prepared),
        prepare=shared.prepare,
        run=run,
        exact=bool(workload.quantised),
        alignments=shared.alignments,
        intrinsics=tuple(dict.fromkeys(p.intrinsic for p in plans if p.intrinsic)),
    )
