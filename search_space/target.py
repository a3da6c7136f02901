"""`Target`, a machine with its kind's rules, template and lowering; and what its methods take."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from search_space.errors import InputError, ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Load
from search_space.ir.workload import Statement, Workload
from search_space.lowering.ir import Program
from search_space.lowering.program import Lowering
from search_space.plans.plan import Plan
from search_space.plans.spec import TargetSpec
from search_space.plans.validation import checked_plans
from search_space.records import Params
from search_space.schedule.banks import BankConflicts
from search_space.schedule.schedule import OUTPUT, Binding, Copy, Rewrite, Schedule


class Choices(Protocol):
    """The part of an Optuna trial that templates use. A name keeps its options within a job."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1) -> int: ...


@dataclass(frozen=True)
class Adaptation:
    """Rewrites that suit a statement to an intrinsic. It is then `number` of `workload`."""

    rewrites: tuple[Rewrite, ...]
    workload: Workload
    number: int


Adapted = Adaptation | ScheduleError


@dataclass(frozen=True)
class Mapping:
    """One way to run statement `number` through an intrinsic.

    `sizes` are the extents of the pattern's axes in a call. The statement's operands in `staged`
    fit only through a copy in memory. Methods take an axis or an operand by its position in the
    pattern.
    """

    workload: Workload
    number: int
    target: "Target"
    binding: Binding
    sizes: tuple[int, ...]
    staged: frozenset[int] = frozenset()

    @property
    def statement(self) -> Statement:
        return self.workload.statements[self.number]

    @property
    def intrinsic(self) -> Intrinsic:
        return self.target.intrinsics[self.binding.name]

    @property
    def free_axes(self) -> list[int]:
        """The statement's axes that are longer than 1, and that the intrinsic does not take."""
        taken = sum(self.binding.axes, ())
        return [n for n, a in enumerate(self.statement.axes) if n not in taken and a.extent > 1]

    def extent(self, axis: int) -> int:
        return math.prod(self.statement.axes[n].extent for n in self.binding.axes[axis])

    def tiles(self, axis: int) -> int:
        """How many calls it takes to cover an axis."""
        return -(-self.extent(axis) // self.sizes[axis])

    def access(self, operand: int) -> Load:
        if operand == OUTPUT:
            return self.statement.write
        return self.statement.operands[self.binding.operands[operand]]

    def is_constant(self, operand: int) -> bool:
        return self.access(operand).tensor in self.workload.constants

    def scope(self, operand: int) -> str:
        return self.intrinsic.needs(self.intrinsic.accesses[operand].tensor).scope_name


class Target(TargetSpec, ABC):
    """A machine to tune for. Each kind is a subclass, which overrides what does not suit it."""

    lowering: ClassVar[type[Lowering]] = Lowering
    baseline: ClassVar[Params | None] = None
    """The template's choices for a schedule that a search must never lose to."""

    @abstractmethod
    def template(self, workload: Workload, choices: Choices) -> Schedule:
        """The schedule that these choices make, from the space that a search tries by default."""

    @abstractmethod
    def adapt(self, workload: Workload, number: int, intrinsic: Intrinsic) -> Adapted:
        """The rewrites that a statement needs to use an intrinsic, or why none would do."""

    def candidates(self, mappings: Sequence[Mapping]) -> Iterable[Mapping]:
        """Those of a statement's mappings that are worth trying, in order and with their sizes."""
        return mappings

    def try_lowering(self, mapping: Mapping) -> None:
        """Lowers the simplest nest around a mapping, if that can fail. Raises `ScheduleError`."""

    def can_copy(self, mapping: Mapping, operand: int) -> bool:
        """Whether one of the statement's operands may be copied in memory to fit the intrinsic."""
        return True

    def check(self, plan: Plan) -> None:
        """Raises `ScheduleError` if a plan breaks a rule of this kind's own."""

    def default_copy(self, plan: Plan, scope: str) -> Copy:
        """The quickest way to fill a stage in that scope."""
        return Copy(plan.lanes)

    def bank_conflicts(self, plan: Plan) -> dict[str, BankConflicts]:
        """The conflicts of each factor that passes through a banked memory, by its name."""
        raise InputError("Bank conflicts are those of a draft for a GPU, once it is tensorized.")


def validate(workload: Workload, schedule: Schedule, target: Target) -> list[Plan]:
    """A plan for each statement of the rewritten workload. Raises `ScheduleError`."""
    plans = checked_plans(workload, schedule, target)
    for plan in plans:
        target.check(plan)
    return plans


def lower(
    workload: Workload, schedule: Schedule, target: Target, *, expand: bool = True
) -> Program:
    """The loop IR. Without `expand`, loops stay whole: right for reading, not for C."""
    return target.lowering(validate(workload, schedule, target), expand=expand).program()
