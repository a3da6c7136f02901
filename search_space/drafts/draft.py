"""A schedule built by hand, one checked step at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Integral
from typing import Concatenate, Literal, ParamSpec, Self, TypeVar, get_args

from msgspec.structs import replace

from search_space.drafts.tensorize import tensorize
from search_space.drafts.user_layout import Layout
from search_space.errors import ScheduleError, suggest
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.scope import Scope
from search_space.ir.expr import MEMORY
from search_space.ir.workload import Workload
from search_space.lowering.text import format_loops
from search_space.plans.plan import Plan
from search_space.schedule.banks import BankConflicts
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import (
    Kind,
    Loop,
    Nest,
    Place,
    Read,
    Schedule,
    SplitReduction,
    Stage,
    Tail,
)
from search_space.target import Target, lower
from search_space.templates.plain import plain_nest

P = ParamSpec("P")
D = TypeVar("D", bound="Draft")


def _step(method: Callable[Concatenate[D, P], D]) -> Callable[Concatenate[D, P], D]:
    """Checks a step's result, and names the step in any error."""

    @wraps(method)
    def checked(draft: D, /, *args: P.args, **kwargs: P.kwargs) -> D:
        try:
            result = method(draft, *args, **kwargs)
            lower(result.workload, result.schedule, result.target, expand=False)
        except ScheduleError as error:
            shown = ", ".join(repr(getattr(value, "name", value)) for value in args)
            raise ScheduleError(error.reason, f"{method.__name__}({shown}): {error}") from None
        return result

    return checked


def _refuse(message: str) -> ScheduleError:
    return ScheduleError("step", message)


