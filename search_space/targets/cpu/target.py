"""A processor as a `Target`."""

from collections.abc import Iterable, Sequence
from functools import cache

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.scope import Scope
from search_space.ir.expr import MEMORY, REGISTER
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Adapted, Choices, Mapping, Target, lower
from search_space.targets.cpu.description import InstructionSet, built_in_intrinsics
from search_space.targets.cpu.lowering import CpuLowering
from search_space.targets.cpu.template.tiled import tiled_cpu
from search_space.templates.intrinsic_nests import largest_fit, simplest_schedule
from search_space.templates.rewriting import adapt


class CpuTarget(Target):
    """A processor with vector registers and caches. It is the kind that takes users' intrinsics."""

    lowering = CpuLowering

    def template(self, workload: Workload, choices: Choices) -> Schedule:
        return tiled_cpu(workload, self, choices)

    def candidates(self, mappings: Sequence[Mapping]) -> Iterable[Mapping]:
        return map(largest_fit, mappings)

    def try_lowering(self, mapping: Mapping) -> None:
        lower(mapping.workload, simplest_schedule(mapping, mapping.staged), self)

    def adapt(self, workload: Workload, number: int, intrinsic: Intrinsic) -> Adapted:
        return adapt(workload, number, intrinsic)


@cache
def cpu_target(
    isa: InstructionSet,
    threads: int,
    caches: tuple[int, int, int],
    extensions: frozenset[str] = frozenset(),
) -> Target:
    """The target for an instruction set, with those of its `extensions` that the processor has."""
    scopes = [Scope(MEMORY), Scope(REGISTER, isa.registers * isa.vector_bytes)]
    return CpuTarget(
        name=isa.target_name,
        threads=threads,
        vector_bytes=isa.vector_bytes,
        vector_operations_per_cycle=2,
        caches=caches,
        scopes={scope.name: scope for scope in scopes},
        intrinsics={each.name: each for each in built_in_intrinsics(isa, extensions)},
    )
