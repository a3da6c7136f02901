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

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """DLPack's `DLTensor`, as far as the code that says what kind of number it holds."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("type_code", ctypes.c_uint8),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    """What a capsule holds from DLPack 1.0 on. An older one starts with its `DLTensor`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        *((name, ctypes.c_void_p) for name in ("manager_ctx", "deleter")),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", _DLTensor),
    )


def tensor_in(capsule: object) -> Any:
    """The `DLTensor` in a DLPack capsule, which its consumer owns and so may change."""
    address = _capsule_pointer(capsule, name := _capsule_name(capsule))
    if name == b"dltensor_versioned":
        return _DLManagedTensorVersioned.from_address(address).dl_tensor
    return _DLTensor.from_address(address)


class _BitsOfBfloat:
    """Exports a DLPack tensor with bf16 relabelled as u16, since NumPy cannot import bf16."""

    def __init__(self, tensor: Any):
        self._tensor, self.relabelled = tensor, False

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._tensor.__dlpack__(**options)
        if (exported := tensor_in(capsule)).type_code == _DLPACK_BFLOAT:
            exported.type_code, self.relabelled = _DLPACK_UINT, True
        return capsule


def as_array(value: object, tensor: Tensor, *, is_output: bool = False) -> Array:
    """`value` as an array, sharing its memory unless it is a plain number."""
    array = value if type(value) is np.ndarray else _converted(value, tensor, is_output)
    if array.dtype != numpy_type(tensor.dtype) or array.shape != tensor.shape:
        raise InputError(
            f"'{tensor.name}' is declared {type_text(tensor)}, but the array given has type "
            f"{array.dtype} and shape {list(array.shape)}."
        )
    if is_output and not array.flags.writeable:
        raise InputError(f"The array given for '{tensor.name}' is read-only.")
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
