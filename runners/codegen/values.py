"""Expressions as C: scalars, or vectors whose lanes are the iterations of a loop."""

from __future__ import annotations

from dataclasses import dataclass, replace

from runners.codegen.conversions import convert, literal
from runners.codegen.helpers import Helpers
from runners.codegen.names import Names
from search_space.intrinsics.scope import is_device
from search_space.ir.dtypes import SIGN_OFFSETS, DType
from search_space.ir.expr import (
    REGISTER,
    TRANSCENDENTAL,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Reduce,
    Select,
    Tensor,
    children,
    loads,
)
from search_space.ir.index import ZERO, Index, Op, Var, maximum, minimum
from search_space.ir.printing import IndexPrinter
from search_space.lowering.ir import LOCAL, StoreLanes, map_indices

_WITH_A_LIMIT = {"maximum": "greater", "minimum": "lesser"}
"""Quicker forms, for when one side cannot be NaN."""
_INTEGER_OF_BYTES = {1: ("i8", 1), 2: ("i16", 1), 4: ("i32", 1), 8: ("i64", 1), 16: ("i64", 2)}


class CIndices(IndexPrinter):
    """Prints indices as C, in the integer type `dtype`."""

    def __init__(self, names: Names, helpers: Helpers):
        super().__init__(names)
        self.dtype, self._helpers = "i64", helpers
        self._texts: dict[int, tuple[Index, str]] = {}

    def forget(self) -> None:
        """Call it when a loop opens, since its variable may have had another name before."""
        self._texts.clear()

    def index(self, index: Index) -> str:
        if not (terms := index.terms):
            return str(index.constant)
        # The indices of an unrolled body share their terms, which are printed once.
        if not (known := self._texts.get(id(terms))):
            known = self._texts[id(terms)] = index, super().index(Index(terms))
        if not (constant := index.constant):
            return known[1]
        # Printed alone, an operation has no brackets, and `+` binds tighter than `^` or `>>`.
        if len(terms) == 1 and isinstance(next(iter(terms)), Op):
            return super().index(index)
        return f"{known[1]} {'+' if constant > 0 else '-'} {abs(constant)}"

    def operation(self, op: Op) -> str:
        if op.op in ("min", "max") or (op.op in ("//", "%") and op.left.bounds[0] < 0):
            name = {"//": "div", "%": "mod"}.get(op.op, op.op)
            return self._helpers.call(
                name, self.dtype, 1, self.index(op.left), self.index(op.right)
            )
        return f"{self.operand(op.left)} {op.op.replace('//', '/')} {self.operand(op.right)}"


