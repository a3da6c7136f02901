"""Exact rewrites of a workload. Each replaces one statement by a few."""

from dataclasses import replace
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import (
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Reduce,
    cast,
    children,
    loads,
    replace_node,
    select,
    substitute,
    variables,
)
from search_space.ir.index import Index, Var
from search_space.ir.workload import Statement, Workload, temporary
from search_space.schedule.schedule import (
    Offset,
    Rewrite,
    SplitAxis,
    SplitReduction,
    Widen,
    ZeroPoint,
)


@lru_cache(maxsize=256)
def rewritten(workload: Workload, rewrites: tuple[Rewrite, ...]) -> Workload:
    """The workload after these rewrites, in order. Raises `ScheduleError`."""
    if not rewrites:
        return workload
    workload, rewrite = rewritten(workload, rewrites[:-1]), rewrites[-1]
    statements = list(workload.statements)
    _require(0 <= rewrite.statement < len(statements), f"there is no statement {rewrite.statement}")
    old = statements[rewrite.statement]
    match rewrite:
        case Widen():
            new = _widen(old, rewrite)
        case Offset():
            new = _offset(old, rewrite)
        case ZeroPoint():
            new = _zero_point(old, rewrite)
        case SplitAxis():
            new = [_split_axis(old, rewrite)]
        case SplitReduction():
            ordered = rewrite.statement in workload.ordered_sums
            _require(not ordered, "a float sum that feeds an integer keeps its order")
            new = _split_reduction(old, rewrite)
    statements[rewrite.statement : rewrite.statement + 1] = new
    tensors = (*workload.tensors, *(statement.output for statement in new[:-1]))
    return replace(workload, tensors=tensors, statements=tuple(statements))


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ScheduleError("rewrite", f"A rewrite does not apply: {problem}.")


def _operand(statement: Statement, position: int) -> Load:
    _require(0 <= position < len(statement.operands), f"there is no operand {position}")
    return statement.operands[position]


def _shifted_copy(read: Load, dtype: DType, amount: int) -> tuple[Statement, Load]:
    """A statement that copies `read`'s tensor plus `amount`, and the same read of that copy."""
    axes = tuple(Var(f"d{n}", extent) for n, extent in enumerate(read.tensor.shape))
    value: Expr = Load(read.tensor, tuple(map(Index.of, axes)))
    if amount:
        value = Call("+", (cast(value, DType.I32), Const(amount, DType.I32)), DType.I32)
    copy = temporary(f"{read.tensor.name}_{dtype}", axes, value, dtype)
    fill = read.fill and Const(read.fill.value + amount, dtype if amount else read.dtype)
    return copy, Load(copy.output, read.indices, fill)


def _widen(statement: Statement, rewrite: Widen) -> list[Statement]:
    read, dtype = _operand(statement, rewrite.operand), rewrite.dtype
    _require(read.dtype is not read.dtype.compute, f"{read.dtype} is not a narrow type")
    wider = " or ".join(t for t in DType if t.holds(read.dtype) and t is not read.dtype)
    _require(dtype.holds(read.dtype), f"{dtype} does not hold every {read.dtype}; use {wider}")
    copy, wide = _shifted_copy(read, dtype, 0)
    # A narrow read sits under the cast that widens it, unless it is the whole value.
    value = cast(replace_node(statement.value, read, wide), statement.value.dtype)
    return [copy, replace(statement, value=value)]


def _factors(statement: Statement) -> tuple[Expr, ...]:
    total, term = statement.reduction, statement.term
    is_integer_sum = total and total.op == "sum" and total.dtype is DType.I32
    is_product = isinstance(term, Call) and term.op == "*"
    _require(is_integer_sum and is_product, "it takes an integer sum of products")
    return children(term)


def _shifted_out(
    statement: Statement, side: int, factor: Expr, op: str, by: Expr
) -> list[Statement]:
    """For a sum of products whose factor on `side` equals `factor op by`."""
    total, other = statement.reduction, _factors(statement)[1 - side]
    assert total
    kept = tuple(axis for axis in statement.spatial if axis in variables(other))
    sums = temporary(f"{statement.output.name}_sums", kept, replace(total, term=other), DType.I32)
    product = Call("*", (other, factor) if side else (factor, other), DType.I32)
    excess = Call("*", (by, sums.write), DType.I32)
    corrected = Call(op, (replace(total, term=product), excess), DType.I32)
    return [sums, replace(statement, value=replace_node(statement.value, total, corrected))]


