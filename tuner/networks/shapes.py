"""The types of a node's outputs: by ONNX's own rules, which ONNX Runtime's operators borrow."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, TypeProto, helper

MICROSOFT = "com.microsoft"
_FIRST = slice(1)
_SHAPED_LIKE = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), ("Add", slice(0, 4, 3))),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), ("Neg", _FIRST)),
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu"), ("Neg", _FIRST)),
    "SkipLayerNormalization": ("Neg", _FIRST),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _FIRST),
    "QLinearAveragePool": ("AveragePool", _FIRST),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
}
"""For each, a standard operator, and which of the inputs that takes."""
_AS_STANDARD = ("QuantizeLinear", "DequantizeLinear")


def operator(node: onnx.NodeProto) -> str:
    """With its domain, unless it means what the standard one of its name does."""
    is_same = node.domain == MICROSOFT and node.op_type in (*_AS_STANDARD, "Gelu")
    return f"{node.domain}." * (node.domain not in ("", "ai.onnx") and not is_same) + node.op_type


def as_standard(node: onnx.NodeProto) -> onnx.NodeProto:
    if not node.domain:
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.domain = ""
    return copy


def output_types(
    node: onnx.NodeProto, version: int, types: Mapping[str, TypeProto], data: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    """`data` has the small constants among its inputs. It raises whatever ONNX does."""
    if node.domain == MICROSOFT and node.op_type in _SHAPED_LIKE:
        return _borrowed(node, types)
    version = onnx.defs.onnx_opset_version() if node.domain == MICROSOFT else version
    schema, imports = (
        onnx.defs.get_schema(operator(node), version),
        [helper.make_opsetid("", version)],
    )
    return onnx.shape_inference.infer_node_outputs(
        schema, as_standard(node), dict(types), data, opset_imports=imports
    )


def _borrowed(node: onnx.NodeProto, types: Mapping[str, TypeProto]) -> dict[str, TypeProto]:
    name, taken = _SHAPED_LIKE[node.op_type]
    if any(each.name == "channels_last" and each.i for each in node.attribute):
        return {}
    schema, inputs = onnx.defs.get_schema(name), node.input[taken]
    like = helper.make_node(name, inputs, node.output[:1])
    like.attribute.extend(each for each in node.attribute if each.name in schema.attributes)
    floats = {value: TypeProto() for value in inputs}
    for value, kind in floats.items():
        kind.CopyFrom(types[value])
        kind.tensor_type.elem_type = TensorProto.FLOAT
    found = onnx.shape_inference.infer_node_outputs(schema, like, floats)
    # QGemm's result is as its zero point is, and without one it is not quantised.
    for value in filter(None, node.input[8:9] if name == "Gemm" else inputs[:1]):
        found[node.output[0]].tensor_type.elem_type = types[value].tensor_type.elem_type
    return found
