"""Finds the mappings by which a statement's loops can be handed to an intrinsic.

The two terms are unified, which pairs their reads. Which of those an axis indexes proposes the
pattern axes that it can stand for; the subscripts' coefficients then prove each proposal.
"""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.mismatch import Mismatch
from search_space.intrinsics.unification import pairings
from search_space.ir.expr import Load
from search_space.ir.index import Index, Var, flatten
from search_space.ir.printing import Printer, show
from search_space.ir.workload import Statement
from search_space.schedule.schedule import Binding

Group = tuple[int, ...]
Groups = tuple[Group, ...]
Pairs = list[tuple[Load, Load]]

MAX_PROPOSALS = 1024
"""For each pairing of operands. Fused and longer axes are proposed first."""


@lru_cache(maxsize=1024)
def match(
    statement: Statement, intrinsic: Intrinsic, among: Groups | None = None
) -> tuple[Binding, ...] | Mismatch:
    """The mappings of the statement onto the pattern, or the reason why there is none.

    A pattern's axis, or *role*, maps to one axis, or to all that suit it, fused; or with `among`,
    to one of those groups.
    """
    found: list[Binding] = []
    refusals: list[Mismatch] = []
    try:
        for operands in pairings(statement, intrinsic):
            pairs = paired(statement, intrinsic, operands)
            roles = intrinsic.statement.axes
            options = [_candidates(statement, intrinsic, role, pairs, among) for role in roles]
            windows: dict[Groups, Mismatch | None] = {}
            for axes in itertools.islice(_disjoint(options, frozenset()), MAX_PROPOSALS):
                if (sliding := tuple(axes[n] for n in _window_roles(intrinsic))) not in windows:
                    windows[sliding] = _window_disproof(statement, intrinsic, pairs, axes)
                if not windows[sliding]:
                    found.append(Binding(intrinsic.name, operands, axes, intrinsic.digest))
            refusals += filter(None, windows.values())
            if not windows:
                needy = {r: len(g) for r, g in zip(roles, options, strict=True) if () not in g}
                scarcest = min(needy, key=needy.__getitem__, default=roles[0])
                refusals.append(_no_axis(statement, intrinsic, scarcest, pairs))
    except Mismatch as refusal:
        return refusal.with_traceback(None)
    return tuple(found) or max(refusals, key=lambda refusal: refusal.kind == "window")


@lru_cache(maxsize=4096)
def prove(statement: Statement, intrinsic: Intrinsic, binding: Binding) -> None:
    """Raises unless `binding` is a sound mapping."""
    if binding.digest not in ("", intrinsic.digest):
        message = f"'{intrinsic.name}' has changed since this schedule was made. Tune it again."
        raise ScheduleError("changed intrinsic", message)
    positions = [axis for group in binding.axes for axis in group]
    if (
        binding.operands not in pairings(statement, intrinsic)
        or len(binding.axes) != len(intrinsic.statement.axes)
        or len(set(positions)) < len(positions)
        or not set(positions) <= set(range(len(statement.axes)))
    ):
        message = f"The binding of '{intrinsic.name}' does not pair its operands and axes with the "
        raise ScheduleError("binding", f"{message}statement's.")
    pairs = paired(statement, intrinsic, binding.operands)
    for role, group in zip(intrinsic.statement.axes, binding.axes, strict=True):
        if not all(_can_map(statement.axes[n], role, pairs) for n in group):
            raise _no_axis(statement, intrinsic, role, pairs)
    if refusal := _window_disproof(statement, intrinsic, pairs, binding.axes):
        raise refusal


def paired(statement: Statement, intrinsic: Intrinsic, operands: tuple[int, ...]) -> Pairs:
    """Each of the pattern's accesses that is in use with the statement's, the outputs last."""
    reads = zip(intrinsic.statement.operands, operands, strict=False)
    outputs = intrinsic.statement.write, statement.write
    return [*((formal, statement.operands[n]) for formal, n in reads), outputs]


@lru_cache(maxsize=4096)
def stride_of(access: Load, axis: Var) -> int | None:
    """How many elements apart `access` is at neighbouring values of `axis`, if that is fixed."""
    return _offset(access).stride(axis)


@lru_cache(maxsize=1024)
def _offset(access: Load) -> Index:
    return flatten(access.indices, access.tensor.shape)


