"""An instruction or routine, as one record: what it computes, what it needs, what to emit."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from search_space.expr import MEMORY, REGISTER, Load, Tensor
from search_space.index import Var
from search_space.notation.declarations import Declarations
from search_space.notation.parser import parse_with_declarations
from search_space.workload import Statement, Workload


@dataclass(frozen=True)
class Operand:
    """What an intrinsic needs of one of its pattern's tensors.

    An operand in registers arrives as a value; any other as the address of its first element.
    `strides` has an entry for each dimension, in elements: a number that the code assumes, or a
    name under which the code receives it. The default is a compact, row-major tile.
    `alignment` is in bytes.
    """

    scope: str = MEMORY
    strides: tuple[int | str, ...] | None = None
    alignment: int = 1


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """`pattern` is one statement in the workload notation. The rest is C, with `$name` holes.

    `body` overwrites the output with the pattern's value. Otherwise `reset` zeroes the output, or
    `preload` sets it to the pattern's addend, and `update` adds the pattern's sum to it. `source`
    goes at the top of the file. `fused` says that a product is not rounded before it is added.
    """

    name: str
    pattern: str
    operands: Mapping[str, Operand] = field(default_factory=dict)
    body: str | None = None
    reset: str | None = None
    preload: str | None = None
    update: str | None = None
    source: str = ""
    fused: bool = False

    @cached_property
    def _parsed(self) -> tuple[Workload, Declarations]:
        origin = f"the pattern of '{self.name}'"
        return parse_with_declarations(self.pattern, origin, self.name, allow_sizes=True)

    @property
    def statement(self) -> Statement:
        return self._parsed[0].statements[0]

    @cached_property
    def sizes(self) -> dict[Var, str]:
        """The axes whose extent is an upper bound, each with the name of its size."""
        named = self._parsed[1].sized_dimensions
        return {
            index.bare: named[access.tensor, dimension]
            for access in self.accesses
            for dimension, index in enumerate(access.indices)
            if index.bare and (access.tensor, dimension) in named
        }

    @property
    def accesses(self) -> tuple[Load, ...]:
        """The pattern's operands, then its output."""
        return (*self.statement.operands, self.statement.write)

    @cached_property
    def lane_axis(self) -> Var | None:
        """The axis that lies along the lanes of an output in registers."""
        if self.needs(self.statement.output).scope != REGISTER:
            return None
        return next((axis for axis in self.statement.spatial if axis.extent > 1), None)

    @cached_property
    def digest(self) -> str:
        """Changes whenever the definition does."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12]

    def needs(self, tensor: Tensor) -> Operand:
        return self.operands.get(tensor.name, Operand())
