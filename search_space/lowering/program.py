"""The statements at the root, split into those that run once and those that run in each call."""

from contextlib import suppress

from search_space.errors import ScheduleError
from search_space.lowering.ir import Allocate, Block, Program, invoke
from search_space.lowering.loops.storage import Tensors
from search_space.lowering.nests import NestLowering, Shared
from search_space.lowering.staging.stages import in_tensor_order
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Place


class Lowering:
    """Lowers a schedule's plans. Without `expand`, loops stay whole: right for reading, not for C."""

    def __init__(self, plans: list[Plan], *, expand: bool):
        self.plans, self.expand = plans, expand

    def check(self, plan: Plan) -> None:
        """Raises if the target cannot lower a statement where it is placed."""

    def nest_lowering(self, plan: Plan, shared: Shared) -> NestLowering:
        return NestLowering(plan, shared)

    def program(self) -> Program:
        plans, expand = self.plans, self.expand
        try:
            return self._program(Shared(plans, expand))
        except ScheduleError:
            # A saved schedule may have a layout or an intrinsic that suits only the loops' order.
            if any(in_tensor_order(plan, stage) for plan in plans for stage in plan.writes):
                with suppress(ScheduleError):
                    return self._program(Shared(plans, expand, regions_by_loops=True))
            raise

    def _program(self, shared: Shared) -> Program:
        plans = shared.plans
        workload, target = plans[0].workload, plans[0].target
        tensors = Tensors(
            inlined={p.statement.output: p.statement for p in plans if p.nest.place == "inline"},
            placed={p.statement.output: None for p in plans if isinstance(p.nest.place, Place)},
        )
        run: Block = ()
        temporaries = []
        for plan in plans:
            self.check(plan)
            if plan.nest.place != "root":
                continue
            output, block = plan.statement.output, self.nest_lowering(plan, shared).lower(tensors)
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