def _offset(statement: Statement, rewrite: Offset) -> list[Statement]:
    read, factors = _operand(statement, rewrite.operand), _factors(statement)
    _require(cast(read, DType.I32) in factors, "only a factor can be offset")
    low, high = (limit + rewrite.amount for limit in read.dtype.limits)
    least, most = rewrite.dtype.limits
    fits = not rewrite.dtype.is_float and least <= low and high <= most
    _require(fits, f"{rewrite.dtype} does not hold {read.dtype} plus {rewrite.amount}")
    copy, shifted = _shifted_copy(read, rewrite.dtype, rewrite.amount)
    side, amount = factors.index(cast(read, DType.I32)), Const(rewrite.amount, DType.I32)
    return [copy, *_shifted_out(statement, side, cast(shifted, DType.I32), "-", amount)]


def _zero_point(statement: Statement, rewrite: ZeroPoint) -> list[Statement]:
    factors = _factors(statement)
    _require(rewrite.factor in (0, 1), "the factor is 0 or 1, one side of the product")
    shifted = factors[rewrite.factor]
    reduced = statement.axes[len(statement.spatial) :]
    _require(isinstance(shifted, Call) and shifted.op in ("+", "-"), "the factor is not shifted")
    assert isinstance(shifted, Call)
    factor, zero = shifted.args
    if shifted.op == "+" and variables(factor).isdisjoint(reduced):
        factor, zero = zero, factor
    _require(variables(zero).isdisjoint(reduced), "a zero point is the same for the whole sum")
    return _shifted_out(statement, rewrite.factor, factor, shifted.op, zero)


def _split_axis(statement: Statement, rewrite: SplitAxis) -> Statement:
    position, extent, spatial = rewrite.axis, rewrite.extent, statement.spatial
    _require(0 <= position < len(spatial), f"axis {position} is not spatial")
    axis = spatial[position]
    _require(extent > 0 and axis.extent % extent == 0, f"{extent} does not divide '{axis.name}'")
    group, within = Var(f"{axis.name}_group", axis.extent // extent), Var(axis.name, extent)
    values = {axis: Index.of(group) * extent + Index.of(within)}
    axes = (*spatial[:position], group, within, *spatial[position + 1 :])
    subscripts = tuple(index.substitute(values) for index in statement.write.indices)
    return Statement(statement.output, axes, substitute(statement.value, values), subscripts)


def _split_reduction(statement: Statement, rewrite: SplitReduction) -> list[Statement]:
    total, parts = statement.reduction, rewrite.parts
    reduced = len(statement.spatial) <= rewrite.axis < len(statement.axes)
    _require(reduced, f"axis {rewrite.axis} is not reduced")
    assert total
    axis = statement.axes[rewrite.axis]
    _require(1 < parts <= axis.extent, f"'{axis.name}' splits into 2 to {axis.extent} parts")
    part, within = Var(f"{axis.name}_part", parts), Var(axis.name, -(-axis.extent // parts))
    position = Index.of(part) * within.extent + Index.of(within)
    term = total.term
    if axis.extent % parts:
        # The last part runs past the end. Its reads are padded, since a stage may make them all.
        for read in loads(term):
            if axis in read.variables and not read.fill:
                term = replace_node(term, read, replace(read, fill=Const(0, read.dtype)))
    vanishes = total.op == "sum" and isinstance(term, Call) and term.op == "*"
    vanishes &= all(_is_zero_past_the_end(factor, axis) for factor in children(term))
    real = [] if vanishes else [axis.extent - 1 - position]
    term = select(real, substitute(term, {axis: position}), total.identity)
    axes = tuple(within if other is axis else other for other in total.axes)
    value = replace(total, axes=axes, term=term)
    name = f"{statement.output.name}_parts"
    partial = temporary(name, (part, *statement.spatial), value, total.dtype)
    combined = Reduce(total.op, (part,), partial.write, total.dtype)
    return [partial, replace(statement, value=replace_node(statement.value, total, combined))]


def _is_zero_past_the_end(factor: Expr, axis: Var) -> bool:
    read = factor.value if isinstance(factor, Cast) else factor
    if not (isinstance(read, Load) and read.fill and read.fill.value == 0):
        return False
    dimensions = zip(read.indices, read.tensor.shape, strict=True)
    return any(index.bare is axis and extent == axis.extent for index, extent in dimensions)
