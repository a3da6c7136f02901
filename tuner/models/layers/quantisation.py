"""Values that stand for `(integers - zero) * scale`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from search_space.ir.dtypes import DType
from tuner.models.errors import Unsupported
from tuner.models.graph.graph import Graph
from tuner.models.layers.writer import Term, Writer
from tuner.models.nodes import Node


@dataclass(frozen=True)
class Quantised:
    """Integers with an optional `scale` and `zero`, which lie along `axis` if they are vectors."""

    value: str
    scale: str = ""
    zero: str = ""
    axis: int = 1

    @staticmethod
    def by(node: Node) -> "Quantised":
        """The quantisation of a QuantizeLinear or a DequantizeLinear."""
        if node.attributes.get("block_size"):
            raise Unsupported("it is quantised in blocks")
        axis = node.attributes.get("axis", 1)
        return Quantised(node.input(0), node.input(1), node.input(2), axis)

    def has_zero(self, graph: Graph) -> bool:
        """Whether the zero point may be other than 0."""
        zero = self.zero
        return bool(zero and (zero not in graph.constants or graph.array(zero).any()))

    def magnitude(self, graph: Graph, read_weights: bool) -> int:
        """A bound on `abs(integers - zero)`: from the types, or from constant integers too."""
        limits = np.iinfo(np.int8 if graph.dtype(self.value) is DType.I8 else np.uint8)
        integers = zeros = np.array([limits.min, limits.max])
        if read_weights and self.value in graph.constants:
            integers = graph.array(self.value)
        if not self.zero:
            zeros = np.array(0)
        elif self.zero in graph.constants:
            zeros = graph.array(self.zero)
        return max(int(integers.max()) - int(zeros.min()), int(zeros.max()) - int(integers.min()))

    def parameter(self, writer: Writer, value: str, stem: str, axes: Sequence[str]) -> str:
        """A read of a scale or zero, for integers at `axes`. It may vary only along the output."""
        shape = writer.graph.shape(value)
        if math.prod(shape) == 1:
            return writer.read(value, stem, ["0"] * len(shape))
        along = [axes[self.axis]] if len(shape) == 1 else axes[-len(shape) :]
        if any(n > 1 and axis not in writer.axes for axis, n in zip(along, shape, strict=True)):
            raise Unsupported("its quantisation varies along its sum")
        return writer.broadcast(value, stem, along)

    def centred(self, writer: Writer, text: str, stem: str, axes: Sequence[str]) -> Term:
        """The term for the integer element `text` less its zero point, with its scale."""
        if self.has_zero(writer.graph):
            text = f"({text} - {self.parameter(writer, self.zero, f'{stem}_zero', axes)})"
        return Term(text, self.scale and self.parameter(writer, self.scale, f"{stem}_scale", axes))

    def rounded(self, writer: Writer, term: Term, dtype: DType) -> Term:
        """The term quantised to `dtype`. The zero is added after rounding, which decides ties."""
        if dtype.size > 1:
            raise Unsupported("it quantises to more than 8 bits")
        unit = self.parameter(writer, self.scale, "Y_scale", writer.axes)
        if term.scale:
            steps = writer.real(Term(term.text, f"{term.scale} / {unit}"))
        else:
            steps = f"({term.text} / {unit})"
        if not self.has_zero(writer.graph):
            return Term(f"{dtype}{steps}")
        zero = self.parameter(writer, self.zero, "Y_zero", writer.axes)
        return Term(f"{dtype}(i16{steps} + {zero})")


def dequantised(graph: Graph, value: str) -> Quantised | None:
    """What a DequantizeLinear makes the value from."""
    node = graph.producers.get(value)
    return Quantised.by(node) if node and node.op == "DequantizeLinear" else None
