"""Pairs the reads of an intrinsic's pattern with a statement's, so that both compute the same."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.mismatch import Mismatch, addend_inside, other_accumulator
from search_space.ir.expr import REGISTER, Call, Cast, Const, Expr, Load, loads
from search_space.ir.printing import show
from search_space.ir.workload import Statement

_COMMUTATIVE = ("+", "*", "maximum", "minimum")
_MAX_PAIRINGS = 24


@lru_cache(maxsize=1024)
def pairings(statement: Statement, intrinsic: Intrinsic) -> tuple[tuple[int, ...], ...]:
    """The pairings: in each, the statement's operand for each of the pattern's. Raises if none.

    A pattern's addend comes last, and is left out where the sum can start without it.
    """
    pattern = intrinsic.statement
    wanted, found = pattern.reduction, statement.reduction
    subject = f"the statement for '{statement.output.name}'"
    if (wanted and wanted.op) != (found and found.op):
        kinds = [f"a {r.op}" if r else "no reduction" for r in (wanted, found)]
        raise Mismatch(intrinsic, subject, kinds[0], kinds[1], "use an intrinsic that reduces so")
    if found and pattern.output.dtype is not found.dtype:
        raise other_accumulator(intrinsic, pattern.output, statement.output, found.dtype)
    results: dict[tuple[int, ...], None] = {}
    for pairs in itertools.islice(_unify(pattern.term, statement.term, intrinsic), _MAX_PAIRINGS):
        if len(chosen := dict(pairs)) == len(set(pairs)):
            results[tuple(statement.operands.index(chosen[r]) for r in pattern.term_reads)] = None
    if not results:
        slip = addend_inside(intrinsic, statement, "workload")
        slip = slip or addend_inside(intrinsic, pattern, "pattern")
        terms = _typed(pattern.term), _typed(statement.term)
        fix = "make the operations and the types agree"
        raise slip or Mismatch(intrinsic, subject, *terms, fix)
    return tuple(terms + last for last in _addends(statement, intrinsic) for terms in results)


def _addends(statement: Statement, intrinsic: Intrinsic) -> list[tuple[int, ...]]:
    """What the pattern's addend can stand for: the statement's, or nothing."""
    if not intrinsic.statement.addend:
        return [()]
    options: list[tuple[int, ...]] = []
    has_addend = len(statement.operands) > len(statement.term_reads)
    if has_addend and (intrinsic.preload or intrinsic.body):
        options.append((len(statement.operands) - 1,))
    if intrinsic.update:
        options.append(())
    if not options:
        formal = intrinsic.statement.operands[-1]
        wanted = f"a tensor of {formal.dtype} added to the sum"
        fix = "add one to the workload, or give the intrinsic a reset and an update"
        raise Mismatch(intrinsic, f"the addend '{formal.tensor.name}'", wanted, "none", fix)
    return options


def _typed(term: Expr) -> str:
    types = ", ".join(f"{read.tensor.name}: {read.dtype}" for read in loads(term))
    return f"{show(term)} with {types}" if types else show(term)


def _unify(pattern: Expr, actual: Expr, intrinsic: Intrinsic) -> Iterator[list[tuple[Load, Load]]]:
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
            swapped = [actual.args[::-1]] if actual.op in _COMMUTATIVE else []
            for args in (actual.args, *swapped):
                options = [_unify(p, a, intrinsic) for p, a in zip(pattern.args, args, strict=True)]
                for parts in itertools.product(*options):
                    yield [pair for part in parts for pair in part]
