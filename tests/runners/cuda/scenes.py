"""What needs a GPU in its own process. `python scenes.py NAME` plays one."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

import tuner
from runners.cuda.codegen.source import source_of
from runners.cuda.device import LEGACY_STREAM, Device, GpuTensor, current_index
from runners.cuda.hardware import cards
from runners.cuda.harness import Harness
from runners.host.arrays import numpy_type
from search_space.errors import Outage
from search_space.records import Status
from tests.runners.cuda.support import SM_80, default, sampled
from tests.runners.cuda.test_emulated import MORE_PRODUCTS, PRODUCTS
from tests.support import workload

LAYER = workload("matmul m=24 n=40 k=256 dtype=i8 const bias")


def _layer():
    """It has prepared constants, scratch memory and two kernels."""
    schedule = sampled(LAYER, target=SM_80, through="mma_i8", **{"mma_i8.parts": 2})
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-99, 99, t.shape, f"i{t.dtype.size}") for t in LAYER.inputs)
    kernel = tuner.build(tuner.draft(LAYER, schedule, target="cuda"))
    return kernel, (a, b, bias), a.astype(np.int32) @ b + bias


def arrays_in_main_memory_are_copied():
    kernel, (a, b, bias), wanted = _layer()
    np.testing.assert_array_equal(kernel(np.asfortranarray(a), b, bias), wanted)
    bound, out = kernel.bind(B=b).bind(bias=bias), np.zeros((24, 80), np.int32)
    b[...] = 0
    bound(a, out=out[:, ::2])
    np.testing.assert_array_equal(out[:, ::2], wanted)
    with ThreadPoolExecutor(1) as another_thread:
        np.testing.assert_array_equal(another_thread.submit(bound, a).result(), wanted)


def _on_the_gpu():
    """A device, a stream, and ways to move arrays on that."""
    device = Device(0)
    stream = device.current().create_stream()

    def placed(tensor, array):
        buffer = device.allocate(tensor.nbytes, stream)
        device.upload(int(buffer.handle), array, stream)
        return GpuTensor(device, buffer, tensor)

    def fetched(tensor, on=stream):
        view = device.view(tensor, int(on.handle))
        device.download(array := np.empty(view.shape, view.dtype), view.ptr, on)
        return array

    return device, stream, placed, fetched


def results_and_constants_are_safe_across_streams():
    (kernel, (a, b, bias), wanted), (device, stream, placed, fetched) = _layer(), _on_the_gpu()
    a, other = placed(LAYER.inputs[0], a), device.current().create_stream()
    bound = kernel.bind(B=b, bias=bias)
    np.testing.assert_array_equal(fetched(bound(a, stream=stream), other), wanted)
    result = bound(a, stream=stream)
    del bound
    device.stream(LEGACY_STREAM).sync()
    np.testing.assert_array_equal(fetched(result), wanted)
    if len(cards()) > 1:
        a = fetched(a)
        Device(1).current()
        np.testing.assert_array_equal(kernel(a, b, bias), wanted)
        assert current_index() == 1


def _foreign_stream():
    """The handle of a stream that cuda-core did not make, and so cannot keep alive."""
    _, stream = driver.cuStreamCreateWithPriority(driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0)
    return int(stream)


def a_buffer_is_freed_on_a_destroyed_stream():
    device = Device(0)
    device.current()
    buffer = device.allocate(8, device.stream(handle := _foreign_stream()))
    driver.cuStreamDestroy(handle)
    buffer.close()


def memory_outlives_the_stream_that_it_was_made_on():
    (kernel, arrays, wanted), (device, _, placed, fetched) = _layer(), _on_the_gpu()
    a, b, bias = map(placed, LAYER.inputs, arrays)
    handle = _foreign_stream()

    # CuPy is known by its arrays' module, and gives its current stream as a bare handle.
    cupy_array = type("ndarray", (GpuTensor,), {"__module__": "cupy"})
    current = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=handle))
    sys.modules["cupy"] = SimpleNamespace(cuda=current)
    a.__class__ = b.__class__ = cupy_array

    results = [kernel(a, b, bias), kernel(a, b, bias, stream=handle)]
    taken = device.view(kernel(a, b, bias, stream=handle), LEGACY_STREAM)
    bound = kernel.bind(B=b, bias=bias)
    with pytest.raises(tuner.InputError) as refusal:
        kernel(arrays[0], arrays[1], b, stream=handle)
    driver.cuStreamDestroy(handle)
    for found in (*map(fetched, results), bound(arrays[0])):
        np.testing.assert_array_equal(found, wanted)
    del results, taken, bound, refusal
    gc.collect()


def a_result_is_not_freed_under_its_taker():
    (kernel, arrays, wanted), (device, stream, placed, fetched) = _layer(), _on_the_gpu()
    inputs, [output] = list(map(placed, LAYER.inputs, arrays)), LAYER.outputs
    copy, takers = placed(output, np.zeros_like(wanted)), device.current().create_stream()
    taken = device.view(kernel(*inputs, stream=stream), int(takers.handle))
    device.copy(copy.address, taken.ptr, output.nbytes, takers)
    del taken
    for each in (stream, device.stream(LEGACY_STREAM)):
        each.sync()
    np.testing.assert_array_equal(fetched(copy, takers), wanted)


def pytorch_is_only_told_of_its_own_streams():
    (kernel, arrays, wanted), (device, stream, placed, _) = _layer(), _on_the_gpu()
    [output], pooled, recorded = LAYER.outputs, device.current().create_stream(), []

    class Tensor(GpuTensor):
        def record_stream(self, stream):
            recorded.append(stream.cuda_stream)

    class Stream:
        def __init__(self, index):
            self.cuda_stream = int(pooled.handle)

    inputs, out = list(map(placed, LAYER.inputs, arrays)), placed(output, np.zeros_like(wanted))
    out.__class__ = Tensor
    sys.modules["torch"] = SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(Stream=Stream))
    sys.modules["runners.cuda.kernel"].resolved = lambda value, *_, **__: value
    kernel(*inputs, out=out, stream=stream)
    assert recorded == [int(pooled.handle)]
    device.download(found := np.empty_like(wanted), out.address, pooled)
    np.testing.assert_array_equal(found, wanted)


def an_exclusive_gpu_serves_one_process_at_a_time():
    small = "matmul m=8 n=8 k=16"
    kernel, arrays, wanted = _layer()
    tuner.tune(small, target="cuda", trials=1)
    assert current_index() is None
    np.testing.assert_array_equal(kernel(*arrays), wanted)
    # From here on, this process holds the GPU.
    other = tuner.build(tuner.draft("X: f32[9]; Y: f32[9]; Y[i] = X[i] + 1", target="cuda"))
    assert other(np.ones(9, np.float32)).tolist() == [2] * 9
    with pytest.raises(tuner.InputError, match="exclusive-process mode"):
        tuner.tune(small, target="cuda", trials=1)
    assert len(tuner.jobs()) == 1
    with Harness(LAYER, 1, cards()[0]) as harness, pytest.raises(Outage, match="compute mode"):
        harness.measure(harness.build(source_of(LAYER, default(LAYER, SM_80), SM_80)))


def only_a_kernels_own_faults_last():
    parsed = workload("X: f32[9]; Y: f32[9]; Y[i] = X[i] + 1")
    source = source_of(parsed, default(parsed, SM_80), SM_80)
    for error, status in (("700", Status.CRASHED), ("2", Status.OUT_OF_MEMORY)):
        os.environ["STAND_IN_ERROR"] = error
        with Harness(parsed, 1, cards()[0]) as harness:
            assert harness.measure(harness.build(source)).status is status
    os.environ["STAND_IN_ERROR"] = "214"
    with Harness(parsed, 1, cards()[0]) as harness:
        build = harness.build(source)
        for call in (harness.measure, harness.full_check, lambda one: harness.race([one], 0.01)):
            with pytest.raises(Outage, match="ECC_UNCORRECTABLE"):
                call(build)


def dlpack_tensors_are_used_in_place_on_the_callers_stream():
    (kernel, arrays, wanted), (device, stream, placed, fetched) = _layer(), _on_the_gpu()
    a, b, bias, [output] = *map(placed, LAYER.inputs, arrays), LAYER.outputs
    result = kernel(a, b, bias, stream=stream)
    assert result.__dlpack_device__() == a.__dlpack_device__()
    np.testing.assert_array_equal(fetched(result), wanted)
    bound, out = kernel.bind(B=b, bias=bias), placed(output, np.zeros_like(wanted))
    assert bound(a, out=out, stream=int(stream.handle)) is out
    np.testing.assert_array_equal(fetched(out), wanted)
    if hasattr(library := ctypes.CDLL("libcuda.so.1"), "last_stream"):
        last = ctypes.c_void_p.in_dll(library, "last_stream")
        assert last.value == int(stream.handle)
        bound(a)
        assert last.value == LEGACY_STREAM
    with pytest.raises(tuner.InputError, match=r"'A' has type int8 and shape \[256, 40\]"):
        bound(b)
    shared = device.allocate(1 << 16, stream)
    with pytest.raises(tuner.InputError, match="'C' overlaps 'A'"):
        bound(GpuTensor(device, shared, LAYER.inputs[0]), out=GpuTensor(device, shared, output))


def pytorchs_tensors_and_stream_are_used():
    import torch

    kernel, arrays, wanted = _layer()
    with torch.cuda.stream(torch.cuda.Stream()):
        a, b, bias = (torch.from_numpy(array).cuda() for array in arrays)
        torch.cuda._sleep(10**8)
        np.testing.assert_array_equal(kernel(a + 0, b, bias).cpu(), wanted)
    torch.cuda.synchronize()
    result = kernel(a + 0, b, bias, stream=(other := torch.cuda.Stream()))
    other.synchronize()
    np.testing.assert_array_equal(result.cpu(), wanted)
    with pytest.raises(tuner.InputError, match="not contiguous"):
        kernel(a.T.contiguous().T, b, bias)


def a_worker_goes_on_after_each_kind_of_fault():
    parsed = workload("matmul m=32 n=32 k=64 dtype=f16")
    good = source_of(parsed, default(parsed, SM_80), SM_80)
    start = "threadIdx.x;"

    def edited(statement):
        return replace(good, code=good.code.replace(start, f"{start} {statement}"))

    cases = [
        (edited("*(volatile int *)8 = 0;"), Status.CRASHED),
        (edited("if (blockIdx.x == 0) return;"), Status.WRONG),
        (edited("scratch[-1] = 0;"), Status.WRONG),
        (edited("for (volatile int n = 1; n;) {}"), Status.TIMED_OUT),
        (edited("not C++"), Status.BUILD_FAILED),
    ]
    with Harness(parsed, 2, cards()[0]) as harness:
        sound, builds = harness.build(good), [harness.build(source) for source, _ in cases]
        for build, (_, status) in zip(builds, cases, strict=True):
            outcome = harness.measure(build)
            assert (outcome.status, outcome.seconds) == (status, None), outcome
            assert harness.measure(sound).seconds > 0


def many_schedules_are_right():
    for intrinsic, text in PRODUCTS + MORE_PRODUCTS:
        parsed = workload(text)
        schedules = (sampled(parsed, seed, SM_80.requiring(intrinsic)) for seed in range(6))
        with Harness(parsed, 6, cards()[0]) as harness:
            for build in [harness.build(source_of(parsed, s, SM_80)) for s in schedules]:
                assert not (reason := harness.full_check(build).reason), f"{text}: {reason}"


def cached_kernels_run():
    """For compute-sanitizer, which sees just this process."""
    for intrinsic, text in PRODUCTS + MORE_PRODUCTS[:3]:
        parsed = workload(text)
        schedule = sampled(parsed, 0, SM_80.requiring(intrinsic))
        kernel = tuner.build(tuner.draft(parsed, schedule, target="cuda"))
        assert not kernel(*(np.zeros(t.shape, numpy_type(t.dtype)) for t in parsed.inputs)).any()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
