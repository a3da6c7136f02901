"""The types of a node's outputs: by ONNX's own rules, which ONNX Runtime's operators borrow."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, TypeProto, helper

from tuner.models.nodes import Shape

MICROSOFT = "com.microsoft"
_FIRST = slice(1)
_SHAPED_LIKE = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), ("Add", slice(0, 4, 3))),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), ("Neg", _FIRST)),
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu"), ("Neg", _FIRST)),
    "SkipLayerNormalization": ("Neg", _FIRST),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", _FIRST),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
}
"""For each, a standard operator, and which of the inputs that takes."""
_AS_STANDARD = ("QuantizeLinear", "DequantizeLinear")


def operator(node: onnx.NodeProto) -> str:
    """The operator's name, with its domain unless it means the same as the standard one."""
    is_same = node.domain == MICROSOFT and node.op_type in (*_AS_STANDARD, "Gelu")
    if is_same or node.domain in ("", "ai.onnx"):
        return str(node.op_type)
    return f"{node.domain}.{node.op_type}"


def as_standard(node: onnx.NodeProto) -> onnx.NodeProto:
    if not node.domain:
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.domain = ""
    return copy


def known_shape(kind: TypeProto) -> Shape | None:
    """A tensor's shape, if it has every size."""
    sizes = kind.tensor_type.shape.dim
    if kind.tensor_type.HasField("shape") and all(size.HasField("dim_value") for size in sizes):
        return tuple(size.dim_value for size in sizes)
    return None


def without_shape(kind: TypeProto) -> TypeProto:
    if not kind.HasField("tensor_type"):
        return kind
    return helper.make_tensor_type_proto(kind.tensor_type.elem_type, None)


def contradicts(declared: TypeProto, inferred: TypeProto) -> bool:
    """Whether two shapes, which may lack some sizes, cannot be the same."""
    if not all(kind.tensor_type.HasField("shape") for kind in (declared, inferred)):
        return False
    first, second = declared.tensor_type.shape.dim, inferred.tensor_type.shape.dim
    return len(first) != len(second) or any(
        a.HasField("dim_value") and b.HasField("dim_value") and a.dim_value != b.dim_value
        for a, b in zip(first, second, strict=True)
    )


def is_about_shapes(error: Exception) -> bool:
    """Whether inference refused shapes, and not a type or a constant that it could not parse."""
    return "[ShapeInferenceError]" in str(error) and "ParseData" not in str(error)


def output_types(
    node: onnx.NodeProto, version: int, types: Mapping[str, TypeProto], data: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    """The types of a node's outputs. `data` has its small constants. Raises whatever ONNX does."""
    if node.domain == MICROSOFT and node.op_type in _SHAPED_LIKE:
        return _borrowed(node, types)
    version = onnx.defs.onnx_opset_version() if node.domain == MICROSOFT else version
    schema = onnx.defs.get_schema(operator(node), version)
    imports = [helper.make_opsetid("", version)]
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
