"""Shorthands such as `matmul m=128 n=768 k=768`, expanded to the notation."""

import re
from collections.abc import Callable

from search_space.notation.options import Options

_ACTIVATIONS = {
    "none": "{}",
    "relu6": "clip({}, 0, 6)",
    **{name: name + "({})" for name in ("relu", "gelu", "tanh", "sigmoid")},
}

Axes = dict[str, int]


def is_shorthand(text: str) -> bool:
    """Whether `text` has a shorthand's form: a word, then options. The word may be misspelt."""
    if re.match(rf"\s*({'|'.join(SHORTHANDS)})(\s+\w|\s*$)", text):
        return True
    return bool(re.match(r"\s*\w+[ \t]+\w+\s*=", text))


def expand(text: str) -> str:
    """The workload that a shorthand stands for, in the notation."""
    options = Options(text)
    lines = SHORTHANDS[options.head(SHORTHANDS)](options)
    options.finish()
    return "\n".join(lines) + "\n"


def _layer(
    options: Options,
    operands: dict[str, list[int]],
    output: tuple[str, Axes],
    value: str,
    bias_axis: str | None,
) -> list[str]:
    """Declarations and one statement, with the options that all shorthands share."""
    dtype = options.dtype("dtype", "f32")
    weight_dtype = options.dtype("weight_dtype", dtype)
    floats = [t for t in (dtype, weight_dtype) if t.is_float]
    out_dtype = options.dtype("out_dtype", floats[0] if floats else "i32")
    const = options.flag("const")

    def declare(name: str, element: str, shape: list[int], constant: bool = False) -> str:
        kind = f"{element}{shape or ''}"
        return f"{name}: const[{kind}]" if constant else f"{name}: {kind}"

    (first, shape), *weights = operands.items()
    lines = [declare(first, dtype, shape)]
    lines += [declare(name, weight_dtype, extents, const) for name, extents in weights]
    name, axes = output
    if bias_axis and options.flag("bias"):
        lines.append(declare("bias", floats[0] if floats else "i32", [axes[bias_axis]], const))
        value += f" + bias[{bias_axis}]"
    value = _ACTIVATIONS[options.word("activation", _ACTIVATIONS)].format(value)
    target = f"{name}[{', '.join(axes)}]" if axes else name
    return [*lines, declare(name, out_dtype, list(axes.values())), f"{target} = {value}"]


def _product(options: Options, terms: list[list[str]], result: list[str], axes: Axes) -> list[str]:
    *names, output = list("ABCDEFGHI"[: len(terms) + 1])
    reads = list(zip(names, terms, strict=True))
    value = " * ".join(f"{name}[{', '.join(term)}]" if term else name for name, term in reads)
    if set(axes) - set(result):
        value = f"sum({value})"
    operands = {name: [axes[axis] for axis in term] for name, term in reads}
    kept = {axis: axes[axis] for axis in result}
    return _layer(options, operands, (output, kept), value, result[-1] if result else None)


def _matmul(options: Options, batch: Axes | None = None) -> list[str]:
    outer = list(batch or ())
    extents = {axis: options.extent(key) for axis, key in zip("ijk", "mnk", strict=True)}
    axes = (batch or {}) | extents
    a = outer + list("ki" if options.flag("transpose_a") else "ik")
    b = outer + list("jk" if options.flag("transpose_b") else "kj")
    return _product(options, [a, b], [*outer, "i", "j"], axes)


def _einsum(options: Options) -> list[str]:
    equation = options.positional("an equation, as in 'einsum ik,kj->ij i=64 j=64 k=64'")
    if not re.fullmatch(r"[a-z]*(,[a-z]*){0,7}(->[a-z]*)?", equation):
        cause = f"'{equation}' is not an equation"
        raise options.error("", cause, "Use lower-case letters and no spaces: ik,kj->ij.")
    left, arrow, right = equation.partition("->")
    letters = left.replace(",", "")
    result = list(right) if arrow else sorted(c for c in letters if letters.count(c) == 1)
    if len(set(result)) < len(result) or not set(result) <= set(letters):
        cause = "the result's letters must be distinct, and each must index an operand"
        raise options.error("", cause, "Write it as in ik,kj->ij.")
    axes = {letter: options.extent(letter) for letter in letters}
    return _product(options, [list(term) for term in left.split(",")], result, axes)


def _convolution(options: Options, depthwise: bool) -> list[str]:
    batch, channels = options.extent("n", 1), options.extent("c")
    image = options.extent("h"), options.extent("w")
    features = channels if depthwise else options.extent("o")
    window = options.pair("kernel")
    stride, dilation = options.pair("stride", 1), options.pair("dilation", 1)
    padding = options.pair("padding", 0, least=0)
    groups = 1 if depthwise else options.extent("groups", 1)
    channels_last = options.word("layout", ("nchw", "nhwc")) == "nhwc"
    if channels % groups or features % groups:
        cause = f"{groups} groups do not divide both c={channels} and o={features}"
        raise options.error("groups", cause, "Choose a common divisor.")

    pixels: Axes = {}
    subscripts = []
    for d, (axis, tap) in enumerate([("h", "r"), ("w", "s")]):
        reach = dilation[d] * (window[d] - 1) + 1
        if reach > image[d] + 2 * padding[d]:
            cause = f"the window spans {reach}, more than the padded {axis} of {image[d]}"
            raise options.error("kernel", cause, "Add padding, or use a smaller kernel.")
        pixels[axis] = (image[d] + 2 * padding[d] - reach) // stride[d] + 1
        shift = f" - {padding[d]}" if padding[d] else ""
        subscripts.append(f"{times(stride[d], axis)} + {times(dilation[d], tap)}{shift}")

    feature = "c" if depthwise else "o"
    group = f"{times(channels // groups, f'(o // {features // groups})')} + " if groups > 1 else ""
    taps = {"r": window[0], "s": window[1]}
    mixing = {"c": channels} if depthwise else {"o": features, "c": channels // groups}
    if channels_last:
        read, shape = f"X[n, {', '.join(subscripts)}, {group}c]", [batch, *image, channels]
        weights = taps | dict(reversed(mixing.items()))
        result = {"n": batch, **pixels, feature: features}
    else:
        read, shape = f"X[n, {group}c, {', '.join(subscripts)}]", [batch, channels, *image]
        weights = mixing | taps
        result = {"n": batch, feature: features, **pixels}
    value = f"sum({f'pad({read}, 0)' if any(padding) else read} * W[{', '.join(weights)}])"
    return _layer(options, {"X": shape, "W": list(weights.values())}, ("Y", result), value, feature)


def times(factor: int, text: str) -> str:
    """A subscript's text for `factor * text`."""
    return text if factor <= 1 else f"{factor}*{text}"


SHORTHANDS: dict[str, Callable[[Options], list[str]]] = {
    "matmul": _matmul,
    "batch_matmul": lambda options: _matmul(options, {"b": options.extent("b")}),
    "conv2d": lambda options: _convolution(options, depthwise=False),
    "depthwise_conv2d": lambda options: _convolution(options, depthwise=True),
    "einsum": _einsum,
}
