"""Finds the ways in which a statement's loops can be handed to an intrinsic.

The two terms are unified, which pairs their reads. Which of those an axis indexes proposes the
pattern axes that it can play; the subscripts' coefficients then prove each proposal.
"""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.expr import REGISTER, Call, Cast, Const, Expr, Load, loads
from search_space.index import Var, flatten
from search_space.intrinsic import Intrinsic
from search_space.printing import Printer, show
from search_space.schedule import Binding
from search_space.workload import Statement

Group = tuple[int, ...]
Pairs = list[tuple[Load, Load]]

_COMMUTATIVE = ("+", "*", "maximum", "minimum")


class Mismatch(ScheduleError):
    """Why an intrinsic does not fit, in four lines."""

    def __init__(self, intrinsic: Intrinsic, subject: str, wanted: str, found: str, fix: str):
        lines = [f"'{intrinsic.name}' does not fit {subject}."]
        lines += [f"  wanted: {wanted}", f"  found:  {found}", f"  fix:    {fix}"]
        super().__init__("intrinsic does not fit", "\n".join(lines))


@lru_cache(maxsize=1024)
def match(statement: Statement, intrinsic: Intrinsic) -> tuple[Binding, ...] | Mismatch:
    """Every mapping of the statement onto the pattern, or the reason why there is none."""
    found: list[Binding] = []
    try:
        refusals: list[Mismatch] = []
        for operands in pairings(statement, intrinsic):
            try:
                for axes in _proposals(statement, intrinsic, operands):
                    binding = Binding(intrinsic.name, operands, axes)
                    if refusal := _disproof(statement, intrinsic, binding):
                        refusals.append(refusal)
                    else:
                        found.append(binding)
            except Mismatch as refusal:
                refusals.append(refusal)
    except Mismatch as refusal:
        return refusal
    return tuple(found) or refusals[0]


@lru_cache(maxsize=4096)
def prove(statement: Statement, intrinsic: Intrinsic, binding: Binding) -> None:
    """Raises unless `binding` is a sound mapping."""
    positions = [axis for group in binding.axes for axis in group]
    if (
        binding.operands not in pairings(statement, intrinsic)
        or len(binding.axes) != len(intrinsic.statement.axes)
        or len(set(positions)) < len(positions)
        or not set(positions) <= set(range(len(statement.axes)))
    ):
        message = f"The binding of '{intrinsic.name}' does not pair its operands and axes with the "
        raise ScheduleError("binding", f"{message}statement's.")
    if refusal := _disproof(statement, intrinsic, binding):
        raise refusal


def paired(statement: Statement, intrinsic: Intrinsic, operands: tuple[int, ...]) -> Pairs:
    """Each of the pattern's accesses with the statement's, the outputs last."""
    actual = [*(statement.operands[n] for n in operands), statement.write]
    return list(zip(intrinsic.accesses, actual, strict=True))


def pairings(statement: Statement, intrinsic: Intrinsic) -> list[tuple[int, ...]]:
    """The ways to pair the pattern's operands with the statement's so that the terms agree."""
    pattern = intrinsic.statement
    wanted, found = pattern.reduction, statement.reduction
    subject = f"the statement for '{statement.output.name}'"
    if (wanted and wanted.op) != (found and found.op):
        kinds = [f"a {r.op}" if r else "no reduction" for r in (wanted, found)]
        raise Mismatch(intrinsic, subject, kinds[0], kinds[1], "use an intrinsic that reduces so")
    if found and pattern.output.dtype is not found.dtype:
        raise Mismatch(
            intrinsic,
            f"the accumulator '{statement.output.name}'",
            f"sums in {pattern.output.dtype}, the type of the pattern's '{pattern.output.name}'",
            f"sums in {found.dtype}",
            f"declare '{pattern.output.name}' as {found.dtype} if the hardware accumulates so",
        )
    results = []
    for pairs in _unify(pattern.term, statement.term, intrinsic):
        chosen = dict(pairs)
        if len(chosen) == len(set(pairs)):
            results.append(tuple(statement.operands.index(chosen[r]) for r in loads(pattern.term)))
    if not results:
        terms = _typed(pattern.term), _typed(statement.term)
        raise Mismatch(intrinsic, subject, *terms, "make the operations and types agree")
    return list(dict.fromkeys(results))


def _typed(term: Expr) -> str:
    types = ", ".join(f"{read.tensor.name}: {read.dtype}" for read in loads(term))
    return f"{show(term)} with {types}"


