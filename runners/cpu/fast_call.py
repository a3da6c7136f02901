"""Python's side of `fast_call.c`, which checks a kernel's arguments without running any Python."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

import numpy as np

from runners.arrays import numpy_type
from runners.cpu import cache as libraries
from runners.cpu.compiler import find_compiler
from runners.cpu.library import FORKED, Library, addresses
from search_space.expr import Tensor
from search_space.notation.declarations import MAX_INDICES

_FLAGS = ("-O2", "-fno-strict-aliasing", f"-DOBJECT_BYTES={object.__basicsize__}")


@cache
def caller_library() -> ctypes.PyDLL:
    """Built once, and then kept in the cache."""
    code, compiler = files(__package__).joinpath("fast_call.c").read_text(), find_compiler()
    build = partial(compiler.build, code, _FLAGS)
    with libraries.built_once((code, _FLAGS, compiler), build) as path:
        return ctypes.PyDLL(str(path))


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
    words = [0, id(np.ndarray), id(tuple), prepare * prepares, run, library.signature.threads]
    words += [
        ctypes.addressof(FORKED),
        len(free) - outputs,
        outputs,
        *map(ctypes.addressof, tables),
    ]
    plan = _Plan(struct.pack(f"{len(words)}P", *words))
    plan.tables = tables
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    call: Callable[[tuple[object, ...], Any], bool] = make(("tuner_fast_call", caller_library()))(
        plan
    )
    return call


class _Plan(bytearray):
    """It keeps alive the `tables` that it points to."""

    tables: object