@dataclass(frozen=True)
class Lanes:
    """The `width` lanes of a vector, numbered by `var`. Those in `range(low, high)` are active."""

    var: Var
    width: int
    low: Index
    high: Index

    @property
    def full(self) -> bool:
        return self.low.value == 0 and self.high.value == self.width

    def narrow(self, conditions: tuple[Index, ...]) -> tuple[list[Index], Lanes] | None:
        """The conditions common to all lanes, and the lanes that meet the rest, if a range."""
        uniform, low, high = [], self.low, self.high
        for condition in conditions:
            slope, base = condition.stride(self.var), condition.substitute({self.var: ZERO})
            if slope is None:
                return None
            if slope > 0:
                low = maximum(low, (slope - 1 - base) // slope)
            elif slope < 0:
                high = minimum(high, base // -slope + 1)
            else:
                uniform.append(condition)
        if (low, high) != (self.low, self.high):
            uniform.append(high - low - 1)
        return uniform, replace(self, low=low, high=high)


class Values:
    """Prints values and stores as C. With `exact`, functions are correctly rounded.

    `registers` gives the lanes of each buffer in registers. `slack` holds the buffers that a whole
    vector may be read from at any element.
    """

    def __init__(self, names: Names, helpers: Helpers, exact: bool):
        self.names, self.helpers, self.exact = names, helpers, exact
        self.indices = CIndices(names, helpers)
        self.registers: dict[Tensor, int] = {}
        self.slack: set[Tensor] = set()
        self._starts: dict[tuple[int, Var], tuple[Index, Index, int | None]] = {}

    def test(self, conditions: tuple[Index, ...] | list[Index]) -> str:
        return self.indices.conditions(conditions, " && ")

    def element(self, load: Load) -> str:
        """One element, as something that can be assigned."""
        name, index, [offset] = self.names(load.tensor), self.indices.index, load.indices
        if (lanes := self.registers.get(load.tensor, 1)) == 1:
            return f"{name}[{index(offset)}]"
        return f"{name}[{index(offset // lanes)}][{index(offset % lanes)}]"

    def address(self, load: Load) -> str:
        """A pointer; in a device's scope, an address in bytes, of whatever type the scope gives."""
        if not is_device(load.tensor.scope):
            return f"(&{self.element(load)})"
        name = self.names(load.tensor)
        offset = self.indices.operand(load.indices[0] * load.dtype.size)
        return f"((__typeof__({name}))((unsigned long long){name} + {offset}))"

    def value(self, expr: Expr, lanes: Lanes | None) -> str:
        """A scalar, or a vector of these `lanes`."""
        if isinstance(expr, Load):
            if expr.tensor.scope == LOCAL:
                return self.names(expr.tensor)
            return self._vector_load(expr, lanes) if lanes else self.element(expr)
        width, helpers = lanes.width if lanes else 1, self.helpers
        if lanes and not _varies(expr, lanes.var):
            return helpers.call("splat", expr.dtype, width, self.value(expr, None))
        match expr:
            case Const():
                return literal(helpers, expr)
            case Cast(Call("+", (Cast(byte), Const(amount))), DType.I8 | DType.U8) if (
                SIGN_OFFSETS.get((byte.dtype, expr.dtype)) == amount
            ):
                kind, unsigned = helpers.type(expr.dtype, width), helpers.type(DType.U8, width)
                return f"(({kind})(({unsigned})({self.value(byte, lanes)}) ^ 128))"
            case Cast(inner, dtype):
                return convert(helpers, self.value(inner, lanes), inner.dtype, dtype, width)
            case Select():
                return self._select(expr, lanes)
            case Reduce(op, (lane,), term):
                vector = self.value(term, Lanes(lane, lane.extent, ZERO, Index.of(lane.extent)))
                return helpers.call(f"{op}_lanes", term.dtype, lane.extent, vector)
            case Call(op, args, dtype):
                operands = [self.value(arg, lanes) for arg in args]
                if op in "+-*/":
                    return f"({operands[0]} {op} {operands[1]})"
                if op == "neg":
                    return f"(- {operands[0]})"
                if op in _WITH_A_LIMIT and dtype.is_float and _is_literal(args[1]):
                    return helpers.call(_WITH_A_LIMIT[op], dtype, width, *reversed(operands))
                if op in TRANSCENDENTAL and (self.exact or dtype is DType.F64):
                    op = f"precise_{op}"
                return helpers.call(op, dtype, width, *operands)
        raise AssertionError(expr)

    def store(self, element: Load, value: Expr, lanes: Lanes | None) -> list[str]:
        """The lines that store a scalar, or a vector's active lanes."""
        text, call = self.value(value, lanes), self.helpers.call
        if not lanes:
            return [f"{self.element(element)} = {text};"]
        kind = element.dtype, lanes.width
        first, stride = self._first_lane(element, lanes)
        if element.tensor.scope == REGISTER:
            if not lanes.full and element in loads(value):
                text = call("blend", *kind, text, first, self._range(lanes))
            return [f"{first} = {text};"]
        if stride == 1 and lanes.full:
            return [call("store", *kind, f"&{first}", text) + ";"]
        if stride == 1:
            return [call("store_part", *kind, f"&{first}", text, self._range(lanes)) + ";"]
        stores = []
        for lane, test in self._active(lanes):
            target = self._at_lane(element, lanes, lane)
            stores.append(f"  {f'if ({test}) ' if test else ''}{target} = lanes[{lane}];")
        return ["{", f"  {self.helpers.type(*kind)} lanes = {text};", *stores, "}"]

    def store_lanes(self, store: StoreLanes) -> str:
        kind = _INTEGER_OF_BYTES[store.count * store.element.dtype.size]
        address, vector = f"&{self.element(store.element)}", self.names(store.vector)
        number = str(store.first // store.count)
        return self.helpers.call("store_lanes", *kind, address, vector, number) + ";"

    def _along(self, index: Index, lane: Var) -> tuple[Index, int | None]:
        """An index in the first lane, and how much each further lane adds if that is constant."""
        if not (known := self._starts.get((id(index.terms), lane))):
            start = Index(index.terms).substitute({lane: ZERO})
            known = self._starts[id(index.terms), lane] = index, start, index.stride(lane)
        return known[1] + index.constant, known[2]

    def _at_lane(self, expr: Expr, lanes: Lanes, lane: int) -> str:
        def there(index: Index) -> Index:
            first, stride = self._along(index, lanes.var)
            if stride is None:
                return index.substitute({lanes.var: Index.of(lane)})
            return first + stride * lane

        return self.value(map_indices(expr, there), None)

    def _first_lane(self, load: Load, lanes: Lanes) -> tuple[str, int | None]:
        """The first lane's element, or the register that holds it; and the lanes' stride."""
        first, stride = self._along(load.indices[0], lanes.var)
        if load.tensor.scope == REGISTER:
            first = first // lanes.width if first.terms else Index.of(first.constant // lanes.width)
        return f"{self.names(load.tensor)}[{self.indices.index(first)}]", stride

    def _vector_load(self, load: Load, lanes: Lanes) -> str:
        first, stride = self._first_lane(load, lanes)
        if load.tensor.scope == REGISTER:
            return first
        kind, call = (load.dtype, lanes.width), self.helpers.call
        is_whole = lanes.full or (load.tensor in self.slack and lanes.low.value == 0)
        if stride == 0:
            return call("splat", *kind, first)
        if stride in (1, 2) and is_whole:
            return call("load" if stride == 1 else "load_evens", *kind, f"&{first}")
        if stride == 1:
            return call("load_part", *kind, f"&{first}", self._range(lanes))
        return self._lane_by_lane(load, lanes)

    def _select(self, expr: Select, lanes: Lanes | None) -> str:
        narrowed = lanes.narrow(expr.conditions) if lanes else (list(expr.conditions), None)
        if narrowed is None:
            assert lanes
            return self._lane_by_lane(expr, lanes)
        uniform, active = narrowed
        value, otherwise = self.value(expr.value, active), self.value(expr.otherwise, lanes)
        if active and active != lanes:
            limits = self._range(active)
            value = self.helpers.call("blend", expr.dtype, active.width, value, otherwise, limits)
        return f"({self.test(uniform)} ? {value} : {otherwise})" if uniform else value

    def _lane_by_lane(self, expr: Expr, lanes: Lanes) -> str:
        items = []
        for lane, test in self._active(lanes):
            item = self._at_lane(expr, lanes, lane)
            items.append(f"{test} ? {item} : 0" if test else item)
        return f"(({self.helpers.type(expr.dtype, lanes.width)}){{{', '.join(items) or '0'}}})"

    def _active(self, lanes: Lanes) -> list[tuple[int, str]]:
        """The lanes up to the last that may be active, each with the test that it is."""
        tests = []
        for lane in range(min(lanes.width, lanes.var.extent, lanes.high.bounds[1])):
            after = [lane - lanes.low] if lane < lanes.low.bounds[1] else []
            before = [lanes.high - lane - 1] if lane >= lanes.high.bounds[0] else []
            tests.append((lane, self.test(after + before)))
        return tests

    def _range(self, lanes: Lanes) -> str:
        return f"{self.indices.index(lanes.low)}, {self.indices.index(lanes.high)}"


def _varies(expr: Expr, lane: Var) -> bool:
    """Whether a value may differ between lanes."""
    if isinstance(expr, Load):
        return expr.tensor.scope in (REGISTER, LOCAL) or lane in expr.indices[0].variables
    if isinstance(expr, Select) and any(lane in each.variables for each in expr.conditions):
        return True
    return any(_varies(child, lane) for child in children(expr))


def _is_literal(expr: Expr) -> bool:
    return isinstance(expr.value if isinstance(expr, Cast) else expr, Const)
