"""A schedule as a GPU's kernels."""

from search_space.lowering.nests import NestLowering, Shared
from search_space.lowering.program import Lowering
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Place
from search_space.targets.cuda.lowering.nests import GpuLowering
from search_space.targets.cuda.rules import check_gpu_nest


class CudaLowering(Lowering):
    def check(self, plan: Plan) -> None:
        if self.expand and isinstance(plan.nest.place, Place):
            check_gpu_nest(plan)

    def nest_lowering(self, plan: Plan, shared: Shared) -> NestLowering:
        """An unfinished draft is shown as plain loops."""
        if self.expand or plan.intrinsic:
            return GpuLowering(plan, shared)
        return NestLowering(plan, shared)
