"""Several statements fused by row, so that their temporaries never leave the cache."""

from functools import lru_cache

from search_space.ir.workload import Statement, Workload
from search_space.plans.plan import MAX_STRIPS, working_type
from search_space.schedule.schedule import Loop, Nest, Place
from search_space.target import Target
from search_space.templates.blocking import parallel_prefix, wants_threads
from search_space.templates.choices import Picker
from search_space.templates.groups import groups_of


@lru_cache(maxsize=64)
def fusable_rows(workload: Workload) -> tuple[int, frozenset[int]]:
    """How many leading axes of the last statement are rows, and the statements that share them.

    A statement joins if it is no contraction and its readers have joined and read their own row.
    """
    host = len(workload.statements) - 1
    best: tuple[int, frozenset[int]] = 0, frozenset()
    if _is_contraction(workload.statements[host]) or workload.ordered_sums:
        return best
    for rank in range(1, len(workload.statements[host].spatial) + 1):
        joined = {host}
        for number in reversed(range(host)):
            statement, readers = workload.statements[number], workload.consumers[number]
            if _is_contraction(statement) or statement.output in workload.constants:
                continue
            if readers and all(
                reader in joined and _reads_own_row(workload.statements[reader], statement, rank)
                for reader in readers
            ):
                joined.add(number)
        reduces = any(workload.statements[n].reduction for n in joined)
        if reduces and len(joined) - 1 >= max(1, len(best[1])):
            best = rank, frozenset(joined - {host})
    return best


def row_nests(workload: Workload, target: Target, pick: Picker) -> dict[int, Nest]:
    """The nests of the last statement and of those placed in its rows, by number."""
    rank, joined = fusable_rows(workload)
    host = len(workload.statements) - 1
    statement = workload.statements[host]
    steps = [1] * (rank - 1) + [pick("rows", (4, 1, 2, 8, 16, 32))]
    counts = [-(-axis.extent // step) for axis, step in zip(statement.spatial, steps, strict=False)]
    threaded = wants_threads(workload.operations, target, pick)
    shared = parallel_prefix(counts, target.threads) if threaded else 0
    outer = tuple(
        Loop((n,), step, "parallel" if n < shared else "serial") for n, step in enumerate(steps)
    )
    vectors = pick("vectors", (2, 1, 4))
    nests = {
        number: Nest(
            _row_loops(workload.statements[number], target, vectors), place=Place(host, rank)
        )
        for number in joined
    }
    inner = _row_loops(statement, target, vectors)
    if statement.spatial[rank - 1].extent == 1:
        inner = (Loop((rank - 1,)), *inner)
    within = (o for o in inner if o.axes[0] >= rank or (o.axes[0] == rank - 1 and o.step == 1))
    return nests | {host: Nest((*outer, *within))}


def _row_loops(statement: Statement, target: Target, vectors: int) -> tuple[Loop, ...]:
    """The axes in order, but for the first read's contiguous one, which is vectorised."""
    groups = sorted(groups_of(statement, fuse=False), key=lambda group: group.strides[0] == 1)
    loops = [Loop(group.axes) for group in groups]
    if not groups:
        return ()
    vector = groups[-1]
    step = (vectors if vector.reduces else MAX_STRIPS) * target.lanes(working_type(statement))
    loops.insert(-1, Loop(vector.axes, step, tail="peel"))
    return (*loops[:-1], Loop(vector.axes, 1, "vectorized"))


def _is_contraction(statement: Statement) -> bool:
    """Whether a reduction has several operands, and reuses all of them."""
    operands = range(len(statement.term_reads))
    reused = (any(not g.moves(n) for g in groups_of(statement, fuse=False)) for n in operands)
    return bool(statement.reduction) and len(operands) > 1 and all(reused)


def _reads_own_row(reader: Statement, producer: Statement, rank: int) -> bool:
    row = reader.write.indices[:rank]
    reads = (read for read in reader.reads if read.tensor is producer.output)
    return len(row) == rank and all(read.indices[:rank] == row for read in reads)
