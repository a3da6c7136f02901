"""This machine's GPUs, and the hardware that their results are stored under."""

import ctypes
import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from runners.backends import Card as Card
from runners.cuda import compiler
from search_space.errors import InputError, missing_extra, suggest
from search_space.records import NVIDIA, Hardware
from search_space.targets.cuda.description import DEFAULT_GPUS, Gpu

LEAST_ARCHITECTURE = 80
_NOMINAL = "nominal"


@cache
def cards() -> tuple[Card, ...]:
    """The GPUs that can be used. Raises `InputError`, with the cause, if there is none."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise InputError("Found no GPU: this machine has no NVIDIA driver.") from None
    _check_software()
    from runners.cuda.device import describe_all

    try:
        described = describe_all()
    except Exception as error:  # cuda-core's own kinds are private.
        raise InputError(f"Found no GPU: {error}") from None
    found = tuple(
        Card(index, uuid, hardware_of(gpu, model), memory, compiler.version())
        for index, (uuid, model, gpu, memory) in enumerate(described)
        if gpu.architecture >= LEAST_ARCHITECTURE
    )
    if not found:
        raise InputError(f"Found no GPU of sm_{LEAST_ARCHITECTURE} or later.")
    return found


def _check_software() -> None:
    """Raises `InputError` unless cuda-core and NVRTC load, and the driver can run their code."""
    if not (find_spec("cuda") and find_spec("cuda.core")):
        raise missing_extra("A GPU", "cuda")
    try:
        from runners.cuda.device import driver_version

        needed, _ = compiler.release()
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(f"cuda-core is installed, but cannot be used: {error}") from None
    advice = f"Kernels need one for CUDA {needed} or later: update the driver."
    try:
        major, minor = driver_version()
    except Exception as error:  # A driver that is old enough lacks what the bindings call first.
        raise InputError(f"The NVIDIA driver cannot be used ({error}). {advice}") from None
    if major < needed:
        raise InputError(f"The NVIDIA driver is for CUDA {major}.{minor}. {advice}")


def hardware_of(gpu: Gpu, model: str = _NOMINAL) -> Hardware:
    model = "-".join(re.findall(r"[a-z0-9]+", model.lower().removeprefix("nvidia")))
    features = (f"multiprocessors={gpu.multiprocessors}",)
    caches = gpu.shared_bytes, gpu.l2_bytes, 0
    return Hardware(NVIDIA, f"sm_{gpu.architecture}", model, features, caches)


def gpu_of(hardware: Hardware, target: str = "cuda") -> Gpu:
    """The hardware as a target sees it. An older architecture brings its own limits."""
    count = int(hardware.features[0].partition("=")[2])
    own = Gpu(int(hardware.family.removeprefix("sm_")), count, *hardware.caches[:2])
    if target in ("cuda", own.target_name):
        return own
    default = default_gpu(target)
    return replace(
        own,
        architecture=default.architecture,
        shared_bytes=min(own.shared_bytes, default.shared_bytes),
    )


def default_gpu(target: str) -> Gpu:
    """The GPU that stands for an architecture where none is at hand."""
    if target not in DEFAULT_GPUS:
        raise InputError(
            f"There is no target '{target}'. {suggest(target, ['cuda', *DEFAULT_GPUS])}"
        )
    return DEFAULT_GPUS[target]
