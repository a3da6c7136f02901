"""A systolic array as a `Target`."""

from functools import lru_cache

from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Choices, Target
from search_space.targets.systolic.description import Design, systolic_spec
from search_space.targets.systolic.lowering.program import ArrayLowering
from search_space.targets.systolic.template import BASELINE, tiled_array


class SystolicTarget(Target):
    lowering = ArrayLowering
    baseline = BASELINE

    def template(self, workload: Workload, choices: Choices) -> Schedule:
        return tiled_array(workload, self, choices)


@lru_cache(maxsize=64)
def systolic_target(design: Design) -> Target:
    return SystolicTarget(**vars(systolic_spec(design)))
