"""Output shapes as ONNX Runtime makes them, where ONNX's shape inference would give others."""

import math
from collections.abc import Callable

import numpy as np

from tuner.models.errors import ShapeMismatch
from tuner.models.nodes import Inputs, Node, Shape, einsum_indices

SAME_PADDING = (b"SAME_UPPER", b"SAME_LOWER")
_POOLS = ("MaxPool", "AveragePool", "LpPool", "com.microsoft.QLinearAveragePool")
ROUNDING_OPERATORS = {*_POOLS, "Resize", "Upsample", "ConvTranspose", "Range"}
"""Those whose sizes ONNX's inference can get wrong by a rounding."""
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def corrected_shape(inputs: Inputs) -> Shape | None:
    """The shape of the node's outputs, or None if ONNX's inference is right about it."""
    rule = _RULES.get(inputs.node.op)
    return rule(inputs) if rule else None


def window_span(node: Node, axis: int, taps: int) -> int:
    """How many elements a window covers, with its dilation."""
    return node.per_axis("dilations", axis, 1) * (taps - 1) + 1


def explicit_padding(node: Node, axis: int, rank: int) -> tuple[int, int]:
    """The padding before and after one of `rank` spatial axes. `auto_pad` overrules `pads`."""
    if node.attributes.get("auto_pad") in (*SAME_PADDING, b"VALID"):
        return 0, 0
    return node.per_axis("pads", axis, 0), node.per_axis("pads", rank + axis, 0)


def _pool(inputs: Inputs) -> Shape:
    node, shape = inputs.node, list(inputs.shape(0))
    kernel = node.attributes["kernel_shape"]
    if len(shape) != len(kernel) + 2:
        raise ShapeMismatch(f"its window has {len(kernel)} dimension(s)")
    first = 1 if node.attributes.get("channels_last") else 2
    for axis in range(len(kernel)):
        shape[first + axis] = _pooled_size(node, axis, shape[first + axis])
    return tuple(shape)


def _pooled_size(node: Node, axis: int, size: int) -> int:
    """A window never starts in the padding at the end. Automatic padding ignores dilation."""
    kernel, stride = node.attributes["kernel_shape"], node.per_axis("strides", axis, 1)
    before, after = explicit_padding(node, axis, len(kernel))
    padding = before + after
    if node.attributes.get("auto_pad") in SAME_PADDING:
        padding = (math.ceil(size / stride) - 1) * stride + kernel[axis] - size
    steps = (size + padding - window_span(node, axis, kernel[axis])) / stride
    if not node.attributes.get("ceil_mode"):
        return math.trunc(steps) + 1
    starts_outside = math.ceil(steps) * stride >= size + before
    return math.ceil(steps) if starts_outside else math.ceil(steps) + 1


def _resize(inputs: Inputs) -> Shape | None:
    """Sizes are scaled in f32, where 10 * 0.7 is 7. In f64, the same 0.7 gives just under 7."""
    node, shape = inputs.node, list(inputs.shape(0))
    axes = node.attributes.get("axes", range(len(shape)))
    old = np.array([shape[axis] for axis in axes], np.float32)
    scales = node.attributes.get("scales", inputs.constant(1 if node.opset < 11 else 2))
    policy = node.attributes.get("keep_aspect_ratio_policy", b"stretch")
    if scales is not None and len(scales) == len(axes):
        new = np.floor(old * np.asarray(scales, np.float32))
    elif (sizes := inputs.constant(3)) is None or len(sizes) != len(axes):
        return None
    elif policy == b"stretch":
        new = sizes
    else:
        ratios = sizes.astype(np.float32) / old
        scale = ratios.min() if policy == b"not_larger" else ratios.max()
        new = np.floor((old * scale).astype(np.float64) + 0.5)
    for axis, size in zip(axes, new, strict=True):
        shape[axis] = int(size)
    return tuple(shape)


