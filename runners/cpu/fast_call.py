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


class FastCall:
    """`call(inputs, out)` runs the kernel and gives True, or gives False and does nothing.

    `free` are the inputs that it takes and then the outputs, each with its position among the
    kernel's arguments and its alignment. `fixed` holds the addresses of the other arguments.
    """

    def __init__(
        self,
        library: Library,
        free: Sequence[tuple[Tensor, int, int]],
        outputs: int,
        fixed: Sequence[int],
        prepares: bool,
    ):
        table = []
        for tensor, slot, alignment in free:
            table += [slot, id(numpy_type(tensor.dtype)), tensor.nbytes, alignment]
            table += [len(tensor.shape), *tensor.shape, *[0] * (MAX_INDICES - len(tensor.shape))]
        self._tables = addresses(table), addresses(fixed)
        prepare, run = library.entry_points
        words = [0, id(np.ndarray), id(tuple), prepare * prepares, run, library.signature.threads]
        words += [ctypes.addressof(FORKED), len(free) - outputs, outputs]
        words += map(ctypes.addressof, self._tables)
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
        plan = bytearray(struct.pack(f"{len(words)}P", *words))
        self.call: Callable[[tuple[object, ...], Any], bool]
        self.call = make(("tuner_fast_call", caller_library()))(plan)
