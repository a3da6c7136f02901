"""A target, which is a machine's description with its kind's rules, template and lowering."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from search_space.errors import InputError
from search_space.ir.workload import Workload
from search_space.lowering.ir import Program
from search_space.lowering.program import Lowering
from search_space.plans.plan import Plan
from search_space.plans.spec import TargetSpec
from search_space.plans.validation import checked_plans
from search_space.records import Params
from search_space.schedule.banks import BankConflicts
from search_space.schedule.schedule import Copy, Schedule


class Choices(Protocol):
    """The part of an Optuna trial that templates use. A name keeps its options within a job."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...

    def suggest_int(self, name: str, low: int, high: int, *, step: int = 1) -> int: ...


class Target(TargetSpec, ABC):
    """What differs between kinds of target. Each kind overrides the defaults that do not suit it."""

    lowering: ClassVar[type[Lowering]] = Lowering
    baseline: ClassVar[Params | None] = None
    """The template's choices for a schedule that a search must never lose to."""

    @abstractmethod
    def template(self, workload: Workload, choices: Choices) -> Schedule:
        """The schedule that these choices make, from the space that a search tries by default."""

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
