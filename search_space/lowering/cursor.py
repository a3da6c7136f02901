"""A position inside loops, and how one more loop, with its tail, is opened there."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from search_space.index import ZERO, Index, Var, flatten, minimum
from search_space.lowering.ir import Block, For, branch
from search_space.plan import MAX_STRIPS, Piece
from search_space.schedule import Kind

_ONE = frozenset({1})
_RARE_TAIL = 6
"""After this many whole tiles, a peeled tail is too little of the time to repay more code."""


@dataclass(frozen=True)
class Span:
    """What the loops still to be opened cover of one axis.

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
    """`counters` holds, for each open loop, its iteration and how many there are.

    With `expand`, loops are peeled and cut into vectors. Without it they stay whole, for people.
    Code that is `rare` leaves its reduction loops rolled. On a GPU, `places` holds the one
    iteration that a thread takes of each loop that is bound to a level.
    """

    spans: Mapping[Var, Span]
    expand: bool
    counters: Mapping[Piece, tuple[Index, Index]] = field(default_factory=dict)
    rare: bool = False
    places: Mapping[Piece, Index] = field(default_factory=dict)

    @property
    def point(self) -> dict[Var, Index]:
        return {axis: span.origin for axis, span in self.spans.items()}

    @property
    def visit(self) -> Index:
        """It counts up through the open loops."""
        counters = (counter for counter, _ in self.counters.values())
        return flatten(counters, (piece.count for piece in self.counters))

    def real(self, axes: Iterable[Var]) -> list[Index]:
        """The conditions under which this point is not padding along `axes`."""
        return [limit - 1 for axis in axes if (limit := self.spans[axis].limit) is not None]

    def enter(self, piece: Piece, counter: Index, sizes: frozenset[int] | None = None) -> Cursor:
        """Inside `piece`, at iteration `counter`, where its tile has one of `sizes`."""
        span, step = self.spans[piece.axis], piece.step
        offset, limit = counter * step, span.limit
        if sizes is None:
            sizes = _tile_sizes(span, step)
        if piece.tail == "pad" and sizes != {step}:
            limit = span.size if limit is None else minimum(span.size, limit)
            sizes = frozenset({step})
        size = Index.of(max(sizes)) if len(sizes) == 1 else minimum(step, span.size - offset)
        if size.value is not None:
            sizes = frozenset({size.value})
        inner = Span(span.origin + offset, size, sizes, limit and limit - offset)
        counters = {**self.counters, piece: (counter, self.count(piece))}
        return Cursor(
            {**self.spans, piece.axis: inner}, self.expand, counters, self.rare, self.places
        )

    def count(self, piece: Piece) -> Index:
        return _quotient(self.spans[piece.axis], piece.step, round_up=True)

    def probe(self, pieces: Iterable[Piece]) -> tuple[Cursor, dict[Piece, Var]]:
        """Inside all of `pieces`, each counted by a new variable."""
        cursor, counters = self, {}
        for piece in pieces:
            most = -(-cursor.spans[piece.axis].most // piece.step)
            counters[piece] = Var(piece.name, max(1, most))
            cursor = cursor.enter(piece, Index.of(counters[piece]))
        return cursor, counters


Body = Callable[[Cursor], Block]


def nest(pieces: Sequence[Piece], cursor: Cursor, body: Body) -> Block:
    if not pieces:
        return body(cursor)
    return loop(pieces[0], cursor, lambda inner: nest(pieces[1:], inner, body))


def loop(piece: Piece, cursor: Cursor, body: Body) -> Block:
    span, step = cursor.spans[piece.axis], piece.step
    if piece in cursor.places:
        return body(cursor.enter(piece, cursor.places[piece]))
    if cursor.expand and piece.kind == "vectorized" and span.most > piece.lanes:
        return _strips(piece, cursor, body)
    remainders = frozenset(size % step for size in span.sizes)
    if not (cursor.expand and piece.tail == "peel" and any(remainders)):
        return _repeat(piece, cursor, body, cursor.count(piece), -(-span.most // step), None)
    whole = _quotient(span, step, round_up=False)
    main = _repeat(piece, cursor, body, whole, span.most // step, frozenset({step}))
    rare = cursor.rare or piece.axis.extent >= _RARE_TAIL * step
    tail = body(replace(cursor, rare=rare).enter(piece, whole, remainders - {0}))
    return main + branch([span.size % step - 1] if 0 in remainders else [], tail)


def _repeat(
    piece: Piece, cursor: Cursor, body: Body, count: Index, most: int, sizes: frozenset[int] | None
) -> Block:
    if most == 0 or count.value == 0:
        return ()
    if count.value == 1 and piece.kind != "vectorized":
        return body(cursor.enter(piece, ZERO, sizes))
    var = Var(piece.name, most)
    inside = body(cursor.enter(piece, Index.of(var), sizes))
    rolled = cursor.rare and piece.reduces and piece.kind == "unrolled"
    kind: Kind = "serial" if rolled else piece.kind
    made = For(var, count, inside, kind, piece.lanes, piece.step == 1, piece.level, piece.reduces)
    return (made,) if inside else ()


def _strips(piece: Piece, cursor: Cursor, body: Body) -> Block:
    """A vectorised loop longer than a register, as a loop over registers."""
    span = cursor.spans[piece.axis]
    kind: Kind = "unrolled" if span.most <= MAX_STRIPS * piece.lanes else "serial"
    outer = replace(piece, step=piece.lanes, kind=kind, tail="peel", lanes=1)

    def rejoin(inner: Cursor) -> Block:
        counter = inner.spans[piece.axis].origin - span.origin, cursor.count(piece)
        return body(replace(inner, counters={**inner.counters, piece: counter}))

    return nest([outer, piece], cursor, rejoin)


def _tile_sizes(span: Span, step: int) -> frozenset[int]:
    if step == 1:
        return _ONE
    whole = {step} if span.most >= step else set()
    return frozenset(whole | {size % step for size in span.sizes} - {0}) or frozenset({0})


def _quotient(span: Span, step: int, round_up: bool) -> Index:
    extra = (step - 1) * round_up
    least, most = (min(span.sizes) + extra) // step, (span.most + extra) // step
    return Index.of(most) if least == most else (span.size + extra) // step
