"""A nest's results: where its reduction starts, how partial sums travel, and the epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from search_space.intrinsics.scope import is_device
from search_space.ir.expr import Expr, Load, Reduce, Tensor, select, transform
from search_space.ir.index import Index, Var
from search_space.lowering.ir import Allocate, Block, branch
from search_space.lowering.loops.cursor import Cursor, Span, nest
from search_space.lowering.loops.storage import Storage, Tensors
from search_space.lowering.staging.calls import IntrinsicCalls
from search_space.lowering.staging.copies import copy_nest
from search_space.lowering.staging.stages import Tile, packed_tile
from search_space.lowering.staging.transfers import Transfers
from search_space.plans.plan import Plan
from search_space.schedule.schedule import OUTPUT, Copy, Stage


class Sums:
    """Builds the code that starts, updates and writes out a nest's accumulator."""

    def __init__(
        self, plan: Plan, transfers: Transfers | None, tensors: Tensors, reads: Sequence[Storage]
    ):
        self.plan, self.transfers, self.tensors, self.reads = plan, transfers, tensors, reads
        self.calls = transfers.calls if transfers else None
        self.reduction = plan.statement.reduction

    def step(self, cursor: Cursor, result: Storage) -> Block:
        """The innermost statement."""
        if self.calls and (self.plan.overwrites or self.calls.intrinsic.update):
            phase = "body" if self.plan.overwrites else "update"
            return self.calls.call(phase, cursor, self.reads, result)
        if self.calls:
            return self._add_body(self.calls, cursor, result)
        operands = zip(self.plan.statement.term_reads, self.reads, strict=False)
        staged = {read: storage.load(cursor) for read, storage in operands}
        term = self._evaluate(self.plan.statement.term, cursor, staged)
        if not self.reduction:
            return result.store(cursor, term)
        reduced = {loop.axis: None for loop in self.plan.loops if loop.reduces}
        term = select(cursor.real(reduced), term, self.reduction.identity)
        return result.store(cursor, self.reduction.combine(result.element(cursor), term))

    def open(self, stage: Stage, tile: Tile, is_accumulator: bool) -> Block:
        """Starts the sums on a tile's first visit, and fetches them on a later one."""
        if not self.reduction or self.plan.overwrites:
            return ()
        if is_accumulator and self.plan.partial_lanes():
            return self._clear_lanes(tile, self.reduction.identity)
        start = self._start(stage, tile) if is_accumulator else ()
        first = self._first(tile.cursor)
        if not first:
            return start
        if self.transfers and is_device(stage.scope):
            return branch(first, start, self.transfers.copy_in(OUTPUT, tile))
        return branch(first, start, self._move(stage, tile, tile.inner, tile.outer.load))

    def close(self, stage: Stage, tile: Tile, is_accumulator: bool, to_output: bool) -> Block:
        """Hands a tile outwards: through the epilogue if it is complete and goes to the output."""

        def total(at: Cursor) -> Expr:
            if is_accumulator and self.plan.partial_lanes():
                return self._combine_lanes(tile, at)
            return tile.inner.element(at)

        def finished(at: Cursor) -> Expr:
            return self.finished(marker, at, total(at))

        def plain() -> Block:
            return () if tile.inner is tile.outer else self._move(stage, tile, tile.outer, total)

        if self.transfers and is_device(stage.scope):
            return self.transfers.copy_out(tile, to_output, partial(self._evaluate, known={}))
        marker = Load(tile.buffer, ())
        if not to_output or self.plan.epilogue(marker) is marker:
            return plain()
        last = [counter - count + 1 for counter, count in self._reduction_counters(tile.cursor)]
        return branch(last, self._move(stage, tile, tile.outer, finished), plain() if last else ())

    def finished(self, marker: Load, cursor: Cursor, total: Expr) -> Expr:
        """The epilogue of `total`. `marker` is any load of its type that the statement lacks."""
        return self._evaluate(self.plan.epilogue(marker), cursor, {marker: total})

    def _add_body(self, calls: IntrinsicCalls, cursor: Cursor, result: Storage) -> Block:
        """An intrinsic that can only overwrite does so in a tile, which is then added on."""
        plan, reduction = self.plan, self.reduction
        assert reduction
        stage = Stage(plan.call_depth, copy=Copy(plan.lanes))
        part = Tensor(f"{plan.statement.output.name}_part", reduction.dtype, ())
        tile = packed_tile(plan, stage, cursor, result, part, (calls, calls.pair(OUTPUT)[0]))

        def total(at: Cursor) -> Expr:
            return reduction.combine(result.element(at), tile.inner.element(at))

        call = calls.call("body", cursor, self.reads, tile.storage)
        return (Allocate(tile.buffer, call + self._move(stage, tile, result, total)),)

    def _start(self, stage: Stage, tile: Tile) -> Block:
        plan, calls = self.plan, self.calls
        if plan.starts_by_flag:
            return ()
        if not (calls and (phase := plan.starting_phase)):
            return self._move(stage, tile, tile.inner, self._initial)
        outer = [loop for loop in plan.loops[stage.depth : plan.call_depth] if not loop.reduces]
        return nest(outer, tile.cursor, lambda at: calls.call(phase, at, self.reads, tile.storage))

    def _initial(self, cursor: Cursor) -> Expr:
        assert self.reduction
        addend = self.plan.statement.addend
        if not (self.plan.nest.preload and addend):
            return self.reduction.identity
        if isinstance(addend[1], Load):
            return self.reads[-1].load(cursor)
        spatial = {loop.axis: None for loop in self.plan.loops if not loop.reduces}
        value = self._evaluate(addend[1], cursor, {})
        return select(cursor.real(spatial), value, self.reduction.identity)

    def _clear_lanes(self, tile: Tile, identity: Expr) -> Block:
        vector = self.plan.vector
        assert vector
        spans = {**tile.cursor.spans, vector.axis: Span.fixed(self.plan.partial_lanes())}
        cursor = replace(tile.cursor, spans=spans)
        return nest([*tile.loops, vector], cursor, lambda at: tile.inner.store(at, identity))

    def _combine_lanes(self, tile: Tile, cursor: Cursor) -> Expr:
        """One output's partial lanes as a number, joined to what earlier visits made."""
        reduction, vector, lanes = self.reduction, self.plan.vector, self.plan.lanes
        assert reduction and vector
        lane = Var("lane", lanes)
        term: Expr | None = None
        for start in range(0, self.plan.partial_lanes(), lanes):
            counter = Index.of(lane) + start, Index.of(lanes)
            part = tile.inner.element(
                replace(cursor, counters={**cursor.counters, vector: counter})
            )
            term = reduction.combine(term, part) if term else part
        assert term
        total = Reduce(reduction.op, (lane,), term, reduction.dtype)
        before = self._initial(cursor)
        if first := self._first(tile.cursor):
            before = select(first, before, tile.outer.load(cursor))
        return total if before == reduction.identity else reduction.combine(before, total)

    def _reduction_counters(self, cursor: Cursor) -> list[tuple[Index, Index]]:
        """The open loops that cut the reduction into several visits."""
        counters = cursor.counters.items()
        return [counted for loop, counted in counters if loop.reduces and counted[1].value != 1]

    def _first(self, cursor: Cursor) -> list[Index]:
        return [-counter for counter, _ in self._reduction_counters(cursor)]

    def _move(
        self, stage: Stage, tile: Tile, destination: Storage, value: Callable[[Cursor], Expr]
    ) -> Block:
        def body(at: Cursor) -> Block:
            same = (moved := value(at)) == destination.element(at)
            return () if same else destination.store(at, moved)

        return copy_nest(stage, tile, destination, body, self.plan.target.threads)

    def _evaluate(self, value: Expr, cursor: Cursor, known: dict[Load, Expr]) -> Expr:
        """`value` at `cursor`. Reads that are not `known` come from their tensors."""
        point = cursor.point
        values = {axis: index.substitute(point) for axis, index in self.plan.fusion.values.items()}

        def rule(node: Expr) -> Expr | None:
            if not isinstance(node, Load):
                return None
            return known.get(node) or self.tensors.read(node, values)

        return transform(value, rule, values)
