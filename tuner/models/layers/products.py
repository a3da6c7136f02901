"""The operators that a layer is built round, as sums in the notation."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from search_space.ir.dtypes import DType
from search_space.notation.shorthands import times
from tuner.models.errors import Unsupported
from tuner.models.graph.graph import Graph
from tuner.models.layers.quantisation import Quantised, dequantised
from tuner.models.layers.writer import Term, Writer, literal
from tuner.models.nodes import Node, batch_indices, einsum_indices
from tuner.models.shapes.corrections import window_span

_PIXELS, _TAPS = "dhw", "qrs"
_QGEMM = "com.microsoft.QGemm"


@dataclass(frozen=True)
class _Operands:
    """A product's factors and bias. `result` is how an integer operator quantises its output."""

    factors: list[Quantised]
    bias: str = ""
    result: Quantised | None = None


def product(graph: Graph, node: Node) -> tuple[Writer, Term]:
    """A product as a sum: in integers, if both factors come from 8 bits and that is possible."""
    with suppress(Unsupported):
        factors = [dequantised(graph, node.input(n)) for n in (0, 1)]
        found = [each for each in factors if each and graph.dtype(each.value).size == 1]
        if len(found) == 2 and (node.op != "Einsum" or not node.input(2)):
            return _written(graph, node, _Operands(found, node.input(2)))
    return _written(graph, node, _own_operands(node))


def _own_operands(node: Node) -> _Operands:
    axes, given = (1, 0) if "Conv" in node.op else (-2, -1), node.input
    if node.op == _QGEMM:
        axes = 0, int(not node.attributes.get("transB"))
    if node.op.startswith("QLinear") or node.op == _QGEMM:
        factors = [Quantised(*map(given, range(3 * n, 3 * n + 3)), axes[n]) for n in (0, 1)]  # type: ignore[arg-type, call-arg]
        bias, scale, zero = map(given, (6, 7, 8) if node.op == _QGEMM else (8, 6, 7))
        return _Operands(factors, bias, Quantised("", scale, zero, axes[0]))
    if node.op.endswith("Integer"):
        return _Operands([Quantised(given(n), "", given(2 + n), axes[n]) for n in (0, 1)])
    count = len(node.proto.input) if node.op == "Einsum" else 2
    return _Operands([Quantised(given(n)) for n in range(count)], given(count))


def _written(graph: Graph, node: Node, operands: _Operands) -> tuple[Writer, Term]:
    for factor in operands.factors:
        graph.dtype(factor.value)
        if 0 in graph.shape(factor.value):
            raise Unsupported("it has an empty operand at these sizes")
    writer = Writer(graph)
    terms = PRODUCTS[node.op](writer, node, operands.factors)
    if tuple(writer.extents[axis] for axis in writer.axes) != graph.shape(node.output):
        raise Unsupported("its operands' shapes do not agree with its output's")
    if any(factor.scale for factor in operands.factors) and _can_wrap(writer, operands.factors):
        # f64 holds every such sum exactly.
        text = f"f32(sum({' * '.join(f'f64({term.text})' for term in terms)}))"
    else:
        text = " * ".join(term.text for term in terms)
        text = f"sum({text})" if len(writer.extents) > len(writer.axes) else f"({text})"
    total = Term(text, " * ".join(term.scale for term in terms if term.scale))
    if (alpha := np.float32(node.attributes.get("alpha", 1))) != 1:
        if operands.result:
            raise Unsupported("it is quantised, and has an alpha")
        total = Term(f"({literal(alpha)} * {writer.real(total)})")
    if operands.bias and (beta := np.float32(node.attributes.get("beta", 1))):
        total = _biased(writer, node, operands, total, beta)
    if operands.result and operands.result.scale:
        total = operands.result.rounded(writer, total, graph.dtype(node.output))
    return writer, total


def _summed_terms(writer: Writer) -> int:
    return math.prod(n for axis, n in writer.extents.items() if axis not in writer.axes)


def _can_wrap(writer: Writer, factors: Sequence[Quantised]) -> bool:
    """Whether a sum of 8-bit products can leave i32. Weights are read only if types leave doubt."""
    bounds = (math.prod(f.magnitude(writer.graph, read) for f in factors) for read in (False, True))
    return all(_summed_terms(writer) * term >= 2**31 for term in bounds)


def _biased(writer: Writer, node: Node, operands: _Operands, total: Term, beta: np.float32) -> Term:
    """A bias in the sum's own scale is added as an integer."""
    graph, axes = writer.graph, writer.axes[1:2] if "Conv" in node.op else writer.axes
    whole = operands.bias if operands.result else ""
    found = dequantised(graph, operands.bias) if total.scale and beta == 1 else None
    if found and _adds_exactly(writer, found, operands.factors):
        whole = found.value
    if whole:
        return Term(f"({total.text} + {writer.broadcast(whole, 'bias', axes)})", total.scale)
    bias = writer.broadcast(operands.bias, "bias", axes)
    if beta != 1:
        bias = f"{literal(beta)} * {bias}"
    return Term(f"({writer.real(total)} + {bias})")


def _adds_exactly(writer: Writer, bias: Quantised, factors: Sequence[Quantised]) -> bool:
    graph, scales = writer.graph, [each.scale for each in (*factors, bias)]
    if bias.has_zero(graph) or not graph.constants.issuperset([*scales, bias.value]):
        return False
    (left, right, own), numbers = map(graph.array, scales), graph.array(bias.value)
    return bool(
        (left.size, numbers.ndim) == (1, 1)
        and (1 in (right.size, own.size) or right.shape == own.shape)
        and np.allclose(left * right, own, rtol=1e-6, atol=0)
        and abs(numbers.astype(float)).max() + _summed_terms(writer) * 255**2 < 2**31
    )


