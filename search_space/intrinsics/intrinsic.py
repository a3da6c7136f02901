"""An instruction or routine, as one record: what it computes, what it needs, what to emit."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from string import Template
from textwrap import dedent

from search_space.errors import InputError, suggest
from search_space.intrinsics.fragment import Fragment
from search_space.intrinsics.mismatch import addend_inside
from search_space.intrinsics.pattern import Pattern, read_pattern
from search_space.intrinsics.scope import Scope, check_alignment, check_holes, check_name
from search_space.ir.expr import MEMORY, REGISTER, Load, Tensor
from search_space.ir.index import Var
from search_space.ir.workload import Statement

ACCUMULATE = "accumulate"


@dataclass(frozen=True)
class Operand:
    """What an intrinsic needs of one of its pattern's tensors.

    `scope` is "memory", "register" or a `Scope`. An operand in registers arrives as a value; any
    other as the address of its first element, a multiple of `alignment` bytes. `strides` has an
    entry for each dimension, in elements: a number that the code assumes, or a name under which the
    code receives it. The default is a compact, row-major tile. A GPU's `fragment` arrives as the
    address of a lane's own slots.
    """

    scope: str | Scope = MEMORY
    _: KW_ONLY
    strides: Sequence[int | str] | None = None
    alignment: int = 1
    fragment: Fragment | None = None

    @property
    def scope_name(self) -> str:
        return self.scope if isinstance(self.scope, str) else self.scope.name


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """An instruction or routine that can stand for a statement's innermost loops.

    `pattern` is one statement in the workload notation. The rest is C, with a `$name` for each
    of the pattern's tensors and sizes, and for each named stride.

    `body` overwrites the output with the pattern's value. Otherwise `reset` zeroes the output, or
    `preload` sets it to the pattern's addend, and `update` adds the pattern's sum to it. An update
    that overwrites when `$accumulate` is 0 needs no reset. `hold` comes before a body or an update,
    but is left out while the tiles that it names stay the same, like an array's stationary operand.

    `source` goes at the top of the file, `flags` to the compiler, and `link` (files and `-l`
    options) to the linker. Unless it is `thread_safe`, the code is called by one thread at a time.
    `fused` says that products are not rounded before they are added.
    """

    name: str
    pattern: str
    operands: Mapping[str, Operand] = field(default_factory=dict)
    _: KW_ONLY
    body: str | None = None
    reset: str | None = None
    preload: str | None = None
    update: str | None = None
    hold: str | None = None
    source: str = ""
    flags: Sequence[str] = ()
    link: Sequence[object] = field(default=(), repr=False)
    thread_safe: bool = False
    fused: bool = False
    built_in: bool = field(default=False, repr=False)
    revision: str = field(default="", repr=False)
    """Stands for what the code includes and links: the files' contents, wherever they lie."""

    def __post_init__(self) -> None:
        check_name(self.name)
        if not all(isinstance(words, list | tuple) for words in (self.flags, self.link)):
            raise self._error("takes a list as its flags, and as its link")
        if not (isinstance(self.pattern, str) and isinstance(self.source, str)):
            raise self._error("takes text as its pattern, and as its source")
        if not isinstance(self.operands, Mapping):
            raise self._error("takes its operands as a dictionary, by their names in the pattern")
        names = [access.tensor.name for access in self.accesses]
        for name in self.operands:
            if name not in names:
                raise self._error(f"has no operand '{name}'. {suggest(name, names)}")
        for access in self.accesses:
            self._check_operand(access)
        self._check_phases()

    @cached_property
    def _pattern(self) -> Pattern:
        return read_pattern(self.pattern, self.name)

    @property
    def statement(self) -> Statement:
        return self._pattern.statement

    @property
    def sizes(self) -> dict[Var, str]:
        """The axes whose extent is an upper bound, each with the name of its size."""
        return self._pattern.sizes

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

    @property
    def scopes(self) -> list[Scope]:
        return [needs.scope for needs in self.operands.values() if isinstance(needs.scope, Scope)]

    @property
    def sources(self) -> list[str]:
        """The C that its scopes and then it need at the top of a file."""
        texts = (*(scope.source for scope in self.scopes), self.source)
        return [dedent(text) for text in dict.fromkeys(texts) if text]

    @property
    def is_exclusive(self) -> bool:
        """Whether only one thread at a time may use it. A device has one set of memories."""
        return bool(self.scopes) or not self.thread_safe

    @cached_property
    def digest(self) -> str:
        """A hash of the definition. Built-in ones have none: they go with the generator."""
        definition = f"{self!r}{self.revision}".encode()
        return "" if self.built_in else hashlib.sha256(definition).hexdigest()[:12]

    @cached_property
    def has_accumulate_flag(self) -> bool:
        own = [*self.sizes.values(), *self._holes([access.tensor for access in self.accesses])]
        return ACCUMULATE not in own and ACCUMULATE in Template(self.update or "").get_identifiers()

    def masks(self, role: Var) -> bool:
        """Whether `role` may be cut short by a mask: all that lies along it is in registers."""
        along = (access.tensor for access in self.accesses if role in access.variables)
        return role is self.lane_axis and all(self.needs(t).scope == REGISTER for t in along)

    def may_be_short(self, role: Var) -> bool:
        """Whether a call can cover less than the extent of `role`. If not, tiles must be padded."""
        return role in self.sizes or self.masks(role)

    def needs(self, tensor: Tensor) -> Operand:
        return self.operands.get(tensor.name, _ANYTHING_COMPACT)

    def strides(self, tensor: Tensor) -> tuple[int | str, ...]:
        compact = (math.prod(tensor.shape[d + 1 :]) for d in range(len(tensor.shape)))
        return tuple(self.needs(tensor).strides or compact)

    def _error(self, problem: str) -> InputError:
        stop = "" if problem.endswith((".", "?")) else "."
        return InputError(f"The intrinsic '{self.name}' {problem}{stop}")

    def _holes(self, tensors: list[Tensor]) -> list[str]:
        strides = (stride for tensor in tensors for stride in self.strides(tensor))
        return [*(t.name for t in tensors), *(s for s in strides if isinstance(s, str))]

    def _check_operand(self, access: Load) -> None:
        tensor, needs = access.tensor, self.needs(access.tensor)
        name, rank = tensor.name, len(tensor.shape)
        if not isinstance(needs, Operand):
            raise self._error(f"needs an Operand(...) for '{name}', not {needs!r}")
        if not isinstance(needs.scope, Scope) and needs.scope not in (MEMORY, REGISTER):
            raise self._error(f"needs 'memory', 'register' or a Scope as the scope of '{name}'")
        check_alignment(f"The operand '{name}' of '{self.name}'", needs.alignment)
        strides = self.strides(tensor) if isinstance(needs.strides, list | tuple | None) else [0]
        valid = (isinstance(s, str) or (isinstance(s, int) and s > 0) for s in strides)
        if len(strides) != rank or not all(valid):
            raise self._error(f"needs {rank} stride(s) for '{name}': positive numbers or names")
        if needs.scope == REGISTER:
            if any(axis.extent > 1 and axis is not self.lane_axis for axis in access.variables):
                along = "one for each lane of an output that is in a register"
                raise self._error(f"can take '{name}' in a register only as one number, or {along}")
        elif needs.strides is None and any(i.bare in self.sizes for i in access.indices[1:]):
            strides = (*(f"{name}_stride{d}" for d in range(rank - 1)), 1)
            raise self._error(f"has rows of varying length in '{name}', so it needs {strides=}")

    def _check_phases(self) -> None:
        statement, output = self.statement, self.statement.output
        if not (self.body or self.update):
            raise self._error("needs a body, or an update")
        if self._pattern.accumulates and self.body:
            raise self._error("has a '+=' pattern, so its code is an update; a body overwrites")
        if not statement.reduction and (self.update or self.reset):
            raise self._error("has no reduction in its pattern, so it has just a body")
        if self.preload and not statement.addend:
            slip = addend_inside(self, statement, "pattern")
            raise slip or self._error("has a preload, so its pattern must add a tensor to its sum")
        terms = [read.tensor for read in statement.term_reads]
        addend = [read.tensor for read in statement.operands[len(terms) :]]
        holes = [*self.sizes.values(), *self._holes([*terms, *addend, output])]
        if repeated := next((hole for hole in holes if holes.count(hole) > 1), None):
            raise self._error(f"uses the name '{repeated}' for two things")

        spatial = [name for axis, name in self.sizes.items() if axis in statement.spatial]
        for phase, tensors, sizes in [
            ("body", [*terms, *addend], self.sizes.values()),
            ("update", terms, [*self.sizes.values(), ACCUMULATE]),
            ("hold", terms, self.sizes.values()),
            ("reset", [], spatial),
            ("preload", addend, spatial),
        ]:
            known = [*sizes, *self._holes([*tensors, output])]
            check_holes(f"The {phase} of '{self.name}'", getattr(self, phase), known)


_ANYTHING_COMPACT = Operand()
