"""Literals and conversions as C, rounding and saturating as the notation says."""

import ctypes
import math

from runners.codegen.helpers import Helpers
from search_space.ir.dtypes import DType
from search_space.ir.expr import Const


def literal(helpers: Helpers, const: Const) -> str:
    """A constant as a C scalar of its type."""
    if not const.dtype.is_float:
        return str(int(const.value)) if const.value > -(2**31) else "(-2147483647 - 1)"
    value, suffix = float(const.value), "" if const.dtype is DType.F64 else "f"
    if suffix:
        value = ctypes.c_float(value).value
    sign = "-" if value < 0 else ""
    infinity = f"{sign}__builtin_inf{suffix}()"
    text = f"{value!r}{suffix}" if math.isfinite(value) else infinity
    return convert(helpers, text, const.dtype.compute, const.dtype, 1)


def convert(helpers: Helpers, text: str, source: DType, target: DType, width: int) -> str:
    """The C value `text`, of `width` lanes, converted from one type to another."""

    def helper(name: str, dtype: DType, *arguments: object) -> str:
        return helpers.call(name, dtype, width, text, *map(str, arguments))

    def plain(dtype: DType) -> str:
        return helper("convert", dtype) if width > 1 else f"({helpers.type(dtype)})({text})"

    if source is target:
        return text
    if source in (DType.F16, DType.BF16):
        return convert(helpers, helper(f"from_{source}", DType.F32), DType.F32, target, width)
    if source.size == 1 and target is DType.I16:
        return helper("to_i16", source)
    if source is not source.compute:
        return convert(helpers, helper("widen", source), DType.I32, target, width)
    if target in (DType.F16, DType.BF16):
        if source is not DType.F32:
            # Rounding to odd on the way through f32 keeps the final rounding a single one.
            text = convert(helpers, text, source, DType.F64, width)
            text = helper("round_to_odd", DType.F64)
        return helper(f"to_{target}", DType.F32)
    if target.is_float:
        return plain(target)
    if target is DType.I32:
        return helper("round_to_i32", source)
    if source is DType.F32:
        text = helper("round_within", source, *target.limits)
    else:
        text = helper("round_to_i32", source) if source.is_float else text
        low, high = (helpers.call("splat", DType.I32, width, str(limit)) for limit in target.limits)
        text = helper("maximum", DType.I32, low)
        text = helper("minimum", DType.I32, high)
    return helper(f"to_{target}", DType.I32)
