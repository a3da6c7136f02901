"""A call of an intrinsic: its arguments, and the proof that each operand is as it needs."""

import math
from collections.abc import Mapping, Sequence
from string import Template

from search_space.expr import (
    MEMORY,
    REGISTER,
    Call,
    Cast,
    Load,
    Tensor,
    cast,
    loads,
    substitute,
    undecided,
    variables,
    walk,
)
from search_space.index import ZERO, Index, Var, flatten
from search_space.lowering.cursor import Cursor
from search_space.lowering.ir import Address, Block, For, Invoke, Value
from search_space.lowering.storage import Storage
from search_space.matcher import Mismatch, paired
from search_space.plan import Piece, Plan
from search_space.printing import show

Arguments = dict[str, Address | Value | Index]


class IntrinsicCalls:
    """`alignments` gathers what the calls need of the tensors that they address."""

    def __init__(self, plan: Plan, alignments: dict[Tensor, int]):
        intrinsic = plan.intrinsic
        assert intrinsic and plan.nest.intrinsic
        self.plan, self.intrinsic, self.alignments = plan, intrinsic, alignments
        self.binding = binding = plan.nest.intrinsic
        self.pairs = paired(plan.statement, intrinsic, binding.operands)
        inner = {piece.axis: piece for piece in plan.pieces[plan.call_depth :]}
        self.pieces: dict[Var, Piece] = {
            role: inner[plan.fusion.variables[group]]
            for role, group in zip(intrinsic.statement.axes, binding.axes, strict=True)
            if group
        }

    def call(self, phase: str, cursor: Cursor, reads: Sequence[Storage], result: Storage) -> Block:
        """The intrinsic's `body`, `reset`, `preload` or `update` on the tile at `cursor`."""
        code: str = getattr(self.intrinsic, phase)
        used = set(Template(code).get_identifiers())
        adds = phase in ("body", "update")
        roles = self.intrinsic.statement.axes if adds else self.intrinsic.statement.spatial
        pieces = {role: self.pieces[role] for role in roles if role in self.pieces}
        probe, counters = cursor.probe(pieces.values())
        steps = {role: counters[piece] for role, piece in pieces.items()}
        if adds:
            self._check_padding(probe)

        arguments: Arguments = {}
        for role in roles:
            size = cursor.count(pieces[role]) if role in pieces else Index.of(1)
            if name := self.intrinsic.sizes.get(role):
                arguments[name] = size
            elif size.value != role.extent and self._needs_whole(role):
                raise self._ragged(role, pieces.get(role), cursor)
        storages = [*(reads[n] for n in self.binding.operands), result]
        for (formal, actual), storage in zip(self.pairs, storages, strict=True):
            if formal.tensor.name in used:
                arguments |= self._operand(formal, actual, storage, probe, steps)

        passed = tuple((name, value) for name, value in arguments.items() if name in used)
        call = (Invoke(f"{self.intrinsic.name}.{phase}", code, passed),)
        if (lane := self.intrinsic.lane_axis) not in pieces:
            return call
        assert lane
        return (For(steps[lane], cursor.count(pieces[lane]), call, "vectorized", self.plan.lanes),)

    def _needs_whole(self, role: Var) -> bool:
        """Lanes can be masked only if every operand that lies along them arrives in a register."""
        along = (formal.tensor for formal, _ in self.pairs if role in formal.variables)
        return role is not self.intrinsic.lane_axis or any(
            self.intrinsic.needs(tensor).scope != REGISTER for tensor in along
        )

    def _ragged(self, role: Var, piece: Piece | None, cursor: Cursor) -> Mismatch:
        least = min(cursor.spans[piece.axis].sizes) if piece else 1
        return Mismatch(
            self.intrinsic,
            f"the loop '{piece.name}'" if piece else f"the pattern's index '{role.name}'",
            f"extent {role.extent} in every call",
            f"a last tile of {least}",
            "split with tail='pad' and stage the operands, or give the pattern a size(max=...)",
        )

    def _check_padding(self, probe: Cursor) -> None:
        """Padded operands read as zero, which must make the term add nothing."""
        statement = self.plan.statement
        for piece in self.plan.pieces:
            if not piece.reduces or undecided(probe.real([piece.axis])) == ():
                continue
            assert statement.reduction
            products = all(
                isinstance(node, Load | Cast) or (isinstance(node, Call) and node.op == "*")
                for node in walk(statement.term)
            )
            zeroed = all(piece in self.plan.inner(0, read) for read in loads(statement.term))
            if not (statement.reduction.op == "sum" and products and zeroed):
                raise Mismatch(
                    self.intrinsic,
                    f"the padded loop over '{piece.axis.name}'",
                    "a sum of products, to which zeros add nothing",
                    show(statement.reduction),
                    "split it by a divisor, or give the pattern a size(max=...)",
                )

    def _operand(
        self, formal: Load, actual: Load, storage: Storage, probe: Cursor, steps: Mapping[Var, Var]
    ) -> Arguments:
        needs, name = self.intrinsic.needs(formal.tensor), formal.tensor.name
        is_output = formal is self.pairs[-1][0]
        subject = f"the operand '{actual.tensor.name}'"
        by_value = needs.scope == REGISTER and not is_output and storage.scope == MEMORY
        if storage.scope != needs.scope and not by_value:
            scopes = f"scope '{needs.scope}'", f"scope '{storage.scope}'"
            fix = f"add stage('{actual.tensor.name}', scope='{needs.scope}')"
            raise Mismatch(self.intrinsic, subject, scopes[0], scopes[1], fix)

        element = storage.load(probe)
        for role, step in steps.items():
            if role not in formal.variables and step in variables(element) and step.extent > 1:
                wanted = f"one element for all of '{step.name}'"
                fix = f"split '{step.name}' so that the tile stays within one element"
                raise Mismatch(
                    self.intrinsic, subject, wanted, f"{show(actual)} moves with it", fix
                )
        if needs.scope == REGISTER:
            per_lane = self.intrinsic.lane_axis in formal.variables
            if not per_lane:
                element = substitute(element, dict.fromkeys(steps.values(), ZERO))
            return {name: Value(cast(element, formal.dtype), per_lane)}

        restage = f"add stage('{actual.tensor.name}', scope='{needs.scope}'), which packs it"
        if not isinstance(element, Load):
            found = "a tile with padded or computed elements"
            raise Mismatch(self.intrinsic, subject, "a tile that is stored whole", found, restage)
        arguments = self._strides(formal, element, steps, subject, restage)
        origin = dict.fromkeys(steps.values(), ZERO)
        first = Load(element.tensor, tuple(index.substitute(origin) for index in element.indices))
        offset = flatten(first.indices, first.tensor.shape) * first.dtype.size
        if not offset.multiple_of(needs.alignment):
            spacing = math.gcd(offset.constant, *offset.terms.values())
            wanted = f"tiles aligned to {needs.alignment} bytes"
            found = f"tiles that start at multiples of {spacing} bytes"
            raise Mismatch(self.intrinsic, subject, wanted, found, restage)
        self.alignments[first.tensor] = max(needs.alignment, self.alignments.get(first.tensor, 1))
        return {name: Address(first), **arguments}

    def _strides(
        self, formal: Load, element: Load, steps: Mapping[Var, Var], subject: str, fix: str
    ) -> Arguments:
        """Checks the strides that the code assumes, and gives those that it receives."""
        shape = formal.tensor.shape
        compact = [math.prod(shape[d + 1 :]) for d in range(len(shape))]
        wanted = self.intrinsic.needs(formal.tensor).strides or tuple(compact)
        offset = flatten(element.indices, element.tensor.shape)
        found: list[int] = []
        for index, want, default in zip(formal.indices, wanted, compact, strict=True):
            moving = [role for role in index.variables if role in steps and steps[role].extent > 1]
            strides = {_exact_ratio(offset.stride(steps[r]), index.terms[r]) for r in moving}
            stride = strides.pop() if strides else want if isinstance(want, int) else default
            if stride is None or strides:
                raise Mismatch(
                    self.intrinsic,
                    subject,
                    f"evenly spaced elements along '{', '.join(steps[r].name for r in moving)}'",
                    f"uneven ones, such as a tile that crosses rows: {show(element)}",
                    f"split by a divisor of the row, or {fix}",
                )
            found.append(stride)
        if any(isinstance(w, int) and w != f for w, f in zip(wanted, found, strict=True)):
            raise Mismatch(
                self.intrinsic,
                subject,
                f"{show(formal)} with strides ({', '.join(map(str, wanted))})",
                f"{show(dict(self.pairs)[formal])} with strides ({', '.join(map(str, found))})",
                fix,
            )
        return {w: Index.of(f) for w, f in zip(wanted, found, strict=True) if isinstance(w, str)}


def _exact_ratio(stride: int | None, coefficient: int) -> int | None:
    return None if stride is None or stride % coefficient else stride // coefficient
