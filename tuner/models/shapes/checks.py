"""What operators require of their inputs' shapes, beyond what ONNX's shape inference checks."""

import math
from collections.abc import Callable

from tuner.models.errors import ShapeMismatch
from tuner.models.nodes import Inputs, Shape
from tuner.models.shapes.corrections import SAME_PADDING, explicit_padding, window_span


def check_shapes(inputs: Inputs, output: Shape) -> None:
    """Raises `ShapeMismatch` if the node cannot make a first output of this shape."""
    if any(size < 0 for size in output):
        raise ShapeMismatch(f"its result would be {list(output)}")
    if check := _CHECKS.get(inputs.node.op):
        check(inputs, output)


def _require_broadcast(shape: Shape, target: Shape, start: int | None = None) -> None:
    """`start` is the axis of the target at which the shape starts, unless their ends meet."""
    start = len(target) - len(shape) if start is None else start
    fits = 0 <= start <= len(target) - len(shape)
    if not (fits and all(size in (1, target[start + n]) for n, size in enumerate(shape))):
        raise ShapeMismatch(f"{list(shape)} does not broadcast to {list(target)}")


def _require_one_each(shape: Shape, count: int, things: str) -> None:
    if math.prod(shape) != count:
        raise ShapeMismatch(f"{list(shape)} is not one number for each of {count} {things}")


def _reshape(inputs: Inputs, output: Shape) -> None:
    if (count := math.prod(inputs.shape(0))) != math.prod(output):
        raise ShapeMismatch(f"{count} elements cannot take the shape {list(output)}")


def _convolution(inputs: Inputs, output: Shape) -> None:
    node = inputs.node
    weights, bias = {"QLinearConv": (3, 8), "ConvInteger": (1, None)}.get(node.op, (1, 2))
    (_, channels, *sides), (features, each, *kernel) = inputs.shape(0), inputs.shape(weights)
    groups = node.attributes.get("group", 1)
    if channels != each * groups or features % groups:
        raise ShapeMismatch(f"its weights do not suit {channels} channels in {groups} group(s)")
    if bias and node.input(bias):
        _require_one_each(inputs.shape(bias), features, "channels")
    if node.attributes.get("kernel_shape", kernel) != kernel:
        raise ShapeMismatch("its kernel_shape is not that of its weights")
    for axis, (size, taps) in enumerate(zip(sides, kernel, strict=True)):
        stride = node.per_axis("strides", axis, 1)
        room = size + sum(explicit_padding(node, axis, len(sides))) - window_span(node, axis, taps)
        if node.attributes.get("auto_pad") in SAME_PADDING:
            room = size - 1
        elif room < 0:
            raise ShapeMismatch("its window is larger than its padded input")
        if output[2 + axis] != room // stride + 1:
            raise ShapeMismatch("its pads contradict its auto_pad")


def _transposed_convolution(inputs: Inputs, output: Shape) -> None:
    if (channels := inputs.shape(0)[1]) != inputs.shape(1)[0]:
        raise ShapeMismatch(f"its weights do not suit {channels} channels")
    if inputs.node.input(2):
        _require_one_each(inputs.shape(2), output[1], "channels")


def _gemm(inputs: Inputs, output: Shape) -> None:
    node = inputs.node
    weights, bias = (1, 2) if node.op == "Gemm" else (3, 6)
    if (len(inputs.shape(0)), len(inputs.shape(weights))) != (2, 2):
        return
    left = inputs.shape(0)[0 if node.attributes.get("transA") else 1]
    right = inputs.shape(weights)[1 if node.attributes.get("transB") else 0]
    if left != right:
        raise ShapeMismatch(f"the summed sizes {left} and {right} differ")
    if node.input(bias):
        _require_broadcast(inputs.shape(bias), output)


def _second_operand(inputs: Inputs, output: Shape) -> None:
    shape = inputs.shape(1)
    if math.prod(shape) != 1:
        _require_broadcast(shape, output, inputs.node.broadcast_axis(output, shape))


def _channel_parameters(inputs: Inputs, output: Shape) -> None:
    if len(output) > 1 and inputs.node.attributes.get("spatial", 1):
        for shape in inputs.shapes[1:]:
            _require_one_each(shape, output[1], "channels")


def _layer_parameters(inputs: Inputs, output: Shape) -> None:
    count = math.prod(output[inputs.node.attributes.get("axis", -1) :])
    for shape in inputs.shapes[1:]:
        if math.prod(shape) != count:
            _require_broadcast(shape, output)


def _quantisation(inputs: Inputs, output: Shape) -> None:
    given = inputs.node.attributes
    for shape in inputs.shapes[1:]:
        if len(shape) == 1 and shape != (1,) and not given.get("block_size"):
            axis = given.get("axis", 1)
            _require_one_each(shape, output[axis], f"places on axis {axis}")


def _blocks(inputs: Inputs, output: Shape) -> None:
    if math.prod(inputs.shape(0)) != math.prod(output):
        raise ShapeMismatch(f"blocks of {inputs.node.attributes['blocksize']} do not divide it")


def _gather(inputs: Inputs, _output: Shape) -> None:
    size = inputs.shape(0)[inputs.node.attributes.get("axis", 0)]
    if (indices := inputs.constant(1)) is not None:
        outside = indices[(indices < -size) | (indices >= size)]
        if outside.size:
            raise ShapeMismatch(f"the index {outside[0]} is outside an axis of {size}")


_CHECKS: dict[str, Callable[[Inputs, Shape], None]] = {
    "Reshape": _reshape,
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _convolution),
    "ConvTranspose": _transposed_convolution,
    **dict.fromkeys(("Gemm", "com.microsoft.QGemm"), _gemm),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "PRelu"), _second_operand),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _channel_parameters),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_parameters),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantisation),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    **dict.fromkeys(("Gather", "GatherElements"), _gather),
}
