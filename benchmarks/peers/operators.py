"""A workload as the operators that libraries have: one main one, then elementwise ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from string import ascii_letters
from typing import Any

from search_space.ir.expr import Call, Cast, Const, Expr, Load, Reduce, Tensor, walk
from search_space.ir.index import Op
from search_space.ir.workload import Statement, Workload


@dataclass(frozen=True)
class Product:
    """`transposed` says how each operand lies, if it is a matrix product over leading axes."""

    left: Tensor
    right: Tensor
    equation: str
    transposed: tuple[bool, bool] | None


@dataclass(frozen=True)
class Convolution:
    """`to_oihw` reorders the weights, once they have `weight_shape`."""

    image: Tensor
    weights: Tensor
    channels_last: bool
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    groups: int
    weight_shape: tuple[int, ...]
    to_oihw: tuple[int, ...]


@dataclass(frozen=True)
class Softmax:
    rows: Tensor


def main_operator(workload: Workload) -> Product | Convolution | Softmax:
    if [s.reduction and s.reduction.op for s in workload.statements] == ["max", None, "sum", None]:
        return Softmax(*workload.inputs)
    [statement] = workload.statements
    left, right = statement.term_reads
    if len(right.indices) > 2 and len(statement.axes) > 5 and not _is_plain(statement):
        return _convolution(statement)
    letters = dict(zip(statement.axes, ascii_letters, strict=False))
    a, b, c = ("".join(letters[i.bare] for i in x.indices) for x in (left, right, statement.write))
    k, transposed = "".join(letters[axis] for axis in statement.reduction.axes), None
    batch = c[:-2] if len(b) > 2 else ""
    lefts, rights = [c[:-1] + k, c[:-2] + k + c[-2:-1]], [batch + k + c[-1], batch + c[-1] + k]
    if len(k) == 1 and a in lefts and b in rights:
        transposed = a != lefts[0], b != rights[0]
    return Product(left.tensor, right.tensor, f"{a},{b}->{c}", transposed)


def _is_plain(statement: Statement) -> bool:
    return all(index.bare for read in statement.term_reads for index in read.indices)


def _convolution(statement: Statement) -> Convolution:
    """For the forms that the shorthands have."""
    (image, weights), names = statement.term_reads, {a.name: a for a in statement.axes}
    channels_last = statement.spatial[1] is names["h"]
    pixels = image.indices[1:3] if channels_last else image.indices[2:]
    channel = image.indices[3 if channels_last else 1]
    steps = [
        tuple(index.terms.get(names[name], 1) for index, name in zip(pixels, pair, strict=True))
        for pair in ("hw", "rs")
    ]
    shape, groups = weights.tensor.shape, 1
    if "o" not in names:
        groups = names["c"].extent
        shape = (*shape[:2], 1, groups) if channels_last else (groups, 1, *shape[1:])
    elif any(isinstance(atom, Op) or atom is names["o"] for atom in channel.terms):
        groups = (channel.bounds[1] + 1) // names["c"].extent
    padding = tuple(-index.constant for index in pixels)
    order = (3, 2, 0, 1) if channels_last else (0, 1, 2, 3)
    return Convolution(
        image.tensor, weights.tensor, channels_last, *steps, padding, groups, shape, order
    )


def bias_of(statement: Statement) -> Tensor | None:
    """The vector that is added to the sum, which most operators take as an argument."""
    addend = statement.addend and statement.addend[1]
    return addend.tensor if isinstance(addend, Load) and len(addend.indices) == 1 else None


def epilogue(
    statement: Statement,
    biased: bool,
    operand: Callable[[Tensor, tuple[int, ...]], Any],
    functions: Mapping[str, Callable[..., Any]],
) -> Callable[[Any], Any]:
    """What follows the main operator, as a function of its result.

    `operand` gives a tensor in a shape that broadcasts. Each of `functions` takes the running value
    first; `cast` also takes a type, and `clip` two limits.
    """
    done = statement.addend[0] if biased else statement.reduction
    steps: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def other(expr: Expr) -> Any:
        expr = expr.value if isinstance(expr, Cast) else expr
        if isinstance(expr, Const):
            return expr.value
        axes = [index.bare for index in expr.indices]
        return operand(expr.tensor, tuple(a.extent if a in axes else 1 for a in statement.spatial))

    def follow(expr: Expr) -> None:
        match expr:
            case _ if expr is done:
                return
            case Cast(value, dtype):
                follow(value)
                steps.append((functions["cast"], (dtype,)))
            case Call("minimum", (Call("maximum", (value, low)), high)):
                follow(value)
                steps.append((functions["clip"], (other(low), other(high))))
            case Call("maximum", (value, _)):
                follow(value)
                steps.append((functions["relu"], ()))
            case Call(op, args):
                running, *others = sorted(args, key=lambda arg: not _holds_sum(arg))
                follow(running)
                steps.append((functions[op], tuple(map(other, others))))

    def finish(value: Any) -> Any:
        for function, arguments in steps:
            value = function(value, *arguments)
        return value

    follow(statement.value)
    return finish


def _holds_sum(expr: Expr) -> bool:
    return any(isinstance(node, Reduce) for node in walk(expr))
