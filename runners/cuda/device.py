"""All that is asked of a GPU, through cuda-core. Addresses and streams are plain numbers."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from cuda import core
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView

from runners.cuda.codegen.emitter import Launch
from runners.cuda.faults import outage
from runners.host.arrays import Array, numpy_type
from search_space.errors import TunerError
from search_space.ir.expr import Tensor
from search_space.targets.cuda.description import Gpu

LEGACY_STREAM = 1
"""CUDA's default stream, by the number that DLPack gives it too."""
UNORDERED = -1
"""The stream number by which a DLPack consumer asks for no synchronisation."""
_MOST_CAPTURED = 100

Stream = Any
Launcher = Callable[[Stream, Sequence[int]], None]


def describe_all() -> list[tuple[str, str, Gpu, int]]:
    """Each GPU's UUID, model, shape and bytes of memory. It makes no context."""
    found = []
    for device in core.Device.get_all_devices():
        (major, minor), has = device.compute_capability, device.properties
        shape = has.multiprocessor_count, has.max_shared_memory_per_block_optin, has.l2_cache_size
        [memory] = _checked(driver.cuDeviceTotalMem(device.device_id))
        found.append((device.uuid, device.name, Gpu(10 * major + minor, *shape), memory))
    return found


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    [version] = _checked(driver.cuDriverGetVersion())
    return version // 1000, version % 1000 // 10


def shuts_out_children(index: int) -> bool:
    """Whether this process has a context on a GPU that admits only one process. It makes none."""
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
    [mode] = _checked(driver.cuDeviceGetAttribute(attribute, index))
    if mode != driver.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS:
        return False
    _, is_active = _checked(driver.cuDevicePrimaryCtxGetState(index))
    return bool(is_active) or current_index() == index


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0] != driver.CUresult.CUDA_SUCCESS:
        raise TunerError(f"The GPU reported {returned[0].name}.")
    return returned[1:]


def current_index() -> int | None:
    """The index of the GPU that this thread is using, if it is using one."""
    status, index = driver.cuCtxGetDevice()
    return int(index) if status == driver.CUresult.CUDA_SUCCESS else None


class Device:
    """One GPU, by its index: its memory, streams, launches and timers."""

    def __init__(self, index: int):
        self.index, self._of_thread = index, threading.local()

    def current(self) -> Any:
        """The cuda-core device, made current for this thread."""
        if not (known := getattr(self._of_thread, "known", None)):
            device = core.Device(self.index)
            try:
                device.set_current()
            except MemoryError:
                raise
            except Exception as error:  # cuda-core's own kinds are private.
                raise outage(str(error)) from None
            known = self._of_thread.known = device, int(device.context.handle)
        elif int(_checked(driver.cuCtxGetCurrent())[0]) != known[1]:
            known[0].set_current()
        return known[0]

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Makes this GPU current for a block, and then restores the caller's."""
        [before] = _checked(driver.cuCtxGetCurrent())
        try:
            self.current()
            yield
        finally:
            if int(before):
                _checked(driver.cuCtxSetCurrent(before))

    def stream(self, handle: int) -> Stream:
        return core.Stream.from_handle(handle)

    def allocate(self, size: int, stream: Stream) -> Any:
        """A buffer that is freed in the stream's order, so it must not outlive the stream."""
        return self.current().allocate(max(size, 1), stream=stream)

    def allocate_lasting(self, size: int, stream: Stream) -> Any:
        """A buffer that may outlive the stream, and be used on others.

        Those streams may be gone by the time that it is freed, so that waits for the whole GPU.
        """
        buffer = self.allocate(size, stream)
        buffer.set_deallocation_stream(self.stream(LEGACY_STREAM))
        # A weak reference's callback runs before its object is torn down.
        weakref.finalize(buffer, self._wait_until_idle).atexit = False
        return buffer

    def _wait_until_idle(self) -> None:
        with self.borrowed():
            self.current().sync()

    def upload(self, address: int, array: Array, stream: Stream) -> None:
        _checked(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream.handle))
        stream.sync()

    def download(self, array: Array, address: int, stream: Stream) -> None:
        _checked(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream.handle))
        stream.sync()

    def copy(self, to: int, address: int, size: int, stream: Stream) -> None:
        _checked(driver.cuMemcpyDtoDAsync(to, address, size, stream.handle))

    def view(self, tensor: object, stream: int) -> Any:
        """A view of a DLPack tensor, whose producer's work is ordered before the stream's."""
        return StridedMemoryView.from_dlpack(tensor, stream)

    def load(self, cubin: bytes, *phases: Sequence[Launch]) -> list[Launcher]:
        """For each phase, a function that queues its kernels on a stream, given the addresses."""
        module = core.ObjectCode.from_cubin(cubin)
        most_shared = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

        def launcher(launches: Sequence[Launch]) -> Launcher:
            ready = []
            for each in launches:
                kernel, size = module.get_kernel(each.kernel), each.shared_bytes
                _checked(driver.cuKernelSetAttribute(most_shared, size, kernel.handle, self.index))
                configuration = core.LaunchConfig(each.blocks, block=each.threads, shmem_size=size)
                ready.append((configuration, kernel))

            def launch(stream: Stream, addresses: Sequence[int], _: object = module) -> None:
                for configuration, kernel in ready:
                    core.launch(stream, configuration, kernel, *addresses)

            return launch

        return list(map(launcher, phases))

    def timer(self, work: Callable[[Stream], None], stream: Stream) -> Callable[[int], float]:
        """A function that gives the mean seconds of up to so many calls, run as a CUDA graph."""

        @cache
        def graph(calls: int) -> Any:
            builder = self.current().create_graph_builder().begin_building()
            for _ in range(calls):
                work(builder)
            made = builder.end_building().complete()
            made.upload(stream)
            return made, builder

        def seconds(calls: int) -> float:
            calls = 1 << (min(calls, _MOST_CAPTURED).bit_length() - 1)
            timed, (made, _) = core.EventOptions(timing_enabled=True), graph(calls)
            # The GPU is kept busy, so that the host's time for the next launch is not counted.
            graph(max(1, calls // 4))[0].launch(stream)
            start = stream.record(options=timed)
            made.launch(stream)
            end = stream.record(options=timed)
            end.sync()
            return float(end - start) / 1e3 / calls

        return seconds


class GpuTensor:
    """A result on the GPU, exported by DLPack. Its consumer waits for the event `written`."""

    def __init__(self, device: Device, buffer: Any, tensor: Tensor):
        self.shape, self.dtype = tensor.shape, numpy_type(tensor.dtype)
        self.address, self.written = int(buffer.handle), None
        self._view = StridedMemoryView.from_buffer(buffer, self.shape, dtype=self.dtype)
        self._device = device

    def __dlpack_device__(self) -> Any:
        return self._view.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if self.written and stream != UNORDERED:
            with self._device.borrowed():
                self._device.stream(stream or LEGACY_STREAM).wait(self.written)
        return self._view.__dlpack__(stream=stream, **options)
