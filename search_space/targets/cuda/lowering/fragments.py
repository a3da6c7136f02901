"""A warp's tiles in its lanes' registers: how they are loaded, and how sums leave them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from search_space.intrinsics.fragment import FRAGMENT
from search_space.ir.expr import Expr, Load, Tensor
from search_space.ir.index import ZERO, Index, Var
from search_space.lowering.ir import Address, Allocate, Block, For, Store, branch, invoke
from search_space.lowering.loops.chunks import moved, whole_chunk
from search_space.lowering.loops.cursor import Body, Cursor, nest
from search_space.lowering.loops.storage import Storage
from search_space.lowering.staging.calls import IntrinsicCalls
from search_space.plans.plan import SizedLoop
from search_space.targets.cuda.shared_tile import VECTOR_BYTES, SharedOperand

_MATRICES, _MATRIX_ROWS = 4, 8

Finish = Callable[[Cursor, Expr], Expr]


class Fragments:
    """An operand's fragments: one for each tile that a warp crosses inside loop `depth`."""

    def __init__(
        self, calls: IntrinsicCalls, operand: int, depth: int, cursor: Cursor, lane: Index
    ):
        plan, (formal, actual) = calls.plan, calls.pair(operand)
        fragment = calls.intrinsic.needs(formal.tensor).fragment
        assert fragment
        self._fragment, self._cursor, self._lane = fragment, cursor, lane
        self._axes = [calls.loops[index.bare].axis for index in formal.indices if index.bare]
        moving = {*self._axes, *(loop.axis for loop in plan.inner(0, actual))}
        self._loops = [p for p in plan.loops[depth : plan.call_depth] if p.axis in moving]
        self._own = [loop for loop in self._loops if not loop.level and loop.count > 1]
        shape = *(loop.count for loop in self._own), fragment.slots
        self.tensor = Tensor(
            f"{actual.tensor.name}_{FRAGMENT}", formal.dtype, shape, scope=FRAGMENT
        )
        self.storage = Storage(self._slot, tuple(moving), FRAGMENT, padded=frozenset(moving))

    def each_tile(self, body: Body, loops: Sequence[SizedLoop] | None = None) -> Block:
        """`body` for each fragment, unrolled because registers have no addresses."""
        loops = self._loops if loops is None else loops
        unrolled = [loop if loop.level else replace(loop, kind="unrolled") for loop in loops]

        def counted(at: Cursor) -> Block:
            counters = {old: at.counters[new] for old, new in zip(loops, unrolled, strict=True)}
            return body(replace(at, counters={**at.counters, **counters}))

        return nest(unrolled, self._cursor, counted)

    def load(self, shared_operand: SharedOperand, shared: Storage) -> Block:
        """Fills the fragments from shared memory."""
        if shared_operand.reading.by_matrices:
            return self._load_matrices(shared_operand, shared)

        def load_run(at: Cursor, run: list[int]) -> Block:
            source = shared.element(self._at_slot(at, Index.of(run[0])))
            assert isinstance(source, Load)
            if len(run) == 1:
                return (Store(self._slot(at, Index.of(run[0])), source),)
            if run == list(range(run[0], run[0] + len(run))) and run[0] % len(run) == 0:
                return _copy(self._slot(at, Index.of(run[0])), source, len(run))
            vector = Tensor("run", source.dtype, (len(run),), scope=FRAGMENT)
            parts = [Load(vector, (Index.of(n),)) for n in range(len(run))]
            spread = (
                Store(self._slot(at, Index.of(s)), p) for s, p in zip(run, parts, strict=True)
            )
            return (Allocate(vector, (*_copy(parts[0], source, len(run)), *spread)),)

        runs = shared_operand.reading.runs
        return self.each_tile(lambda at: tuple(s for run in runs for s in load_run(at, run)))

    def store(self, output: Storage, finish: Finish, alignments: dict[Tensor, int]) -> Block:
        """Writes sums out through the epilogue, in vectors where a lane's slots lie together."""

        def store_tile(at: Cursor) -> Block:
            size = output.element(at).dtype.size
            runs = self._fragment.runs(1, VECTOR_BYTES // size)
            length = len(runs[0])
            if [slot for run in runs for slot in run] != list(range(self._fragment.slots)):
                length = 1
            while length > 1 and not (stores := in_vectors(at, length)):
                length //= 2
            return stores if length > 1 else _unrolled(self._fragment.slots, lambda s: one(at, s))

        def one(at: Cursor, slot: Index) -> Block:
            point = self._at_slot(at, slot)
            return output.store(point, finish(point, self._slot(at, slot)))

        def in_vectors(at: Cursor, length: int) -> Block:
            run = Var("run", self._fragment.slots // length)
            first = Index.of(run) * length
            if not (
                chunk := whole_chunk(lambda n: output.load(self._at_slot(at, first + n)), length)
            ):
                return ()
            tensor = chunk.first.tensor
            alignments[tensor] = max(length * tensor.dtype.size, alignments.get(tensor, 1))
            vector = Tensor("results", tensor.dtype, (length,), scope=FRAGMENT)

            def compute(n: Index) -> Block:
                value = finish(self._at_slot(at, first + n), self._slot(at, first + n))
                return (Store(Load(vector, (n,)), value),)

            body = _unrolled(length, compute) + _copy(chunk.first, Load(vector, (ZERO,)), length)
            guarded = branch(chunk.conditions, (Allocate(vector, body),))
            return (For(run, Index.of(run.extent), guarded, "unrolled"),)

        return self.each_tile(store_tile)

    def _slot(self, at: Cursor, slot: Index = ZERO) -> Load:
        return Load(self.tensor, (*(at.counters[loop][0] for loop in self._own), slot))

    def _at_slot(self, at: Cursor, slot: Index) -> Cursor:
        return moved(
            at, dict(zip(self._axes, self._fragment.element(self._lane, slot), strict=True))
        )

    def _load_matrices(self, shared_operand: SharedOperand, shared: Storage) -> Block:
        """Eight lanes address each matrix's rows. Small fragments are loaded two at a time."""
        each, tile = 4 // self.tensor.dtype.size, shared_operand.tile
        matrices, last = self._fragment.slots // each, self._loops[-1] if self._loops else None
        pairs = last and last in self._own and last.count % 2 == 0 and 2 * matrices <= _MATRICES
        loops, together = list(self._loops), 2 if pairs else 1
        if last and pairs:
            loops[-1] = replace(last, step=2 * last.step, count=last.count // 2)

        def load(at: Cursor) -> Block:
            matrix = self._lane // _MATRIX_ROWS % (together * matrices)
            place = self._fragment.element(ZERO, matrix % matrices * each)
            place[1 - tile.along] += self._lane % _MATRIX_ROWS
            if last and pairs:
                place[self._axes.index(last.axis)] += matrix // matrices * last.step
                at = replace(
                    at, counters={**at.counters, last: (at.counters[loops[-1]][0] * 2, ZERO)}
                )
            source = shared.element(moved(at, dict(zip(self._axes, place, strict=True))))
            assert isinstance(source, Load)
            suffix = "_turned" if shared_operand.reading.turned else ""
            name = f"load_{together * matrices}_matrices{suffix}"
            arguments = {"to": Address(self._slot(at)), "from": Address(source)}
            return (invoke(name, f"{name}($to, $from);", arguments),)

        return self.each_tile(load, loops)


def _unrolled(count: int, body: Callable[[Index], Block]) -> Block:
    slot = Var("slot", count)
    return (For(slot, Index.of(count), body(Index.of(slot)), "unrolled"),)


def _copy(to: Load, source: Load, count: int) -> Block:
    code = f"copy_vector<{count * to.dtype.size}>($to, $from);"
    return (invoke("copy", code, {"to": Address(to), "from": Address(source)}),)
