"""Expressions as C: scalars, or vectors whose lanes are the iterations of a loop."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from runners.codegen.conversions import convert, literal
from runners.codegen.helpers import type_name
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
    loads,
    substitute,
    undecided,
    variables,
)
from search_space.ir.index import ZERO, Index, Op, Var, flatten, maximum, minimum
from search_space.ir.printing import IndexPrinter

_WITH_A_LIMIT = {"maximum": "greater", "minimum": "lesser"}
"""Quicker forms, for when one side cannot be NaN."""


class CIndices(IndexPrinter):
    """`unrolled` holds the current value of each unrolled loop's variable. Indices have the type
    `kind`, and `largest` is the most that any so far can reach.
    """

    def __init__(self, names: Names):
        super().__init__(names)
        self.kind, self.largest = "i64x1", 0
        self.unrolled: dict[Var, Index] = {}
        self._split: dict[int, tuple[Index, str, list[tuple[Var, int]]]] = {}

    def forget(self) -> None:
        """Call it when a loop opens, since its variable may have had another name before."""
        self._split.clear()

    def index(self, index: Index) -> str:
        # An unrolled body prints the same expressions again and again, but for their constants.
        if not (known := self._split.get(id(index))):
            self.largest = max(self.largest, *map(abs, index.bounds))
            moving = [
                (a, w) for a, w in index.terms.items() if isinstance(a, Var) and a in self.unrolled
            ]
            rest = Index({a: w for a, w in index.terms.items() if a not in self.unrolled})
            if not rest.variables.isdisjoint(self.unrolled):
                return super().index(index.substitute(self.unrolled))
            known = self._split[id(index)] = (
                index,
                super().index(rest) if rest.terms else "",
                moving,
            )
        constant = index.constant
        for var, weight in known[2]:
            constant += weight * self.unrolled[var].constant
        if not (known[1] and constant):
            return known[1] or str(constant)
        return f"{known[1]} {'+' if constant > 0 else '-'} {abs(constant)}"

    def operation(self, op: Op) -> str:
        if op.op in ("min", "max") or (op.op in ("//", "%") and op.left.bounds[0] < 0):
            name = {"//": "div", "%": "mod"}.get(op.op, op.op)
            return f"{name}_{self.kind}({self.index(op.left)}, {self.index(op.right)})"
        return f"{self.operand(op.left)} {op.op.replace('//', '/')} {self.operand(op.right)}"


@dataclass(frozen=True)
class Lanes:
    """`var` is the lane of a vector of `width`. Only lanes in `range(low, high)` are active."""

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
    """`registers` gives the lanes of each buffer in registers. `slack` holds the buffers that a
    whole vector may be read from at any element. With `exact`, functions are correctly rounded.
    """

    def __init__(self, names: Names, exact: bool):
        self.names, self.exact = names, exact
        self.indices = CIndices(names)
        self.registers: dict[Tensor, int] = {}
        self.slack: set[Tensor] = set()
        # An unrolled body asks for the same addresses again and again.
        self._offset, self._varies = cache(_offset), cache(_varies)

    def test(self, conditions: tuple[Index, ...] | list[Index]) -> str:
        return self.indices.conditions(conditions, " && ")

    def element(self, load: Load) -> str:
        """One element, as something that can be assigned."""
        name, (offset, _) = self.names(load.tensor), self._offset(load, None)
        if (lanes := self.registers.get(load.tensor, 1)) == 1:
            return f"{name}[{self.indices.index(offset)}]"
        return (
            f"{name}[{self.indices.index(offset // lanes)}][{self.indices.index(offset % lanes)}]"
        )

    def address(self, load: Load) -> str:
        """A pointer; in a device's scope, an address in bytes, of whatever type the scope gives."""
        if not is_device(load.tensor.scope):
            return f"(&{self.element(load)})"
        name, offset = self.names(load.tensor), self._offset(load, None)[0] * load.dtype.size
        return (
            f"((__typeof__({name}))((unsigned long long){name} + {self.indices.operand(offset)}))"
        )

    def value(self, expr: Expr, lanes: Lanes | None) -> str:
        width = lanes.width if lanes else 1
        kind = type_name(expr.dtype, width)
        if lanes and isinstance(expr, Load) and expr.tensor.scope == REGISTER:
            return self._register(expr, lanes)
        if lanes and not self._varies(expr, lanes.var):
            return f"splat_{kind}({self.value(expr, None)})"
        match expr:
            case Const():
                return literal(expr)
            case Load():
                return self._vector_load(expr, lanes) if lanes else self.element(expr)
            case Cast(Call("+", (Cast(byte), Const(amount))), DType.I8 | DType.U8) if (
                SIGN_OFFSETS.get((byte.dtype, expr.dtype)) == amount
            ):
                return f"(({kind})((u8x{width})({self.value(byte, lanes)}) ^ 128))"
            case Cast():
                return convert(self.value(expr.value, lanes), expr.value.dtype, expr.dtype, width)
            case Select():
                return self._select(expr, lanes)
            case Reduce(op, (lane,), term):
                vector = Lanes(lane, lane.extent, ZERO, Index.of(lane.extent))
                return (
                    f"{op}_lanes_{type_name(term.dtype, lane.extent)}({self.value(term, vector)})"
                )
            case Call(op, args):
                operands = [self.value(arg, lanes) for arg in args]
                if op in "+-*/":
                    return f"({operands[0]} {op} {operands[1]})"
                if op == "neg":
                    return f"(- {operands[0]})"
                if op in _WITH_A_LIMIT and expr.dtype.is_float and _is_literal(args[1]):
                    return f"{_WITH_A_LIMIT[op]}_{kind}({operands[1]}, {operands[0]})"
                by_library = op in TRANSCENDENTAL and (self.exact or expr.dtype is DType.F64)
                return f"{'precise_' * by_library}{op}_{kind}({', '.join(operands)})"
        raise AssertionError(expr)

    def store(self, element: Load, value: Expr, lanes: Lanes | None) -> str:
        text = self.value(value, lanes)
        if not lanes:
            return f"{self.element(element)} = {text};"
        kind = type_name(element.dtype, lanes.width)
        if element.tensor.scope == REGISTER:
            register = self._register(element, lanes)
            if not lanes.full and element in loads(value):
                text = f"blend_{kind}({text}, {register}, {self._range(lanes)})"
            return f"{register} = {text};"
        address, stride = self._address(element, lanes)
        if stride == 1 and lanes.full:
            return f"store_{kind}({address}, {text});"
        if stride == 1:
            return f"store_part_{kind}({address}, {text}, {self._range(lanes)});"
        stores = []
        for lane, test in self._active(lanes):
            target = self.value(substitute(element, {lanes.var: Index.of(lane)}), None)
            stores.append(f"{f'if ({test}) ' if test else ''}{target} = lanes[{lane}];")
        return f"{{ {kind} lanes = {text}; {' '.join(stores)} }}"

    def scattered(self, element: Load, lanes: Lanes) -> tuple[Index, int, int] | None:
        """For lanes that are evenly spaced but apart: the first's offset, the stride, the count."""
        if element.tensor.scope == REGISTER or lanes.low.value != 0:
            return None
        first, stride = self._offset(element, lanes.var)
        count = lanes.high.substitute(self.indices.unrolled).value
        if stride is None or stride < 2 or count is None:
            return None
        return first.substitute(self.indices.unrolled), stride, min(count, lanes.width)

    def _register(self, load: Load, lanes: Lanes) -> str:
        first, _ = self._offset(load, lanes.var, lanes.width)
        return f"{self.names(load.tensor)}[{self.indices.index(first)}]"

    def _address(self, load: Load, lanes: Lanes) -> tuple[str, int | None]:
        first, stride = self._offset(load, lanes.var)
        return f"&{self.names(load.tensor)}[{self.indices.index(first)}]", stride

    def _vector_load(self, load: Load, lanes: Lanes) -> str:
        address, stride = self._address(load, lanes)
        kind = type_name(load.dtype, lanes.width)
        if stride == 2 and (lanes.full or (load.tensor in self.slack and lanes.low.value == 0)):
            return f"load_evens_{kind}({address})"
        if stride != 1:
            return self._lane_by_lane(load, lanes)
        if lanes.full or (load.tensor in self.slack and lanes.low.value == 0):
            return f"load_{kind}({address})"
        return f"load_part_{kind}({address}, {self._range(lanes)})"

    def _select(self, expr: Select, lanes: Lanes | None) -> str:
        conditions = undecided(c.substitute(self.indices.unrolled) for c in expr.conditions)
        if not conditions:
            return self.value(expr.otherwise if conditions is None else expr.value, lanes)
        narrowed = lanes.narrow(conditions) if lanes else (list(conditions), None)
        if narrowed is None:
            assert lanes
            return self._lane_by_lane(expr, lanes)
        uniform, active = narrowed
        value, otherwise = self.value(expr.value, active), self.value(expr.otherwise, lanes)
        if active and active != lanes:
            kind = type_name(expr.dtype, active.width)
            value = f"blend_{kind}({value}, {otherwise}, {self._range(active)})"
        return f"({self.test(uniform)} ? {value} : {otherwise})" if uniform else value

    def _lane_by_lane(self, expr: Expr, lanes: Lanes) -> str:
        items = []
        for lane, test in self._active(lanes):
            item = self.value(substitute(expr, {lanes.var: Index.of(lane)}), None)
            items.append(f"{test} ? {item} : 0" if test else item)
        return f"(({type_name(expr.dtype, lanes.width)}){{{', '.join(items) or '0'}}})"

    def _active(self, lanes: Lanes) -> list[tuple[int, str]]:
        """The lanes up to the last that may be active, each with the test that it is."""
        tests = []
        for lane in range(min(lanes.width, lanes.var.extent, lanes.high.bounds[1])):
            conditions = (lane - lanes.low, lanes.high - lane - 1)
            tests.append((lane, self.test([c for c in conditions if c.bounds[0] < 0])))
        return tests

    def _range(self, lanes: Lanes) -> str:
        return f"{self.indices.index(lanes.low)}, {self.indices.index(lanes.high)}"


def _offset(load: Load, lane: Var | None, unit: int = 1) -> tuple[Index, int | None]:
    """The offset of the first lane's element, in `unit`s of elements, and the lanes' stride."""
    offset = flatten(load.indices, load.tensor.shape)
    if not lane:
        return offset, 0
    return offset.substitute({lane: ZERO}) // unit, offset.stride(lane)


def _varies(expr: Expr, lane: Var) -> bool:
    return lane in variables(expr) or any(load.tensor.scope == REGISTER for load in loads(expr))


def _is_literal(expr: Expr) -> bool:
    return isinstance(expr.value if isinstance(expr, Cast) else expr, Const)
