"""A nest as a GPU's kernel: the code of one thread, whose place fixes the loops bound to levels."""

from dataclasses import replace
from functools import partial

from search_space.intrinsics.fragment import LANES, SHARED
from search_space.ir.expr import Load
from search_space.ir.index import ZERO, Index, Var
from search_space.lowering.ir import Allocate, Barrier, Block, For, branch, invoke
from search_space.lowering.loops.cursor import Cursor, Span, open_loop
from search_space.lowering.loops.storage import Tensors
from search_space.lowering.nests import Context, NestLowering, Rest, State
from search_space.plans.plan import Plan, SizedLoop
from search_space.schedule.schedule import OUTPUT, Stage
from search_space.targets.cuda.description import ASYNC_COPY, BLOCK, LANE, WARP
from search_space.targets.cuda.lowering.fragments import Fragments
from search_space.targets.cuda.lowering.shared_copies import SharedBuffer
from search_space.targets.cuda.rules import bound, check_gpu_nest
from search_space.targets.cuda.shared_tile import shared_operand

GRID, THREADS = "grid", "threads"
"""The levels of the two loops that stand for a launch."""

_BARRIER = (Barrier(),)


class GpuNestLowering(NestLowering):
    """Builds one thread's loops, with operands that pass through shared memory and fragments."""

    def __init__(self, plan: Plan, context: Context):
        check_gpu_nest(plan)
        super().__init__(plan, context)
        self._block = Var("block", bound(plan, BLOCK))
        self._thread = Var("thread", bound(plan, WARP) * LANES)
        self._lane = Index.of(self._thread) % LANES
        self._buffers: dict[int, tuple[SharedBuffer, Index]] = {}

    def lower(self, tensors: Tensors, region: list[Span] | None = None) -> Block:
        """The kernel. Axes are padded to whole tiles, so that all threads take the same steps."""
        spans = {}
        for loop in reversed(self.plan.loops):
            padded, extent = loop.count * loop.step, loop.axis.extent
            spans[loop.axis] = replace(
                Span.fixed(padded), limit=Index.of(extent) if padded > extent else None
            )
        body = self._level(
            State(0, Cursor(spans, self.context.expand, places=self._places()), tensors)
        )
        if not self.context.expand:
            return body
        if not self.calls:
            body = branch([bound(self.plan, LANE) - 1 - self._lane], body)
        threads = For(self._thread, Index.of(self._thread.extent), body, "parallel", level=THREADS)
        return (For(self._block, Index.of(self._block.extent), (threads,), "parallel", level=GRID),)

    def _places(self) -> dict[SizedLoop, Index]:
        left = {
            BLOCK: Index.of(self._block),
            WARP: Index.of(self._thread) // LANES,
            LANE: self._lane,
        }
        places = {}
        for loop in reversed(self.plan.loops if self.context.expand else []):
            if level := loop.level:
                places[loop], left[level] = left[level] % loop.count, left[level] // loop.count
        return places

    def _descend(self, state: State) -> Block:
        reads = self.plan.nest.reads
        if not reads or reads[0].stages[0].depth != state.depth + 1:
            return super()._descend(state)
        buffers = {
            read.operand: SharedBuffer(
                shared_operand(self.plan, read.operand),
                self.accesses[read.operand].tensor,
                self._tensor(state, read.operand),
                self._thread,
                self.context.alignments,
            )
            for read in reads
        }
        body, offset = self._pipeline(state, buffers), 0
        for buffer in buffers.values():
            body = (Allocate(buffer.tensor, body, address=str(offset)),)
            offset += buffer.tensor.nbytes
        return body

    def _pipeline(self, state: State, buffers: dict[int, SharedBuffer]) -> Block:
        """With n buffers, each step starts the copies for n - 1 steps ahead, and then computes."""
        sized = self.plan.loops[state.depth]
        stages = [each.shared_operand.shared for each in buffers.values()]
        count, ahead = stages[0].buffers, stages[0].buffers - 1
        is_async = any(stage.copy.intrinsic == ASYNC_COPY for stage in stages)
        commit: Block = ()
        arrived: Block = _BARRIER
        if is_async:
            pending = {"pending": Index.of(max(0, ahead - 1))}
            commit = (invoke("commit", "commit_copies();", {}),)
            arrived = (invoke("wait", "wait_for_copies<$pending>();", pending), *_BARRIER)

        def fill(step: Index) -> Block:
            at = state.cursor.enter(sized, step)
            copies = tuple(s for buffer in buffers.values() for s in buffer.fill(at, step % count))
            return branch([sized.count - 1 - step], copies) + commit

        def step(at: Cursor) -> Block:
            number = at.counters[sized][0]
            self._buffers = {n: (buffer, number % count) for n, buffer in buffers.items()}
            compute = self._level(replace(state, depth=state.depth + 1, cursor=at))
            if ahead:
                return arrived + fill(number + ahead) + compute
            return branch([number - 1], _BARRIER) + fill(number) + arrived + compute

        early = Var("early", max(1, ahead))
        prologue = (
            (For(early, Index.of(ahead), fill(Index.of(early)), "unrolled"),) if ahead else ()
        )
        repeats = any(p.count > 1 and not p.level for p in self.plan.loops[: state.depth])
        return prologue + open_loop(sized, state.cursor, step) + (_BARRIER if repeats else ())

    def _read_stage(self, operand: int, stage: Stage, state: State, rest: Rest) -> Block:
        buffer, number = self._buffers[operand]
        if stage.scope == SHARED:
            storage = buffer.storage(state.cursor, number)
            return rest(replace(state, staged={**state.staged, operand: storage}))
        fragments = self._fragments(operand, stage, state)
        loads = fragments.load(buffer.shared_operand, state.staged[operand])
        inner = replace(state, staged={**state.staged, operand: fragments.storage})
        return (Allocate(fragments.tensor, loads + rest(inner)),)

    def _write_stage(self, position: int, state: State, rest: Rest) -> Block:
        if not (calls := self.calls):
            return super()._write_stage(position, state, rest)
        fragments, sums = (
            self._fragments(OUTPUT, self.plan.writes[position], state),
            self._sums(state),
        )
        start = fragments.each_tile(lambda at: calls.call("reset", at, [], fragments.storage))
        marker = Load(fragments.tensor, (ZERO,))
        finish = partial(sums.finished, marker)
        store = fragments.store(self._tensor(state, OUTPUT), finish, self.context.alignments)
        update = rest(replace(state, result=fragments.storage))
        return (Allocate(fragments.tensor, start + update + store),)

    def _fragments(self, operand: int, stage: Stage, state: State) -> Fragments:
        assert self.calls
        return Fragments(self.calls, operand, stage.depth, state.cursor, self._lane)