def _contraction(
    writer: Writer, factors: Sequence[Quantised], indices: list[list[str]], result: list[str]
) -> list[Term]:
    for factor, axes in zip(factors, indices, strict=True):
        for axis, size in zip(axes, writer.graph.shape(factor.value), strict=True):
            writer.extents[axis] = max(size, writer.extents.get(axis, 0))
    writer.axes = result
    return [
        factor.centred(writer, writer.broadcast(factor.value, stem, axes), stem, axes)
        for factor, axes, stem in zip(factors, indices, "ABCDEFGH", strict=False)
    ]


def _matmul(writer: Writer, node: Node, factors: Sequence[Quantised]) -> list[Term]:
    left, right = (len(writer.graph.shape(factor.value)) for factor in factors)
    rows, columns = ["i"] if left > 1 else [], ["j"] if right > 1 else []
    indices = [[*batch_indices(left - 2), *rows, "k"], [*batch_indices(right - 2), "k", *columns]]
    result = [*batch_indices(max(left, right) - 2), *rows, *columns]
    return _contraction(writer, factors, indices, result)


def _gemm(writer: Writer, node: Node, factors: Sequence[Quantised]) -> list[Term]:
    if any(len(writer.graph.shape(factor.value)) != 2 for factor in factors):
        raise Unsupported("its operands are not matrices")
    left = "ki" if node.attributes.get("transA") else "ik"
    right = "jk" if node.attributes.get("transB") else "kj"
    return _contraction(writer, factors, [list(left), list(right)], ["i", "j"])


def _einsum(writer: Writer, node: Node, factors: Sequence[Quantised]) -> list[Term]:
    if len(factors) > 8:
        raise Unsupported("it has more than 8 operands")
    shapes = [writer.graph.shape(factor.value) for factor in factors]
    return _contraction(writer, factors, *einsum_indices(node, shapes))


def _convolution(writer: Writer, node: Node, factors: Sequence[Quantised]) -> list[Term]:
    graph, (image, weights) = writer.graph, factors
    _, _, *sides = graph.shape(image.value)
    features, channels, *window = graph.shape(weights.value)
    if not 0 < (rank := len(sides)) <= len(_PIXELS):
        raise Unsupported("it has more than 3 spatial dimensions")
    writer.axes, taps = ["n", "o", *_PIXELS[-rank:]], list(_TAPS[-rank:])
    writer.extents = dict(zip(writer.axes, graph.shape(node.output), strict=True))
    writer.extents |= zip(taps, window, strict=True)
    groups = node.attributes.get("group", 1)
    group = "o" if groups == features else f"o // {features // groups}"
    if channels > 1 or groups == 1:
        writer.extents["c"] = channels
        channel = f"{channels}*({group}) + c" if groups > 1 else "c"
    else:
        channel = group
    windows = (_window(writer, node, n, side) for n, side in enumerate(sides))
    places, is_padded = zip(*windows, strict=True)
    weight_axes = ["o", "c" if "c" in writer.extents else "0", *taps]
    read = _image(writer, image, ["n", channel, *places], any(is_padded))
    weight = writer.read(weights.value, "W", weight_axes)
    return [read, weights.centred(writer, weight, "W", weight_axes)]


def _window(writer: Writer, node: Node, n: int, side: int) -> tuple[str, bool]:
    """The subscript of one spatial dimension, and whether it can leave the image."""
    given, pixel = node.attributes, writer.axes[2 + n]
    tap = _TAPS[_PIXELS.index(pixel)]
    stride, dilation = node.per_axis("strides", n, 1), node.per_axis("dilations", n, 1)
    reach = stride * (writer.extents[pixel] - 1) + window_span(node, n, writer.extents[tap])
    excess, own = max(0, reach - side), node.per_axis("pads", n, 0)
    automatic = {b"SAME_UPPER": excess // 2, b"SAME_LOWER": (excess + 1) // 2, b"VALID": 0}
    before = automatic.get(given.get("auto_pad", b""), own)
    place = f"{times(stride, pixel)} + {times(dilation, tap)}"
    return f"{place} - {before}" if before else place, bool(before or excess)


def _image(writer: Writer, image: Quantised, subscripts: list[str], is_padded: bool) -> Term:
    """Padding stands for a real zero."""
    graph, element = writer.graph, writer.read(image.value, "X", subscripts)
    zero = graph.number(image.zero) if image.has_zero(graph) else 0
    if not is_padded:
        return image.centred(writer, element, "X", subscripts)
    scale = image.scale and image.parameter(writer, image.scale, "X_scale", subscripts)
    if zero is not None:
        return Term(f"(pad({element}, {zero}) - {zero})" if zero else f"pad({element}, 0)", scale)
    kept, axes = writer.extents, [f"x{n}" for n in range(len(subscripts))]
    writer.extents = dict(zip(axes, graph.shape(image.value), strict=True))
    difference = image.centred(writer, writer.read(image.value, "X", axes), "X", axes).text
    name, writer.extents = writer.temporary("X_centred", DType.I16, axes, difference), kept
    return Term(f"pad({name}[{', '.join(subscripts)}], 0)", scale)


PRODUCTS: dict[str, Callable[[Writer, Node, Sequence[Quantised]], list[Term]]] = {
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _convolution),
    **dict.fromkeys(("Gemm", _QGEMM), _gemm),
    "Einsum": _einsum,
}
