"""A built kernel, loaded into this process and called on raw addresses."""

import _ctypes
import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from runners.cpu.runtime import load_image, runtime
from runners.sources.c_source import Signature
from search_space.ir.expr import Tensor

Addresses = ctypes.Array[ctypes.c_void_p]

_FORKED_WITHOUT_EXEC = 0x40
_shared_handle = cache(load_image)


def _inherited_openmp() -> bool:
    """Whether this process is a fork, made before this module was imported, that has OpenMP."""
    flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
    return bool(flags & _FORKED_WITHOUT_EXEC) and "libgomp" in Path("/proc/self/maps").read_text(
        errors="replace"
    )


FORKED = ctypes.c_long(_inherited_openmp())
"""Set in a forked child, where kernels run on one thread: OpenMP would wait for the parent's."""

os.register_at_fork(after_in_child=lambda: setattr(FORKED, "value", 1))


def addresses(values: Sequence[int]) -> Addresses:
    return (ctypes.c_void_p * len(values))(*values)


class Library:
    """Each call takes the addresses of the parameters, the prepared constants and the scratch.

    `image` is the shared library's contents. Libraries of one image share its code and its static
    data, unless they are `private`; only those can be unloaded.
    """

    def __init__(self, image: bytes, signature: Signature, *, private: bool = False):
        self.signature, self._runtime = signature, runtime()
        self._handle = handle = load_image(image) if private else _shared_handle(image)
        self._prepare, self._run = handle.tuner_prepare, handle.tuner_run
        self.quickest = (ctypes.c_double * 2)()
        """The least times of `prepare` and `run`, which `team.c` keeps."""

    @property
    def entry_points(self) -> tuple[int, int]:
        """The addresses of the C functions behind `prepare` and `run`."""
        prepare, run = (
            ctypes.cast(f, ctypes.c_void_p).value or 0 for f in (self._prepare, self._run)
        )
        return prepare, run

    def fast_call(
        self,
        free: Sequence[tuple[Tensor, int, int]],
        outputs: int,
        fixed: Sequence[int],
        prepares: bool,
    ) -> Callable[[tuple[object, ...], Any], bool]:
        from runners.cpu.fast_call import fast_call

        return fast_call(self, free, outputs, fixed, prepares)

    def prepare(self, arguments: Addresses) -> None:
        self._call(self._prepare, arguments, 0)

    def run(self, arguments: Addresses) -> None:
        self._call(self._run, arguments, 1)

    def time(self, arguments: Addresses, calls: int) -> float:
        """Mean seconds of one call, measured by a loop in C."""
        threads = self.signature.threads
        return float(self._runtime.tuner_time(self._run, arguments, threads, ctypes.c_long(calls)))

    def unload(self) -> None:
        _ctypes.dlclose(self._handle._handle)

    def _call(self, function: object, arguments: Addresses, number: int) -> None:
        quickest = ctypes.byref(self.quickest, number * ctypes.sizeof(ctypes.c_double))
        threads = 1 if FORKED else self.signature.threads
        self._runtime.tuner_call(function, arguments, threads, quickest)
