"""A systolic array as a `Target`."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Nest, Schedule
from search_space.target import Adaptation, Adapted, Choices, Mapping, Target
from search_space.targets.systolic.description import Design, systolic_spec
from search_space.targets.systolic.lowering.program import ArrayLowering
from search_space.targets.systolic.mappings import host_work, ranked, ungrouped
from search_space.targets.systolic.product import Tiling, array_nest
from search_space.targets.systolic.template import BASELINE, tiled_array
from search_space.templates.plain import inlined


class SystolicTarget(Target):
    """An array that multiplies tiles. Only constants can be copied in memory, ahead of any call."""

    lowering = ArrayLowering
    baseline = BASELINE

    def template(self, workload: Workload, choices: Choices) -> Schedule:
        return tiled_array(workload, self, choices)

    def adapt(self, workload: Workload, number: int, intrinsic: Intrinsic) -> Adapted:
        workload, rewrites = ungrouped(workload)
        return host_work(workload, number) or Adaptation(rewrites, workload, number)

    def candidates(self, mappings: Sequence[Mapping]) -> Iterable[Mapping]:
        return ranked(mappings)

    def try_lowering(self, mapping: Mapping) -> None:
        """Lowers just the product and what is inlined: the array may not run the other nests."""
        nests = dict.fromkeys(sorted(inlined(mapping.workload)), Nest(place="inline"))
        nests[mapping.number] = array_nest(mapping, Tiling())
        plans = [Plan(mapping.workload, number, nest, self) for number, nest in nests.items()]
        self.lowering(plans, expand=True).program()

    def can_copy(self, mapping: Mapping, operand: int) -> bool:
        operands = mapping.binding.operands
        return operand in operands and mapping.is_constant(operands.index(operand))


@lru_cache(maxsize=64)
def systolic_target(design: Design) -> Target:
    """The target for an array."""
    return SystolicTarget(**vars(systolic_spec(design)))
