"""A tuned kernel as a Python function on arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from runners.arguments import as_array
from runners.arrays import Array, aligned_bytes, aligned_copy, numpy_type
from runners.backends import Library
from runners.c.memory import ALIGNMENT
from runners.cpu.library import addresses
from search_space.errors import InputError, suggest
from search_space.expr import Tensor
from search_space.workload import Workload

_NUMPY_ALIGNMENT = 16


class Kernel:
    """Call it with the inputs that are not bound, in declared order.

    It returns the output, or a tuple of them in declared order. `out=` gives arrays to write into,
    and is required if their old contents are read. It may be called from several threads at once.
    """

    def __init__(
        self, workload: Workload, library: Library, bound: Mapping[Tensor, Array] | None = None
    ):
        self._workload, self._library, self._bound = workload, library, dict(bound or {})
        signature, parameters = library.signature, workload.inputs + workload.outputs
        self._inputs = [tensor for tensor in workload.inputs if tensor not in self._bound]
        self._alignments = {
            tensor: max(alignment, tensor.dtype.size)
            for tensor, alignment in zip(parameters, signature.alignments, strict=True)
        }
        self._fixed = {t: self._bound[t].ctypes.data if t in self._bound else 0 for t in parameters}
        self._idle: list[tuple[Array, Array, int, int]] = []
        self._prepared: Array | None = None
        prepared_once = all(tensor in self._bound for tensor in workload.inputs if tensor.const)
        self._first_memory = memory = self._take_memory()
        fixed = [*self._fixed.values(), *memory[2:]]
        free = [
            (t, parameters.index(t), self._alignments[t])
            for t in (*self._inputs, *workload.outputs)
        ]
        self._run_as_they_are = library.fast_call(
            free, len(workload.outputs), fixed, not prepared_once
        )
        self._new = [_maker(tensor, self._alignments[tensor]) for tensor in workload.outputs]
        if prepared_once:
            self._prepared = memory[0]
            library.prepare(addresses(fixed))
            for tensor, needed in zip(parameters, signature.read_by_run, strict=True):
                if not needed:
                    self._bound.pop(tensor, None)

    def bind(self, /, **constants: object) -> Kernel:
        """A kernel that holds copies of these `const` inputs, packed once all of them are bound."""
        free = {tensor.name: tensor for tensor in self._inputs if tensor.const}
        if not constants:
            return self
        bound = dict(self._bound)
        for name, value in constants.items():
            if name not in free:
                declare = "Declare it as const[...] and tune again." * (not free)
                raise InputError(
                    f"'{name}' is not an unbound const input. {suggest(name, free, declare)}"
                )
            alignment = max(ALIGNMENT, self._alignments[free[name]])
            bound[free[name]] = aligned_copy(as_array(value, free[name]), alignment)
        return Kernel(self._workload, self._library, bound)

    def __call__(self, /, *inputs: object, out: Any = None) -> Any:
        if out is None:
            if updated := self._workload.updated:
                raise InputError(f"The old '{updated[0].name}' is read, so pass it as out=.")
            new = self._new
            out = new[0]() if len(new) == 1 else tuple([make() for make in new])
        if self._run_as_they_are(inputs, out):
            return out
        return self._run_carefully(inputs, out)

    def _run_carefully(self, inputs: tuple[object, ...], out: Any) -> Any:
        """Converts, copies or refuses whatever the fast call would not take."""
        if len(inputs) != len(self._inputs):
            names = ", ".join(tensor.name for tensor in self._inputs)
            raise InputError(
                f"The kernel takes {len(self._inputs)} input(s) ({names}), not {len(inputs)}."
            )
        places, alive, spans = dict(self._fixed), [], []
        for tensor, value in zip(self._inputs, inputs, strict=True):
            array = as_array(value, tensor)
            address = array.ctypes.data
            if not array.flags.c_contiguous or address % self._alignments[tensor]:
                array = aligned_copy(array, self._alignments[tensor])
                address = array.ctypes.data
            places[tensor] = address
            alive.append(array)
            spans.append((address, address + array.nbytes))

        results, targets = self._outputs(out)
        detours = []
        for tensor, target in zip(self._workload.outputs, targets, strict=True):
            address = target.ctypes.data
            end = address + target.nbytes
            overlaps = any(address < stop and start < end for start, stop in spans)
            if overlaps or not target.flags.c_contiguous or address % self._alignments[tensor]:
                detours.append((target, aligned_copy(target, self._alignments[tensor])))
                address = detours[-1][1].ctypes.data
            places[tensor] = address

        memory = self._take_memory()
        arguments = addresses([*places.values(), *memory[2:]])
        if self._prepared is None:
            self._library.prepare(arguments)
        self._library.run(arguments)
        self._idle.append(memory)
        for target, written in detours:
            target[...] = written
        return results[0] if len(results) == 1 else tuple(results)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A kernel cannot be pickled or copied. Call tuner.load in each process.")

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(t.name for t in ts) for ts in (self._inputs, self._workload.outputs)
        )
        return f"<Kernel {self._workload.name}: ({inputs}) -> {outputs}>"

    def _outputs(self, out: Any) -> tuple[list[Any], list[Array]]:
        """What to return, and the arrays that stand for it."""
        outputs = self._workload.outputs
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(outputs):
            raise InputError(
                f"out= takes an array for each of {', '.join(t.name for t in outputs)}."
            )
        arrays = [as_array(value, tensor) for value, tensor in zip(given, outputs, strict=True)]
        for n, (array, tensor) in enumerate(zip(arrays, outputs, strict=True)):
            if not array.flags.writeable:
                raise InputError(f"The array given for '{tensor.name}' is read-only.")
            if _overlaps_itself(array):
                raise InputError(f"The array given for '{tensor.name}' overlaps itself.")
            if any(np.shares_memory(array, other) for other in arrays[:n]):
                raise InputError(f"The array given for '{tensor.name}' overlaps another output.")
        return given, arrays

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


def _maker(tensor: Tensor, alignment: int) -> Callable[[], Array]:
    """Makes new arrays for an output."""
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
