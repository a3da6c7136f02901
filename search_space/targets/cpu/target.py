"""A processor as a `Target`."""

from functools import cache

from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Choices, Target
from search_space.targets.cpu.description import InstructionSet, cpu_spec
from search_space.targets.cpu.lowering import CpuLowering
from search_space.targets.cpu.template.tiled import tiled_cpu


class CpuTarget(Target):
    lowering = CpuLowering

    def template(self, workload: Workload, choices: Choices) -> Schedule:
        return tiled_cpu(workload, self, choices)


@cache
def cpu_target(
    isa: InstructionSet,
    threads: int,
    caches: tuple[int, int, int],
    extensions: frozenset[str] = frozenset(),
) -> Target:
    """The target for an instruction set, with those of its `extensions` that the processor has."""
    return CpuTarget(**vars(cpu_spec(isa, threads, caches, extensions)))
