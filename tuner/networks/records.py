"""A model's layers, and the operators that are in none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from search_space.workload import Workload

Models = dict[str, dict[str, tuple[str, ...]]]
"""For each model, the names of its layers, by the key of their workload."""


@dataclass(frozen=True)
class Layer:
    """A product or a convolution, which it is named after, and the `nodes` fused with it.

    `inputs` gives the model's value for each of the workload's, and `output` for its output.
    """

    name: str
    nodes: tuple[str, ...]
    workload: Workload
    inputs: dict[str, str]
    output: str
    _array: Callable[[str], Any] = field(repr=False)

    def constants(self) -> dict[str, Any]:
        """The weights, as `Kernel.bind` takes them."""
        return {t.name: self._array(self.inputs[t.name]) for t in self.workload.inputs if t.const}


@dataclass(frozen=True)
class LeftOut:
    node: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Network:
    """Its `layers` are in an order in which they can run."""

    name: str
    layers: list[Layer]
    left_out: list[LeftOut]

    @cached_property
    def workloads(self) -> list[Workload]:
        """One for all the layers that are alike, named after the first."""
        alike: dict[str, list[Layer]] = {}
        for layer in self.layers:
            alike.setdefault(layer.workload.key, []).append(layer)
        return [
            replace(group[0].workload, model=self.name, layers=tuple(layer.name for layer in group))
            for group in alike.values()
        ]


def layers_by_model(workloads: Iterable[Workload]) -> Models:
    models: Models = {}
    for workload in (each for each in workloads if each.layers):
        layers = models.setdefault(workload.model, {})
        layers[workload.key] = layers.get(workload.key, ()) + workload.layers
    return models
