"""A built kernel, loaded into this process and called on raw addresses."""

import _ctypes
import ctypes
import os
from ctypes import POINTER, c_double, c_long, c_void_p, py_object
from functools import cache
from pathlib import Path

import numpy as np

from runners.cpu.runtime import load_image, runtime
from runners.host.arrays import numpy_type
from runners.runtime.library import Addresses, FastCall
from runners.sources.c_source import Signature
from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload

_BRIEF_POINTS = 500
"""A kernel with no more iterations keeps the GIL, since releasing it costs more than the work."""
_FORKED_WITHOUT_EXEC = 0x40
_shared_handle = cache(load_image)


def _inherited_openmp() -> bool:
    """Whether this process is a fork, made before this module was imported, that has OpenMP."""
    flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
    return bool(flags & _FORKED_WITHOUT_EXEC) and b"libgomp" in Path("/proc/self/maps").read_bytes()


_FORKED = c_long(_inherited_openmp())
"""Set in a forked child, where kernels run on one thread: OpenMP would wait for the parent's."""

os.register_at_fork(after_in_child=lambda: setattr(_FORKED, "value", 1))


class _Parameter(ctypes.Structure):
    """What `fast_call.c` requires of one array, and its position among the kernel's arguments."""

    _fields_ = (
        ("dtype", py_object),
        *((name, c_long) for name in ("position", "bytes", "alignment", "rank")),
        ("shape", POINTER(c_long)),
    )


class _Plan(ctypes.Structure):
    """All that `fast_call.c` knows of a kernel. `prepare` is null if that has been run for good."""

    _fields_ = (
        *((name, py_object) for name in ("array_type", "tuple_type", "dtype_name")),
        *((name, c_void_p) for name in ("prepare", "run")),
        ("quickest", POINTER(c_double)),
        ("forked", POINTER(c_long)),
        *((name, c_long) for name in ("threads", "inputs", "outputs", "is_brief")),
        ("parameters", POINTER(_Parameter)),
        ("arguments", POINTER(c_void_p)),
        ("busy", c_long),
    )


class Library:
    """A kernel's shared library, loaded from its contents, `image`.

    Libraries of one image share its code and its static data, unless they are `private`; only
    those can be unloaded.
    """

    def __init__(self, image: bytes, signature: Signature, *, private: bool = False):
        self.signature, self._runtime = signature, runtime()
        self._handle = handle = load_image(image) if private else _shared_handle(image)
        self._prepare, self._run = handle.tuner_prepare, handle.tuner_run
        self._threads = 1 if signature.is_serial else signature.threads
        self._quickest = (c_double * 2)()
        """The least times of `prepare` and `run`, which `team.c` keeps."""

    def fast_call(
        self, workload: Workload, free: dict[int, Tensor], fixed: Addresses, prepares: bool
    ) -> FastCall:
        """A function in C that checks its arrays and runs the kernel, with no Python between."""
        parameters = (_Parameter * len(free))()
        for n, (position, tensor) in enumerate(free.items()):
            dtype, shape = numpy_type(tensor.dtype), (c_long * len(tensor.shape))(*tensor.shape)
            alignment = max(self.signature.alignments[position], dtype.itemsize)
            parameters[n] = _Parameter(dtype, position, tensor.nbytes, alignment, len(shape), shape)
        plan = _Plan(np.ndarray, tuple, "dtype", parameters=parameters, arguments=fixed)
        plan.prepare = ctypes.cast(self._prepare, c_void_p) if prepares else None
        plan.run, plan.quickest = ctypes.cast(self._run, c_void_p), self._quickest
        plan.forked, plan.threads = ctypes.pointer(_FORKED), self._threads
        plan.inputs, plan.outputs = len(free) - len(workload.outputs), len(workload.outputs)
        plan.is_brief = sum(statement.points for statement in workload.statements) <= _BRIEF_POINTS
        make = ctypes.PYFUNCTYPE(py_object, py_object)(("tuner_fast_call", self._runtime))
        call: FastCall = make((ctypes.addressof(plan), plan))
        return call

    def prepare(self, arguments: Addresses) -> None:
        self._call(self._prepare, arguments, 0)

    def run(self, arguments: Addresses) -> None:
        self._call(self._run, arguments, 1)

    def time(self, arguments: Addresses, calls: int) -> float:
        """Mean seconds of one call, measured by a loop in C."""
        threads = self.signature.threads
        return float(self._runtime.tuner_time(self._run, arguments, threads, c_long(calls)))

    def unload(self) -> None:
        _ctypes.dlclose(self._handle._handle)

    def _call(self, function: object, arguments: Addresses, number: int) -> None:
        quickest = ctypes.byref(self._quickest, number * ctypes.sizeof(c_double))
        threads = 1 if _FORKED else self._threads
        self._runtime.tuner_call(function, arguments, threads, quickest)
