"""Which of the nodes after a product join its layer."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from runners.host.arrays import Array
from tuner.models.errors import Unsupported
from tuner.models.graph.graph import Graph
from tuner.models.layers.elementwise import ELEMENTWISE, applied
from tuner.models.layers.writer import Term, Writer
from tuner.models.nodes import Node

_MOST_NODES = 16
_LONGEST_TEXT = 2000
_GELU_NODES = 5
_POINTS = np.linspace(-4, 4, 17)
_ERF = np.vectorize(math.erf)
_GELU_PARTS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Div": np.divide,
    "Erf": _ERF,
}


def fused(
    writer: Writer, product: Node, term: Term, is_ready: Callable[[str], bool]
) -> tuple[list[Node], Term]:
    """The longest run of nodes from the product of which the model needs just the last value.

    Their other operands must be ready before the product is.
    """
    graph, nodes, inside = writer.graph, [product], {product.output: term}
    longest = [product], term
    while len(nodes) < _MOST_NODES:
        if not (step := next(_steps(writer, nodes, inside, is_ready), None)):
            break
        added, term = step
        nodes += added
        inside[nodes[-1].output] = term
        # The next layer may want the integers that a DequantizeLinear reads.
        if _is_closed(graph, nodes) and nodes[-1].op != "DequantizeLinear":
            longest = nodes[:], term
    return longest


def _is_closed(graph: Graph, nodes: Sequence[Node]) -> bool:
    inner = (node.output for node in nodes[:-1])
    return all(v not in graph.outputs and set(graph.consumers[v]) <= set(nodes) for v in inner)


def _followers(graph: Graph, values: Collection[str], taken: Collection[Node]) -> Iterator[Node]:
    return (node for value in list(values) for node in graph.consumers[value] if node not in taken)


def _steps(
    writer: Writer, nodes: list[Node], inside: dict[str, Term], is_ready: Callable[[str], bool]
) -> Iterator[tuple[list[Node], Term]]:
    graph, last = writer.graph, nodes[-1].output
    with suppress(Unsupported):
        if spelt_out := _gelu(graph, nodes[-1]):
            yield spelt_out, Term(f"gelu({writer.real(inside[last])})")
    for node in _followers(graph, inside, nodes):
        if node.op in ELEMENTWISE and all(v in inside or is_ready(v) for v in node.reads):
            with suppress(Unsupported):
                if len((term := applied(writer, node, inside)).text) <= _LONGEST_TEXT:
                    yield [node], term


def _gelu(graph: Graph, source: Node) -> list[Node]:
    """Exporters spell it through Erf in several ways, so it is known by its values."""
    values: dict[str, Array] = {source.output: _POINTS}
    nodes: list[Node] = []
    while len(nodes) < _GELU_NODES:
        for node in _followers(graph, values, nodes):
            operands = [values[v] if v in values else graph.number(v) for v in node.proto.input]
            if node.op in _GELU_PARTS and all(operand is not None for operand in operands):
                with np.errstate(all="ignore"):
                    values[node.output] = _GELU_PARTS[node.op](*operands)
                nodes.append(node)
                break
        else:
            return []
    wanted = _POINTS * (1 + _ERF(_POINTS / math.sqrt(2))) / 2
    tolerance = 1e-5 if graph.dtype(source.output).size > 2 else 4e-3
    is_gelu = np.allclose(values[nodes[-1].output], wanted, 0, tolerance)
    keeps_shape = graph.shape(nodes[-1].output) == graph.shape(source.output)
    return nodes if is_gelu and keeps_shape else []
