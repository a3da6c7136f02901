"""A call of an intrinsic: its arguments, and the proof that each operand is as it needs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from string import Template

from search_space.intrinsics.intrinsic import ACCUMULATE
from search_space.intrinsics.matcher import paired
from search_space.intrinsics.mismatch import Mismatch
from search_space.intrinsics.scope import Scope
from search_space.ir import expr
from search_space.ir.expr import REGISTER, Call, Cast, Load, Tensor
from search_space.ir.index import ZERO, Index, Var, flatten, minimum
from search_space.ir.printing import show
from search_space.lowering.ir import Address, Block, For, Value, branch, invoke
from search_space.lowering.loops.cursor import Cursor
from search_space.lowering.loops.storage import Storage
from search_space.lowering.staging.arrangement import is_plain
from search_space.plans.plan import Plan, SizedLoop
from search_space.schedule.schedule import OUTPUT, Stage

Arguments = dict[str, Address | Value | Index]


class IntrinsicCalls:
    """Builds a nest's calls of its intrinsic, and checks their operands.

    Operands go by their positions in the statement, and the output by `OUTPUT`. `alignments`
    gathers what the calls need of the tensors that they address.
    """

    def __init__(self, plan: Plan, alignments: dict[Tensor, int]):
        intrinsic, binding = plan.intrinsic, plan.nest.intrinsic
        assert intrinsic and binding
        self.plan, self.intrinsic, self.alignments = plan, intrinsic, alignments
        self.positions = (*binding.operands, OUTPUT)
        self.pairs = paired(plan.statement, intrinsic, binding.operands)
        inner = {loop.axis: loop for loop in plan.loops[plan.call_depth :]}
        self.loops: dict[Var, SizedLoop] = {
            role: inner[plan.fusion.variables[group]]
            for role, group in zip(intrinsic.statement.axes, binding.axes, strict=True)
            if group
        }

    def pair(self, operand: int) -> tuple[Load, Load]:
        """An operand as the pattern has it, and as the statement has it."""
        return self.pairs[self.positions.index(operand)]

    def mismatch(
        self, operand: int, wanted: str, found: str, fix: str, *, restage: bool = False
    ) -> Mismatch:
        """The error for an operand that is not as `wanted`. With `restage`, a stage may help."""
        role = "output" if operand == OUTPUT else "operand"
        subject = f"the {role} '{self.pair(operand)[1].tensor.name}'"
        return Mismatch(self.intrinsic, subject, wanted, found, fix, operand if restage else None)

    def alignment(self, operand: int, scope: Scope) -> int:
        """The bytes that an operand's tiles in `scope`, and their rows in memory, align to."""
        return max(scope.alignment, self.intrinsic.needs(self.pair(operand)[0].tensor).alignment)

    def require_alignment(self, tensor: Tensor, alignment: int) -> None:
        self.alignments[tensor] = max(alignment, self.alignments.get(tensor, 1))

    def stages(self, operand: int) -> tuple[Stage, ...]:
        """The stages that the schedule lists for an operand, outermost first."""
        nest = self.plan.nest
        if operand == OUTPUT:
            return nest.writes
        return next((read.stages for read in nest.reads if read.operand == operand), ())

    def restaging(self, operand: int, stages: Sequence[Stage]) -> str | None:
        """The advice that gives an operand the form of stage that suits its pattern.

        It is to add a stage, or to change the last of `stages`. None if that one has the form.
        """
        formal, actual = self.pair(operand)
        name, plain = actual.tensor.name, is_plain(formal)
        if not stages:
            form = "" if plain else ", form='region'"
            return f"add stage('{name}', at=LOOP{form})"
        last, form = stages[-1], "packed" if plain else "region"
        change = f"change the stage of '{name}' in '{last.scope}' to form='{form}'"
        if plain and last.layout:
            return f"{change} with no layout"
        return change if last.form != form else None

    def call(self, phase: str, cursor: Cursor, reads: Sequence[Storage], result: Storage) -> Block:
        """The intrinsic's `body`, `reset`, `preload` or `update` on the tile at `cursor`."""
        pattern, adds = self.intrinsic.statement, phase in ("body", "update")
        roles = pattern.axes if adds else pattern.spatial
        loops = {role: self.loops[role] for role in roles if role in self.loops}
        probe, counters = cursor.probe(loops.values())
        steps = {role: counters[loop] for role, loop in loops.items()}
        if adds:
            self._check_padding(probe)

        arguments: Arguments = {}
        for role in roles:
            size = cursor.count(loops[role]) if role in loops else Index.of(1)
            if hole := self.intrinsic.sizes.get(role):
                arguments[hole] = size
            elif size.value != role.extent and not self.intrinsic.masks(role):
                raise self._ragged(role, loops.get(role), cursor)
        terms = len(pattern.term_reads)
        for n, (operand, (formal, _)) in enumerate(zip(self.positions, self.pairs, strict=True)):
            if (
                operand == OUTPUT
                or phase == "body"
                or phase == ("update" if n < terms else "preload")
            ):
                storage = result if operand == OUTPUT else reads[operand]
                arguments |= self._operand(operand, formal, storage, probe, steps)

        if self.intrinsic.has_accumulate_flag:
            earlier = sum((at for loop, (at, _) in cursor.counters.items() if loop.reduces), ZERO)
            arguments[ACCUMULATE] = minimum(earlier if self.plan.starts_by_flag else 1, 1)
        name = self.intrinsic.name
        call: Block = (invoke(f"{name}.{phase}", getattr(self.intrinsic, phase), arguments),)
        if adds and self.intrinsic.hold:
            hold = invoke(f"{name}.hold", self.intrinsic.hold, arguments)
            call = branch((-cursor.counters[loop][0] for loop in self._holding()), (hold,)) + call
        if (lane := self.intrinsic.lane_axis) is None or lane not in loops:
            return call
        return (For(steps[lane], cursor.count(loops[lane]), call, "vectorized", self.plan.lanes),)

    def _holding(self) -> Iterator[SizedLoop]:
        """The innermost loops that change nothing of what `hold` names."""
        plan, intrinsic = self.plan, self.intrinsic
        holes, depth = Template(intrinsic.hold or "").get_identifiers(), 0
        moved = {p.axis for role, p in self.loops.items() if intrinsic.sizes.get(role) in holes}
        chains = {read.operand: read.stages for read in plan.nest.reads} | {OUTPUT: plan.writes}
        for operand, (formal, actual) in zip(self.positions, self.pairs, strict=True):
            if formal.tensor.name in holes:
                moved.update(loop.axis for loop in plan.inner(0, actual))
                depth = max([depth, *(stage.depth for stage in chains.get(operand, ()))])
        for loop in reversed(plan.loops[depth : plan.call_depth]):
            if loop.kind == "parallel" or (loop.axis in moved and loop.count > 1):
                break
            yield loop

    def _ragged(self, role: Var, loop: SizedLoop | None, cursor: Cursor) -> Mismatch:
        least = min(cursor.spans[loop.axis].sizes) if loop else 1
        fix = "split with tail='pad'"
        bare = [
            f"'{actual.tensor.name}'"
            for operand, (formal, actual) in zip(self.positions, self.pairs, strict=True)
            if role in formal.variables and not self.stages(operand)
        ]
        if bare:
            fix += f" and stage {', '.join(bare)}"
        return Mismatch(
            self.intrinsic,
            f"the loop '{loop.name}'" if loop else f"the pattern's index '{role.name}'",
            f"extent {role.extent} in every call",
            f"a last tile of {least}",
            f"{fix}, or give the pattern a size(max=...)",
        )

    def _check_padding(self, probe: Cursor) -> None:
        """Padded operands read as zero, which must make the term add nothing."""
        statement = self.plan.statement
        for loop in self.plan.loops:
            if not loop.reduces or expr.undecided(probe.real([loop.axis])) == ():
                continue
            assert statement.reduction
            products = all(
                isinstance(node, Load | Cast) or (isinstance(node, Call) and node.op == "*")
                for node in expr.walk(statement.term)
            )
            zeroed = all(loop in self.plan.inner(0, read) for read in statement.term_reads)
            role = next(
                (role for role, bound in self.loops.items() if bound.axis is loop.axis), None
            )
            for operand, (formal, _) in zip(self.positions, self.pairs, strict=True):
                if role in formal.variables and not is_plain(formal):
                    wanted = f"whole windows of {role and role.extent}, which cannot be padded"
                    found = f"{loop.axis.extent} steps of '{loop.axis.name}'"
                    raise self.mismatch(operand, wanted, found, "give the window a size(max=...)")
            if not (statement.reduction.op == "sum" and products and zeroed):
                raise Mismatch(
                    self.intrinsic,
                    f"the padded loop over '{loop.axis.name}'",
                    "a sum of products, to which zeros add nothing",
                    show(statement.reduction),
                    "split it by a divisor, or give the pattern a size(max=...)",
                )

    def _operand(
        self, operand: int, formal: Load, storage: Storage, probe: Cursor, steps: Mapping[Var, Var]
    ) -> Arguments:
        needs, actual = self.intrinsic.needs(formal.tensor), self.pair(operand)[1]
        element, origin = storage.load(probe), dict.fromkeys(steps.values(), ZERO)
        if needs.fragment and isinstance(element, Load):
            return {formal.tensor.name: Address(element)}
        for role, step in steps.items():
            if role not in formal.variables and step.extent > 1 and step in expr.variables(element):
                wanted = f"one element for all of '{step.name}'"
                fix = f"split '{step.name}' so that the tile stays within one element"
                raise self.mismatch(
                    operand, wanted, f"{show(actual)}, which moves with it", fix, restage=True
                )
        if needs.scope == REGISTER:
            per_lane = self.intrinsic.lane_axis in formal.variables
            value = element if per_lane else expr.substitute(element, origin)
            return {formal.tensor.name: Value(expr.cast(value, formal.dtype), per_lane)}

        if restage := self.restaging(operand, self.stages(operand)):
            restage += ", which copies it that way"
        if not isinstance(element, Load):
            found = f"{show(actual)}, with elements that are padded or computed"
            fix = restage or "split its loops by divisors, so that none is padded"
            raise self.mismatch(operand, "a tile that is stored whole", found, fix, restage=True)
        restage = restage or self._rearranging(operand)
        arguments = self._strides(operand, formal, element, steps, restage)
        first = Load(element.tensor, tuple(index.substitute(origin) for index in element.indices))
        offset = flatten(first.indices, first.tensor.shape) * first.dtype.size
        if not offset.multiple_of(needs.alignment):
            spacing = math.gcd(offset.constant, *offset.terms.values())
            wanted = f"tiles aligned to {needs.alignment} bytes"
            found = f"tiles that start at multiples of {spacing} bytes"
            raise self.mismatch(operand, wanted, found, restage, restage=True)
        self.require_alignment(first.tensor, needs.alignment)
        return {formal.tensor.name: Address(first), **arguments}

    def _rearranging(self, operand: int) -> str:
        """The advice for a stage that has the right form, but not the right addresses."""
        formal, actual = self.pair(operand)
        stage = f"the stage of '{actual.tensor.name}'"
        fix = f"give {stage} a layout that puts it that way"
        if is_plain(formal) or self.stages(operand)[-1].depth == self.plan.call_depth:
            return fix
        return f"move {stage} to at='{self.plan.loops[self.plan.call_depth - 1].name}', or {fix}"

    def _strides(
        self, operand: int, formal: Load, element: Load, steps: Mapping[Var, Var], fix: str
    ) -> Arguments:
        """Checks the strides that the code assumes, and gives those that it receives."""
        wanted, actual = self.intrinsic.strides(formal.tensor), self.pair(operand)[1]
        offset = flatten(element.indices, element.tensor.shape)
        found: list[int] = []
        for d, (index, want) in enumerate(zip(formal.indices, wanted, strict=True)):
            moving = [r for r in steps if r in index.terms and steps[r].extent > 1]
            strides = {_exact_ratio(offset.stride(steps[r]), index.terms[r]) for r in moving}
            unused = want if isinstance(want, int) else math.prod(formal.tensor.shape[d + 1 :])
            if (stride := strides.pop() if strides else unused) is None or strides:
                split = "split by a divisor of the row"
                packed = any(stage.form == "packed" for stage in self.stages(operand))
                raise self.mismatch(
                    operand,
                    f"evenly spaced elements along '{', '.join(steps[r].name for r in moving)}'",
                    f"{show(actual)} spaced unevenly, as where a tile crosses rows",
                    f"{split}, or {fix}" if is_plain(formal) or packed else split,
                    restage=True,
                )
            found.append(stride)
        if any(isinstance(w, int) and w != f for w, f in zip(wanted, found, strict=True)):
            raise self.mismatch(
                operand,
                f"{show(formal)} with strides ({', '.join(map(str, wanted))})",
                f"{show(actual)}, which gives it strides ({', '.join(map(str, found))})",
                f"{fix}; or take the strides by name",
                restage=True,
            )
        return {w: Index.of(f) for w, f in zip(wanted, found, strict=True) if isinstance(w, str)}


def _exact_ratio(stride: int | None, coefficient: int) -> int | None:
    return None if stride is None or stride % coefficient else stride // coefficient
