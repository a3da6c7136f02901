"""Calling a built kernel on arrays in main memory, with a copy only where one is needed."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from runners.codegen.memory import ALIGNMENT
from runners.host.arrays import Array, aligned_bytes, aligned_copy, numpy_type
from runners.runtime.arguments import as_array
from runners.runtime.kernel import Kernel
from runners.runtime.library import Library, addresses
from search_space.errors import InputError
from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload

_NUMPY_ALIGNMENT = 16


class HostKernel(Kernel):
    """A kernel on arrays in main memory. `bound` holds the constants that `bind` has copied."""

    def __init__(
        self, workload: Workload, library: Library, bound: Mapping[Tensor, Array] | None = None
    ):
        self._workload, self._library, self._bound = workload, library, dict(bound or {})
        signature, parameters = library.signature, workload.inputs + workload.outputs
        self._inputs = [tensor for tensor in workload.inputs if tensor not in self._bound]
        pairs = zip(parameters, signature.alignments, strict=True)
        self._alignments = {tensor: max(least, tensor.dtype.size) for tensor, least in pairs}
        self._fixed = {t: self._bound[t].ctypes.data if t in self._bound else 0 for t in parameters}
        self._idle: list[tuple[Array, Array, int, int]] = []
        self._prepared: Array | None = None
        prepared_once = all(tensor in self._bound for tensor in workload.inputs if tensor.const)
        self._fast_memory = memory = self._take_memory()  # Kept for as long as the fast call is.
        fixed = addresses([*self._fixed.values(), *memory[2:]])
        free = {n: tensor for n, tensor in enumerate(parameters) if tensor not in self._bound}
        self._fast_call = library.fast_call(workload, free, fixed, not prepared_once)
        self._new = [_allocator(tensor, self._alignments[tensor]) for tensor in workload.outputs]
        if prepared_once:
            self._prepared = memory[0]
            library.prepare(fixed)
            for tensor, needed in zip(parameters, signature.read_by_run, strict=True):
                if not needed:
                    self._bound.pop(tensor, None)

    def _with_constants(self, constants: Mapping[Tensor, object]) -> Kernel:
        bound = dict(self._bound)
        for tensor, value in constants.items():
            alignment = max(ALIGNMENT, self._alignments[tensor])
            bound[tensor] = aligned_copy(as_array(value, tensor), alignment)
        return HostKernel(self._workload, self._library, bound)

    def __call__(self, /, *inputs: object, out: Any = None) -> Any:
        if out is None:
            if self._workload.updated:
                self._given_outputs(inputs, out)
            new = self._new
            out = new[0]() if len(new) == 1 else tuple([make() for make in new])
        if self._fast_call(inputs, out):
            return out
        results = self._given_outputs(inputs, out)
        arrays, targets = tuple(map(as_array, inputs, self._inputs)), self._outputs(results)
        if not self._fast_call(arrays, targets[0] if len(targets) == 1 else tuple(targets)):
            self._run_with_copies(arrays, targets)
        return results[0] if len(results) == 1 else tuple(results)

    def _run_with_copies(self, inputs: tuple[Array, ...], targets: list[Array]) -> None:
        """The slow path: copies arrays that are strided, misaligned or overlap an input."""
        places, alive, spans = dict(self._fixed), [], []
        for tensor, array in zip(self._inputs, inputs, strict=True):
            address = array.ctypes.data
            if not array.flags.c_contiguous or address % self._alignments[tensor]:
                array = aligned_copy(array, self._alignments[tensor])
                address = array.ctypes.data
            places[tensor] = address
            alive.append(array)
            spans.append((address, address + array.nbytes))

        copies = []
        for tensor, target in zip(self._workload.outputs, targets, strict=True):
            address = target.ctypes.data
            end = address + target.nbytes
            overlaps = any(address < stop and start < end for start, stop in spans)
            if overlaps or not target.flags.c_contiguous or address % self._alignments[tensor]:
                copies.append((target, aligned_copy(target, self._alignments[tensor])))
                address = copies[-1][1].ctypes.data
            places[tensor] = address

        memory = self._take_memory()
        arguments = addresses([*places.values(), *memory[2:]])
        if self._prepared is None:
            self._library.prepare(arguments)
        self._library.run(arguments)
        self._idle.append(memory)
        for target, written in copies:
            target[...] = written

    def _outputs(self, given: list[Any]) -> list[Array]:
        outputs = self._workload.outputs
        pairs = zip(given, outputs, strict=True)
        arrays = [as_array(value, tensor, is_output=True) for value, tensor in pairs]
        for n, (array, tensor) in enumerate(zip(arrays, outputs, strict=True)):
            if _overlaps_itself(array):
                raise InputError(f"The array given for '{tensor.name}' overlaps itself.")
            if any(np.shares_memory(array, other) for other in arrays[:n]):
                raise InputError(f"The array given for '{tensor.name}' overlaps another output.")
        return arrays

    def _take_memory(self) -> tuple[Array, Array, int, int]:
        """Prepared constants and scratch memory that no call is using, and their addresses."""
        try:
            return self._idle.pop()
        except IndexError:
            signature, prepared = self._library.signature, self._prepared
            if prepared is None:
                prepared = aligned_bytes(signature.prepared_bytes)
            scratch = aligned_bytes(signature.scratch_bytes)
            return prepared, scratch, prepared.ctypes.data, scratch.ctypes.data


def _allocator(tensor: Tensor, alignment: int) -> Callable[[], Array]:
    """A function that makes a new array for an output."""
    dtype = numpy_type(tensor.dtype)
    if alignment <= _NUMPY_ALIGNMENT:
        return partial(np.empty, tensor.shape, dtype)
    return lambda: aligned_bytes(tensor.nbytes, alignment).view(dtype).reshape(tensor.shape)


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False
