"""A position inside loops, and how one more loop, with its tail, is opened there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from search_space.ir.index import ZERO, Index, Var, flatten, minimum
from search_space.lowering.ir import Block, For, branch
from search_space.plans.plan import MAX_STRIPS, SizedLoop
from search_space.schedule.schedule import Kind

_ONE = frozenset({1})
_RARE_TAIL = 6
"""After this many whole tiles, a peeled tail is too little of the time to repay more code."""


@dataclass(frozen=True)
class Span:
    """The range of one axis that the loops still to be opened cover.

    `sizes` are the values that `size` can take. Under a padded loop, only the first `limit`
    positions are real.
    """

    origin: Index
    size: Index
    sizes: frozenset[int]
    limit: Index | None = None

    @staticmethod
    def fixed(size: int, origin: Index = ZERO) -> Span:
        return Span(origin, Index.of(size), frozenset({size}))

    @staticmethod
    def up_to(most: int, size: Index, origin: Index) -> Span:
        if size.value is not None:
            return Span.fixed(size.value, origin)
        return Span(origin, size, frozenset(range(most + 1)))

    @property
    def most(self) -> int:
        return max(self.sizes)


@dataclass(frozen=True)
class Cursor:
    """A position inside a nest's open loops.

    `counters` holds, for each open loop, its iteration and how many there are.
    With `expand`, loops are peeled and cut into vectors. Without it they stay whole, for people.
    Code that is `rare` leaves its reduction loops rolled. On a GPU, `places` holds the one
    iteration that a thread takes of each loop that is bound to a level.
    """

    spans: Mapping[Var, Span]
    expand: bool
    counters: Mapping[SizedLoop, tuple[Index, Index]] = field(default_factory=dict)
    rare: bool = False
    places: Mapping[SizedLoop, Index] = field(default_factory=dict)

    @property
    def point(self) -> dict[Var, Index]:
        return {axis: span.origin for axis, span in self.spans.items()}

    @property
    def visit(self) -> Index:
        """The number of this iteration among all those of the open loops."""
        counters = (counter for counter, _ in self.counters.values())
        return flatten(counters, (loop.count for loop in self.counters))

    def real(self, axes: Iterable[Var]) -> list[Index]:
        """The conditions under which this point is not padding along `axes`."""
        return [limit - 1 for axis in axes if (limit := self.spans[axis].limit) is not None]

    def enter(self, loop: SizedLoop, counter: Index, sizes: frozenset[int] | None = None) -> Cursor:
        """The cursor inside `loop`, at iteration `counter`, where its tile has one of `sizes`."""
        span, step = self.spans[loop.axis], loop.step
        offset, limit = counter * step, span.limit
        if sizes is None:
            sizes = _tile_sizes(span, step)
        if loop.tail == "pad" and sizes != {step}:
            limit = span.size if limit is None else minimum(span.size, limit)
            sizes = frozenset({step})
        size = Index.of(max(sizes)) if len(sizes) == 1 else minimum(step, span.size - offset)
        if size.value is not None:
            sizes = frozenset({size.value})
        inner = Span(span.origin + offset, size, sizes, limit and limit - offset)
        counters = {**self.counters, loop: (counter, self.count(loop))}
        return Cursor(
            {**self.spans, loop.axis: inner}, self.expand, counters, self.rare, self.places
        )

    def count(self, loop: SizedLoop) -> Index:
        return _quotient(self.spans[loop.axis], loop.step, round_up=True)

    def probe(self, loops: Iterable[SizedLoop]) -> tuple[Cursor, dict[SizedLoop, Var]]:
        """A cursor inside all of `loops`, and a new variable that counts each."""
        cursor, counters = self, {}
        for loop in loops:
            most = -(-cursor.spans[loop.axis].most // loop.step)
            counters[loop] = Var(loop.name, max(1, most))
            cursor = cursor.enter(loop, Index.of(counters[loop]))
        return cursor, counters


Body = Callable[[Cursor], Block]


def nest(loops: Sequence[SizedLoop], cursor: Cursor, body: Body) -> Block:
    """`body` inside all of `loops`, outermost first."""
    if not loops:
        return body(cursor)
    return open_loop(loops[0], cursor, lambda inner: nest(loops[1:], inner, body))


def open_loop(loop: SizedLoop, cursor: Cursor, body: Body) -> Block:
    """`body` inside one more loop, and once more for its tail if that is peeled."""
    span, step = cursor.spans[loop.axis], loop.step
    if loop in cursor.places:
        return body(cursor.enter(loop, cursor.places[loop]))
    if cursor.expand and loop.kind == "vectorized" and span.most > loop.lanes:
        return _strips(loop, cursor, body)
    remainders = frozenset(size % step for size in span.sizes)
    if not (cursor.expand and loop.tail == "peel" and any(remainders)):
        return _repeat(loop, cursor, body, cursor.count(loop), -(-span.most // step), None)
    whole = _quotient(span, step, round_up=False)
    main = _repeat(loop, cursor, body, whole, span.most // step, frozenset({step}))
    rare = cursor.rare or loop.axis.extent >= _RARE_TAIL * step
    tail = body(replace(cursor, rare=rare).enter(loop, whole, remainders - {0}))
    return main + branch([span.size % step - 1] if 0 in remainders else [], tail)


def _repeat(
    loop: SizedLoop,
    cursor: Cursor,
    body: Body,
    count: Index,
    most: int,
    sizes: frozenset[int] | None,
) -> Block:
    if most == 0 or count.value == 0:
        return ()
    if count.value == 1 and loop.kind != "vectorized":
        return body(cursor.enter(loop, ZERO, sizes))
    var = Var(loop.name, most)
    inside = body(cursor.enter(loop, Index.of(var), sizes))
    rolled = cursor.rare and loop.reduces and loop.kind == "unrolled"
    kind: Kind = "serial" if rolled else loop.kind
    made = For(var, count, inside, kind, loop.lanes, loop.step == 1, loop.level, loop.reduces)
    return (made,) if inside else ()


def _strips(loop: SizedLoop, cursor: Cursor, body: Body) -> Block:
    """A vectorised loop longer than a register, as a loop over registers."""
    span = cursor.spans[loop.axis]
    kind: Kind = "unrolled" if span.most <= MAX_STRIPS * loop.lanes else "serial"
    outer = replace(loop, step=loop.lanes, kind=kind, tail="peel", lanes=1)

    def rejoin(inner: Cursor) -> Block:
        counter = inner.spans[loop.axis].origin - span.origin, cursor.count(loop)
        return body(replace(inner, counters={**inner.counters, loop: counter}))

    return nest([outer, loop], cursor, rejoin)


def _tile_sizes(span: Span, step: int) -> frozenset[int]:
    if step == 1:
        return _ONE
    whole = {step} if span.most >= step else set()
    return frozenset(whole | {size % step for size in span.sizes} - {0}) or frozenset({0})


def _quotient(span: Span, step: int, round_up: bool) -> Index:
    extra = step - 1 if round_up else 0
    least, most = (min(span.sizes) + extra) // step, (span.most + extra) // step
    return Index.of(most) if least == most else (span.size + extra) // step
