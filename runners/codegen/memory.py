"""Where a program's buffers lie. Kernels allocate nothing: the caller passes the memory in."""

from dataclasses import dataclass, field

from search_space.ir.expr import MEMORY, Tensor
from search_space.lowering.ir import Allocate, Block, For, If, Program

ALIGNMENT = 64
PAGE = 4096
SLACK = 512
"""Bytes after each buffer: room to read the widest vector at its last element."""


@dataclass
class MemoryPlan:
    """Byte offsets into the prepared constants, the shared scratch, or a thread's own scratch.

    The threads' parts follow the shared one, on pages of their own so that prefetchers keep apart.
    """

    offsets: dict[Tensor, int] = field(default_factory=dict)
    prepared: int = 0
    shared: int = 0
    per_thread: int = 0

    def scratch(self, threads: int) -> int:
        return self.shared + threads * self.per_thread


def plan_memory(program: Program) -> MemoryPlan:
    """Gives each buffer an offset. Those that never live at the same time share their space."""
    plan = MemoryPlan()

    def place(buffer: Tensor, start: int) -> int:
        alignment = max(ALIGNMENT, program.alignments.get(buffer, 1))
        plan.offsets[buffer] = round_up(start, alignment)
        return plan.offsets[buffer] + buffer.nbytes + SLACK

    def visit(block: Block, used: int, threaded: bool) -> None:
        if threaded:
            plan.per_thread = max(plan.per_thread, round_up(used, PAGE))
        else:
            plan.shared = max(plan.shared, round_up(used, PAGE))
        for statement in block:
            match statement:
                case Allocate(buffer, body):
                    visit(body, place(buffer, used) if buffer.scope == MEMORY else used, threaded)
                case For(kind="parallel") if not threaded:
                    visit(statement.body, 0, True)
                case For():
                    visit(statement.body, used, threaded)
                case If():
                    visit(statement.then + statement.otherwise, used, threaded)

    for buffer in program.prepared:
        plan.prepared = place(buffer, plan.prepared)
    visit(program.prepare + program.run, 0, False)
    return plan


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple
