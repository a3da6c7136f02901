"""How much of a temporary its host needs, at the loop where it is placed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from search_space.ir.expr import Tensor
from search_space.ir.index import Index, Var
from search_space.ir.workload import Statement
from search_space.lowering.loops.cursor import Cursor, Span
from search_space.lowering.loops.regions import box, hull
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Place


def needed_regions(
    plans: Sequence[Plan], host: Plan, depth: int, cursor: Cursor
) -> list[tuple[int, list[Span]]]:
    """The statements placed at `depth` of `host`, in order, each with the box that it computes."""
    here = Place(host.number, depth)
    if all(plan.nest.place != here for plan in plans):
        return []
    boxes: dict[Tensor, list[list[Span]]] = defaultdict(list)

    def note_reads(
        statement: Statement, spans: Mapping[Var, Span], values: Mapping[Var, Index]
    ) -> None:
        for read in statement.reads:
            boxes[read.tensor].append([box(i.substitute(values), spans) for i in read.indices])

    note_reads(host.statement, cursor.spans, host.fusion.values)
    regions = []
    for plan in reversed(plans[: host.number]):
        statement, place = plan.statement, plan.nest.place
        inside = isinstance(place, Place) and place.host == host.number and place.depth >= depth
        if not (inside or place == "inline") or statement.output not in boxes:
            continue
        dimensions = zip(*boxes[statement.output], strict=True)
        region = [hull(d, n) for d, n in zip(dimensions, statement.output.shape, strict=True)]
        spans = {axis: Span.fixed(axis.extent) for axis in statement.axes}
        note_reads(statement, spans | dict(zip(statement.spatial, region, strict=True)), {})
        if place == here:
            regions.append((plan.number, region))
    return regions[::-1]
