"""A program that is called as a built kernel is, on raw addresses, and runs on the simulator."""

import ctypes

import numpy as np

from runners.host.arrays import Array
from runners.runtime import library
from runners.simulator.model.accesses import Hazards
from runners.simulator.model.functional import Simulator
from runners.simulator.model.unrolling import copy_constants, unroll
from runners.simulator.source import ArraySource
from search_space.ir.expr import Tensor
from search_space.targets.systolic.description import Design


class Library(library.Library):
    """A program for the systolic array, unrolled into commands that the simulator carries out."""

    def __init__(self, source: ArraySource, design: Design):
        self.signature, self._source = source.signature, source
        self._stream = unroll(source.program, design)
        self._simulator = Simulator(Hazards(self._stream))

    def prepare(self, arguments: library.Addresses) -> None:
        copy_constants(self._source.program, self._memory(arguments))

    def run(self, arguments: library.Addresses) -> None:
        self._simulator.run(list(self._memory(arguments).values()))

    def _memory(self, arguments: library.Addresses) -> dict[Tensor, Array]:
        program, (*given, prepared, scratch) = self._source.program, (a or 0 for a in arguments)
        places = dict(zip(program.inputs + program.outputs, given, strict=True))
        for tensor, offset in self._source.memory.offsets.items():
            places[tensor] = offset + (prepared if tensor in program.prepared else scratch)
        return {tensor: _bytes_at(places[tensor], tensor.nbytes) for tensor in self._stream.tensors}


def _bytes_at(address: int, size: int) -> Array:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
