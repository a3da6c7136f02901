"""The backend for systolic arrays, which runs their commands on a cycle-counting simulator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from runners.backends import Backend, Roofs, Workplace
from runners.simulator.description import design_of, hardware_of, read_design
from search_space.errors import TunerError
from search_space.ir.workload import Workload
from search_space.plans.spec import TargetSpec
from search_space.records import Hardware, Setting
from search_space.schedule.schedule import Schedule
from search_space.targets.systolic import description as systolic
from search_space.targets.systolic.description import DESIGNS, DRIVER_HEADER, design_in

if TYPE_CHECKING:
    from runners.runtime.kernel import Kernel
    from runners.simulator.harness import Harness
    from runners.simulator.source import ArraySource
    from runners.sources.standalone import Standalone
    from search_space.target import Target


class SimulatorBackend(Backend):
    """Simulated systolic arrays. Each design, built in or from a file, is a target."""

    names = tuple(DESIGNS)
    is_simulated = True

    def local_hardware(self, name: str) -> Hardware:
        return hardware_of(read_design(name))

    def hardware_of(self, target: Target) -> Hardware:
        return hardware_of(design_in(target))

    def available_hardware(self) -> list[Hardware]:
        return [hardware_of(design) for design in DESIGNS.values()]

    def full_name(self, hardware: Hardware, name: str) -> str:
        return design_of(hardware).target_name

    def spec(self, setting: Setting) -> TargetSpec:
        return systolic.systolic_spec(design_of(setting.hardware))

    def target(self, setting: Setting) -> Target:
        from search_space.targets.systolic.target import systolic_target

        return systolic_target(design_of(setting.hardware))

    def label(self, name: str, threads: int, design: str | None) -> str:
        return f"{name} ({design})" if name == systolic.CUSTOM else name

    def design(self, hardware: Hardware) -> str:
        gemmini = hardware_of(systolic.Design()).features
        return ", ".join(key.partition(".")[2] for key in hardware.features if key not in gemmini)

    def cycles(
        self, hardware: Hardware, seconds: float, profile: Mapping[str, int] | None
    ) -> tuple[int, float | None]:
        design = design_of(hardware)
        cycles = round(seconds * design.host.cycles_per_second)
        peak = cycles * design.array.rows * design.array.columns
        return cycles, profile["multiply_adds"] / peak if profile else None

    def roofs(self, setting: Setting, workloads: Mapping[str, Workload]) -> Roofs:
        design = design_of(setting.hardware)
        clock, cells = design.host.clock_ghz, design.array.rows * design.array.columns
        limit = {"the array": 2 * cells * clock}, {"the DMA": design.dma.bytes_per_cycle * clock}
        return Roofs(*limit, "The roofs are the description's.")

    def toolchain(self, compiler: str) -> str:
        from runners.simulator.source import VERSION

        return f"simulator {VERSION}"

    def source(
        self, workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
    ) -> ArraySource:
        from runners.simulator.source import source_of

        return source_of(workload, schedule, target)

    def harness(self, workload: Workload, target: Target, place: Workplace) -> Harness:
        from runners.simulator.harness import Harness

        return Harness(workload, design_in(target), place.cores)

    def checked_kernel(self, workload: Workload, schedule: Schedule, target: Target) -> Kernel:
        from runners.runtime.host_kernel import HostKernel
        from runners.simulator.bench import Bench
        from runners.simulator.library import Library
        from runners.simulator.source import checked_identity
        from runners.toolchain import cache

        made, design = self.source(workload, schedule, target), design_in(target)
        if not cache.find(identity := checked_identity(workload, design, made)):
            if why := Bench(workload, design).full_check(made.program).reason:
                raise TunerError(f"The kernel for '{workload.name}' fails on the simulator: {why}")
            cache.keep(identity, b"passed")
        return HostKernel(workload, Library(made, design))

    def readable(self, workload: Workload, schedule: Schedule, target: Target) -> str:
        from runners.simulator.model.unrolling import unroll

        stream = unroll(self.source(workload, schedule, target).program, design_in(target))
        return "".join(f"{line}\n" for line in stream.lines())

    def listing(self, workload: Workload, schedule: Schedule, target: Target) -> str:
        """The C that issues the commands, since there can be millions of those."""
        return self.standalone(workload, schedule, target, "kernel").source

    def standalone(
        self, workload: Workload, schedule: Schedule, target: Target, name: str
    ) -> Standalone:
        from importlib.resources import files

        from runners.sources.standalone import standalone

        self.source(workload, schedule, target)  # Refuses what the array cannot run.
        design, own = design_in(target), standalone(workload, schedule, target, name)
        scratchpad, weights, accumulator = design.capacities
        facts = {
            "DESIGN": (digest := f"0x{hardware_of(design).name[-8:]}"),
            "ROWS": design.array.rows,
            "COLUMNS": design.array.columns,
            "WEIGHT_STATIONARY": int(design.holds_weights),
            "INPUT_TYPE": f'"{design.input}"',
            "SCRATCHPAD_BYTES": scratchpad,
            "WEIGHTS_BYTES": weights,
            "ACCUMULATOR_BYTES": accumulator,
        }
        defines = "\n".join(f"#define ARRAY_{fact} {value}" for fact, value in facts.items())
        driver = files(__package__).joinpath(DRIVER_HEADER).read_text().replace("$design", defines)
        error = f'#error "{DRIVER_HEADER} is for another array"'
        source = f"{own.source}\n#if ARRAY_DESIGN != {digest}\n{error}\n#endif\n"
        return replace(own, source=source, shared={DRIVER_HEADER: driver})


BACKEND = SimulatorBackend()
