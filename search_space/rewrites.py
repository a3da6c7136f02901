"""Exact rewrites of a workload. Each replaces one statement by a few."""

from dataclasses import replace
from functools import lru_cache

from search_space.dtypes import DType
from search_space.errors import ScheduleError
from search_space.expr import (
    Call,
    Const,
    Expr,
    Load,
    Reduce,
    Tensor,
    cast,
    loads,
    replace_node,
    select,
    substitute,
    variables,
)
from search_space.index import Index, Var
from search_space.schedule import Offset, Rewrite, SplitReduction, Widen
from search_space.workload import Statement, Workload, assign


@lru_cache(maxsize=256)
def rewritten(workload: Workload, rewrites: tuple[Rewrite, ...]) -> Workload:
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


def _temporary(name: str, axes: tuple[Var, ...], value: Expr, dtype: DType) -> Statement:
    return assign(Tensor(name, dtype, tuple(axis.extent for axis in axes)), axes, value)


def _shifted_copy(read: Load, dtype: DType, amount: int) -> tuple[Statement, Load]:
    """A statement that copies `read`'s tensor plus `amount`, and the same read of that copy."""
    axes = tuple(Var(f"d{n}", extent) for n, extent in enumerate(read.tensor.shape))
    value: Expr = Load(read.tensor, tuple(map(Index.of, axes)))
    if amount:
        value = Call("+", (cast(value, DType.I32), Const(amount, DType.I32)), DType.I32)
    copy = _temporary(f"{read.tensor.name}_{dtype}", axes, value, dtype)
    fill = read.fill and Const(read.fill.value + amount, dtype if amount else read.dtype)
    return copy, Load(copy.output, read.indices, fill)


def _widen(statement: Statement, rewrite: Widen) -> list[Statement]:
    read, dtype = _operand(statement, rewrite.operand), rewrite.dtype
    _require(read.dtype is not read.dtype.compute, f"{read.dtype} is not a narrow type")
    _require(dtype.holds(read.dtype), f"{dtype} does not hold every {read.dtype}")
    copy, wide = _shifted_copy(read, dtype, 0)
    # A narrow read always sits under the cast that widens it, which now has less to do.
    value = replace_node(statement.value, read, wide)
    return [copy, assign(statement.output, statement.spatial, value)]


def _offset(statement: Statement, rewrite: Offset) -> list[Statement]:
    read, total = _operand(statement, rewrite.operand), statement.reduction
    term, factor = statement.term, cast(read, DType.I32)
    is_product = isinstance(term, Call) and term.op == "*" and factor in term.args
    _require(
        total and total.op == "sum" and total.dtype is DType.I32 and is_product,
        "only a factor of an integer sum of products can be offset",
    )
    assert total and isinstance(term, Call)
    low, high = (limit + rewrite.amount for limit in read.dtype.limits)
    least, most = rewrite.dtype.limits
    fits = not rewrite.dtype.is_float and least <= low and high <= most
    _require(fits, f"{rewrite.dtype} does not hold {read.dtype} plus {rewrite.amount}")

    side = term.args.index(factor)
    other = term.args[1 - side]
    copy, shifted = _shifted_copy(read, rewrite.dtype, rewrite.amount)
    kept = tuple(axis for axis in statement.spatial if axis in variables(other))
    sums = _temporary(f"{statement.output.name}_sums", kept, replace(total, term=other), DType.I32)
    factors = (cast(shifted, DType.I32), other)[:: -1 if side else 1]
    excess = Call("*", (Const(rewrite.amount, DType.I32), sums.write), DType.I32)
    corrected = Call("-", (replace(total, term=replace(term, args=factors)), excess), DType.I32)
    return [copy, sums, replace(statement, value=replace_node(statement.value, total, corrected))]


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
    term = select([axis.extent - 1 - position], substitute(term, {axis: position}), total.identity)
    axes = tuple(within if other is axis else other for other in total.axes)
    value = replace(total, axes=axes, term=term)
    name = f"{statement.output.name}_parts"
    partial = _temporary(name, (part, *statement.spatial), value, total.dtype)
    combined = Reduce(total.op, (part,), partial.write, total.dtype)
    return [partial, replace(statement, value=replace_node(statement.value, total, combined))]
