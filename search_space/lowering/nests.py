"""One statement's nest: its loops, with stages and placed statements at their depths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from string import Template

from search_space.errors import ScheduleError
from search_space.intrinsics.scope import is_device
from search_space.ir.expr import MEMORY, REGISTER, Expr, Load, Tensor
from search_space.ir.index import ZERO, Index
from search_space.ir.printing import type_text
from search_space.lowering.ir import Address, Allocate, Block, branch, invoke
from search_space.lowering.loops.cursor import Cursor, Span, open_loop
from search_space.lowering.loops.placement import needed_regions
from search_space.lowering.loops.prefetching import prefetch, prefetch_next_tile
from search_space.lowering.loops.storage import Storage, Tensors, Window, fused
from search_space.lowering.staging.calls import IntrinsicCalls
from search_space.lowering.staging.copies import copy_nest
from search_space.lowering.staging.stages import (
    Tile,
    in_tensor_order,
    packed_tile,
    read_region,
    write_region,
)
from search_space.lowering.staging.transfers import Transfers
from search_space.lowering.sums import Sums
from search_space.plans.plan import Plan
from search_space.schedule.schedule import OUTPUT, Copy, Stage


@dataclass
class Context:
    """What the nests of one program have in common, and what they add to it.

    With `regions_by_loops`, every region of an output is in the order of its loops.
    """

    plans: list[Plan]
    expand: bool
    transfers: type[Transfers]
    regions_by_loops: bool = False
    prepared: list[Tensor] = field(default_factory=list)
    prepare: Block = ()
    alignments: dict[Tensor, int] = field(default_factory=dict)
    occupied: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class State:
    """Where lowering stands in a nest, and where the operands and the result are there."""

    depth: int
    cursor: Cursor
    tensors: Tensors
    staged: dict[int, Storage] = field(default_factory=dict)
    result: Storage | None = None


Rest = Callable[[State], Block]


class NestLowering:
    """Builds the loops of one statement from the outside in, a depth at a time."""

    def __init__(self, plan: Plan, context: Context):
        self.plan, self.context = plan, context
        self.calls = IntrinsicCalls(plan, context.alignments) if plan.intrinsic else None
        self.transfers = context.transfers(self.calls) if self.calls else None
        self.accesses = [
            fused(access, plan.fusion.values)
            for access in (*plan.statement.operands, plan.statement.write)
        ]

    def lower(self, tensors: Tensors, region: list[Span] | None = None) -> Block:
        """The whole nest, or for a placed statement, the part that computes `region`."""
        if self.context.expand and not self.calls and (scopes := self.plan.device_scopes):
            message = f"Only an intrinsic can work on a tile in '{scopes[0]}'. Add tensorize."
            raise ScheduleError("scope", message)
        spans = {axis: Span.fixed(axis.extent) for axis in self.plan.fusion.variables.values()}
        if region is not None:
            wanted = zip(self.plan.statement.spatial, region, strict=True)
            spans |= {axis: span for axis, span in wanted if axis in spans}
        return self._level(State(0, Cursor(spans, self.context.expand), tensors))

    def _level(self, state: State) -> Block:
        """Everything at one depth: placed statements, read stages, write stages, the next loop."""
        plan, depth = self.plan, state.depth
        layers: list[Callable[[State, Rest], Block]] = []
        for number, region in needed_regions(self.context.plans, plan, depth, state.cursor):
            layers.append(partial(self._placed, self.context.plans[number], region))
        for read in plan.nest.reads:
            here = (stage for stage in read.stages if stage.depth == depth)
            layers += [partial(self._read_stage, read.operand, stage) for stage in here]
        for n, stage in enumerate(plan.writes):
            if stage.depth == depth:
                layers.append(partial(self._write_stage, n))
        if plan.statement.reduction and not plan.writes and depth == plan.reduction_depth:
            layers.append(self._in_place)

        def inside(n: int, at: State) -> Block:
            return layers[n](at, partial(inside, n + 1)) if n < len(layers) else self._descend(at)

        return inside(0, state)

    def _descend(self, state: State) -> Block:
        hints = self._prefetch(state, False) if state.depth == self.plan.body_depth else ()
        if state.depth == self.plan.call_depth:
            result = state.result or self._tensor(state, OUTPUT)
            return hints + self._sums(state).step(state.cursor, result)
        return hints + open_loop(
            self.plan.loops[state.depth],
            state.cursor,
            lambda inner: self._level(replace(state, depth=state.depth + 1, cursor=inner)),
        )

    def _prefetch(self, state: State, output: bool) -> Block:
        hints: Block = ()
        for each in self.plan.nest.prefetches:
            if (each.operand == OUTPUT) == output:
                storages = [*self._reads(state), state.result or self._tensor(state, OUTPUT)]
                storage, loops = storages[each.operand], self.plan.loops[state.depth :]
                if each.depth is None:
                    hints += prefetch(each, storage, state.cursor, loops)
                else:
                    opened = self.plan.loops[each.depth : state.depth]
                    hints += prefetch_next_tile(storage, state.cursor, opened, loops)
        return hints

    def _placed(self, producer: Plan, region: list[Span], state: State, rest: Rest) -> Block:
        output = producer.statement.output
        buffer = Tensor(output.name, output.dtype, tuple(max(1, span.most) for span in region))
        window = Window(buffer, tuple(span.origin for span in region))
        tensors = replace(state.tensors, placed={**state.tensors.placed, output: window})
        computed = NestLowering(producer, self.context).lower(tensors, region)
        # Where only padding is read, the region is empty, but the windows that feed it are not.
        computed = branch([span.size - 1 for span in region if 0 in span.sizes], computed)
        return (Allocate(buffer, computed + rest(replace(state, tensors=tensors))),)

    def _read_stage(self, operand: int, stage: Stage, state: State, rest: Rest) -> Block:
        load, outer = self.accesses[operand], self._reads(state)[operand]
        if stage.form == "region":
            tile = read_region(self.plan, stage, state.cursor, outer, load)
        else:
            tile = packed_tile(
                self.plan, stage, state.cursor, outer, load.tensor, self._wanted(operand)
            )

        def copy(at: Cursor) -> Block:
            return tile.inner.store(at, tile.outer.load(at))

        if self.transfers and is_device(stage.scope):
            fill = self.transfers.copy_in(operand, tile)
        else:
            fill = copy_nest(stage, tile, tile.inner, copy, self.plan.target.threads)
        inner = replace(state, staged={**state.staged, operand: tile.storage})
        if self._is_constant(load, stage, state):
            self.context.prepared.append(tile.buffer)
            self.context.prepare += fill
            return rest(inner)
        return self._allocate(operand, tile.buffer, lambda: fill + rest(inner))

    def _is_constant(self, load: Load, stage: Stage, state: State) -> bool:
        """Whether a stage holds the same for every call, so that it is filled once."""
        whole = stage.depth == 0 and self.plan.nest.place == "root" and stage.scope == MEMORY
        at_hand = not any(state.tensors.placed.values())
        return whole and at_hand and load.tensor in self.plan.workload.constants

    def _write_stage(self, position: int, state: State, rest: Rest) -> Block:
        plan, stage = self.plan, self.plan.writes[position]
        output, reduction = plan.statement.output, plan.statement.reduction
        outer, dtype = state.result or self._tensor(state, OUTPUT), (reduction or output).dtype
        if stage.form == "region":
            by_loops = self.context.regions_by_loops or not in_tensor_order(plan, stage)
            tile = write_region(plan, stage, state.cursor, outer, dtype, by_loops)
        else:
            sums = replace(output, dtype=dtype)
            tile = packed_tile(plan, stage, state.cursor, outer, sums, self._wanted(OUTPUT))
        innermost = position == len(plan.writes) - 1
        visit = partial(self._visit, stage, tile, innermost, state, rest)
        hints = self._prefetch(state, True) if innermost else ()
        return hints + self._allocate(OUTPUT, tile.buffer, visit)

    def _wanted(self, operand: int) -> tuple[IntrinsicCalls, Load] | None:
        if not self.calls or operand not in self.calls.positions:
            return None
        return self.calls, self.calls.pair(operand)[0]

    def _in_place(self, state: State, rest: Rest) -> Block:
        """With no write stage, the output itself holds the sums."""
        plan, output = self.plan, self._tensor(state, OUTPUT)
        stage = Stage(state.depth, copy=Copy(plan.lanes if plan.vector else 1))
        loops = plan.inner(state.depth, plan.statement.write)
        tile = Tile(plan.statement.output, output, output, output, loops, state.cursor)
        return self._visit(stage, tile, True, state, rest)

    def _visit(self, stage: Stage, tile: Tile, innermost: bool, state: State, rest: Rest) -> Block:
        sums = self._sums(state)
        return (
            sums.open(stage, tile, innermost)
            + rest(replace(state, result=tile.storage))
            + sums.close(stage, tile, innermost, to_output=state.result is None)
        )

    def _allocate(self, operand: int, buffer: Tensor, body: Callable[[], Block]) -> Block:
        if not is_device(buffer.scope):
            lanes = self.plan.lanes if buffer.scope == REGISTER and self.plan.vector else 1
            return (Allocate(buffer, body(), lanes),)
        scope, before = self.plan.target.scopes[buffer.scope], self.context.occupied[buffer.scope]
        alignment = self.calls.alignment(operand, scope) if self.calls else scope.alignment
        offset = before + -before % max(alignment, buffer.dtype.size)
        if self.calls and scope.capacity and offset + buffer.nbytes > scope.capacity:
            raise self.calls.mismatch(
                operand,
                f"a tile within the {max(0, scope.capacity - offset)} free bytes of '{scope.name}'",
                f"a tile of {buffer.nbytes} bytes, {type_text(buffer)}",
                "stage it at a deeper loop, or split the loops inside it further",
            )
        self.context.occupied[scope.name] = offset + buffer.nbytes
        block, size = body(), Index.of(buffer.nbytes)
        self.context.occupied[scope.name] = before
        if scope.release:
            start = Address(Load(buffer, (ZERO,) * len(buffer.shape)))
            block += (
                invoke(f"{scope.name}.release", scope.release, {"tile": start, "bytes": size}),
            )
        address = Template(scope.allocate).substitute(offset=offset, bytes=buffer.nbytes)
        return (Allocate(buffer, block, address=address),)

    def _sums(self, state: State) -> Sums:
        return Sums(self.plan, self.transfers, state.tensors, self._reads(state))

    def _reads(self, state: State) -> list[Storage]:
        operands = range(len(self.plan.statement.operands))
        return [state.staged.get(n) or self._tensor(state, n) for n in operands]

    def _tensor(self, state: State, position: int) -> Storage:
        """An operand, or at `OUTPUT` the output, where the workload has it."""
        access, tensors = self.accesses[position], state.tensors

        def by_coordinates(indices: tuple[Index, ...]) -> Expr:
            return tensors.read(Load(access.tensor, indices), {})

        original = (*self.plan.statement.operands, self.plan.statement.write)[position]
        axes = tuple(dict.fromkeys(loop.axis for loop in self.plan.inner(0, original)))
        return Storage(
            lambda at: tensors.read(access, at.point), axes, MEMORY, by_coordinates=by_coordinates
        )
