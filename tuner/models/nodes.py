"""A model's node, what is known of its inputs, and the names of a product's indices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
from onnx import helper

from runners.host.arrays import Array

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """An operator in the graph, with the version of the model's standard `opset`.

    One of another domain has that in its `op`. An input that is left out is empty.
    """

    name: str
    op: str
    opset: int
    proto: onnx.NodeProto

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}

    @cached_property
    def reads(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs use."""
        return list(dict.fromkeys(filter(None, _reads(self.proto))))

    @cached_property
    def inner_operators(self) -> set[str]:
        """The operators in its subgraphs, at any depth."""
        return set(_inner_operators(self.proto))

    @property
    def has_subgraph(self) -> bool:
        return bool(_subgraphs(self.proto))

    @property
    def output(self) -> str:
        return str(self.proto.output[0])

    def input(self, position: int) -> str:
        return str(self.proto.input[position]) if position < len(self.proto.input) else ""

    def per_axis(self, name: str, axis: int, default: int) -> int:
        """One element of an attribute such as `strides`."""
        return int(self.attributes[name][axis]) if self.attributes.get(name) else default

    def broadcast_axis(self, first: Shape, second: Shape) -> int:
        """The axis of the first operand at which the second one's dimensions start.

        From opset 7 their last axes meet. Before it, an attribute could name the axis, and
        PRelu had a slope for each channel.
        """
        trailing = len(first) - len(second)
        if self.opset >= 7:
            return trailing
        if self.op == "PRelu" and len(second) == 1 and second == first[1:2]:
            return 1
        if self.attributes.get("broadcast") and "axis" in self.attributes:
            axis = int(self.attributes["axis"])
            return axis + len(first) if axis < 0 else axis
        return trailing


@dataclass(frozen=True)
class Inputs:
    """A node's inputs, when all their shapes are known."""

    node: Node
    _shape: Callable[[str], Shape]
    _constant: Callable[[str], Array | None]

    @property
    def shapes(self) -> list[Shape]:
        """Those of the inputs that are not left out."""
        return [self._shape(value) for value in self.node.proto.input if value]

    def shape(self, position: int) -> Shape:
        return self._shape(self.node.input(position))

    def constant(self, position: int) -> Array | None:
        """An input's contents, if they are the same in every run."""
        return self._constant(self.node.input(position))


def batch_indices(count: int) -> list[str]:
    """Names for leading dimensions. They are numbered from the last, as they broadcast."""
    return [f"b{n}" for n in reversed(range(count))]


def einsum_indices(node: Node, shapes: Sequence[Shape]) -> tuple[list[list[str]], list[str]]:
    """The indices of each of an Einsum's operands, and those of its result."""
    equation = node.attributes["equation"].decode().replace(" ", "").replace("...", ".")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    if not arrow:
        right = "." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    ranks = zip(map(len, shapes), terms, strict=True)
    batches = [rank - len(term.replace(".", "")) for rank, term in ranks]
    return list(map(_indices, terms, batches)), _indices(right, max(batches))


def _indices(term: str, batch: int) -> list[str]:
    letters = (x if x.islower() or x == "." else f"{x.lower()}_" for x in term)
    return [name for x in letters for name in (batch_indices(batch) if x == "." else [x])]


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _inner_operators(node: onnx.NodeProto) -> Iterator[str]:
    for graph in _subgraphs(node):
        for inner in graph.node:
            yield inner.op_type
            yield from _inner_operators(inner)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in _subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)
        yield from (value.name for value in graph.output if value.name not in own)
