"""The CPU template: rewrites first, then a nest for each statement."""

import math
from functools import lru_cache

from search_space.expr import Call, Load, Tensor, loads, walk
from search_space.rewrites import rewritten
from search_space.schedule import Nest, Rewrite, Schedule, SplitReduction, Widen
from search_space.target import Target
from search_space.templates.blocking import cpu_nest
from search_space.templates.choices import Choices, Picker
from search_space.templates.register_tile import register_core
from search_space.templates.rows import fusable_rows, row_nests
from search_space.workload import Statement, Workload

_FEW_OUTPUTS_PER_THREAD = 2048
_LONG_REDUCTION = 1024
_MAX_INLINED_NODES = 64


def tiled(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Register tiles inside cache tiles, with packed operands and fused temporaries."""
    rewrites: list[Rewrite] = []
    labels: list[str] = []
    for number, statement in enumerate(workload.statements):
        chosen = _rewrites(statement, len(labels), target, Picker(choices, f"{number}."))
        rewrites += chosen
        # Rewriting changes a statement's options, so each variant has names of its own.
        variant = "".join(type(rewrite).__name__[0].lower() for rewrite in chosen)
        labels += [f"{number}{variant}{n if chosen else ''}." for n in range(len(chosen) + 1)]
    workload = rewritten(workload, tuple(rewrites))

    nests = dict.fromkeys(_inlined(workload), Nest(place="inline"))
    pick = Picker(choices, "fused.")
    if not rewrites and fusable_rows(workload)[1] and pick.flag("by_row"):
        nests = row_nests(workload, target, pick) | nests
    for number, label in enumerate(labels):
        if number not in nests:
            pick, may_fuse = Picker(choices, label), number not in workload.quantised
            core = register_core(workload.statements[number], target, may_fuse, pick)
            nests[number] = cpu_nest(workload, number, core, target, pick)
    return Schedule(tuple(nests[number] for number in range(len(labels))), tuple(rewrites))


def _rewrites(statement: Statement, position: int, target: Target, pick: Picker) -> list[Rewrite]:
    """Rewrites of the statement at `position`. Each adds one statement."""
    if not (reduction := statement.reduction):
        return []
    chosen: list[Rewrite] = []
    reads = loads(reduction.term)
    narrow = [n for n, read in enumerate(reads) if read.dtype is not read.dtype.compute]
    if narrow and len(reads) == 2 and pick.flag("widen"):
        for n in narrow:
            chosen.append(Widen(position + len(chosen), n, reads[n].dtype.compute))
    outputs = math.prod(statement.output.shape)
    longest = max(reduction.axes, key=lambda axis: axis.extent)
    starved = outputs < _FEW_OUTPUTS_PER_THREAD * target.threads and target.threads > 1
    if starved and longest.extent >= _LONG_REDUCTION and pick.flag("split_reduction"):
        dividing = (n for n in range(target.threads, 4 * target.threads) if longest.extent % n == 0)
        parts = next(dividing, target.threads)
        chosen.append(SplitReduction(position + len(chosen), statement.axes.index(longest), parts))
    return chosen


@lru_cache(maxsize=64)
def _inlined(workload: Workload) -> frozenset[int]:
    """Temporaries that are cheaper to compute where they are read than to store."""
    sizes: dict[Tensor, int] = {}
    for number, statement in enumerate(workload.statements):
        readers = [workload.statements[n] for n in workload.consumers[number]]
        if statement.reduction or len(readers) != 1:
            continue
        nodes, reader = list(walk(statement.value)), readers[0]
        uses = sum(isinstance(n, Load) and n.tensor is statement.output for n in walk(reader.value))
        size = sum(sizes.get(node.tensor, 1) if isinstance(node, Load) else 1 for node in nodes)
        once = reader.points <= statement.points and statement.output not in workload.constants
        copies = not any(isinstance(node, Call) for node in nodes)
        if uses == 1 and (once or copies) and size <= _MAX_INLINED_NODES:
            sizes[statement.output] = size
    return frozenset(workload.producers[tensor] for tensor in sizes)
