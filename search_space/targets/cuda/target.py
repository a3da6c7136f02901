"""An NVIDIA GPU as a `Target`."""

from functools import cache

from search_space.intrinsics.fragment import FRAGMENT, SHARED
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.mismatch import Mismatch, fused_into_integers
from search_space.ir.workload import Workload
from search_space.plans.plan import Plan
from search_space.schedule.banks import BankConflicts
from search_space.schedule.schedule import Copy, Schedule
from search_space.target import Adapted, Choices, Target
from search_space.targets.cuda.description import (
    ASYNC_COPY,
    LOAD_MATRIX,
    Gpu,
    cuda_spec,
)
from search_space.targets.cuda.lowering.program import CudaLowering
from search_space.targets.cuda.rules import check_gpu_nest
from search_space.targets.cuda.shared_tile import VECTOR_BYTES, shared_operand
from search_space.targets.cuda.template import tiled_gpu
from search_space.templates.rewriting import adapt, adapt_ungrouped


class CudaTarget(Target):
    """A GPU. Its shared memory takes any operand, so every mapping works as it is."""

    lowering = CudaLowering

    def template(self, workload: Workload, choices: Choices) -> Schedule:
        return tiled_gpu(workload, self, choices)

    def adapt(self, workload: Workload, number: int, intrinsic: Intrinsic) -> Adapted:
        if isinstance(as_written := adapt(workload, number, intrinsic), Mismatch):
            return as_written
        found = adapt_ungrouped(workload, number, intrinsic)
        return found or fused_into_integers(intrinsic, workload.statements[number])

    def check(self, plan: Plan) -> None:
        if plan.intrinsic:
            check_gpu_nest(plan)

    def default_copy(self, plan: Plan, scope: str) -> Copy:
        if scope == SHARED:
            return Copy(VECTOR_BYTES, intrinsic=ASYNC_COPY)
        return Copy(intrinsic=LOAD_MATRIX if scope == FRAGMENT else None)

    def bank_conflicts(self, plan: Plan) -> dict[str, BankConflicts]:
        if not plan.intrinsic:
            return super().bank_conflicts(plan)
        names = [operand.tensor.name for operand in plan.statement.operands]
        staged = (read.operand for read in plan.nest.reads)
        return {names[n]: shared_operand(plan, n).conflicts for n in staged}


@cache
def cuda_target(gpu: Gpu) -> Target:
    """The target for a GPU."""
    return CudaTarget(**vars(cuda_spec(gpu)))
