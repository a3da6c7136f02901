"""One set of inputs with the outputs that a right kernel may give."""

from dataclasses import dataclass, replace

import numpy as np

from runners.checking.bounds import held_as
from runners.checking.reference import Expected, grid
from runners.host.arrays import Array
from search_space.ir.expr import Tensor
from search_space.ir.printing import show
from search_space.ir.workload import Statement, Workload
from search_space.records import Outcome, Status

_SHOWN_VALUES = 64
_SENT_BYTES = 1 << 20

Arrays = dict[Tensor, Array]


@dataclass(frozen=True)
class Probe:
    """One test case. `arrays` holds the inputs, and the old contents of outputs that are read."""

    description: str
    workload: Workload
    arrays: Arrays
    expected: dict[Tensor, Expected]

    def noting(self, circumstance: str) -> "Probe":
        """The same probe, with more in the description that its faults quote."""
        return replace(self, description=f"{self.description}, {circumstance}")

    def fill(self, arrays: Arrays) -> None:
        """Fills a kernel's arrays with the inputs, and elsewhere with values that would fail."""
        for tensor, array in arrays.items():
            array[...] = self.arrays[tensor] if tensor in self.arrays else self._poison(tensor)

    def _poison(self, tensor: Tensor) -> Array:
        expected = self.expected[tensor].bounds.low
        if expected.shape != tensor.shape:
            return np.asarray(np.nan if tensor.dtype.is_float else 0x55)
        if not tensor.dtype.is_float:
            return np.asarray(expected ^ 0x55)
        nan = np.isnan(expected)
        return np.where(nan, 0, np.nan) if nan.any() else np.asarray(np.nan)

    def harm(self, arrays: Arrays, margins_are_intact: bool) -> Outcome | None:
        """The failure, if a kernel has changed memory that it should have left alone."""
        for tensor in self.workload.inputs:
            bits = f"u{tensor.dtype.size}"
            if not np.array_equal(arrays[tensor].view(bits), self.arrays[tensor].view(bits)):
                return Outcome(Status.WRONG, reason=f"the input '{tensor.name}' was changed")
        if not margins_are_intact:
            return Outcome(Status.WRONG, reason="memory outside the tensors was written")
        return None

    def fault(self, outputs: Arrays) -> Outcome | None:
        """The failure, if a kernel's outputs are wrong."""
        for tensor, expected in self.expected.items():
            found = np.asarray(outputs[tensor][expected.window], held_as(tensor.dtype))
            if not (wrong := expected.bounds.rejects(found)).any():
                continue
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            low, high = expected.bounds.low[at], expected.bounds.high[at]
            element = [int(n) + part.start for n, part in zip(at, expected.window, strict=True)]
            reason = (
                f"{tensor.name}{element or ''} is {found[at]}, not "
                f"{f'between {low} and {high}' if low < high else low}, on {self.description} "
                f"({wrong.sum()} of {wrong.size} elements are wrong)"
            )
            small = sum(array.nbytes for array in self.arrays.values()) < _SENT_BYTES
            inputs: dict[str, object] = {t.name: array for t, array in self.arrays.items() if small}
            statement = self.workload.statements[self.workload.producers[tensor]]
            witness = self._witness(statement, element)
            return Outcome(Status.WRONG, reason=reason, witness=witness, inputs=inputs)
        return None

    def _witness(self, statement: Statement, element: list[int]) -> tuple[str, ...]:
        """The values of each input that one element is made from, in the order of its terms."""
        ranges = {axis: range(n, n + 1) for axis, n in zip(statement.spatial, element, strict=True)}
        count = 1
        for axis in reversed(statement.axes[len(element) :]):
            ranges[axis] = range(min(axis.extent, max(1, -(-(_SHOWN_VALUES + 1) // count))))
            count *= len(ranges[axis])
        point, lines = grid({axis: ranges[axis] for axis in statement.axes}), []
        for read in statement.reads:
            if read.tensor in self.arrays and not read.fill:
                at = tuple(index.evaluate(point) for index in read.indices)
                values = np.ravel(self.arrays[read.tensor][at])
                shown = " ".join(f"{float(value):.9g}" for value in values[:_SHOWN_VALUES])
                more = " ..." if values.size > _SHOWN_VALUES else ""
                lines.append(f"{show(read)} = {shown}{more}")
        return tuple(lines)
