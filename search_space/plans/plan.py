"""A nest read against its statement: the sizes that validation, ranking and lowering all need."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.scope import DmaScope, is_device
from search_space.ir.dtypes import DType, common_type
from search_space.ir.expr import MEMORY, REGISTER, Expr, Load, loads, replace_node, walk
from search_space.ir.index import ZERO, Index, Var
from search_space.ir.workload import Statement, Workload
from search_space.plans.spec import TargetSpec
from search_space.schedule.schedule import Copy, Kind, Nest, Stage, Tail

_Groups = frozenset[tuple[int, ...]]
MAX_STRIPS = 4
"""A vectorised loop of up to this many registers is unrolled; a longer one stays a loop."""


@dataclass(eq=False, slots=True)
class SizedLoop:
    """A loop with its sizes. `axis` counts through the loop's axis, or through its fused axes."""

    name: str
    axis: Var
    step: int
    tile: int
    count: int
    kind: Kind = "serial"
    tail: Tail = "mask"
    reduces: bool = False
    ragged: bool = False
    lanes: int = 1
    level: str | None = None


@dataclass(frozen=True)
class Fusion:
    """A variable for each group of axes, and each axis's value in terms of those."""

    variables: dict[tuple[int, ...], Var]
    values: dict[Var, Index]


@lru_cache(maxsize=1024)
def fuse(statement: Statement, groups: _Groups) -> Fusion:
    """The statement's axes as parts of one variable for each of these groups."""
    fusion = Fusion({}, dict.fromkeys(statement.axes, ZERO))
    for group in sorted(groups):
        axes = [statement.axes[n] for n in group]
        name, extent = "".join(a.name for a in axes), math.prod(a.extent for a in axes)
        fusion.variables[group] = axes[0] if len(axes) == 1 else Var(name, extent)
        rest = Index.of(fusion.variables[group])
        for axis in axes[:0:-1]:
            fusion.values[axis], rest = rest % axis.extent, rest // axis.extent
        fusion.values[axes[0]] = rest
    return fusion


@lru_cache(maxsize=1024)
def working_type(statement: Statement) -> DType:
    """The type whose lane count a statement's vectors have."""
    if statement.reduction:
        return statement.reduction.dtype
    return common_type(*(node.dtype for node in walk(statement.value)))