class Draft:
    """A workload, a target and a schedule. Each step returns a new draft; printing one shows loops.

    Loops go by their printed names. Steps apply to the last statement, or the one chosen by `on`.
    """

    def __init__(
        self, workload: Workload, target: Target, schedule: Schedule | None = None, number: int = -1
    ):
        self.workload, self.target = workload, target
        self.schedule = schedule or Schedule(tuple(map(plain_nest, workload.statements)))
        self._rewritten = rewritten(workload, self.schedule.rewrites)
        self._number = number % len(self._rewritten.statements)

    @property
    def loops(self) -> dict[str, int]:
        """The current statement's loops, outermost first, with their extents."""
        return {loop.name: loop.count for loop in self._plan.loops}

    def format(self, *, tiles: bool = False) -> str:
        """Plain loops; with `tiles`, the innermost are shown as operations on whole tiles."""
        return format_loops(lower(self.workload, self.schedule, self.target, expand=False), tiles)

    __str__ = format

    def on(self, tensor: str) -> Self:
        """Turns to the statement that assigns `tensor`."""
        return type(self)(self.workload, self.target, self.schedule, self._producer(tensor))

    @_step
    def split(self, loop: str, factor: int, tail: Tail = "mask") -> Self:
        """`i` becomes `i0` and, inside it, `i1` of extent `factor`. Later pieces are renumbered."""
        n = self._position(loop)
        old, sized, loops = self._nest.loops[n], self._plan.loops[n], list(self._nest.loops)
        if isinstance(factor, bool) or not isinstance(factor, Integral) or int(factor) < 1:
            raise _refuse("the factor is a whole number of at least 1.")
        if tail not in get_args(Tail):
            raise _refuse(f"there is no tail '{tail}'. {suggest(tail, get_args(Tail))}")
        if factor > sized.count and any(outer.axes == old.axes for outer in loops[:n]):
            raise _refuse(f"'{loop}' has only {sized.count} iterations; use a factor up to that.")
        outer_kind: Kind = "parallel" if old.kind == "parallel" else "serial"
        inner_kind: Kind = "serial" if old.kind == "parallel" else old.kind
        loops[n : n + 1] = (
            Loop(old.axes, old.step * int(factor), outer_kind, tail, old.level),
            Loop(old.axes, old.step, inner_kind, old.tail),
        )
        return self._with_loops(loops, lambda depth: depth + (depth > n))

    @_step
    def fuse(self, *loops: str) -> Self:
        """Joins adjacent, unsplit loops into one, whose name joins theirs."""
        positions, old = [self._position(loop) for loop in loops], self._nest.loops
        if len(loops) < 2 or positions != list(range(positions[0], positions[0] + len(loops))):
            raise _refuse(
                f"give adjacent loops, outermost first. The order is {', '.join(self.loops)}."
            )
        if any(sum(loop.axes == old[n].axes for loop in old) > 1 for n in positions):
            raise _refuse(
                "fuse loops before splitting them. Adjacent parallel loops need no fusing."
            )
        first, last = positions[0], positions[-1]
        joined = Loop(tuple(axis for n in positions for axis in old[n].axes))

        def moved(depth: int) -> int:
            return depth if depth <= first else max(first + 1, depth - last + first)

        return self._with_loops([*old[:first], joined, *old[last + 1 :]], moved)

    @_step
    def reorder(self, *loops: str) -> Self:
        """Puts these loops in this order, in the places that they had. Stages go with them."""
        positions = [self._position(loop) for loop in loops]
        if len(set(positions)) < len(positions):
            raise _refuse("name each loop once.")
        sources = dict(zip(sorted(positions), positions, strict=True))
        order, old = [sources.get(n, n) for n in range(len(self.loops))], self._nest.loops
        for a, b in itertools.combinations(order, 2):
            if a > b and old[a].axes == old[b].axes:
                names = list(self.loops)
                raise _refuse(
                    f"pieces of one axis keep their order: '{names[b]}' goes before '{names[a]}'."
                )
        return self._with_loops([old[n] for n in order], lambda d: d and order.index(d - 1) + 1)

    @_step
    def parallel(self, *loops: str) -> Self:
        """Shares these adjacent loops among the threads."""
        return self._with_kind(loops, "parallel")

    @_step
    def vectorize(self, loop: str) -> Self:
        """Lays the innermost loop along vector lanes. It may be a reduction."""
        return self._with_kind([loop], "vectorized")

    @_step
    def unroll(self, *loops: str) -> Self:
        return self._with_kind(loops, "unrolled")

    @_step
    def bind(self, loop: str, level: str) -> Self:
        """Gives a loop to one of the target's parallel levels, such as a GPU's blocks."""
        return self._with_kind([loop], "parallel", level)

    @_step
    def stage(
        self,
        tensor: str,
        at: str | None = None,
        scope: str | Scope = MEMORY,
        form: Literal["packed", "region"] | None = None,
        layout: Layout | None = None,
        buffers: int = 1,
    ) -> Self:
        """Keeps the tile of an operand or the output in `scope`, inside loop `at` or outside all.

        It is `packed` in the order of the loops, or is the `region` that they touch. A `layout`
        rearranges a region. With several `buffers`, the next ones fill while one is used.
        """
        nest, statement = self._nest, self._plan.statement
        if form not in (None, "packed", "region") or not isinstance(layout, Layout | None):
            raise _refuse("the form is 'packed' or 'region', and the layout is a Layout.")
        if not isinstance(buffers, Integral):
            raise _refuse("the buffers are a whole number.")
        target = self.target.extended(scopes=[scope] if isinstance(scope, Scope) else [])
        stage = Stage(
            depth=0 if at is None else self._position(at) + 1,
            scope=scope.name if isinstance(scope, Scope) else scope,
            form=form or ("region" if layout else "packed"),
            layout=layout.expressions if layout else (),
            shape=layout.shape if layout else (),
            buffers=int(buffers),
            copy=self.target.default_copy(self._plan, scope),
        )
        if tensor == statement.output.name:
            return self._with(replace(nest, writes=_chain([*nest.writes, stage])), target)
        if not (
            operands := [
                n for n, read in enumerate(statement.operands) if read.tensor.name == tensor
            ]
        ):
            known = [access.tensor.name for access in (*statement.operands, statement.write)]
            raise _refuse(f"'{tensor}' cannot be staged here. {suggest(tensor, known)}")
        chains = {read.operand: read.stages for read in nest.reads}
        chains |= {n: _chain([*chains.get(n, ()), stage]) for n in operands}
        reads = tuple(Read(*entry) for entry in sorted(chains.items()))
        preload = nest.preload or len(statement.term_reads) in operands
        return self._with(replace(nest, reads=reads, preload=preload), target)

    @_step
    def compute_at(self, consumer: str, loop: str) -> Self:
        """Computes this temporary inside a loop of `consumer`, as much as is needed there."""
        host = self.on(consumer)
        return self._with(replace(self._nest, place=Place(host._number, host._position(loop) + 1)))

    @_step
    def inline(self) -> Self:
        """Computes this temporary wherever it is read."""
        return self._with(Nest(place="inline"))

    @_step
    def split_reduction(self, loop: str, parts: int) -> Self:
        """Makes `parts` partial results along an unsplit reduced loop, and a statement to join
        them. The draft turns to the first, whose new outermost loop may be parallel.
        """
        nest, number = self._nest, self._number
        axes = nest.loops[self._position(loop)].axes
        if (
            len(axes) > 1
            or nest != Nest(nest.loops, preload=nest.preload)
            or not isinstance(parts, Integral)
        ):
            raise _refuse(
                "it takes an unfused loop and a whole number, before any stage or placing."
            )
        rewrites = (*self.schedule.rewrites, SplitReduction(number, axes[0], int(parts)))
        combining = rewritten(self.workload, rewrites).statements[number + 1]
        shifted = (replace(old, axes=tuple(axis + 1 for axis in old.axes)) for old in nest.loops)
        partial = Nest((Loop((0,)), *shifted))
        nests = list(self.schedule.nests)
        for n, other in enumerate(nests):
            if isinstance(other.place, Place) and other.place.host >= number:
                place = other.place
                moved = (
                    (place.host, place.depth + 1)
                    if place.host == number
                    else (place.host + 1, place.depth)
                )
                nests[n] = replace(other, place=Place(*moved))
        nests[number : number + 1] = partial, plain_nest(combining)
        return type(self)(self.workload, self.target, Schedule(tuple(nests), rewrites), number)

    @_step
    def tensorize(self, intrinsic: Intrinsic | str, *loops: str) -> Self:
        """Hands these innermost loops to an intrinsic; by default, as many as its pattern has."""
        if not isinstance(intrinsic, Intrinsic):
            if intrinsic not in self.target.intrinsics:
                raise _refuse(
                    f"there is no such intrinsic. {suggest(intrinsic, self.target.intrinsics)}"
                )
            intrinsic = self.target.intrinsics[intrinsic]
        target = self.target.extended([intrinsic])

        def check(nest: Nest) -> None:
            lower(self.workload, self._with(nest).schedule, target, expand=False)

        known, positions = target.intrinsics[intrinsic.name], list(map(self._position, loops))
        return self._with(tensorize(self._plan, known, positions, check), target)

    def bank_conflicts(self) -> dict[str, BankConflicts]:
        """For each factor that a tensorized draft takes through a GPU's shared memory."""
        return self.target.bank_conflicts(self._plan)

    @property
    def _nest(self) -> Nest:
        return self.schedule.nests[self._number]

    @property
    def _plan(self) -> Plan:
        return Plan(self._rewritten, self._number, self._nest, self.target)

    def _producer(self, tensor: str) -> int:
        names = [statement.output.name for statement in self._rewritten.statements]
        if tensor not in names:
            raise _refuse(f"No statement assigns '{tensor}'. {suggest(tensor, names)}")
        return names.index(tensor)

    def _position(self, loop: str) -> int:
        if loop not in (names := list(self.loops)):
            raise _refuse(f"there is no loop {loop!r}. The loops are {', '.join(names)}.")
        return names.index(loop)

    def _with(self, nest: Nest, target: Target | None = None) -> Self:
        nests = list(self.schedule.nests)
        nests[self._number] = nest
        schedule = replace(self.schedule, nests=tuple(nests))
        return type(self)(self.workload, target or self.target, schedule, self._number)

    def _with_kind(self, names: Sequence[str], kind: Kind, level: str | None = None) -> Self:
        loops = list(self._nest.loops)
        for n in map(self._position, names):
            tail = "mask" if kind == "parallel" and loops[n].tail == "peel" else loops[n].tail
            loops[n] = replace(loops[n], kind=kind, level=level, tail=tail)
        return self._with(replace(self._nest, loops=tuple(loops)))

    def _with_loops(self, loops: Sequence[Loop], moved: Callable[[int], int]) -> Self:
        """With new loops, and all that stood at a depth where `moved` sends it."""

        def follow(stages: Sequence[Stage]) -> tuple[Stage, ...]:
            return _chain([replace(stage, depth=moved(stage.depth)) for stage in stages])

        nests = list(self.schedule.nests)
        for n, nest in enumerate(nests):
            if n == self._number:
                reads = tuple(Read(read.operand, follow(read.stages)) for read in nest.reads)
                nests[n] = replace(
                    nest, loops=tuple(loops), reads=reads, writes=follow(nest.writes)
                )
            elif isinstance(nest.place, Place) and nest.place.host == self._number:
                nests[n] = replace(nest, place=Place(self._number, moved(nest.place.depth)))
        schedule = replace(self.schedule, nests=tuple(nests))
        return type(self)(self.workload, self.target, schedule, self._number)


def _chain(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Outermost first, and at one depth, memory before the scope that it feeds."""
    return tuple(sorted(stages, key=lambda s: (s.depth, s.scope != MEMORY, s.form == "packed")))
