"""A model's nodes in order, with each value's type and shape, and the constants' contents."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from runners.arrays import Array
from search_space.dtypes import DType
from search_space.errors import InputError
from tuner.networks.files import damaged, follow_link
from tuner.networks.shapes import as_standard, operator, output_types

TYPES = {
    TensorProto.DOUBLE: DType.F64,
    TensorProto.FLOAT: DType.F32,
    TensorProto.FLOAT16: DType.F16,
    TensorProto.BFLOAT16: DType.BF16,
    TensorProto.INT32: DType.I32,
    TensorProto.INT16: DType.I16,
    TensorProto.INT8: DType.I8,
    TensorProto.UINT8: DType.U8,
}
_SMALL = 64
"""Constants of up to so many elements may decide shapes."""
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Unsupported(Exception):
    """Why a node cannot be part of a workload."""


@dataclass(frozen=True, eq=False)
class Node:
    """An operator of another domain has that in its `op`. An input that is left out is empty."""

    name: str
    op: str
    proto: onnx.NodeProto

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}

    @cached_property
    def reads(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs use."""
        return list(dict.fromkeys(filter(None, _reads(self.proto))))

    @property
    def output(self) -> str:
        return str(self.proto.output[0])

    def input(self, position: int) -> str:
        return str(self.proto.input[position]) if position < len(self.proto.input) else ""


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)
        yield from (value.name for value in graph.output if value.name not in own)


