"""A tuned kernel as a Python function on tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from search_space.errors import InputError, suggest
from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload


class Kernel(ABC):
    """A tuned kernel. Call it with the inputs that are not bound, in declared order.

    It returns the output, or a tuple of them in declared order. `out=` gives arrays to write into,
    and is required if their old contents are read. It may be called from several threads at once.
    """

    _workload: Workload
    _inputs: list[Tensor]

    @abstractmethod
    def __call__(self, /, *inputs: object, out: Any = None) -> Any: ...

    @abstractmethod
    def _with_constants(self, constants: Mapping[Tensor, object]) -> Kernel: ...

    def bind(self, /, **constants: object) -> Kernel:
        """A kernel that holds copies of these `const` inputs, packed once all of them are bound."""
        free = {tensor.name: tensor for tensor in self._inputs if tensor.const}
        for name in constants.keys() - free.keys():
            hint = suggest(name, free, "" if free else "Declare it as const[...] and tune again.")
            raise InputError(f"'{name}' is not an unbound const input. {hint}")
        if not constants:
            return self
        return self._with_constants({free[name]: value for name, value in constants.items()})

    def __reduce__(self) -> NoReturn:
        raise TypeError("A kernel cannot be pickled or copied. Call tuner.load in each process.")

    def __repr__(self) -> str:
        inputs, outputs = _names(self._inputs), _names(self._workload.outputs)
        return f"<Kernel {self._workload.name}: ({inputs}) -> {outputs}>"

    def _given_outputs(self, inputs: tuple[object, ...], out: Any) -> list[Any]:
        """The arrays in `out`, as a list. Raises unless a call has as many tensors as it needs."""
        if len(inputs) != len(self._inputs):
            wanted = f"{len(self._inputs)} input(s) ({_names(self._inputs)})"
            raise InputError(f"The kernel takes {wanted}, not {len(inputs)}.")
        if out is None:
            if updated := self._workload.updated:
                raise InputError(f"The old '{updated[0].name}' is read, so pass it as out=.")
            return []
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(self._workload.outputs):
            raise InputError(f"out= takes an array for each of {_names(self._workload.outputs)}.")
        return given


def _names(tensors: Iterable[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)
