"""A model's graph as layers."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from search_space.errors import InputError, WorkloadError
from search_space.notation import parse
from tuner.networks.elementwise import ELEMENTWISE
from tuner.networks.files import damaged
from tuner.networks.fusion import fused
from tuner.networks.graph import Graph, Node, Unsupported
from tuner.networks.products import PRODUCTS, product
from tuner.networks.records import Layer, LeftOut, Network

_MOVES = {
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}


def read_network(model: onnx.ModelProto, path: Path) -> Network:
    try:
        graph = Graph(model, path)
        layers, reasons = _layers(graph)
    except InputError:
        raise
    except (LookupError, TypeError, ArithmeticError, ValueError, AttributeError) as error:
        raise damaged(path, f"a node's operands or attributes make no sense ({error})") from None
    return Network(path.stem, layers, list(_left_out(graph, layers, reasons)))


def _layers(graph: Graph) -> tuple[list[Layer], dict[Node, str]]:
    """And why some products have none."""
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
    if node in graph.misfits:
        raise Unsupported(f"its operands do not fit it: {graph.misfits[node]}")
    writer, term = product(graph, node)
    nodes, term = fused(writer, node, term, is_ready)
    text, inputs = writer.finished(term, nodes[-1].output)
    names, workload = tuple(each.name for each in nodes), parse(text, node.name, node.name)
    return Layer(node.name, names, workload, inputs, nodes[-1].output, graph.array)


def _left_out(graph: Graph, layers: list[Layer], reasons: dict[Node, str]) -> Iterator[LeftOut]:
    """Nodes that make constants, and those that layers read through, are not."""
    taken = {name for layer in layers for name in layer.nodes}
    needed = graph.outputs.union(*(layer.inputs.values() for layer in layers))
    for node in graph.nodes:
        readers = {reader.name for reader in graph.consumers[node.output]}
        is_bypassed = (
            node.op == "DequantizeLinear" and node.output not in needed and readers <= taken
        )
        if not (node.name in taken or node.output in graph.constants or is_bypassed):
            yield LeftOut(node.name, node.op, reasons.get(node) or _reason(node))


def _reason(node: Node) -> str:
    if any(each.HasField("g") for each in node.proto.attribute):
        return "the graphs inside it are not read"
    if node.op in _MOVES:
        return "it only moves data"
    if node.op in ELEMENTWISE:
        return "it follows no layer, or one whose value is needed as it is"
    return "it is not a MatMul, Gemm, Einsum or Conv, nor a function that can follow one"
