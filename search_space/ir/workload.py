"""A tensor computation: what is computed, with no word on how."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

from search_space.ir.dtypes import DType
from search_space.ir.expr import Call, Cast, Expr, Load, Reduce, Tensor, cast, loads, walk
from search_space.ir.index import Index, Var
from search_space.ir.printing import Printer


@dataclass(frozen=True, eq=False)
class Statement:
    """An assignment `output[spatial] = value`, of the output's type, with at most one reduction.

    Where a rewrite has split a spatial axis, `subscripts` stand on the left in its place.
    """

    output: Tensor
    spatial: tuple[Var, ...]
    value: Expr
    subscripts: tuple[Index, ...] = ()

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((node for node in walk(self.value) if isinstance(node, Reduce)), None)

    @cached_property
    def axes(self) -> tuple[Var, ...]:
        """The spatial axes, then the reduced ones. Schedules refer to them by position."""
        return self.spatial + (self.reduction.axes if self.reduction else ())

    @cached_property
    def write(self) -> Load:
        return Load(self.output, self.subscripts or tuple(map(Index.of, self.spatial)))

    @cached_property
    def reads(self) -> tuple[Load, ...]:
        return loads(self.value)

    @cached_property
    def term(self) -> Expr:
        """What is evaluated at every point of `axes`."""
        return self.reduction.term if self.reduction else self.value

    @cached_property
    def term_reads(self) -> tuple[Load, ...]:
        return loads(self.term)

    @cached_property
    def operands(self) -> tuple[Load, ...]:
        """The reads of `term`, then the addend if it is one. Schedules count them in order."""
        addend = self.addend[1:] if self.addend else ()
        return (*self.term_reads, *(read for read in addend if isinstance(read, Load)))

    @cached_property
    def addend(self) -> tuple[Call, Expr] | None:
        """In `sum(...) + x`, the addition and `x`: a value that could start the sum."""
        if [node.op for node in walk(self.value) if isinstance(node, Reduce)] == ["sum"]:
            for node in walk(self.value):
                if isinstance(node, Call) and node.op == "+":
                    for side, other in (node.args, node.args[::-1]):
                        if side is self.reduction:
                            return node, other
        return None

    @cached_property
    def adds_to_old_value(self) -> bool:
        """Whether it is `C += sum(...)`. Partial sums can wait in `C` only if `C` starts them."""
        return bool(self.addend and self.addend[1] == self.write)

    @cached_property
    def points(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @cached_property
    def operations(self) -> int:
        """Arithmetic operations in the main loop: two a term for a contraction."""
        calls = sum(isinstance(node, Call) for node in walk(self.term))
        return self.points * max(1, calls + 1 if self.reduction else calls)

    def format(self, printer: Printer) -> str:
        return f"{printer.expr(self.write)} = {printer.stored(self.value)}"


@dataclass(frozen=True, eq=False)
class Workload:
    """Declared tensors and the statements that assign some of them. `text` is what was parsed.

    One that comes from a `model` stands for all its `layers` of these names.
    """

    tensors: tuple[Tensor, ...]
    statements: tuple[Statement, ...]
    text: str = ""
    name: str = ""
    model: str = ""
    layers: tuple[str, ...] = ()

    @cached_property
    def producers(self) -> dict[Tensor, int]:
        return {statement.output: n for n, statement in enumerate(self.statements)}

    @cached_property
    def consumers(self) -> dict[int, tuple[int, ...]]:
        """For each statement, the later ones that read its result."""
        readers: dict[int, dict[int, None]] = {n: {} for n in range(len(self.statements))}
        for n, statement in enumerate(self.statements):
            for read in statement.reads:
                if (producer := self.producers.get(read.tensor, n)) < n:
                    readers[producer][n] = None
        return {n: tuple(found) for n, found in readers.items()}

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(t for t in self.tensors if t not in self.producers)

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        assigned = (t for t in self.tensors if t in self.producers)
        return tuple(t for t in assigned if not self.consumers[self.producers[t]])

    @cached_property
    def updated(self) -> tuple[Tensor, ...]:
        """The outputs whose old contents are read."""
        read = {load.tensor for statement in self.statements for load in statement.reads}
        return tuple(t for t in self.outputs if t in read)

    @cached_property
    def constants(self) -> frozenset[Tensor]:
        """The `const` inputs, and the temporaries that depend on nothing else."""
        found = {t for t in self.inputs if t.const}
        for n, statement in enumerate(self.statements):
            if self.consumers[n] and all(read.tensor in found for read in statement.reads):
                found.add(statement.output)
        return frozenset(found)

    @cached_property
    def quantised(self) -> frozenset[int]:
        """The statements whose float arithmetic feeds an integer, and so must not be fused."""
        found: set[int] = set()
        for n, statement in reversed(list(enumerate(self.statements))):
            casts = (node for node in walk(statement.value) if isinstance(node, Cast))
            rounds = any(each.value.dtype.is_float and not each.dtype.is_float for each in casts)
            if rounds or found.intersection(self.consumers[n]):
                found.add(n)
        return frozenset(found)

    @cached_property
    def ordered_sums(self) -> frozenset[int]:
        """Those of `quantised` that have a float sum, whose order would show in the integers."""
        reductions = ((n, self.statements[n].reduction) for n in self.quantised)
        return frozenset(n for n, r in reductions if r and r.op == "sum" and r.dtype.is_float)

    @cached_property
    def operations(self) -> int:
        return sum(statement.operations for statement in self.statements)

    @cached_property
    def key(self) -> str:
        """A hash that is equal for two texts that differ only in names, spacing or comments."""
        names: dict[Tensor | Var, str] = {t: f"t{n}" for n, t in enumerate(self.tensors)}
        printer = Printer(names.__getitem__)
        lines = [printer.declaration(tensor) for tensor in self.tensors]
        for statement in self.statements:
            names |= {axis: f"i{n}" for n, axis in enumerate(statement.axes)}
            lines.append(f"{statement.format(printer)} # {[a.extent for a in statement.axes]}")
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def assign(output: Tensor, spatial: tuple[Var, ...], value: Expr) -> Statement:
    """The statement `output[spatial] = value`, converted to the output's type."""
    return Statement(output, spatial, cast(value, output.dtype))


def temporary(name: str, axes: tuple[Var, ...], value: Expr, dtype: DType) -> Statement:
    """A statement that assigns `value` to a new tensor with these axes."""
    return assign(Tensor(name, dtype, tuple(axis.extent for axis in axes)), axes, value)
