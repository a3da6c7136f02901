"""The features of each kind of target. Their first is the logarithm of the estimated cycles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cost_model.analytic import cpu, gpu, systolic
from search_space.ir.workload import Workload
from search_space.plans.plan import Plan
from search_space.plans.spec import TargetSpec
from search_space.records import Hardware

Features = tuple[float, ...]


@dataclass(frozen=True)
class FeatureSet:
    """How the cost model sees one kind of target. No two have the same `version`.

    Where a target's description fixes them, `cycle_seconds` gives its clock's period, and
    `least_seconds` a time that no schedule of a workload beats.
    """

    version: int
    names: tuple[str, ...]
    of: Callable[[Sequence[Plan]], Features]
    cycle_seconds: Callable[[TargetSpec], float | None] = lambda target: None
    least_seconds: Callable[[Workload, TargetSpec], float] = lambda workload, target: 0.0


_SETS = {
    "cpu": FeatureSet(cpu.VERSION, cpu.NAMES, cpu.features),
    "cuda": FeatureSet(gpu.VERSION, gpu.NAMES, gpu.features),
    "sim": FeatureSet(
        systolic.VERSION,
        systolic.NAMES,
        systolic.features,
        systolic.cycle_seconds,
        systolic.least_seconds,
    ),
}


def feature_set(subject: Hardware | TargetSpec) -> FeatureSet:
    return _SETS[subject.kind]


def features(plans: Sequence[Plan]) -> Features:
    return feature_set(plans[0].target).of(plans)
