"""A schedule as a GPU's kernels."""

from search_space.lowering.nests import Context, NestLowering
from search_space.lowering.passes.flattening import flatten_subscripts
from search_space.lowering.program import Lowering
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Place
from search_space.targets.cuda.lowering.narrowing import narrow_indices
from search_space.targets.cuda.lowering.nests import GpuNestLowering
from search_space.targets.cuda.rules import check_gpu_nest


class CudaLowering(Lowering):
    """Lowering for a GPU. Its code is scalar, and nvcc unrolls it and reuses its loads."""

    passes = (flatten_subscripts, narrow_indices)

    def check(self, plan: Plan) -> None:
        if self.expand and isinstance(plan.nest.place, Place):
            check_gpu_nest(plan)

    def nest_lowering(self, plan: Plan, context: Context) -> NestLowering:
        """A thread's code; but an unfinished draft is shown as plain loops."""
        if self.expand or plan.intrinsic:
            return GpuNestLowering(plan, context)
        return NestLowering(plan, context)
