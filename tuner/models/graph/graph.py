"""A model's nodes in order, with each value's type and shape, and the constants' contents."""

import math
from collections import defaultdict
from contextlib import suppress
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, TypeProto, helper, numpy_helper

from runners.host.arrays import Array
from search_space.errors import InputError
from search_space.ir.dtypes import DType
from tuner.models.errors import ShapeMismatch, Unsupported, damaged
from tuner.models.graph.evaluation import evaluate, is_foldable, reference_differs
from tuner.models.graph.files import overridable
from tuner.models.graph.weights import read_tensor
from tuner.models.nodes import Inputs, Node, Shape
from tuner.models.shapes.checks import check_shapes
from tuner.models.shapes.corrections import ROUNDING_OPERATORS, corrected_shape
from tuner.models.shapes.inference import (
    contradicts,
    is_about_shapes,
    known_shape,
    operator,
    output_types,
    without_shape,
)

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


class Graph:
    """A model's nodes and values.

    `constants` are the same in every run. `defaults` are inputs that the caller may leave to their
    initializers. `mismatches` are the nodes that cannot run on their inputs' shapes, with why.
    """

    def __init__(self, model: onnx.ModelProto, path: Path):
        self._path = path.absolute()
        standard = (i.version for i in model.opset_import if i.domain in ("", "ai.onnx"))
        self._version = max(standard, default=1)
        graph = model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {value.name: value.type for value in (*graph.output, *graph.value_info)}
        self._types = {value.name: value.type for value in graph.input}
        for name, tensor in self._stored.items():
            self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self._small: dict[str, Array] = {}
        self._unknown_since: dict[str, str] = {}
        self._stale: set[str] = set()
        self.mismatches: dict[Node, str] = {}
        self.defaults, self.outputs = overridable(model), {value.name for value in graph.output}
        self.constants = self._stored.keys() - self.defaults
        self.producers: dict[str, Node] = {}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        self.nodes = self._ordered(graph)
        for node in self.nodes:
            self._infer(node)
            self._fold(node)

    def shape(self, value: str) -> Shape:
        if (shape := self._shape(value)) is None:
            cause = self._unknown_since.get(value, repr(value))
            raise Unsupported(f"shapes cannot be worked out past {cause}")
        return shape

    def dtype(self, value: str) -> DType:
        self.shape(value)
        if (element := self._types[value].tensor_type.elem_type) not in TYPES:
            name = TensorProto.DataType.Name(element).lower()
            raise Unsupported(f"the notation has no type {name}")
        return TYPES[element]

    def array(self, value: str) -> Array:
        """The contents of a constant, or of an input's default."""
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

    def is_bound(self, value: str) -> bool:
        """Whether a layer takes the value as `const`: a constant, or weights with a default."""
        is_weights = value in self.defaults and math.prod(self.shape(value)) > 1
        return is_weights or value in self.constants

    def needed_nodes(self) -> set[Node]:
        """Those that the model's outputs depend on."""
        nodes, values = set(), set(self.outputs)
        for node in reversed(self.nodes):
            if values.intersection(node.proto.output):
                nodes.add(node)
                values.update(node.reads)
        return nodes

    def _shape(self, value: str) -> Shape | None:
        return known_shape(self._types.get(value, TypeProto()))

    def _inputs(self, node: Node) -> Inputs | None:
        if any(self._shape(value) is None for value in node.reads):
            return None
        return Inputs(node, self.shape, lambda v: self.array(v) if v in self.constants else None)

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
            nodes.append(Node(name, operator(proto), self._version, proto))
            self.producers |= dict.fromkeys(filter(None, proto.output), nodes[-1])
        given = self.constants | {value.name for value in graph.input}
        given.update(tensor.values.name for tensor in graph.sparse_initializer)
        waits, places = dict.fromkeys(nodes, 0), {node: n for n, node in enumerate(nodes)}
        for node in nodes:
            for value in node.reads:
                if value not in given and value not in self.producers:
                    raise damaged(self._path, f"nothing gives '{value}', which '{node.name}' reads")
                self.consumers[value].append(node)
                waits[node] += 1 if value in self.producers else 0
        ready, ordered = [places[node] for node in nodes if not waits[node]], []
        while ready:
            ordered.append(node := nodes[heappop(ready)])
            for reader in (r for v in node.proto.output if v for r in self.consumers[v]):
                waits[reader] -= 1
                if not waits[reader]:
                    heappush(ready, places[reader])
        if len(ordered) < len(nodes):
            raise damaged(self._path, "its nodes form a cycle")
        return ordered

    def _infer(self, node: Node) -> None:
        """Gives the node's outputs their types, and notes a mismatch."""
        inputs = self._inputs(node)
        try:
            self._set_types(node, self._output_types(node, inputs))
            if inputs and (shape := self._shape(node.output)) is not None:
                # A damaged node that is in a layer is reported there.
                with suppress(LookupError, ValueError, InputError):
                    check_shapes(inputs, shape)
        except ShapeMismatch as error:
            self.mismatches[node] = str(error)
            for value in node.proto.output:
                self._types.pop(value, None)
        causes = [self._unknown_since.get(v, repr(v)) for v in node.reads if self._shape(v) is None]
        cause = causes[0] if causes else f"a {node.op}"
        if not causes and (given := self.defaults.intersection(node.reads)):
            cause += f" that reads the input '{min(given)}'"
        for value in (value for value in node.proto.output if self._shape(value) is None):
            self._unknown_since[value] = cause

    def _output_types(self, node: Node, inputs: Inputs | None) -> dict[str, TypeProto]:
        """The types that follow from the node's inputs: none for an unknown operator."""
        try:
            if inputs and (shape := corrected_shape(inputs)) is not None:
                # A second output is MaxPool's indices.
                elements = self._types[node.input(0)].tensor_type.elem_type, TensorProto.INT64
                kinds = (helper.make_tensor_type_proto(element, shape) for element in elements)
                return dict(zip(node.proto.output, kinds, strict=False))
            return self._onnx_types(node)
        except ShapeMismatch:
            raise
        except onnx.shape_inference.InferenceError as error:
            # A branch that is not taken need not fit.
            if inputs and not node.has_subgraph and is_about_shapes(error):
                raise ShapeMismatch(str(error).rpartition("Error] ")[2].strip(" .\n")) from None
        except Exception:  # It is unknown or damaged, or its inputs are.
            pass
        return {}

    def _onnx_types(self, node: Node) -> dict[str, TypeProto]:
        small = (v for v in node.reads if v in self.constants and self._is_small(v))
        data = {value: numpy_helper.from_array(self._evaluated(value)) for value in small}
        types = {value: self._types[value] for value in node.reads}
        return output_types(node.proto, self._version, types, data)

    def _set_types(self, node: Node, inferred: dict[str, TypeProto]) -> None:
        """A shape that cannot be inferred is the one that the file declares.

        Once a declaration has proved wrong, those downstream of it are stale too.
        """
        if node.inner_operators & ROUNDING_OPERATORS:  # They have not been corrected.
            self._stale.update(node.proto.output)
            return
        for value in filter(None, node.proto.output):
            declared = self._declared.get(value, TypeProto())
            kind = inferred.get(value, TypeProto())
            if self._stale.intersection(node.reads) or contradicts(declared, kind):
                self._stale.add(value)
            if known_shape(kind) is None and node.op in ROUNDING_OPERATORS:
                kind = without_shape(kind)
            if known_shape(kind) is None and declared.WhichOneof("value"):
                kind = without_shape(declared) if value in self._stale else declared
            if kind.WhichOneof("value"):
                self._types[value] = kind

    def _fold(self, node: Node) -> None:
        """Notes outputs that are constants, and computes those that may decide shapes."""
        if node.op in ("Shape", "Size"):
            is_constant = self._shape(node.input(0)) is not None
        else:
            is_constant = self.constants.issuperset(node.reads) and self._can_evaluate(node)
        if is_constant and node not in self.mismatches:
            self.constants.update(filter(None, node.proto.output))
            with suppress(Exception):
                if self._is_small(node.output):
                    self._evaluated(node.output)

    def _can_evaluate(self, node: Node) -> bool:
        """Whether the evaluator gives what a runtime would. It rounds sizes as inference does."""
        if not (inputs := self._inputs(node)):
            return is_foldable(node)
        if not is_foldable(node) or reference_differs(inputs):
            return False
        if node.op not in ROUNDING_OPERATORS or node.op == "Range":
            return True
        with suppress(Exception):
            return known_shape(self._onnx_types(node)[node.output]) == self._shape(node.output)
        return False

    def _is_small(self, value: str) -> bool:
        return (shape := self._shape(value)) is not None and math.prod(shape) <= _SMALL

    def _evaluated(self, value: str) -> Array:
        if value in self._small:
            return self._small[value]
        node = self.producers.get(value)
        if not node or (node.op == "Constant" and "value" in node.attributes):
            tensor = node.attributes["value"] if node else self._stored[value]
            array = read_tensor(self._path, tensor)
        else:
            array = self._run(node)[list(node.proto.output).index(value)]
        if array.size <= _SMALL:
            self._small[value] = array
        return array

    def _run(self, node: Node) -> list[Array]:
        if node.op in ("Shape", "Size"):
            inputs = {node.input(0): np.broadcast_to(0, self.shape(node.input(0)))}
        else:
            inputs = {value: self._evaluated(value) for value in node.reads}
        return evaluate(node, inputs, self._shape(node.output))
