"""A schedule as a program of the array's commands."""

import hashlib
from dataclasses import dataclass

from runners.codegen.emitter import emit
from runners.codegen.memory import MemoryPlan
from runners.simulator.model.unrolling import require_commands
from runners.sources.c_source import Signature, signature_of
from search_space.errors import ScheduleError
from search_space.ir.workload import Workload
from search_space.lowering.ir import Program
from search_space.schedule.schedule import Schedule
from search_space.target import Target, lower
from search_space.targets.systolic.description import Design, design_in, product_name

VERSION = 1
"""Raise it when the models change. Cycles from different versions are not compared."""


@dataclass(frozen=True)
class ArraySource:
    """A program for the array. `digest` is that of the C which issues its commands."""

    program: Program
    memory: MemoryPlan
    signature: Signature
    digest: str


def source_of(workload: Workload, schedule: Schedule, target: Target) -> ArraySource:
    """A schedule's program. Raises `ScheduleError` unless the array can run all of it."""
    _require_legal_transposition(schedule, target)
    require_commands(program := lower(workload, schedule, target))
    emitted = emit(program, target.lowering, "portable", ("prepare", "run"), readable=False)
    digest = hashlib.sha256(emitted.code.encode()).hexdigest()[:32]
    return ArraySource(program, emitted.memory, signature_of(emitted, 1), digest)


def _require_legal_transposition(schedule: Schedule, target: Target) -> None:
    """Version 0.1 offered B transposed on output-stationary arrays, and may have stored that."""
    name = product_name("b")
    if name in Schedule.read_variant(schedule.variant) and not design_in(target).holds_weights:
        raise ScheduleError(
            "unknown intrinsic",
            f"The schedule uses '{name}', and an output-stationary array cannot transpose B alone. "
            "Tune the workload again.",
        )


def checked_identity(workload: Workload, design: Design, source: ArraySource) -> object:
    """The identity of a program that has passed the full check."""
    return workload.key, source.digest, design, VERSION
