"""The backend for processors, which runs generated C on this machine's own cores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from runners.backends import DEFAULT_TARGET, Backend, Roofs, Workplace, all_backends
from runners.host.hardware import detect, runnable
from search_space.errors import InputError, suggest
from search_space.ir.workload import Workload
from search_space.plans.spec import TargetSpec
from search_space.records import Hardware, Setting
from search_space.schedule.schedule import Schedule
from search_space.targets.cpu.description import INSTRUCTION_SETS, InstructionSet, cpu_spec

if TYPE_CHECKING:
    from runners.cpu.harness import Harness
    from runners.runtime.kernel import Kernel
    from runners.sources.c_source import CSource
    from runners.sources.standalone import Standalone
    from search_space.target import Target


class CpuBackend(Backend):
    """Processors. Each instruction set is a target."""

    names = (DEFAULT_TARGET, *INSTRUCTION_SETS)
    times_on_host = takes_user_intrinsics = True

    def local_hardware(self, name: str) -> Hardware:
        self.full_name(detect(), name)
        return detect()

    def available_hardware(self) -> list[Hardware]:
        return [detect()]

    def full_name(self, hardware: Hardware, name: str) -> str:
        if name not in self.names:
            known = [each for backend in all_backends() for each in backend.names]
            raise InputError(f"There is no target '{name}'. {suggest(name, known)}")
        return self.runnable_names(hardware)[0] if name == DEFAULT_TARGET else name

    def runnable_names(self, hardware: Hardware) -> list[str]:
        return [isa.target_name for isa in runnable(hardware)]

    def is_known(self, setting: Setting) -> bool:
        return setting.target in INSTRUCTION_SETS

    def require_runnable(self, setting: Setting, hardware: Hardware | None = None) -> None:
        hardware, isa = hardware or detect(), INSTRUCTION_SETS[setting.target]
        if isa not in runnable(hardware):
            names = ", ".join(self.runnable_names(hardware))
            raise InputError(f"This processor cannot run {setting.target}. It runs {names}.")
        needed = isa.extensions.intersection(setting.hardware.features)
        if missing := ", ".join(sorted(needed.difference(hardware.features))):
            raise InputError(f"This processor lacks {missing}, unlike that hardware.")

    def spec(self, setting: Setting) -> TargetSpec:
        return cpu_spec(*_arguments(setting))

    def target(self, setting: Setting) -> Target:
        from search_space.targets.cpu.target import cpu_target

        return cpu_target(*_arguments(setting))

    def label(self, name: str, threads: int, design: str | None) -> str:
        if not name.startswith(DEFAULT_TARGET):  # A later release's kind.
            return name
        return f"{name} with {threads} {'threads' if threads > 1 else 'thread'}"

    def roofs(self, setting: Setting, workloads: Mapping[str, Workload]) -> Roofs | None:
        from runners.cpu.limits import measure_roofs

        if setting.hardware != detect():
            return None
        self.require_runnable(setting)
        return measure_roofs(self.target(setting), workloads)

    def prepare(self, target: Target, place: Workplace) -> dict[str, str]:
        from runners.cpu.runtime import runtime_image
        from runners.cpu.verification import faulty_intrinsics

        place.plugin_files.unpack()
        runtime_image()
        return faulty_intrinsics(target, place.plugin_files)

    def source(
        self, workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
    ) -> CSource:
        from runners.sources.c_source import loadable_source
        from search_space.targets.cpu.template.staging import too_much_scratch

        made, limit = loadable_source(workload, schedule, target), target.scratch_limit(workload)
        if limit_scratch and made.signature.scratch_bytes > limit:
            raise too_much_scratch(made.signature.scratch_bytes, limit)
        return made

    def harness(self, workload: Workload, target: Target, place: Workplace) -> Harness:
        from runners.cpu.harness import Harness

        calls_users_code = not all(intrinsic.built_in for intrinsic in target.intrinsics.values())
        thread_counts = place.plugin_files.thread_counts if calls_users_code else None
        return Harness(workload, place.cores, place.plugin_files.relocated, thread_counts)

    def checked_kernel(self, workload: Workload, schedule: Schedule, target: Target) -> Kernel:
        from runners.cpu.library import Library
        from runners.runtime.host_kernel import HostKernel
        from runners.sources.c_source import loadable_source, own_intrinsics
        from runners.toolchain import cache
        from runners.toolchain.compiler import installed_compiler
        from runners.toolchain.linking import note_loading

        made = loadable_source(workload, schedule, target)
        note_loading(own_intrinsics(schedule, target))
        if image := cache.find(cache.checked_identity(workload, made.digest), installed_compiler()):
            return HostKernel(workload, Library(image, made.signature))
        from runners.cpu.harness import Harness
        from runners.host.thread_counts import callers_thread_counts
        from runners.host.turns import machine_turn
        from runners.measuring.harness import check_size

        check_size(workload)
        thread_counts = None if made.generated_only else callers_thread_counts()
        with machine_turn(), Harness(workload, thread_counts=thread_counts) as bench:
            return HostKernel(workload, Library(bench.checked(made), made.signature))

    def readable(self, workload: Workload, schedule: Schedule, target: Target) -> str:
        from runners.sources.c_source import readable_source

        return readable_source(workload, schedule, target)

    def standalone(
        self, workload: Workload, schedule: Schedule, target: Target, name: str
    ) -> Standalone:
        from runners.sources.standalone import standalone

        return standalone(workload, schedule, target, name)


def _arguments(
    setting: Setting,
) -> tuple[InstructionSet, int, tuple[int, int, int], frozenset[str]]:
    """The arguments of `cpu_spec`. A set that the hardware lacks gets all its extensions."""
    isa, hardware = INSTRUCTION_SETS[setting.target], setting.hardware
    present = hardware.features if isa in runnable(hardware) else isa.extensions
    return isa, setting.threads, hardware.caches, isa.extensions.intersection(present)


BACKEND = CpuBackend()