def _can_map(axis: Var, role: Var, pairs: Pairs) -> bool:
    """Whether `axis` leaves alone all that `role` leaves alone, and is reduced if `role` is.

    An axis under `//` may well be constant across a tile; lowering decides, given the tile.
    """
    (formal_output, output), reads = pairs[-1], pairs[:-1]
    if (role in formal_output.variables) != (axis in output.variables):
        return False
    still = (actual for formal, actual in reads if role not in formal.variables)
    return axis.extent == 1 or not any(stride_of(actual, axis) for actual in still)


def _candidates(
    statement: Statement, intrinsic: Intrinsic, role: Var, pairs: Pairs, among: Groups | None
) -> list[Group]:
    """The groups of axes that `role` could map to. The empty one leaves it with an extent of 1."""
    factors = pairs[: len(intrinsic.statement.term_reads)]
    moved = [actual.variables for formal, actual in factors if role in formal.variables]
    axes = statement.axes
    legal = (n for n, axis in enumerate(axes) if _can_map(axis, role, pairs))
    fitting = [n for n in legal if axes[n].extent == 1 or all(axes[n] in used for used in moved)]
    long = tuple(n for n in fitting if axes[n].extent > 1)
    idle: list[Group] = [()] if role in intrinsic.sizes else []
    if role.extent == 1:
        return [()]
    if among is not None:
        return [group for group in among if set(group) <= set(fitting)] + idle
    if not long:
        return idle or [(n,) for n in fitting]
    singles = [(n,) for n in sorted(long, key=lambda n: -axes[n].extent)]
    alike = sum(_interchangeable(role, other, pairs) for other in intrinsic.statement.axes)
    # With too few axes to go round, a role stays idle or takes one of extent 1, to be padded.
    spare = (idle or [(n,) for n in fitting if n not in long]) if alike > len(long) else []
    return list(dict.fromkeys([long, *singles, *spare]))


def _interchangeable(role: Var, other: Var, pairs: Pairs) -> bool:
    same = all((role in formal.variables) == (other in formal.variables) for formal, _ in pairs)
    return same and other.extent > 1


def _disjoint(options: list[list[Group]], taken: frozenset[int]) -> Iterator[Groups]:
    """One group from each list, no two sharing an axis."""
    if not options:
        yield ()
    elif all(any(taken.isdisjoint(group) for group in groups) for groups in options):
        for group in options[0]:
            if taken.isdisjoint(group):
                yield from ((group, *rest) for rest in _disjoint(options[1:], taken.union(group)))


def _no_axis(statement: Statement, intrinsic: Intrinsic, role: Var, pairs: Pairs) -> Mismatch:
    indexed = [actual.tensor.name for formal, actual in pairs if role in formal.variables]
    subject, found = f"the pattern's index '{role.name}'", statement.format(Printer())
    wanted = f"a loop of its own that runs through exactly {', '.join(indexed)}"
    fix = f"give '{role.name}' a size(max=...), so that it can be 1, or change the pattern"
    return Mismatch(intrinsic, subject, wanted, found, fix)


@lru_cache(maxsize=256)
def _window_roles(intrinsic: Intrinsic) -> list[int]:
    """The positions of the pattern's axes that share a dimension with another."""
    indices = (index for access in intrinsic.accesses for index in access.indices)
    shared = {role for index in indices if len(index.terms) > 1 for role in index.variables}
    return [n for n, role in enumerate(intrinsic.statement.axes) if role in shared]


def _window_disproof(
    statement: Statement, intrinsic: Intrinsic, pairs: Pairs, axes: Groups
) -> Mismatch | None:
    """Axes that share a dimension of the pattern must agree on that dimension's stride."""
    for formal, actual in pairs:
        for index in formal.indices:
            if len(index.terms) < 2:
                continue
            strides = {
                Fraction(stride_of(actual, statement.axes[group[-1]]) or 0, index.terms[role])
                for role, group in zip(intrinsic.statement.axes, axes, strict=True)
                if role in index.terms and any(statement.axes[n].extent > 1 for n in group)
            }
            if len(strides) > 1:
                subject = f"the operand '{actual.tensor.name}'"
                wanted = f"a window read as {show(formal)}"
                found = f"{show(actual)}, whose indices step differently"
                fix = "give the pattern the workload's stride and dilation"
                return Mismatch(intrinsic, subject, wanted, found, fix, kind="window")
    return None
