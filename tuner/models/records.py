"""A model's layers, and the operators that are in none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from search_space.ir.workload import Workload

Layers = dict[str, tuple[str, ...]]
"""The names of a model's layers, by the key of their workload."""
Models = dict[str, Layers]


@dataclass(frozen=True)
class Layer:
    """A product or a convolution, which it is named after, and the `nodes` fused with it.

    `inputs` gives the model's value for each of the workload's, and `output` for its output.
    `overridable` are the model's inputs among them that have a default.
    """

    name: str
    nodes: tuple[str, ...]
    workload: Workload
    inputs: dict[str, str]
    output: str
    overridable: frozenset[str]
    _array: Callable[[str], Any] = field(repr=False)

    def constants(self) -> dict[str, Any]:
        """The weights, as `Kernel.bind` takes them."""
        return {t.name: self._array(self.inputs[t.name]) for t in self.workload.inputs if t.const}

    def defaults(self) -> dict[str, Any]:
        """The defaults of the inputs that are passed in each call, by their names in the kernel."""
        passed = ((t.name, self.inputs[t.name]) for t in self.workload.inputs if not t.const)
        return {name: self._array(value) for name, value in passed if value in self.overridable}


@dataclass(frozen=True)
class LeftOut:
    """A node that is in no layer, and why."""

    node: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Network:
    """A model as `layers`, in an order in which they can run, and the nodes left out of them."""

    name: str
    layers: list[Layer]
    left_out: list[LeftOut]

    @cached_property
    def workloads(self) -> list[Workload]:
        """One workload for all the layers that are alike, named after the first."""
        alike: dict[str, list[Layer]] = {}
        for layer in self.layers:
            alike.setdefault(layer.workload.key, []).append(layer)
        named = ((group[0].workload, tuple(x.name for x in group)) for group in alike.values())
        return [replace(first, model=self.name, layers=names) for first, names in named]


def layers_by_model(workloads: Iterable[Workload]) -> Models:
    models: Models = {}
    for workload in (each for each in workloads if each.layers):
        layers = models.setdefault(workload.model, {})
        layers[workload.key] = layers.get(workload.key, ()) + workload.layers
    return models
