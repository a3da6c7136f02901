"""The names that the notation gives to a product's indices."""

from collections.abc import Sequence

from tuner.models.graph.nodes import Node, Shape


def batch_indices(count: int) -> list[str]:
    """Names for leading dimensions. They are numbered from the last, as they broadcast."""
    return [f"b{n}" for n in reversed(range(count))]


def einsum_indices(node: Node, shapes: Sequence[Shape]) -> tuple[list[list[str]], list[str]]:
    """The indices of each of an Einsum's operands, and those of its result."""
    equation = node.attributes["equation"].decode().replace(" ", "").replace("...", ".")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    if not arrow:
        right = "." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    batches = [
        len(shape) - len(term.replace(".", "")) for shape, term in zip(shapes, terms, strict=True)
    ]
    return list(map(_indices, terms, batches)), _indices(right, max(batches))


def _indices(term: str, batch: int) -> list[str]:
    names = (
        batch_indices(batch) if x == "." else [x if x.islower() else f"{x.lower()}_"] for x in term
    )
    return [name for each in names for name in each]
