"""What callers pass to a kernel, as NumPy arrays of the declared shape and type."""

import ctypes
import numbers
from typing import Any

import numpy as np

from runners.host.arrays import Array, numpy_type
from runners.runtime.pytorch import resolved
from search_space.errors import InputError
from search_space.ir.dtypes import DType
from search_space.ir.expr import Tensor
from search_space.ir.printing import type_text

_DLPACK_UINT, _DLPACK_BFLOAT = 1, 4
_DLPACK_TYPE_OFFSET = 20
"""In a DLTensor, the type's code follows the data pointer, the device and the rank."""
_DLPACK_VERSIONED_HEADER = 32

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def type_code_of(capsule: object) -> ctypes.c_uint8:
    """The byte of a DLPack capsule that says what kind of number its tensor holds."""
    name = _capsule_name(capsule)
    header = _DLPACK_VERSIONED_HEADER if b"versioned" in name else 0
    return ctypes.c_uint8.from_address(
        _capsule_pointer(capsule, name) + header + _DLPACK_TYPE_OFFSET
    )


class _BitsOfBfloat:
    """Exports a DLPack tensor with bf16 relabelled as u16, since NumPy cannot import bf16."""

    def __init__(self, tensor: Any):
        self._tensor, self.relabelled = tensor, False

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._tensor.__dlpack__(**options)
        if (code := type_code_of(capsule)).value == _DLPACK_BFLOAT:
            code.value, self.relabelled = _DLPACK_UINT, True
        return capsule


def as_array(value: object, tensor: Tensor, *, is_output: bool = False) -> Array:
    """`value` as an array, sharing its memory unless it is a plain number."""
    array = value if type(value) is np.ndarray else _converted(value, tensor, is_output)
    if array.dtype != numpy_type(tensor.dtype) or array.shape != tensor.shape:
        raise InputError(
            f"'{tensor.name}' is declared {type_text(tensor)}, but the array given has type "
            f"{array.dtype} and shape {list(array.shape)}."
        )
    return array


def _converted(value: object, tensor: Tensor, is_output: bool) -> Array:
    if isinstance(value, np.ndarray) and not hasattr(value, "mask"):
        return np.asarray(value)
    own_scalar = type(value) is numpy_type(tensor.dtype).type
    if not tensor.shape and (own_scalar or isinstance(value, numbers.Real)):
        return _scalar(value, tensor)
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        kind = type(value).__name__
        raise InputError(f"'{tensor.name}' must be a NumPy array or a DLPack tensor, not {kind}.")
    exporter = _BitsOfBfloat(resolved(value, tensor.name, is_output=is_output))
    try:
        array = np.from_dlpack(exporter)  # type: ignore[arg-type]
    except (BufferError, RuntimeError, ValueError) as error:
        raise InputError(f"'{tensor.name}' cannot be read through DLPack: {error}") from None
    return array.view(numpy_type(DType.BF16)) if exporter.relabelled else array


def _scalar(value: Any, tensor: Tensor) -> Array:
    if not tensor.dtype.is_float:
        least, most = tensor.dtype.limits
        if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
            raise InputError(
                f"'{tensor.name}' is declared {tensor.dtype}, which cannot be {value}."
            )
    scalar = np.array(value, numpy_type(tensor.dtype))
    scalar.flags.writeable = False
    return scalar
