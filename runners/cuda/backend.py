"""The backend for NVIDIA GPUs, which builds CUDA C++ with NVRTC."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from runners.backends import DEFAULT_TARGET, Backend, Card, Workplace
from runners.cuda.compiler import Compiler
from runners.cuda.hardware import LEAST_ARCHITECTURE, cards, default_gpu, gpu_of, hardware_of
from runners.host.hardware import usable_cores
from search_space.errors import InputError, TunerError
from search_space.ir.workload import Workload
from search_space.plans.spec import TargetSpec
from search_space.records import NVIDIA, Hardware, Setting
from search_space.schedule.schedule import Schedule
from search_space.targets.cuda.description import cuda_spec

if TYPE_CHECKING:
    from runners.cuda.codegen.source import CudaSource
    from runners.cuda.harness import Harness
    from runners.runtime.kernel import Kernel
    from runners.sources.standalone import Standalone
    from search_space.target import Target


class CudaBackend(Backend):
    """NVIDIA GPUs. Each architecture is a target, and plain `cuda` is the GPU's own."""

    names = ("cuda",)
    needs_gpu = True
    hardware_prefix = f"{NVIDIA}-"

    def local_hardware(self, name: str) -> Hardware:
        """The first GPU's. Where there is none, an architecture stands for its default GPU."""
        try:
            return cards()[0].hardware
        except InputError as error:
            if name != "cuda":
                return hardware_of(default_gpu(name))
            hint = "Without one, give --hardware, or an architecture such as cuda:sm_90."
            raise InputError(f"{error} {hint}") from None

    def check_name(self, name: str) -> None:
        found = re.fullmatch(r"cuda:sm_(\d{2,3})", name)
        if name != "cuda" and not (found and int(found[1]) >= LEAST_ARCHITECTURE):
            default_gpu(name)

    def cards(self) -> tuple[Card, ...]:
        return cards()

    def available_hardware(self) -> list[Hardware]:
        try:
            return [card.hardware for card in cards()]
        except InputError:
            return []

    def full_name(self, hardware: Hardware, name: str) -> str:
        return gpu_of(hardware, "cuda" if name == DEFAULT_TARGET else name).target_name

    def stand_in(self, name: str) -> str:
        return "cuda:sm_80" if name == "cuda" else name

    def require_runnable(self, setting: Setting, hardware: Hardware | None = None) -> None:
        own = gpu_of(hardware or cards()[0].hardware)
        wanted = gpu_of(setting.hardware, setting.target)
        if wanted.architecture > own.architecture or wanted.shared_bytes > own.shared_bytes:
            raise InputError(f"This GPU cannot run {setting.target}. It runs {own.target_name}.")

    def spec(self, setting: Setting) -> TargetSpec:
        return cuda_spec(gpu_of(setting.hardware, setting.target))

    def target(self, setting: Setting) -> Target:
        from search_space.targets.cuda.target import cuda_target

        return cuda_target(gpu_of(setting.hardware, setting.target))

    def prepare(self, target: Target, place: Workplace) -> dict[str, str]:
        """Refuses a GPU that the child process, which runs the candidates, could not use."""
        from runners.cuda.device import shuts_out_children

        assert place.card
        if shuts_out_children(index := place.card.index):
            raise InputError(
                f"GPU {index} is in exclusive-process mode, and this process is using it, so "
                "candidates cannot run in a process of their own. Tune before anything here uses "
                "the GPU, or beforehand with `tuner tune`."
            )
        return {}

    def source(
        self, workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
    ) -> CudaSource:
        from runners.cuda.codegen.source import source_of

        return source_of(workload, schedule, target)

    def harness(self, workload: Workload, target: Target, place: Workplace) -> Harness:
        from runners.cuda.harness import Harness

        assert place.card
        return Harness(workload, place.cores, place.card)

    def checked_kernel(self, workload: Workload, schedule: Schedule, target: Target) -> Kernel:
        made, first = self.source(workload, schedule, target), cards()[0]
        from runners.cuda.device import Device, current_index
        from runners.cuda.kernel import GpuKernel

        alike = {card.index: card for card in cards() if card.hardware == first.hardware}
        card = alike.get(current_index() or 0, first)
        return GpuKernel(workload, made, _checked_cubin(workload, made, card), Device(card.index))

    def readable(self, workload: Workload, schedule: Schedule, target: Target) -> str:
        files = self.standalone(workload, schedule, target, "kernel")
        return files.source.replace('#include "kernel.h"\n', files.header).partition("\n")[2]

    def standalone(
        self, workload: Workload, schedule: Schedule, target: Target, name: str
    ) -> Standalone:
        from runners.cuda.codegen.source import standalone

        return standalone(workload, schedule, target, name)


def _checked_cubin(workload: Workload, made: CudaSource, card: Card) -> bytes:
    """The built kernel, from the cache or else after the full check."""
    from runners.cuda.device import Device, shuts_out_children
    from runners.cuda.harness import Harness, checked_identity
    from runners.host.children import temporary_folder
    from runners.host.turns import machine_turn
    from runners.toolchain import cache

    if cubin := cache.find(identity := checked_identity(workload, made, card)):
        return cubin
    with machine_turn(device=card.uuid):
        if not shuts_out_children(card.index):
            with Harness(workload, usable_cores(), card) as bench:
                return bench.checked(made)
        from runners.cuda.bench import GpuBench

        # No other process can use this GPU, so the check runs here, without a sandbox.
        with temporary_folder() as folder, Device(card.index).borrowed():
            path = folder / "kernel.cubin"
            reason = Compiler(card.hardware.family).build(made.code, path)
            if reason := reason or GpuBench(workload, card.index).full_check((path, made)).reason:
                raise TunerError(f"The kernel for '{workload.name}' fails here: {reason}")
            cache.keep(identity, cubin := path.read_bytes())
    return cubin


BACKEND = CudaBackend()
