"""Element types, and the types that arithmetic on them is done in."""

from enum import StrEnum
from functools import cached_property


class DType(StrEnum):
    """The type of a tensor's elements."""

    F64 = "f64"
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    I32 = "i32"
    I16 = "i16"
    I8 = "i8"
    U8 = "u8"

    @cached_property
    def size(self) -> int:
        """Bytes in one element."""
        return int(self.lstrip("bfiu")) // 8

    @cached_property
    def is_float(self) -> bool:
        return "f" in self

    @cached_property
    def compute(self) -> "DType":
        """The type that a value of this type is widened to before any arithmetic."""
        if self is DType.F64:
            return self
        return DType.F32 if self.is_float else DType.I32

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        count = 1 << (8 * self.size)
        return (0, count - 1) if self is DType.U8 else (-count // 2, count // 2 - 1)

    def holds(self, other: "DType") -> bool:
        """Whether every value of `other` is exactly a value of this type."""
        if self is other:
            return True
        return self.size > other.size and (self.is_float or not other.is_float)


def common_type(*dtypes: DType) -> DType:
    """The type that an operation on operands of these types computes in."""
    if DType.F64 in dtypes:
        return DType.F64
    return DType.F32 if any(dtype.is_float for dtype in dtypes) else DType.I32


SIGN_OFFSETS = {(DType.I8, DType.U8): 128, (DType.U8, DType.I8): -128}
"""What takes one 8-bit type to the other, by flipping the top bit."""
