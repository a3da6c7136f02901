"""An operand's buffers in shared memory, which all of a block's threads fill together."""

from search_space.intrinsics.fragment import SHARED
from search_space.ir.expr import Expr, Load, Tensor, loads
from search_space.ir.index import ZERO, Index, Var, flatten
from search_space.lowering.ir import Address, Block, For, Store, branch, invoke
from search_space.lowering.loops.chunks import moved, whole_chunk
from search_space.lowering.loops.cursor import Cursor
from search_space.lowering.loops.storage import Storage
from search_space.targets.cuda.description import ASYNC_COPY
from search_space.targets.cuda.shared_tile import SharedOperand

_LEAST_ASYNC_BYTES = 4
_MOST_UNROLLED = 16


class SharedBuffer:
    """An operand's tiles in shared memory. `alignments` gathers what its copies need."""

    def __init__(
        self,
        shared_operand: SharedOperand,
        staged: Tensor,
        outer: Storage,
        thread: Var,
        alignments: dict[Tensor, int],
    ):
        self.shared_operand, self._outer = shared_operand, outer
        self._thread, self._alignments = thread, alignments
        self._axes = [loop.axis for loop in shared_operand.loops]
        shape = shared_operand.shared.buffers, shared_operand.tile.nbytes // staged.dtype.size
        self.tensor = Tensor(f"{staged.name}_{SHARED}", staged.dtype, shape, scope=SHARED)

    def storage(self, start: Cursor, number: Index) -> Storage:
        """The buffer of that number, which holds the tile at `start`."""

        def element(at: Cursor) -> Load:
            return self._element(
                number, [at.spans[a].origin - start.spans[a].origin for a in self._axes]
            )

        return Storage(element, self._outer.axes, SHARED, padded=frozenset(self._outer.axes))

    def fill(self, at: Cursor, number: Index) -> Block:
        """Copies a tile in: in the widest vectors that both ends allow, or else by elements."""
        tile = self.shared_operand.tile
        width = min(tile.run, self.shared_operand.shared.copy.lanes)
        while width * tile.size >= _LEAST_ASYNC_BYTES:
            if copies := self._copies(at, number, tile.along, width, by_vectors=True):
                return copies
            width //= 2
        return self._copies(at, number, self._contiguous_dimension(at), 1, by_vectors=False)

    def _element(self, number: Index, place: list[Index]) -> Load:
        layout = self.shared_operand.tile.layout
        return Load(self.tensor, (number, flatten(layout(place), layout.shape)))

    def _source(self, at: Cursor, place: list[Index]) -> Expr:
        return self._outer.load(moved(at, dict(zip(self._axes, place, strict=True))))

    def _contiguous_dimension(self, at: Cursor) -> int:
        """Judged by the tile's first two elements each way."""
        tile = self.shared_operand.tile

        def offset(*place: int) -> int:
            reads = loads(self._source(at, list(map(Index.of, place))))
            index = flatten(reads[0].indices, reads[0].tensor.shape) if reads else ZERO
            return int(index.evaluate(dict.fromkeys(index.variables, 0)))

        steps = [abs(offset(1, 0) - offset(0, 0)), abs(offset(0, 1) - offset(0, 0))]
        return 1 - tile.along if steps[1 - tile.along] == 1 != steps[tile.along] else tile.along

    def _copies(self, at: Cursor, number: Index, along: int, width: int, by_vectors: bool) -> Block:
        tile, threads = self.shared_operand.tile, self._thread.extent
        in_a_row = tile.shape[along] // width
        total = tile.shape[1 - along] * in_a_row
        turn = Var("turn", -(-total // threads))
        chunk = Index.of(self._thread) + (Index.of(turn) * threads if turn.extent > 1 else 0)

        def place(element: Index) -> list[Index]:
            return [chunk // in_a_row, chunk % in_a_row * width + element][:: 1 if along else -1]

        to = self._element(number, place(ZERO))
        if not by_vectors:
            copy: Block = (Store(to, self._source(at, place(ZERO))),)
        elif found := whole_chunk(lambda element: self._source(at, place(element)), width):
            size, source = width * tile.size, found.first.tensor
            self._alignments[source] = max(size, self._alignments.get(source, 1))
            is_async = self.shared_operand.shared.copy.intrinsic == ASYNC_COPY
            name = "copy_async" if is_async else "copy_or_zero"
            arguments = {"to": Address(to), "from": Address(found.first), "margin": found.margin}
            copy = (invoke(name, f"{name}<{size}>($to, $from, $margin);", arguments),)  # type: ignore[arg-type]
        else:
            return ()
        copy = branch([total - 1 - chunk], copy)
        kind = "unrolled" if turn.extent <= _MOST_UNROLLED else "serial"
        return (For(turn, Index.of(turn.extent), copy, kind),) if turn.extent > 1 else copy  # type: ignore[arg-type]
