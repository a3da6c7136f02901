"""The boxes of elements that loops touch."""

from collections.abc import Mapping, Sequence

from search_space.ir.index import Atom, Index, Var, maximum, minimum
from search_space.lowering.loops.cursor import Span


def box(index: Index, spans: Mapping[Var, Span]) -> Span:
    """A range that holds every value of `index` while its variables cross their spans."""
    origin, size, most = Index.of(index.constant), Index.of(1), 1
    parts = [(_atom_box(atom, spans), weight) for atom, weight in index.terms.items()]
    if len(parts) == 1 and parts[0][1] == 1:
        return Span(parts[0][0].origin + origin, parts[0][0].size, parts[0][0].sizes)
    for part, weight in parts:
        origin += (part.origin if weight > 0 else part.origin + part.size - 1) * weight
        size += (part.size - 1) * abs(weight)
        most += (part.most - 1) * abs(weight)
    return Span.up_to(max(most, 0), maximum(size, 0), origin)


def _atom_box(atom: Atom, spans: Mapping[Var, Span]) -> Span:
    if isinstance(atom, Var):
        return spans[atom]
    inner, divisor = box(atom.left, spans), atom.right.constant
    start = inner.origin % divisor
    reach = start.bounds[1] + inner.most
    if atom.op == "//":
        size = (start + inner.size - 1) // divisor + 1
        return Span.up_to((reach - 1) // divisor + 1, size, inner.origin // divisor)
    return Span(start, inner.size, inner.sizes) if reach <= divisor else Span.fixed(divisor)


def hull(boxes: Sequence[Span], extent: int) -> Span:
    """One range that holds all of `boxes`, cut to a dimension of `extent`."""
    first = boxes[0]
    shifts = [(other.origin - first.origin).value for other in boxes]
    known = [shift for shift in shifts if shift is not None]
    if len(known) < len(shifts):
        return Span.fixed(extent)
    origin = first.origin + min(known)
    most = max(shift + other.most for shift, other in zip(known, boxes, strict=True)) - min(known)
    if most >= extent:
        return Span.fixed(extent)
    end = origin
    for other in boxes:
        end = maximum(end, other.origin + other.size)
    origin = maximum(origin, 0)
    return Span.up_to(most, maximum(minimum(end, extent) - origin, 0), origin)
