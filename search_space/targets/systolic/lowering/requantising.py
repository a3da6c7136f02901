"""An epilogue as what a DMA can do on the way out: scale, round, saturate and ReLU."""

import math
from dataclasses import dataclass

from search_space.ir.dtypes import DType
from search_space.ir.expr import Call, Cast, Const, Expr, Load, walk

_ONE = Const(1.0, DType.F32)


@dataclass(frozen=True)
class Requantising:
    """What the DMA does to sums on their way out. Unless it is `narrow`, that is nothing."""

    narrow: bool = False
    scale: Expr = _ONE
    relu: bool = False


def requantising(epilogue: Expr, sums: Expr, narrow: DType) -> Requantising | None:
    """The DMA's settings that give just what `epilogue` makes of `sums`, if there are any."""
    if epilogue == sums:
        return Requantising()
    if epilogue.dtype is not narrow:
        return None
    least, most = (-math.inf, math.inf) if narrow.is_float else narrow.limits
    node, relu = epilogue, False
    scale: Expr | None = None
    while node != sums:
        if isinstance(node, Cast):
            inner = node.value
            to_float = (inner.dtype, node.dtype) == (sums.dtype, DType.F32)
            rounds_alike = node.dtype in (narrow, narrow.compute) or node.dtype.holds(inner.dtype)
            if not (to_float or (rounds_alike and not scale)):
                return None
            node = inner
            continue
        if not (isinstance(node, Call) and len(node.args) == 2):
            return None
        inner, other = node.args[:: 1 if sums in walk(node.args[0]) else -1]
        number = other.value if isinstance(other, Const) else math.nan
        if node.op == "maximum" and number == 0 and _is_positive(scale or _ONE):
            relu = True
        elif scale:
            return None
        elif node.op in ("*", "/") and node.dtype is DType.F32:
            if not (scale := _factor(node, other)) or sums in walk(other):
                return None
        elif not {"maximum": number <= least, "minimum": number >= most}.get(node.op):
            return None
        node = inner
    return Requantising(True, scale or _ONE, relu)


def _is_positive(scale: Expr) -> bool:
    return isinstance(scale, Const) and 1e-38 < scale.value < 1e38


def _factor(call: Call, other: Expr) -> Expr | None:
    """Only a division by a power of two is exactly a product."""
    if call.op == "*":
        is_plain = isinstance(other, Const) or (isinstance(other, Load) and not other.fill)
        return other if is_plain else None
    if isinstance(other, Const) and other is call.args[1] and _is_positive(other):
        return Const(1 / other.value, DType.F32) if math.frexp(other.value)[0] == 0.5 else None
    return None
