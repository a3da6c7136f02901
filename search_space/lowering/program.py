"""Lowering from start to end: the loops that a schedule stands for, then the passes over them."""

from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from search_space.errors import ScheduleError
from search_space.lowering.ir import Allocate, Block, Pass, Program, invoke
from search_space.lowering.loops.storage import Tensors
from search_space.lowering.nests import Context, NestLowering
from search_space.lowering.passes.flattening import flatten_subscripts
from search_space.lowering.passes.load_reuse import reuse_loads
from search_space.lowering.passes.transposing import transpose_stores
from search_space.lowering.passes.unrolling import unroll_loops
from search_space.lowering.staging.stages import in_tensor_order
from search_space.lowering.staging.transfers import Transfers
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Place


class Lowering:
    """Turns a schedule's plans into the loop IR. A kind of target overrides what it needs to.

    `program` builds the loops, and `run_passes` makes them ready to print. Without `expand`, loops
    are neither peeled nor cut into vectors: right for reading, not for C.
    """

    passes: ClassVar[tuple[Pass, ...]] = (
        flatten_subscripts,
        unroll_loops,
        reuse_loads,
        transpose_stores,
    )
    readability_passes: ClassVar[tuple[Pass, ...]] = ()
    """Further passes for source that people read. They may change its object code."""
    transfers: ClassVar[type[Transfers]] = Transfers

    def __init__(self, plans: list[Plan], *, expand: bool):
        self.plans, self.expand = plans, expand

    @classmethod
    def run_passes(cls, program: Program, *, readable: bool) -> Program:
        """The program as an emitter prints it. `readable` source is for people too."""
        for each in cls.passes + cls.readability_passes if readable else cls.passes:
            program = replace(program, prepare=each(program.prepare), run=each(program.run))
        return program

    def check(self, plan: Plan) -> None:
        """Raises if the target cannot lower a statement where it is placed."""

    def nest_lowering(self, plan: Plan, context: Context) -> NestLowering:
        return NestLowering(plan, context)

    def program(self) -> Program:
        """The root statements' nests: those of constants run once, and the rest in each call."""
        plans, expand = self.plans, self.expand
        try:
            return self._program(Context(plans, expand, self.transfers))
        except ScheduleError:
            # A saved schedule may have a layout or an intrinsic that suits only the loops' order.
            if any(in_tensor_order(plan, stage) for plan in plans for stage in plan.writes):
                with suppress(ScheduleError):
                    return self._program(
                        Context(plans, expand, self.transfers, regions_by_loops=True)
                    )
            raise

    def _program(self, context: Context) -> Program:
        plans = context.plans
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
            output, block = plan.statement.output, self.nest_lowering(plan, context).lower(tensors)
            if output in workload.constants:
                context.prepared.append(output)
                context.prepare += block
                continue
            run += block + ((invoke("fence", target.fence, {}),) if target.fence else ())
            if output not in workload.outputs:
                temporaries.append(output)
        for temporary in reversed(temporaries):
            run = (Allocate(temporary, run),)
        return Program(
            inputs=workload.inputs,
            outputs=workload.outputs,
            prepared=tuple(context.prepared),
            prepare=context.prepare,
            run=run,
            exact=bool(workload.quantised),
            alignments=context.alignments,
            intrinsics=tuple(dict.fromkeys(p.intrinsic for p in plans if p.intrinsic)),
        )