def _unify(pattern: Expr, actual: Expr, intrinsic: Intrinsic) -> Iterator[Pairs]:
    if pattern.dtype is not actual.dtype:
        return
    match pattern, actual:
        case Load(), Load():
            yield [(pattern, actual)]
        case Load(), Cast(value=Load() as narrow):
            # A value on its way into a register is converted for free.
            if intrinsic.needs(pattern.tensor).scope == REGISTER:
                yield [(pattern, narrow)]
        case Const(), Const() if pattern.value == actual.value:
            yield []
        case Cast(), Cast():
            yield from _unify(pattern.value, actual.value, intrinsic)
        case Call(), Call() if pattern.op == actual.op:
            for args in [actual.args, actual.args[::-1]][: 1 + (actual.op in _COMMUTATIVE)]:
                options = [
                    list(_unify(p, a, intrinsic)) for p, a in zip(pattern.args, args, strict=True)
                ]
                for parts in itertools.product(*options):
                    yield [pair for part in parts for pair in part]


@lru_cache(maxsize=4096)
def stride_of(access: Load, axis: Var) -> int | None:
    return flatten(access.indices, access.tensor.shape).stride(axis)


def _can_play(axis: Var, role: Var, pairs: Pairs) -> bool:
    """Whether `axis` leaves alone all that `role` leaves alone, and is reduced if `role` is.

    An axis under `//` may well be constant across a tile; lowering decides, given the tile.
    """
    (formal_output, output), reads = pairs[-1], pairs[:-1]
    if (role in formal_output.variables) != (axis in output.variables):
        return False
    return axis.extent == 1 or all(
        role in formal.variables or not stride_of(actual, axis) for formal, actual in reads
    )


def _indexes_all(axis: Var, role: Var, pairs: Pairs, intrinsic: Intrinsic) -> bool:
    """Whether `axis` also moves through each operand of the term that `role` moves through."""
    factors = pairs[: len(loads(intrinsic.statement.term))]
    return all(axis in actual.variables for formal, actual in factors if role in formal.variables)


def _proposals(
    statement: Statement, intrinsic: Intrinsic, operands: tuple[int, ...]
) -> Iterator[tuple[Group, ...]]:
    pairs = paired(statement, intrinsic, operands)
    options: list[list[Group]] = []
    for role in intrinsic.statement.axes:
        fitting = [
            n
            for n, axis in enumerate(statement.axes)
            if _can_play(axis, role, pairs) and _indexes_all(axis, role, pairs, intrinsic)
        ]
        long = tuple(n for n in fitting if statement.axes[n].extent > 1)
        if role.extent == 1:
            options.append([()])
        elif long:
            options.append(list(dict.fromkeys([*((n,) for n in long), long])))
        elif role in intrinsic.sizes:
            options.append([()])
        elif fitting:
            options.append([(n,) for n in fitting])
        else:
            raise _no_axis(statement, intrinsic, role, pairs)
    proposed = False
    for axes in itertools.product(*options):
        positions = [n for group in axes for n in group]
        if len(set(positions)) == len(positions):
            proposed = True
            yield axes
    if not proposed:
        raise _no_axis(statement, intrinsic, intrinsic.statement.axes[-1], pairs)


def _no_axis(statement: Statement, intrinsic: Intrinsic, role: Var, pairs: Pairs) -> Mismatch:
    indexed = [actual.tensor.name for formal, actual in pairs if role in formal.variables]
    return Mismatch(
        intrinsic,
        f"the pattern's index '{role.name}'",
        f"an index of its own that runs through exactly {', '.join(indexed)}",
        statement.format(Printer()),
        "use a pattern whose indices run through the operands as the statement's do",
    )


def _disproof(statement: Statement, intrinsic: Intrinsic, binding: Binding) -> Mismatch | None:
    pairs = paired(statement, intrinsic, binding.operands)
    roles = dict(zip(intrinsic.statement.axes, binding.axes, strict=True))
    for role, group in roles.items():
        if not all(_can_play(statement.axes[n], role, pairs) for n in group):
            return _no_axis(statement, intrinsic, role, pairs)
    for formal, actual in pairs:
        for index in formal.indices:
            # Axes that share a dimension of the pattern must agree on that dimension's stride.
            shared = [role for role in index.variables if roles[role]]
            strides = {
                Fraction(stride_of(actual, statement.axes[roles[role][-1]]) or 0, index.terms[role])
                for role in shared
            }
            if len(shared) > 1 and len(strides) > 1:
                return Mismatch(
                    intrinsic,
                    f"the operand '{actual.tensor.name}'",
                    f"a window read as {show(formal)}",
                    f"{show(actual)}, whose indices step differently",
                    "give the pattern the workload's stride and dilation",
                )
    return None
