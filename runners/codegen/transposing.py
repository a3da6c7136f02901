"""Stores of vectors whose lanes lie apart. Neighbouring ones are transposed, and go in pieces."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from runners.codegen.helpers import type_name
from runners.codegen.values import Lanes, Values
from search_space.ir.expr import Expr, Load, Tensor
from search_space.ir.index import Index
from search_space.plans.spec import SEGMENT_BYTES

_PIECES = {1: "i8x1", 2: "i16x1", 4: "i32x1", 8: "i64x1", 16: "i64x2"}


@dataclass(frozen=True)
class _Family:
    """Vectors whose first lanes are at `base` plus a constant. `count` lanes are in use."""

    tensor: Tensor
    base: Index
    stride: int
    count: int
    width: int


class Rows:
    """Holds back the scattered stores of straight-line code, to make them together."""

    def __init__(self, values: Values, numbers: Iterator[int]):
        self._values, self._numbers = values, numbers
        self._held: dict[_Family, dict[int, str]] = defaultdict(dict)

    def hold(self, element: Load, value: Expr, lanes: Lanes) -> str | None:
        """The line that keeps the value for later, or None if the store is not scattered."""
        if not (found := self._values.scattered(element, lanes)):
            return None
        first, stride, count = found
        family = _Family(element.tensor, first - first.constant, stride, count, lanes.width)
        name = self._held[family][first.constant] = f"v{next(self._numbers)}"
        return (
            f"{type_name(element.dtype, lanes.width)} {name} = {self._values.value(value, lanes)};"
        )

    def stores(self) -> list[str]:
        lines = []
        for family, rows in self._held.items():
            segment = min(family.width, SEGMENT_BYTES // family.tensor.dtype.size)
            while rows:
                start, height = min(rows), 1
                while height < segment and all(start + n in rows for n in range(2 * height)):
                    height *= 2
                names = [rows.pop(start + n) for n in range(height)]
                lines += self._transposed(family, start, names, segment)
        return lines

    def _transposed(self, family: _Family, start: int, rows: list[str], segment: int) -> list[str]:
        dtype, height, lines = family.tensor.dtype, len(rows), []
        kind = type_name(dtype, family.width)
        for _ in range(height.bit_length() - 1):
            pairs = zip(rows[: height // 2], rows[height // 2 :], strict=True)
            zips = [f"zip_{half}_{kind}({a}, {b})" for a, b in pairs for half in ("low", "high")]
            rows = [f"v{next(self._numbers)}" for _ in zips]
            lines += [f"{kind} {name} = {value};" for name, value in zip(rows, zips, strict=True)]

        # Now each segment's lanes are spread over the rows in order, `height` elements for each.
        per_row = segment // height
        joined = per_row if family.stride == height and family.count % per_row == 0 else 1
        name, loop = self._values.names(family.tensor), _PIECES[joined * height * dtype.size]
        for lane in range(0, family.count, joined):
            offset = self._values.indices.index(family.base + (start + lane * family.stride))
            row, position = (
                rows[lane % segment // per_row],
                lane // segment * per_row + lane % per_row,
            )
            lines.append(f"store_piece_{loop}(&{name}[{offset}], {row}, {position // joined});")
        return lines
