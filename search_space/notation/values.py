"""The right-hand side of a statement: syntax trees to typed expressions."""

import ast
import itertools
import math
from dataclasses import dataclass, replace

from search_space.ir.dtypes import DType, common_type
from search_space.ir.expr import (
    COMBINERS,
    TRANSCENDENTAL,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Reduce,
    cast,
    children,
    walk,
)
from search_space.ir.index import Index, Var
from search_space.notation.declarations import Declarations, index_names
from search_space.notation.hints import function_hint
from search_space.notation.subscripts import read_index

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_FLOAT_ONLY = ("/", "sqrt", *TRANSCENDENTAL)
_SIGNATURES = {
    **dict.fromkeys((*COMBINERS, "relu", "abs", "sqrt", *TRANSCENDENTAL, *DType), ("x",)),
    **dict.fromkeys(("maximum", "minimum"), ("x", "y")),
    "clip": ("x", "low", "high"),
    "pad": ("X[...]", "value"),
}
_MAX_ENUMERATED = 1 << 16


@dataclass
class ValueReader:
    """Turns the syntax tree of one statement's value into a typed expression."""

    declared: Declarations
    axes: dict[str, Var]
    spatial: tuple[Var, ...]
    reducing: bool = False

    def __post_init__(self) -> None:
        self.error = self.declared.source.error

    def read(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return Const(value, DType.I32 if isinstance(value, int) else DType.F32)
            case ast.Name(id="inf") if "inf" not in self.declared.tensors:
                return Const(math.inf, DType.F32)
            case ast.Name() if node.id in self.axes:
                fix = "Indices appear only in subscripts. Pass the values in as a tensor."
                raise self.error(node, f"the index '{node.id}' is used as a value", fix)
            case ast.Name() | ast.Subscript():
                return self._load(node, None)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.read(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                operand = self.read(node.operand)
                if isinstance(operand, Const):
                    return Const(-operand.value, operand.dtype)
                return self.call(node, "neg", operand)
            case ast.BinOp() if op := _OPERATORS.get(type(node.op)):
                return self.call(node, op, self.read(node.left), self.read(node.right))
            case ast.BinOp(op=ast.Pow()):
                raise self.error(node, "there is no '**'", "Write x * x, or use sqrt, exp and log.")
            case ast.BinOp(op=ast.MatMult()):
                raise self.error(node, "there is no '@'", "Write sum(A[i, k] * B[k, j]).")
            case ast.Call(func=ast.Name(id=name)):
                return self._function(node, name)
        fix = f"Values use + - * / and {', '.join(n for n in _SIGNATURES if n not in list(DType))}."
        raise self.error(node, f"'{ast.unparse(node)}' is not part of the notation", fix)

    def call(self, node: ast.expr, op: str, *args: Expr) -> Call:
        dtype = common_type(*(a.dtype for a in args), DType.F32 if op in _FLOAT_ONLY else DType.I32)
        return Call(op, tuple(self.convert(node, arg, dtype) for arg in args), dtype)

    def convert(self, node: ast.expr, value: Expr, dtype: DType) -> Expr:
        """`value` as `dtype`. Literals, and float arithmetic on them alone, take its precision."""
        if _is_literal(value):
            precision = common_type(value.dtype, dtype)
            if isinstance(value, Const):
                least, most = (-1e300, 1e300) if precision.is_float else precision.limits
                if isinstance(value.value, int) and not least <= value.value <= most:
                    cause = f"a whole number here does not fit in {precision}"
                    raise self.error(node, cause, "Write it as a float, as in 3e9.")
                value = Const(value.value, precision)
            elif isinstance(value, Call) and value.dtype.is_float:
                args = tuple(self.convert(node, arg, precision) for arg in children(value))
                value = Call(value.op, args, precision)
        return cast(value, dtype)

    def _function(self, node: ast.Call, name: str) -> Expr:
        if name not in _SIGNATURES:
            cause = f"there is no function '{name}'"
            if name in self.declared.tensors:
                raise self.error(node, cause, f"Subscripts go in square brackets: {name}[i, j].")
            raise self.error(node, cause, function_hint(name, _SIGNATURES))
        if node.keywords or len(node.args) != len(_SIGNATURES[name]):
            fix = f"Write {name}({', '.join(_SIGNATURES[name])})."
            if name in ("max", "min"):
                fix += f" To compare two values, write {COMBINERS[name]}(x, y)."
            raise self.error(node, f"'{name}' takes {len(_SIGNATURES[name])} argument(s)", fix)
        if name in COMBINERS:
            return self._reduce(node, name)
        if name == "pad":
            return self._load(node.args[0], node.args[1])
        args = [self.read(arg) for arg in node.args]
        if name == "relu":
            return self.call(node, "maximum", args[0], Const(0, DType.I32))
        if name == "clip":
            dtype = common_type(*(arg.dtype for arg in args))
            value, low, high = (self.convert(node, arg, dtype) for arg in args)
            return self.call(node, "minimum", self.call(node, "maximum", value, low), high)
        if name in list(DType):
            # The node stays even if it changes nothing: `f32(0.1)` must not take f64's precision.
            converted = self.convert(node, args[0], DType(name))
            return Cast(converted, converted.dtype) if _is_literal(converted) else converted
        return self.call(node, name, *args)

    def _reduce(self, node: ast.Call, op: str) -> Reduce:
        if self.reducing:
            fix = f"Assign the inner {op} to a temporary tensor, in a statement of its own."
            raise self.error(node, "a reduction is nested inside another", fix)
        inside = dict.fromkeys(self.axes[use.id] for use in index_names(node))
        axes = tuple(axis for axis in inside if axis not in self.spatial)
        term = replace(self, reducing=True).read(node.args[0])
        if not axes:
            fix = f"Remove '{op}', or take the index that it should reduce off the left side."
            raise self.error(node, f"'{op}' reduces over no index: all are on the left", fix)
        return Reduce(op, axes, self.convert(node, term, term.dtype.compute), term.dtype.compute)

    def _load(self, node: ast.expr, fill: ast.expr | None) -> Load:
        tensor, subscripts = self.declared.access(node)
        indices = tuple(read_index(s, self.declared.source, self._axis) for s in subscripts)
        if fill:
            return Load(tensor, indices, self._fill(fill, tensor.dtype))
        for subscript, index, extent in zip(subscripts, indices, tensor.shape, strict=True):
            low, high, exact = _reach(index, extent)
            if low < 0 or high >= extent:
                runs = f"runs from {low} to {high}" if exact else "cannot be shown to stay inside"
                limits = f"this dimension of '{tensor.name}' goes from 0 to {extent - 1}"
                cause = f"'{ast.unparse(subscript)}' {runs}, and {limits}"
                fix = f"Correct the extents, or write pad({ast.unparse(node)}, 0)."
                raise self.error(subscript, cause, fix)
        return Load(tensor, indices)

    def _axis(self, node: ast.Name) -> Var:
        axis = self.axes[node.id]
        if not self.reducing and axis not in self.spatial:
            cause = f"the index '{node.id}' is neither on the left nor reduced"
            fix = "Wrap the terms that use it in sum(...), or add it to the left side."
            raise self.error(node, cause, fix)
        return axis

    def _fill(self, node: ast.expr, dtype: DType) -> Const:
        fill = self.read(node)
        if not isinstance(fill, Const):
            raise self.error(node, "a padding value is a number", "Write one, such as 0 or -inf.")
        if not dtype.is_float:
            least, most = dtype.limits
            if not least <= fill.value <= most or fill.value != int(fill.value):
                cause = f"the padding value {ast.unparse(node)} does not fit in {dtype}"
                raise self.error(node, cause, f"Use a whole number from {least} to {most}.")
        self.convert(node, fill, dtype)
        return Const(fill.value, dtype)


def _is_literal(value: Expr) -> bool:
    return all(isinstance(part, Const | Call) for part in walk(value))


def _reach(index: Index, extent: int) -> tuple[int, int, bool]:
    """Bounds of the subscript, and whether it reaches them. Loose ones are enumerated if few."""
    low, high = index.bounds
    axes = tuple(index.variables)
    inside = low >= 0 and high < extent
    if inside or math.prod(axis.extent for axis in axes) > _MAX_ENUMERATED:
        return low, high, set(index.terms) == index.variables
    points = itertools.product(*(range(axis.extent) for axis in axes))
    values = [index.evaluate(dict(zip(axes, point, strict=True))) for point in points]
    return min(values), max(values), True
