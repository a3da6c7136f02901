"""Python's side of `fast_call.c`, which checks a kernel's arguments without running any Python."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runners.cpu.library import FORKED, Library, addresses
from runners.cpu.runtime import runtime
from runners.host.arrays import numpy_type
from search_space.ir.expr import Tensor
from search_space.notation.declarations import MAX_INDICES


def fast_call(
    library: Library,
    free: Sequence[tuple[Tensor, int, int]],
    outputs: int,
    fixed: Sequence[int],
    prepares: bool,
) -> Callable[[tuple[object, ...], Any], bool]:
    """A function of the inputs and `out` that runs the kernel and gives True, or does nothing.

    `free` are the inputs that it takes and then the outputs, each with its position among the
    kernel's arguments and its alignment. `fixed` holds the addresses of the other arguments.
    """
    table = []
    for tensor, slot, alignment in free:
        table += [slot, id(numpy_type(tensor.dtype).type), tensor.nbytes, alignment]
        table += [len(tensor.shape), *tensor.shape, *[0] * (MAX_INDICES - len(tensor.shape))]
    tables, (prepare, run) = (addresses(table), addresses(fixed)), library.entry_points
    words = [0, id(np.ndarray), id(tuple), prepare if prepares else 0, run]
    words += [
        ctypes.addressof(library.quickest),
        library.signature.threads,
        ctypes.addressof(FORKED),
        len(free) - outputs,
        outputs,
        *map(ctypes.addressof, tables),
    ]
    plan = _Plan(struct.pack(f"{len(words)}P", *words))
    plan.tables = *tables, library.quickest
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    call: Callable[[tuple[object, ...], Any], bool] = make(("tuner_fast_call", runtime()))(plan)
    return call


class _Plan(bytearray):
    """It keeps alive the `tables` that it points to."""

    tables: object
