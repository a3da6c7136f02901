"""NVIDIA GPUs as a `Backend`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runners.cuda.compiler import Compiler
from runners.cuda.hardware import Card, cards
from runners.cuda.harness import Harness, checked_identity
from runners.cuda.source import CudaSource, source_of
from runners.cuda.source import standalone as standalone
from runners.host.children import temporary_folder
from runners.host.hardware import usable_cores
from runners.host.turns import machine_turn
from runners.toolchain import cache
from search_space.errors import InputError, TunerError
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Target

if TYPE_CHECKING:
    from runners.backends import Workplace
    from runners.runtime.kernel import Kernel

times_on_host = False


def toolchain(compiler: str) -> str:
    return compiler


def prepare(target: Target, place: Workplace) -> None:
    """Refuses a GPU that the child process, which runs the candidates, could not use."""
    from runners.cuda.device import shuts_out_children

    assert place.card
    if shuts_out_children(place.card.index):
        raise InputError(
            f"GPU {place.card.index} is in exclusive-process mode, and this process is using it, "
            "so candidates cannot run in a process of their own. Tune before anything here uses "
            "the GPU, or beforehand with `tuner tune`."
        )


def source(
    workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
) -> CudaSource:
    return source_of(workload, schedule, target)


def harness(workload: Workload, target: Target, place: Workplace) -> Harness:
    assert place.card
    return Harness(workload, place.cores, place.card)


def checked_kernel(workload: Workload, schedule: Schedule, target: Target) -> Kernel:
    made, first = source_of(workload, schedule, target), cards()[0]
    from runners.cuda.device import Device, current_index
    from runners.cuda.kernel import GpuKernel

    alike = {card.index: card for card in cards() if card.hardware == first.hardware}
    card = alike.get(current_index() or 0, first)
    return GpuKernel(workload, made, _checked_cubin(workload, made, card), Device(card.index))


def _checked_cubin(workload: Workload, made: CudaSource, card: Card) -> bytes:
    from runners.cuda.device import shuts_out_children

    if cubin := cache.find(checked_identity(workload, made, card)):
        return cubin
    with machine_turn(device=card.uuid):
        if shuts_out_children(card.index):
            return _checked_in_this_process(workload, made, card)
        with Harness(workload, usable_cores(), card) as bench:
            return bench.checked(made)


def _checked_in_this_process(workload: Workload, made: CudaSource, card: Card) -> bytes:
    """The full check with no sandbox, for a GPU that no other process can use."""
    from runners.cuda.bench import GpuBench
    from runners.cuda.device import Device

    with temporary_folder() as folder, Device(card.index).borrowed():
        path = folder / "kernel.cubin"
        reason = Compiler(card.hardware.family).build(made.code, path)
        if reason := reason or GpuBench(workload, card.index).full_check((path, made)).reason:
            raise TunerError(f"The kernel for '{workload.name}' fails here: {reason}")
        cache.keep(checked_identity(workload, made, card), cubin := path.read_bytes())
    return cubin


def readable(workload: Workload, schedule: Schedule, target: Target) -> str:
    files = standalone(workload, schedule, target, "kernel")
    return files.source.replace('#include "kernel.h"\n', files.header).partition("\n")[2]
