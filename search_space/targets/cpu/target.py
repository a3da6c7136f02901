"""A processor as a `Target`."""

from collections.abc import Iterable, Sequence
from functools import cache

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Adapted, Choices, Mapping, Target, lower
from search_space.targets.cpu.description import InstructionSet, cpu_spec
from search_space.targets.cpu.lowering import CpuLowering
from search_space.templates.intrinsic_nests import largest_fit, simplest_schedule
from search_space.templates.rewriting import adapt


class CpuTarget(Target):
    """A processor with vector registers and caches. It is the kind that takes users' intrinsics."""

    lowering = CpuLowering

    def template(self, workload: Workload, choices: Choices) -> Schedule:
        # Loading a stored kernel needs no template.
        from search_space.targets.cpu.template.tiled import tiled_cpu

        return tiled_cpu(workload, self, choices)

    def candidates(self, mappings: Sequence[Mapping]) -> Iterable[Mapping]:
        return map(largest_fit, mappings)

    def try_lowering(self, mapping: Mapping) -> None:
        lower(mapping.workload, simplest_schedule(mapping), self)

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
    return CpuTarget(**vars(cpu_spec(isa, threads, caches, extensions)))
