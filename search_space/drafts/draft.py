"""A schedule built by hand, one checked step at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from numbers import Integral
from typing import Concatenate, Literal, ParamSpec, Self, TypeVar, get_args

from msgspec.structs import replace

from search_space.drafts.tensorize import tensorize
from search_space.drafts.user_layout import Layout
from search_space.errors import ScheduleError, suggest
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.scope import Scope
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY, children, loads
from search_space.ir.printing import show
from search_space.ir.workload import Workload
from search_space.lowering.text import format_loops
from search_space.plans.plan import Plan
from search_space.schedule.banks import BankConflicts
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import (
    OUTPUT,
    Copy,
    Kind,
    Loop,
    Nest,
    Offset,
    Place,
    Prefetch,
    Read,
    Rewrite,
    Schedule,
    SplitAxis,
    SplitReduction,
    Stage,
    Tail,
    Widen,
    ZeroPoint,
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
            if kwargs.get("check", True):
                lower(result.workload, result.schedule, result.target, expand=False)
        except ScheduleError as error:
            shown = ", ".join(repr(getattr(value, "name", value)) for value in args)
            raise ScheduleError(error.reason, f"{method.__name__}({shown}): {error}") from None
        return result

    return checked


def _refuse(message: str) -> ScheduleError:
    return ScheduleError("step", message)


def _check_word(what: str, word: object, known: Sequence[str]) -> None:
    if word not in known:
        raise _refuse(f"there is no {what} '{word}'. {suggest(str(word), known)}")


def _whole(what: str, number: int, least: int | None = None) -> int:
    is_whole = isinstance(number, Integral) and not isinstance(number, bool)
    if is_whole and (least is None or number >= least):
        return int(number)
    bound = "" if least is None else f" of at least {least}"
    raise _refuse(f"{what} is a whole number{bound}, unlike {number!r}.")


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

    @property
    def operands(self) -> list[str]:
        """The current statement's reads. Steps take one of these, or a tensor's name for all."""
        return list(map(show, self._plan.statement.operands))

    def format(self, *, tiles: bool = False) -> str:
        """Plain loops; with `tiles`, the innermost are shown as operations on whole tiles."""
        return format_loops(lower(self.workload, self.schedule, self.target, expand=False), tiles)

    __str__ = format

    def on(self, tensor: str | int) -> Self:
        """Turns to the statement that assigns `tensor`, or to the one at that position."""
        names = [statement.output.name for statement in self._rewritten.statements]
        number = names.index(tensor) if tensor in names else tensor
        if not (isinstance(number, int) and 0 <= number < len(names)):
            raise _refuse(f"No statement assigns '{tensor}'. {suggest(str(tensor), names)}")
        return type(self)(self.workload, self.target, self.schedule, number)

    @_step
    def split(self, loop: str, factor: int, tail: Tail = "mask") -> Self:
        """`i` becomes `i0` and, inside it, `i1` of extent `factor`. Inner loops are renumbered."""
        n = self._position(loop)
        old, count, loops = self._nest.loops[n], self.loops[loop], list(self._nest.loops)
        step = old.step * _whole("the factor", factor, 1)
        _check_word("tail", tail, get_args(Tail))
        if factor > count and any(o.axes == old.axes and o.step < step for o in loops[:n]):
            raise _refuse(f"'{loop}' has only {count} iterations; use a factor up to that.")
        outer_kind: Kind = "parallel" if old.kind == "parallel" else "serial"
        inner_kind: Kind = "serial" if old.kind == "parallel" else old.kind
        loops[n : n + 1] = (
            Loop(old.axes, step, outer_kind, tail, old.level),
            Loop(old.axes, old.step, inner_kind, old.tail),
        )
        return self._with_loops(loops, lambda depth: depth + 1 if depth > n else depth)

    @_step
    def tail(self, loop: str, tail: Tail) -> Self:
        """Says how a loop's last step runs if it is not whole: masked, peeled or padded."""
        _check_word("tail", tail, get_args(Tail))
        n, loops = self._position(loop), list(self._nest.loops)
        loops[n] = replace(loops[n], tail=tail)
        return self._with_loops(loops)

    @_step
    def remove(self, loop: str) -> Self:
        """Removes a loop over an axis of extent 1."""
        n, old = self._position(loop), self._nest.loops
        if (extent := self._plan.loops[n].axis.extent) > 1:
            units = ", ".join(each.name for each in self._plan.loops if each.axis.extent == 1)
            raise _refuse(f"its axis has extent {extent}. Those of extent 1: {units or 'none'}.")
        return self._with_loops(old[:n] + old[n + 1 :], lambda d: d - 1 if d > n else d)

    @_step
    def fuse(self, *loops: str) -> Self:
        """Joins adjacent, unsplit loops into one, whose name joins theirs."""
        positions, old = [self._position(loop) for loop in loops], self._nest.loops
        if len(loops) < 2 or positions != list(range(positions[0], positions[0] + len(loops))):
            order = ", ".join(self.loops)
            raise _refuse(f"give adjacent loops, outermost first. The order is {order}.")
        if any(self._is_split(old[n]) for n in positions):
            raise _refuse("fuse loops before splitting them. Parallel neighbours need no fusing.")
        first, last = positions[0], positions[-1]
        joined = Loop(tuple(axis for n in positions for axis in old[n].axes))
        fused = [*old[:first], joined, *old[last + 1 :]]
        return self._with_loops(fused, lambda d: d if d <= first else first + max(1, d - last))

    @_step
    def reorder(self, *loops: str) -> Self:
        """Puts these loops in this order, in the places that they had. Stages go with them."""
        positions = [self._position(loop) for loop in loops]
        if len(set(positions)) < len(positions):
            raise _refuse("name each loop once.")
        sources = dict(zip(sorted(positions), positions, strict=True))
        names, old = list(self.loops), self._nest.loops
        order = [sources.get(n, n) for n in range(len(old))]
        for a, b in itertools.combinations(order, 2):
            if a > b and old[a].axes == old[b].axes:
                rule = f"'{names[b]}' goes before '{names[a]}'"
                raise _refuse(f"the loops over one axis keep their order: {rule}.")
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
        """Repeats the body for each iteration of these loops."""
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
        layout: Layout | Sequence[str] | None = None,
        buffers: int = 1,
        *,
        lanes: int | None = None,
        parallel: bool = False,
        instruction: str | None = "auto",
        check: bool = True,
    ) -> Self:
        """Keeps the tile of an operand or the output in `scope`, inside loop `at` or outside all.

        It is `packed` in the order of the loops, or is the `region` that they touch. A `layout`
        rearranges it. With several `buffers`, the next ones fill while one is used. It is copied
        `lanes` elements at a time, by all threads if `parallel`, with the target's `instruction`.
        A stage that fits only once its intrinsic is there leaves its `check` to `tensorize`.
        """
        nest, plan = self._nest, self._plan
        texts = layout.expressions if isinstance(layout, Layout) else layout or ()
        if not (isinstance(texts, list | tuple) and all(isinstance(t, str) for t in texts)):
            raise _refuse(f"a layout is a Layout, or texts such as ('d1', 'd0'), not {layout!r}.")
        _check_word("form", form or "packed", ("packed", "region"))
        target = self.target.extended(scopes=[scope] if isinstance(scope, Scope) else [])
        name = scope.name if isinstance(scope, Scope) else scope
        default = target.default_copy(plan, name)
        width = default.lanes if lanes is None else _whole("the number of lanes", lanes)
        instruction = default.intrinsic if instruction == "auto" else instruction
        stage = Stage(
            depth=self._depth(at),
            scope=name,
            form=form or ("region" if layout else "packed"),
            layout=tuple(texts),
            shape=layout.shape if isinstance(layout, Layout) else (),
            buffers=_whole("the number of buffers", buffers),
            copy=Copy(width, bool(parallel), instruction),
        )
        if (operands := self._accesses(tensor)) == [OUTPUT]:
            return self._with(replace(nest, writes=_chain([*nest.writes, stage])), target)
        chains = {read.operand: read.stages for read in nest.reads}
        chains |= {n: _chain([*chains.get(n, ()), stage]) for n in operands}
        reads = tuple(Read(*entry) for entry in sorted(chains.items()))
        preload = nest.preload or len(plan.statement.term_reads) in operands
        return self._with(replace(nest, reads=reads, preload=preload), target)

    @_step
    def reorder_stages(self, *tensors: str) -> Self:
        """Where several operands are staged at one loop, fills these first, in this order."""
        reads = {read.operand: read for read in self._nest.reads}
        first = [n for tensor in tensors for n in self._accesses(tensor)]
        if not reads.keys() >= set(first):
            staged = ", ".join(self.operands[n] for n in reads)
            raise _refuse(f"name only operands that are staged: {staged or 'none is'}.")
        ordered = tuple(reads[n] for n in dict.fromkeys([*first, *reads]))
        return self._with(replace(self._nest, reads=ordered))

    @_step
    def prefetch(self, tensor: str, ahead: int = 0) -> Self:
        """Asks the cache for what lies `ahead` elements past an operand's reads or the output."""
        return self._with_prefetch(tensor, _whole("the distance ahead", ahead), None)

    @_step
    def prefetch_tile(self, tensor: str, at: str | None = None) -> Self:
        """While a packed operand's tile inside loop `at` is in use, asks the cache for the next."""
        return self._with_prefetch(tensor, 0, self._depth(at))

    @_step
    def preload(self, enabled: bool = True) -> Self:
        """Starts `sum(...) + x` from `x`; or if not `enabled`, from zero, adding `x` at the end."""
        return self._with(replace(self._nest, preload=bool(enabled)))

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
    def widen(self, tensor: str, dtype: str) -> Self:
        """Reads an operand from a copy in a wider type, which a new statement makes."""
        _check_word("type", dtype, list(DType))
        return self._rewrite(Widen(self._number, self._operand(tensor), DType(dtype)))

    @_step
    def offset(self, tensor: str, amount: int, dtype: str) -> Self:
        """Reads a factor from a copy in `dtype` with `amount` added, and corrects the sum."""
        _check_word("type", dtype, list(DType))
        operand, amount = self._operand(tensor), _whole("the amount", amount)
        return self._rewrite(Offset(self._number, operand, amount, DType(dtype)))

    @_step
    def zero_point(self, tensor: str) -> Self:
        """Takes the zero point `z` of the factor `tensor - z` out of an integer sum."""
        statement = self._plan.statement
        read, factors = statement.operands[self._operand(tensor)], children(statement.term)
        factor = next((n for n, each in enumerate(factors) if read in loads(each)), len(factors))
        return self._rewrite(ZeroPoint(self._number, factor))

    @_step
    def split_axis(self, loop: str, extent: int) -> Self:
        """Makes two axes, `o_group` and `o` of `extent`, of the spatial axis of a loop `o`."""
        n, axis, old = self._position(loop), self._axis(loop), self._nest.loops
        if self._is_split(old[n]):
            raise _refuse("split an axis before splitting its loop.")
        loops = [replace(o, axes=tuple(a + 1 if a >= axis else a for a in o.axes)) for o in old]
        loops.insert(n, Loop((axis,)))
        rewrite = SplitAxis(self._number, axis, _whole("the extent", extent, 1))
        return self._rewrite(rewrite)._with_loops(loops, lambda d: d + 1 if d > n else d)

    @_step
    def split_reduction(self, loop: str, parts: int) -> Self:
        """Makes `parts` partial results along an unsplit reduced loop, and a statement to join
        them. The draft turns to the first, whose new outermost loop may be parallel.
        """
        rewrite = SplitReduction(self._number, self._axis(loop), _whole("parts", parts))
        shifted = (replace(o, axes=tuple(axis + 1 for axis in o.axes)) for o in self._nest.loops)
        partial = self._rewrite(rewrite, keeps_first=True)
        return partial._with_loops([Loop((0,)), *shifted], lambda depth: depth + 1)

    @_step
    def tensorize(
        self, intrinsic: Intrinsic | str, *loops: str, mapping: Mapping[str, str | None] = {}
    ) -> Self:
        """Hands these innermost loops to an intrinsic; by default, as many as its pattern has.

        Where it fits in several ways, `mapping` names loops and operands for the pattern's own.
        """
        if not isinstance(intrinsic, Intrinsic):
            if intrinsic not in (offered := self.target.intrinsics):
                raise _refuse(f"there is no such intrinsic. {suggest(intrinsic, offered)}")
            intrinsic = offered[intrinsic]
        target = self.target.extended([intrinsic])

        def check(nest: Nest) -> None:
            lower(self.workload, self._with(nest).schedule, target, expand=False)

        known, positions = target.intrinsics[intrinsic.name], list(map(self._position, loops))
        return self._with(tensorize(self._plan, known, positions, mapping, check), target)

    def bank_conflicts(self) -> dict[str, BankConflicts]:
        """For each factor that a tensorized draft takes through a GPU's shared memory."""
        return self.target.bank_conflicts(self._plan)

    @property
    def _nest(self) -> Nest:
        return self.schedule.nests[self._number]

    @property
    def _plan(self) -> Plan:
        return Plan(self._rewritten, self._number, self._nest, self.target)

    def _position(self, loop: str) -> int:
        if loop not in (names := list(self.loops)):
            raise _refuse(f"there is no loop {loop!r}. The loops are {', '.join(names)}.")
        return names.index(loop)

    def _depth(self, loop: str | None) -> int:
        return 0 if loop is None else self._position(loop) + 1

    def _is_split(self, loop: Loop) -> bool:
        return sum(other.axes == loop.axes for other in self._nest.loops) > 1

    def _axis(self, loop: str) -> int:
        if len(axes := self._nest.loops[self._position(loop)].axes) > 1:
            raise _refuse(f"it takes an unfused loop, and '{loop}' is fused.")
        return axes[0]

    def _accesses(self, tensor: str) -> list[int]:
        """The positions of the operands that a tensor's name or a read stands for, or `OUTPUT`."""
        statement = self._plan.statement
        if tensor == statement.output.name:
            return [OUTPUT]
        names = [read.tensor.name for read in statement.operands]
        _check_word("operand", tensor, [*names, statement.output.name, *self.operands])
        return [n for n, read in enumerate(self.operands) if tensor in (read, names[n])]

    def _operand(self, tensor: str) -> int:
        if len(found := self._accesses(tensor)) > 1 or found == [OUTPUT]:
            raise _refuse(f"name one of the reads {', '.join(self.operands)}.")
        return found[0]

    def _rewrite(self, rewrite: Rewrite, keeps_first: bool = False) -> Self:
        """Applies a rewrite. The last of the resulting statements keeps the loops, or the first."""
        nest, number, nests = self._nest, self._number, list(self.schedule.nests)
        if nest != Nest(nest.loops, preload=nest.preload):
            raise _refuse("it comes before any stage, prefetch, intrinsic or placing.")
        rewrites = (*self.schedule.rewrites, rewrite)
        statements = rewritten(self.workload, rewrites).statements
        last = number + len(statements) - len(nests)
        main = number if keeps_first else last
        for n, other in enumerate(nests):
            if isinstance(place := other.place, Place) and place.host >= number:
                host = main if place.host == number else place.host + last - number
                nests[n] = replace(other, place=Place(host, place.depth))
        nests[number : number + 1] = map(plain_nest, statements[number : last + 1])
        preload = nest.preload and bool(statements[main].addend)
        nests[main] = Nest(nest.loops, preload=preload)
        return type(self)(self.workload, self.target, Schedule(tuple(nests), rewrites), main)

    def _with_prefetch(self, tensor: str, ahead: int, depth: int | None) -> Self:
        added = (Prefetch(n, ahead, depth) for n in self._accesses(tensor))
        return self._with(replace(self._nest, prefetches=(*self._nest.prefetches, *added)))

    def _with(self, nest: Nest, target: Target | None = None, others: Sequence[Nest] = ()) -> Self:
        nests = list(others or self.schedule.nests)
        nests[self._number] = nest
        schedule = replace(self.schedule, nests=tuple(nests))
        return type(self)(self.workload, target or self.target, schedule, self._number)

    def _with_kind(self, names: Sequence[str], kind: Kind, level: str | None = None) -> Self:
        loops = list(self._nest.loops)
        for n in map(self._position, names):
            tail = "mask" if kind == "parallel" and loops[n].tail == "peel" else loops[n].tail
            loops[n] = replace(loops[n], kind=kind, level=level, tail=tail)
        return self._with_loops(loops)

    def _with_loops(self, loops: Sequence[Loop], moved: Callable[[int], int] = lambda d: d) -> Self:
        """With new loops, and all that stood at a depth where `moved` sends it."""

        def follow(stages: Sequence[Stage]) -> tuple[Stage, ...]:
            return _chain([replace(stage, depth=moved(stage.depth)) for stage in stages])

        nests = list(self.schedule.nests)
        for n, nest in enumerate(nests):
            if isinstance(nest.place, Place) and nest.place.host == self._number:
                nests[n] = replace(nest, place=Place(self._number, moved(nest.place.depth)))
        own = self._nest
        reads = tuple(Read(read.operand, follow(read.stages)) for read in own.reads)
        hints = (p if p.depth is None else replace(p, depth=moved(p.depth)) for p in own.prefetches)
        own = replace(own, loops=tuple(loops), prefetches=tuple(hints))
        return self._with(replace(own, reads=reads, writes=follow(own.writes)), others=nests)


def _chain(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Outermost first, and at one depth, memory before the scope that it feeds."""
    return tuple(sorted(stages, key=lambda s: (s.depth, s.scope != MEMORY, s.form == "packed")))
