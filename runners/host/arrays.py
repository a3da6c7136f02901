"""NumPy's side of the element types, and memory with a known alignment."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_space.ir.dtypes import DType

Array = NDArray[Any]


@cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.BF16:
        import ml_dtypes

        bfloat: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat
    return np.dtype(f"{dtype[0]}{dtype.size}")


def aligned_bytes(size: int, alignment: int = 4096) -> Array:
    """Aligned memory. It is zeroed, so that unused vector lanes hold no slow subnormals."""
    memory = np.zeros(size + alignment, np.uint8)
    start = -memory.ctypes.data % alignment
    return memory[start : start + size]


def aligned_copy(array: Array, alignment: int) -> Array:
    copy = aligned_bytes(array.nbytes, alignment).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