class Plan:
    """A statement's nest with its loops' sizes on a target. `validate` checks and builds it."""

    def __init__(self, workload: Workload, number: int, nest: Nest, target: TargetSpec):
        self.workload, self.number, self.nest, self.target = workload, number, nest, target
        self.statement = statement = workload.statements[number]
        self.fusion = fuse(statement, frozenset(loop.axes for loop in nest.loops))
        self.lanes = target.lanes(working_type(statement))
        self.loops: list[SizedLoop] = []
        sizes = {axis: {axis.extent} for axis in self.fusion.variables.values()}
        numbers, groups = dict.fromkeys(sizes, 0), [loop.axes for loop in nest.loops]
        split = {group for group in groups if groups.count(group) > 1}
        taken: set[str] = set()
        for loop in nest.loops:
            axis, step = self.fusion.variables[loop.axes], loop.step
            tile, remainders = max(sizes[axis]), {size % step for size in sizes[axis]} - {0}
            sized = SizedLoop(
                name=f"{axis.name}{numbers[axis]}" if loop.axes in split else axis.name,
                axis=axis,
                step=step,
                tile=tile,
                count=-(-tile // step),
                kind=loop.kind,
                tail=loop.tail,
                reduces=loop.axes[0] >= len(statement.spatial),
                level=loop.level,
                ragged=bool(remainders),
                lanes=self.lanes if loop.kind == "vectorized" else 1,
            )
            while sized.name in taken:
                sized.name += "_"
            taken.add(sized.name)
            self.loops.append(sized)
            whole = {step} if tile >= step or loop.tail == "pad" else set()
            sizes[axis] = whole if loop.tail == "pad" else whole | remainders
            numbers[axis] += 1

    @property
    def intrinsic(self) -> Intrinsic | None:
        return self.target.intrinsics[self.nest.intrinsic.name] if self.nest.intrinsic else None

    @cached_property
    def call_depth(self) -> int:
        """The depth at which an intrinsic takes over, or else the number of loops."""
        groups = self.nest.intrinsic.axes if self.nest.intrinsic else ()
        return len(self.loops) - sum(1 for group in groups if group)

    @cached_property
    def body_depth(self) -> int:
        """The depth inside which nothing loops: all is unrolled, vectorised or in the intrinsic."""
        depth = self.call_depth
        while depth and self.loops[depth - 1].kind in ("unrolled", "vectorized"):
            depth -= 1
        return depth

    @cached_property
    def reduction_depth(self) -> int:
        """The depth just outside the first loop that splits a sum into several steps."""
        outer = self.loops[: self.call_depth]
        splitting = (n for n, p in enumerate(outer) if p.reduces and (p.count > 1 or p.lanes > 1))
        return next(splitting, self.call_depth)

    @property
    def takes_addend(self) -> bool:
        """Whether the intrinsic itself starts the sum from the addend."""
        binding = self.nest.intrinsic
        return binding is not None and len(self.statement.term_reads) in binding.operands

    @cached_property
    def overwrites(self) -> bool:
        """Whether one call of the intrinsic's `body` makes a whole result."""
        if not (self.intrinsic and self.intrinsic.body) or self.reduction_depth < self.call_depth:
            return False
        return self.nest.preload == self.takes_addend == bool(self.intrinsic.statement.addend)

    @property
    def starting_phase(self) -> str | None:
        """The code of the intrinsic that starts a sum for its `update`, if it has any that can."""
        phase = "preload" if self.takes_addend else None if self.nest.preload else "reset"
        intrinsic = self.intrinsic
        has_code = phase and intrinsic and intrinsic.update and getattr(intrinsic, phase)
        return phase if has_code else None

    @property
    def starts_by_flag(self) -> bool:
        """Whether the first update overwrites, so that nothing need start the sum."""
        flagged = self.intrinsic and self.intrinsic.has_accumulate_flag
        return bool(flagged) and not self.nest.preload

    def has_dma(self, scope: str) -> bool:
        return isinstance(self.target.scopes.get(scope), DmaScope)

    @cached_property
    def device_scopes(self) -> list[str]:
        stages = (*self.nest.writes, *(stage for read in self.nest.reads for stage in read.stages))
        return [stage.scope for stage in stages if is_device(stage.scope)]

    @cached_property
    def unrolled(self) -> int:
        """How many copies of the body unrolling makes."""
        return math.prod(loop.count for loop in self.loops if loop.kind == "unrolled")

    @cached_property
    def vector(self) -> SizedLoop | None:
        return next((loop for loop in self.loops if loop.kind == "vectorized"), None)

    @property
    def vector_axis(self) -> Var | None:
        return self.vector.axis if self.vector else None

    @cached_property
    def writes(self) -> tuple[Stage, ...]:
        """The nest's write stages, with those that its reduction needs and does not list."""
        stages, reduction = self.nest.writes, self.statement.reduction
        if not reduction:
            return stages
        first = stages[0].scope if stages else MEMORY
        is_raw = is_device(first) and first not in self.target.finishing_scopes
        if is_raw and self.epilogue(reduction) is not reduction:
            # A device copies its sums out as they are, so the epilogue needs them in memory.
            stages = (Stage(stages[0].depth, copy=Copy(self.lanes)), *stages)
        if self.vector and self.vector.reduces and not (stages and stages[-1].scope == REGISTER):
            spatial = [n + 1 for n, loop in enumerate(self.loops) if not loop.reduces]
            stages += (Stage(max([0, *spatial, *(stage.depth for stage in stages)]), REGISTER),)
        if stages and stages[0].depth <= self.reduction_depth:
            return stages
        inside = self.loops[self.reduction_depth :]
        is_plain = not (stages or self.intrinsic)
        if self.target.sums_in_registers and is_plain and all(p.reduces for p in inside):
            return (Stage(self.reduction_depth, REGISTER),)
        if self.sums_in_place:
            return stages
        return (Stage(self.reduction_depth, form="region"), *stages)

    @property
    def sums_in_place(self) -> bool:
        """Whether the output can hold partial sums: its type is theirs, and it is not needed."""
        reduction, output = self.statement.reduction, self.statement.output
        later = self.epilogue(reduction) if reduction else self.statement.value
        same_type = reduction is not None and reduction.dtype is output.dtype
        return same_type and all(read.tensor is not output for read in loads(later))

    def epilogue(self, total: Expr) -> Expr:
        """The statement's value, given what has been accumulated."""
        statement, addend = self.statement, self.statement.addend
        done = addend[0] if self.nest.preload and addend else statement.reduction
        return replace_node(statement.value, done, total) if done else total

    def inner(self, depth: int, access: Load) -> list[SizedLoop]:
        """The loops inside `depth` that move through `access`."""
        moved = moving_axes(self.statement, frozenset(self.fusion.variables), access)
        return [loop for loop in self.loops[depth:] if loop.axis in moved]

    def partial_lanes(self) -> int:
        """How many partial results a vectorised reduction keeps for each output."""
        if not (self.vector and self.vector.reduces):
            return 0
        strips = -(-self.vector.tile // self.lanes)
        return self.lanes * (strips if strips <= MAX_STRIPS else 1)

    def registers(self, depth: int) -> int:
        """Registers that an accumulator at `depth` takes."""
        inner = self.inner(depth, self.statement.write)
        count = math.prod(-(-loop.count // loop.lanes) for loop in inner)
        return count * max(1, self.partial_lanes() // self.lanes)


@lru_cache(maxsize=4096)
def moving_axes(statement: Statement, groups: _Groups, access: Load) -> frozenset[Var]:
    """The fused variables that `access` depends on."""
    variables, used = fuse(statement, groups).variables, access.variables
    return frozenset(v for g, v in variables.items() if any(statement.axes[n] in used for n in g))
