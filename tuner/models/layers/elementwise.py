"""The operators that can follow a product within its layer, in the notation."""

from collections.abc import Mapping

import numpy as np

from search_space.ir.dtypes import DType
from tuner.models.errors import Unsupported
from tuner.models.layers.quantisation import Quantised, dequantised
from tuner.models.layers.writer import Term, Writer, literal
from tuner.models.nodes import Node

_EXACT = {
    "Add": "({0} + {1})",
    "Sub": "({0} - {1})",
    "Mul": "({0} * {1})",
    "Max": "maximum({0}, {1})",
    "Min": "minimum({0}, {1})",
    "Neg": "(-{0})",
    "Identity": "{0}",
    **{op: op.lower() + "({0})" for op in ("Relu", "Abs")},
}
"""These mean the same for i32 as the notation does."""
_FORMULAS = {
    **_EXACT,
    **{op: op.lower() + "({0})" for op in ("Sigmoid", "Tanh", "Exp", "Log", "Sqrt", "Gelu")},
    "Sum": _EXACT["Add"],
    "Div": "({0} / {1})",
    "LeakyRelu": "(maximum({0}, 0) + {alpha} * minimum({0}, 0))",
    "PRelu": "(maximum({0}, 0) + {1} * minimum({0}, 0))",
    "HardSigmoid": "clip({alpha} * {0} + {beta}, 0, 1)",
    "HardSwish": "({0} * clip({0} / 6 + 0.5, 0, 1))",
    "Swish": "({0} * sigmoid({alpha} * {0}))",
}
_TANH_GELU = "(0.5 * {0} * (1 + tanh(0.7978845608 * ({0} + 0.044715 * {0} * {0} * {0}))))"
_DEFAULTS = {
    "LeakyRelu": {"alpha": 0.01},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Swish": {"alpha": 1.0},
}
_QUANTISED_PAIRS = {"com.microsoft.QLinearAdd": "+", "com.microsoft.QLinearMul": "*"}
_OWN_RULES = ("Pow", "Cast", "Clip", "BatchNormalization", "QuantizeLinear", "DequantizeLinear")
ELEMENTWISE = {*_FORMULAS, *_QUANTISED_PAIRS, *_OWN_RULES}


def applied(writer: Writer, node: Node, inside: Mapping[str, Term]) -> Term:
    """The term for an elementwise node's output. `inside` has the layer's values so far."""
    graph, first = writer.graph, inside.get(node.input(0))
    if graph.shape(node.output) != tuple(writer.extents[axis] for axis in writer.axes):
        raise Unsupported("it changes the shape")
    dtype = graph.dtype(node.output)

    def operand(position: int) -> str:
        value = node.input(position)
        if value in inside:
            return writer.real(inside[value])
        return _outside(writer, value, _operand_axes(writer, node, position))

    if node.op in _FORMULAS and (dtype.is_float or (dtype is DType.I32 and node.op in _EXACT)):
        is_tanh = node.attributes.get("approximate") == b"tanh"
        formula = _TANH_GELU if is_tanh else _FORMULAS[node.op]
        arity = 2 if "{1}" in formula else 1
        if len(node.proto.input) != arity or node.attributes.get("broadcast"):
            raise Unsupported("it has other operands than usual")
        given = _DEFAULTS.get(node.op, {}).items()
        numbers = {name: literal(np.float32(node.attributes.get(name, n))) for name, n in given}
        return Term(formula.format(*map(operand, range(len(node.proto.input))), **numbers))
    if node.op in _QUANTISED_PAIRS:
        return _quantised_pair(writer, node, inside, dtype)
    if not first or any(value in inside for value in node.proto.input[1:]):
        raise Unsupported("the layer makes one of its parameters")
    if node.op == "QuantizeLinear":
        return Quantised.by(node).rounded(writer, first, dtype)
    if node.op == "DequantizeLinear":
        return Quantised.by(node).centred(writer, first.text, "T", writer.axes)
    if node.op == "Pow" and dtype.is_float and (power := graph.number(node.input(1))) in (2, 3):
        return Term(f"({' * '.join([operand(0)] * int(power))})")
    if node.op == "Cast" and dtype.is_float:
        return Term(f"{dtype}({operand(0)})")
    if node.op == "Clip" and dtype.is_float:
        low, high = (
            operand(n) if node.input(n) else literal(np.float32(node.attributes.get(name, limit)))
            for n, name, limit in [(1, "min", -np.inf), (2, "max", np.inf)]
        )
        return Term(f"clip({operand(0)}, {low}, {high})")
    if node.op == "BatchNormalization" and not _is_training(node):
        return _normalised(writer, node, operand(0), dtype.compute)
    raise Unsupported("the notation has no such function")


def _operand_axes(writer: Writer, node: Node, position: int) -> list[str]:
    """The layer's axes, up to the one that an operand's last dimension lies along."""
    if position != 1:
        return writer.axes
    whole, own = writer.graph.shape(node.output), writer.graph.shape(node.input(1))
    return writer.axes[: node.broadcast_axis(whole, own) + len(own)]


def _is_training(node: Node) -> bool:
    """Whether a BatchNormalization uses the batch's own statistics."""
    if node.opset < 7 and not node.attributes.get("is_test"):
        return True
    return len(node.proto.output) > 1 or bool(node.attributes.get("training_mode"))


def _outside(writer: Writer, value: str, axes: list[str]) -> str:
    graph = writer.graph
    if (number := graph.number(value)) is not None:
        return literal(number)
    if graph.is_bound(value):
        return writer.broadcast(value, "bias", axes)
    if not (quantised := dequantised(graph, value)):
        return writer.broadcast(value, "R", axes)
    axes = axes[len(axes) - len(graph.shape(value)) :]
    term = quantised.centred(writer, writer.broadcast(quantised.value, "R", axes), "R", axes)
    return f"({term.text} * {term.scale})"


def _quantised_pair(writer: Writer, node: Node, inside: Mapping[str, Term], dtype: DType) -> Term:
    sides = []
    for side in (Quantised(*map(node.input, range(n, n + 3))) for n in (0, 3)):  # type: ignore[arg-type]
        own = inside.get(side.value)
        text = own.text if own else writer.broadcast(side.value, "R", writer.axes)
        sides.append(writer.real(side.centred(writer, text, "R", writer.axes)))
    total = Term(f"({f' {_QUANTISED_PAIRS[node.op]} '.join(sides)})")
    return Quantised("", node.input(6), node.input(7)).rounded(writer, total, dtype)


def _normalised(writer: Writer, node: Node, text: str, dtype: DType) -> Term:
    gain, shift, mean, variance = (
        writer.broadcast(node.input(n), stem, writer.axes[1:2])
        for n, stem in enumerate(("gain", "shift", "mean", "variance"), 1)
    )
    epsilon = literal(np.float32(node.attributes.get("epsilon", 1e-5)))
    factor = writer.precomputed("factor", f"{gain} / sqrt({variance} + {epsilon})", dtype)
    return Term(f"(({text} - {mean}) * {factor} + {shift})")
