"""What a `HostKernel` needs of a built kernel, whichever back end built it."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from runners.sources.c_source import Signature
from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload

Addresses = ctypes.Array[ctypes.c_void_p]
FastCall = Callable[[tuple[object, ...], Any], bool]
"""Takes the inputs and `out`. It runs the kernel and gives True, or does nothing."""


def addresses(values: Sequence[int]) -> Addresses:
    return (ctypes.c_void_p * len(values))(*values)


class Library(Protocol):
    """A built kernel, called on the addresses of its parameters, packed constants and scratch."""

    signature: Signature

    def prepare(self, arguments: Addresses) -> None: ...

    def run(self, arguments: Addresses) -> None: ...

    def fast_call(
        self, workload: Workload, free: dict[int, Tensor], fixed: Addresses, prepares: bool
    ) -> FastCall:
        """A quicker way to call it on arrays that need no copy. By default, there is none.

        `free` has the tensors that callers pass, by position. `fixed` has the other addresses.
        """
        return lambda inputs, out: False
