"""A layer's text in the notation, as it is put together. The model's own names stay out of it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, count

import numpy as np

from search_space.ir.dtypes import DType
from tuner.models.errors import Unsupported
from tuner.models.graph.graph import Graph

_NAME = re.compile(r"\b[A-Za-z_]\w*")


@dataclass(frozen=True)
class Term:
    """An element of a value, as `text`; or as the integers in `text`, still to be scaled."""

    text: str
    scale: str = ""


def literal(number: float | np.generic) -> str:
    is_float = not isinstance(number, int | np.integer)
    if is_float and math.isnan(number):
        raise Unsupported("it has a constant that is NaN")
    shortest = float(str(number)) if isinstance(number, np.float32) else number
    return repr(float(shortest) if is_float else int(number))


def _element(name: str, subscripts: Sequence[str]) -> str:
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


class Writer:
    """Builds a layer's text. `axes` index its output; `extents` has those and summed ones."""

    def __init__(self, graph: Graph):
        self.graph, self.axes, self.extents = graph, list[str](), dict[str, int]()
        self._inputs: dict[str, str] = {}
        self._declared: dict[str, str] = {}
        self._assigned: dict[str, str] = {}

    def read(self, value: str, stem: str, subscripts: Sequence[str]) -> str:
        if value not in self._inputs:
            kind = f"{self.graph.dtype(value)}{list(self.graph.shape(value)) or ''}"
            is_const = self.graph.is_bound(value)
            self._inputs[value] = self._declare(stem, f"const[{kind}]" if is_const else kind)
        return _element(self._inputs[value], subscripts)

    def broadcast(self, value: str, stem: str, axes: Sequence[str]) -> str:
        """A read of a value that is broadcast along the last of these axes, as NumPy would."""
        shape = self.graph.shape(value)
        if len(shape) > len(axes):
            raise Unsupported("it has more dimensions than its layer")
        subscripts = []
        for axis, size in zip(axes[len(axes) - len(shape) :], shape, strict=True):
            if size not in (1, self.extents[axis]):
                raise Unsupported("its operands' shapes do not agree")
            subscripts.append(axis if size == self.extents[axis] else "0")
        return self.read(value, stem, subscripts)

    def temporary(self, stem: str, dtype: DType, axes: Sequence[str], text: str) -> str:
        name = self._declare(stem, f"{dtype}{[self.extents[axis] for axis in axes] or ''}")
        self._assigned[name] = f"{_element(name, axes)} = {text}"
        return name

    def precomputed(self, stem: str, text: str, dtype: DType = DType.F32) -> str:
        """`text`, as a temporary that `bind` works out if it reads only constants."""
        names = _NAME.findall(text)
        if " " not in text.replace(", ", ""):
            return text
        if not all(self._declared.get(name, "const").startswith("const") for name in names):
            return f"({text})"
        axes = [axis for axis in self.axes if axis in names]
        return _element(self.temporary(stem, dtype, axes, text), axes)

    def real(self, term: Term) -> str:
        """The text of a term's real value, with its scale applied."""
        scale = term.scale and self.precomputed("scale", term.scale)
        return f"({term.text} * {scale})" if scale else term.text

    def finished(self, term: Term, output: str) -> tuple[str, dict[str, str]]:
        """The text, and the value that each input stands for. What is not read is left out."""
        text = self.real(term)
        text = text[1:-1] if _is_bracketed(text) else text
        used = [self.temporary("Y", self.graph.dtype(output), self.axes, text)]
        for name in used:
            found = dict.fromkeys(_NAME.findall(self._assigned.get(name, "")))
            used += (each for each in found if each in self._declared and each not in used)
        inputs = {name: value for value, name in self._inputs.items() if name in used}
        assigned = [name for name in self._assigned if name in used]
        lines = [f"{name}: {self._declared[name]}" for name in (*inputs, *assigned)]
        return "\n".join([*lines, *map(self._assigned.__getitem__, assigned), ""]), inputs

    def _declare(self, stem: str, kind: str) -> str:
        names = (f"{stem}{n}" if n > 1 else stem for n in count(1))
        name = next(name for name in names if name not in self._declared)
        self._declared[name] = kind
        return name


def _is_bracketed(text: str) -> bool:
    depths = accumulate({"(": 1, ")": -1}.get(character, 0) for character in text[:-1])
    return text.startswith("(") and all(depths)
