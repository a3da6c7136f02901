"""The features of each kind of target. Their first is the logarithm of the estimated cycles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cost_model.analytic import cpu, gpu, systolic
from search_space.plans.plan import Plan
from search_space.records import Hardware

Features = tuple[float, ...]


@dataclass(frozen=True)
class FeatureSet:
    """No two have the same `version`."""

    version: int
    names: tuple[str, ...]
    of: Callable[[Sequence[Plan]], Features]


_SETS = {
    "cpu": FeatureSet(cpu.VERSION, cpu.NAMES, cpu.features),
    "cuda": FeatureSet(gpu.VERSION, gpu.NAMES, gpu.features),
    "sim": FeatureSet(systolic.VERSION, systolic.NAMES, systolic.features),
}


def feature_set(hardware: Hardware) -> FeatureSet:
    return _SETS[hardware.kind]


def features(plans: Sequence[Plan]) -> Features:
    return _SETS[plans[0].target.kind].of(plans)
