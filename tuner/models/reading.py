"""A model's graph as layers."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from search_space.errors import InputError, WorkloadError
from search_space.notation import parse
from tuner.models.errors import Unsupported, damaged
from tuner.models.graph.graph import Graph
from tuner.models.layers.elementwise import ELEMENTWISE
from tuner.models.layers.fusion import fused
from tuner.models.layers.products import PRODUCTS, product
from tuner.models.nodes import Node
from tuner.models.records import Layer, LeftOut, Network
from tuner.options.names import storable

_MOVES = {
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


def read_network(model: onnx.ModelProto, path: Path) -> Network:
    """The model's layers, and the nodes that are in none. Raises `InputError`."""
    try:
        graph = Graph(model, path)
        _refuse_mismatches(graph, path)
        layers, reasons = _layers(graph)
    except InputError:
        raise
    except (LookupError, TypeError, ArithmeticError, ValueError, AttributeError) as error:
        raise damaged(path, f"a node's operands or attributes make no sense ({error})") from None
    return Network(storable(path.stem), layers, list(_left_out(graph, layers, reasons)))


def _refuse_mismatches(graph: Graph, path: Path) -> None:
    """Raises for the first node that cannot run, unless no output depends on it."""
    needed = graph.needed_nodes()
    for node, cause in graph.mismatches.items():
        if node in needed:
            shapes = ", ".join(f"'{value}' {list(graph.shape(value))}" for value in node.reads)
            given = f"The {node.op} '{storable(node.name)}' is given {shapes}"
            raise InputError(f"'{path}' cannot run at these sizes. {given}: {cause}.")


def _layers(graph: Graph) -> tuple[list[Layer], dict[Node, str]]:
    """The layers, and the reason for each product that has none."""
    layers, reasons = [], {}
    last_product: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        before = max((last_product.get(value, -1) for value in node.reads), default=-1)
        is_product = node.op in PRODUCTS and node.output not in graph.constants
        last_product |= dict.fromkeys(node.proto.output, position if is_product else before)
    for position, node in enumerate(graph.nodes):
        if last_product[node.output] == position:

            def is_ready(value: str, position: int = position) -> bool:
                return last_product.get(value, -1) < position

            try:
                layers.append(_layer(graph, node, is_ready))
            except Unsupported as reason:
                reasons[node] = str(reason)
            except WorkloadError as error:
                reasons[node] = error.cause
    return layers, reasons


def _layer(graph: Graph, node: Node, is_ready: Callable[[str], bool]) -> Layer:
    if node in graph.mismatches:
        raise Unsupported(f"its operands do not fit it: {graph.mismatches[node]}")
    writer, term = product(graph, node)
    nodes, term = fused(writer, node, term, is_ready)
    text, inputs = writer.finished(term, nodes[-1].output)
    name, names = storable(node.name), tuple(each.name for each in nodes)
    defaults = frozenset(graph.defaults.intersection(inputs.values()))
    workload = parse(text, name, name)
    return Layer(name, names, workload, inputs, nodes[-1].output, defaults, graph.array)


def _left_out(graph: Graph, layers: list[Layer], reasons: dict[Node, str]) -> Iterator[LeftOut]:
    """The nodes in no layer, but for those that make constants or that layers read through."""
    taken = {name for layer in layers for name in layer.nodes}
    needed = graph.outputs.union(*(layer.inputs.values() for layer in layers))
    for node in graph.nodes:
        readers = {reader.name for reader in graph.consumers[node.output]}
        is_unread = node.output not in needed and readers <= taken
        is_bypassed = node.op == "DequantizeLinear" and is_unread
        if not (node.name in taken or node.output in graph.constants or is_bypassed):
            yield LeftOut(node.name, node.op, reasons.get(node) or _reason(node))


def _reason(node: Node) -> str:
    if node.has_subgraph:
        return "the graphs inside it are not read"
    if node.op in _MOVES:
        return "it only moves data"
    if node.op in ELEMENTWISE:
        return "it follows no layer, or one whose value is needed as it is"
    return "it is not a MatMul, Gemm, Einsum or Conv, nor a function that can follow one"