def _transposed_convolution(inputs: Inputs) -> Shape | None:
    """`output_shape` may have every axis. Automatic padding takes `output_padding` off again."""
    node, (batch, _, *sides), (_, features, *kernel) = inputs.node, *inputs.shapes[:2]
    leading = batch, features * node.attributes.get("group", 1)
    if stated := node.attributes.get("output_shape"):
        return (*leading, *stated[-len(sides) :])
    if node.attributes.get("auto_pad") not in SAME_PADDING:
        return None
    sizes = []
    for axis, (size, taps) in enumerate(zip(sides, kernel, strict=True)):
        stride = node.per_axis("strides", axis, 1)
        last = window_span(node, axis, taps) + node.per_axis("output_padding", axis, 0)
        sizes.append((size - 1) * stride + min(stride, last))
    return (*leading, *sizes)


def _range(inputs: Inputs) -> Shape | None:
    """The count is worked out in f64, whatever the type."""
    bounds = [inputs.constant(n) for n in range(3)]
    numbers = [float(each.item()) for each in bounds if each is not None]
    if len(numbers) < 3:
        return None
    start, limit, delta = numbers
    return (max(0, math.ceil((limit - start) / delta)),)


def _slice(inputs: Inputs) -> Shape | None:
    """The largest integer means "to the end" when the step is negative too."""
    starts, ends, axes, steps = (inputs.constant(n) for n in range(1, 5))
    if starts is None or ends is None or steps is None or (axes is None and inputs.node.input(3)):
        return None
    if not any(end in _OPEN_ENDS for end in ends[steps < 0].tolist()):
        return None
    shape = list(inputs.shape(0))
    for n, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        end = None if int(ends[n]) in _OPEN_ENDS else int(ends[n])
        start = max(int(starts[n]), -shape[axis])
        shape[axis] = len(range(shape[axis])[start : end : int(steps[n])])
    return tuple(shape)


def _squeeze(inputs: Inputs) -> Shape | None:
    """An empty list of axes is the same as none."""
    node = inputs.node
    if node.attributes.get("axes") or (node.input(1) and inputs.shape(1) != (0,)):
        return None
    return tuple(size for size in inputs.shape(0) if size != 1)


def _concat(inputs: Inputs) -> Shape | None:
    """Empty operands, such as a decoder's first cache, need not agree with the others."""
    filled = [list(shape) for shape in inputs.shapes if 0 not in shape]
    if len(filled) in (0, len(inputs.shapes)):
        return None
    axis = inputs.node.attributes["axis"]
    total = sum(shape[axis] for shape in filled)
    for shape in filled:
        shape[axis] = total
    return tuple(filled[0]) if all(shape == filled[0] for shape in filled) else None


def _prelu(inputs: Inputs) -> Shape | None:
    """The slope may widen the result."""
    return _broadcast(*inputs.shapes) if inputs.node.opset >= 7 else None


def _einsum(inputs: Inputs) -> Shape:
    """An index of size 1 in one operand takes its size from the others."""
    terms, result = einsum_indices(inputs.node, inputs.shapes)
    extents: dict[str, Shape] = {}
    for term, shape in zip(terms, inputs.shapes, strict=True):
        if len(term) != len(shape):
            raise ShapeMismatch(f"its equation gives {list(shape)} {len(term)} indices")
        for index, size in zip(term, shape, strict=True):
            extents[index] = _broadcast(extents.get(index, ()), (size,))
    return tuple(extents[index][0] for index in result)


def _broadcast(first: Shape, second: Shape) -> Shape:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        raise ShapeMismatch(f"{list(first)} and {list(second)} do not broadcast") from None


_RULES: dict[str, Callable[[Inputs], Shape | None]] = {
    **dict.fromkeys(_POOLS, _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "ConvTranspose": _transposed_convolution,
    "Range": _range,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Concat": _concat,
    "PRelu": _prelu,
    "Einsum": _einsum,
}
