"""Computes a node whose inputs are constants, with ONNX's reference evaluator."""

import numpy as np
from onnx import helper

from runners.host.arrays import Array
from tuner.models.nodes import Inputs, Node, Shape
from tuner.models.shapes.inference import as_standard

_RANDOM = ("Random", "Bernoulli", "Multinomial")


def is_foldable(node: Node) -> bool:
    """Whether its inputs alone decide its outputs, and it is a standard operator."""
    return not node.op.startswith(_RANDOM) and "." not in node.op


def reference_differs(inputs: Inputs) -> bool:
    """Whether the node has the meaning of an old opset, which the evaluator does not keep."""
    node = inputs.node
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and node.opset < 13:
        return node.attributes.get("axis", 1) not in (-1, len(inputs.shape(0)) - 1)
    if node.op == "PRelu" or (node.attributes.get("broadcast") and node.op != "Gemm"):
        first, second = inputs.shapes
        return node.broadcast_axis(first, second) != len(first) - len(second)
    return node.op == "Resize" and node.opset < 11


def evaluate(node: Node, inputs: dict[str, Array], shape: Shape | None) -> list[Array]:
    """The node's outputs. `shape` is that of the first, if it is known."""
    from onnx.reference import ReferenceEvaluator

    if node.op == "Range" and shape:  # NumPy would count the elements in its own way.
        start, delta = inputs[node.input(0)], inputs[node.input(2)]
        return [(start + delta * np.arange(shape[0])).astype(start.dtype)]
    # The reference has no quantisation from before version 19, which is a superset.
    version = max(node.opset, 19) if node.op.endswith("uantizeLinear") else node.opset
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.proto.output]
    given = [helper.make_empty_tensor_value_info(name) for name in inputs]
    graph = helper.make_graph([as_standard(node.proto)], "node", given, outputs)
    with np.errstate(all="ignore"):
        return list(map(np.asarray, ReferenceEvaluator(graph, {"": version}).run(None, inputs)))
