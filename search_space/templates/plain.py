"""The nests that statements have before anything is done to them."""

from functools import lru_cache

from search_space.ir.expr import Call, Const, Load, Tensor, walk
from search_space.ir.workload import Statement, Workload
from search_space.schedule.schedule import Loop, Nest

_MAX_INLINED_NODES = 64


def plain_nest(statement: Statement) -> Nest:
    loops = tuple(Loop((axis,)) for axis in range(len(statement.axes)))
    return Nest(loops, preload=statement.adds_to_old_value)


def plain_nests(workload: Workload) -> list[Nest]:
    cheap = inlined(workload)
    return [
        Nest(place="inline") if n in cheap else plain_nest(s)
        for n, s in enumerate(workload.statements)
    ]


@lru_cache(maxsize=64)
def inlined(workload: Workload) -> frozenset[int]:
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
        copies = all(_is_offset(node) for node in nodes if isinstance(node, Call))
        if uses == 1 and (once or copies) and size <= _MAX_INLINED_NODES:
            sizes[statement.output] = size
    return frozenset(workload.producers[tensor] for tensor in sizes)


def _is_offset(call: Call) -> bool:
    return call.op == "+" and not call.dtype.is_float and isinstance(call.args[1], Const)