class Graph:
    """`misfits` are the nodes whose operands ONNX refuses, each with its words."""

    def __init__(self, model: onnx.ModelProto, path: Path):
        self._path = path.absolute()
        self._version = max(
            (i.version for i in model.opset_import if i.domain in ("", "ai.onnx")), default=1
        )
        graph = model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {
            value.name: value.type for value in (*graph.output, *graph.value_info, *graph.input)
        }
        for name, tensor in self._stored.items():
            self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self._small: dict[str, Array] = {}
        self._unknown_since: dict[str, str] = {}
        self.misfits: dict[Node, str] = {}
        self.constants, self.outputs = set(self._stored), {value.name for value in graph.output}
        self.producers: dict[str, Node] = {}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        self.nodes = self._ordered(graph)
        for node in self.nodes:
            self._infer(node)

    def shape(self, value: str) -> tuple[int, ...]:
        if (shape := self._shape(value)) is None:
            raise Unsupported(
                f"shapes cannot be worked out past {self._unknown_since.get(value, repr(value))}"
            )
        return shape

    def dtype(self, value: str) -> DType:
        self.shape(value)
        if (element := self._types[value].tensor_type.elem_type) not in TYPES:
            name = TensorProto.DataType.Name(element).lower()
            raise Unsupported(f"the notation has no type {name}")
        return TYPES[element]

    def array(self, value: str) -> Array:
        """A constant's contents."""
        try:
            return self._evaluated(value)
        except InputError:
            raise
        except Exception as error:  # Whatever NumPy makes of a damaged tensor or node.
            raise damaged(self._path, f"'{value}' cannot be read: {error}") from None

    def number(self, value: str) -> Any:
        """The one element of a constant, or None."""
        is_one = value in self.constants and math.prod(self.shape(value)) == 1
        return self.array(value).flat[0] if is_one else None

    def _shape(self, value: str) -> tuple[int, ...] | None:
        kind = self._types.get(value, onnx.TypeProto()).tensor_type
        if kind.HasField("shape") and all(size.HasField("dim_value") for size in kind.shape.dim):
            return tuple(size.dim_value for size in kind.shape.dim)
        return None

    def _ordered(self, graph: onnx.GraphProto) -> list[Node]:
        """As the file has them, unless one comes before what it reads."""
        nodes, names, stated = [], set[str](), {proto.name for proto in graph.node}
        for proto in graph.node:
            if not proto.output:
                raise damaged(self._path, f"a {proto.op_type} has no output")
            name = str(proto.name if proto.name and proto.name not in names else proto.output[0])
            while name in names or (name != proto.name and name in stated):
                name += "'"
            names.add(name)
            nodes.append(Node(name, operator(proto), proto))
            self.producers |= dict.fromkeys(filter(None, proto.output), nodes[-1])
        given = self.constants | {value.name for value in graph.input}
        given.update(tensor.values.name for tensor in graph.sparse_initializer)
        waits, places = dict.fromkeys(nodes, 0), {node: n for n, node in enumerate(nodes)}
        for node in nodes:
            for value in node.reads:
                if value not in given and value not in self.producers:
                    raise damaged(self._path, f"nothing gives '{value}', which '{node.name}' reads")
                self.consumers[value].append(node)
                waits[node] += value in self.producers
        ready, ordered = [places[node] for node in nodes if not waits[node]], []
        while ready:
            ordered.append(node := nodes[heappop(ready)])
            for reader in (
                r for value in node.proto.output if value for r in self.consumers[value]
            ):
                waits[reader] -= 1
                if not waits[reader]:
                    heappush(ready, places[reader])
        if len(ordered) < len(nodes):
            raise damaged(self._path, "its nodes form a cycle")
        return ordered

    def _infer(self, node: Node) -> None:
        """Where this fails, the shapes that the file states stand."""
        is_fixed = self.constants.issuperset(node.reads) and not node.op.startswith(_RANDOM)
        is_fixed &= "." not in node.op
        causes = [self._unknown_since.get(v, repr(v)) for v in node.reads if self._shape(v) is None]
        try:
            small = (v for v in node.reads if v in self.constants and self._is_small(v))
            data = {value: numpy_helper.from_array(self._evaluated(value)) for value in small}
            types = {value: self._types[value] for value in node.reads}
            for value, kind in output_types(node.proto, self._version, types, data).items():
                stated, self._types[value] = self._types.get(value), kind
                if stated and self._shape(value) is None:
                    self._types[value] = stated
        except onnx.shape_inference.InferenceError as error:
            self.misfits[node] = str(error).rpartition("] ")[2]
        except Exception:  # It is unknown, or its inputs are.
            pass
        for value in (value for value in node.proto.output if self._shape(value) is None):
            self._unknown_since[value] = causes[0] if causes else f"a {node.op}"
        if is_fixed or (node.op in ("Shape", "Size") and self._shape(node.input(0)) is not None):
            self.constants.update(node.proto.output)
            with suppress(Exception):
                if self._is_small(node.output):
                    self._evaluated(node.output)

    def _is_small(self, value: str) -> bool:
        return (shape := self._shape(value)) is not None and math.prod(shape) <= _SMALL

    def _evaluated(self, value: str) -> Array:
        if value in self._small:
            return self._small[value]
        node = self.producers.get(value)
        if not node or (node.op == "Constant" and "value" in node.attributes):
            tensor = TensorProto()
            tensor.CopyFrom(node.attributes["value"] if node else self._stored[value])
            array = numpy_helper.to_array(tensor, follow_link(self._path, tensor))
        else:
            array = self._run(node)[list(node.proto.output).index(value)]
        if array.size <= _SMALL:
            self._small[value] = array
        return array

    def _run(self, node: Node) -> list[Array]:
        from onnx.reference import ReferenceEvaluator

        if node.op in ("Shape", "Size"):
            inputs = {node.input(0): np.broadcast_to(0, self.shape(node.input(0)))}
        else:
            inputs = {value: self._evaluated(value) for value in node.reads}
        # The reference has no quantisation from before version 19, which is a superset.
        version = max(self._version, 19 * node.op.endswith("uantizeLinear"))
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.proto.output]
        given = [helper.make_empty_tensor_value_info(name) for name in inputs]
        graph = helper.make_graph([as_standard(node.proto)], "node", given, outputs)
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(graph, {"": version}).run(None, inputs)))
