"""A tuned GPU kernel as a Python function on DLPack tensors."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from runners.cuda.codegen.source import CudaSource
from runners.cuda.device import LEGACY_STREAM, UNORDERED, Device, GpuTensor, Stream
from runners.host.arrays import numpy_type
from runners.runtime.arguments import as_array
from runners.runtime.kernel import Kernel
from runners.runtime.pytorch import resolved, torch_of
from search_space.errors import InputError
from search_space.ir.expr import Tensor
from search_space.ir.printing import type_text
from search_space.ir.workload import Workload

_DLPACK_CUDA = (2, 13)
"""DLPack's kinds of device for a GPU's own and for managed memory."""


class _Memory(NamedTuple):
    """A block of the GPU's memory. `owner` keeps it alive."""

    address: int = 0
    owner: object = None


class GpuKernel(Kernel):
    """A kernel on a GPU. A call queues work on `stream=`, by default the caller's, and returns.

    Tensors in main memory are copied, which waits for the stream. If all are, so are the results.
    It takes a context only when it is first used: until then, a child process may need the GPU.
    """

    def __init__(self, workload: Workload, source: CudaSource, cubin: bytes, device: Device):
        self._workload, self._source, self._device = workload, source, device
        self._launchers = cache(lambda: device.load(cubin, source.prepare, source.run))
        self._parameters, self._inputs = workload.inputs + workload.outputs, list(workload.inputs)
        self._alignments = dict(zip(self._parameters, source.signature.alignments, strict=True))
        self._bound: dict[Tensor, _Memory] = {}
        self._prepared_once: _Memory | None = None

    def _with_constants(self, constants: Mapping[Tensor, object]) -> Kernel:
        bound = object.__new__(GpuKernel)
        vars(bound).update(vars(self), _bound=dict(self._bound))
        bound._inputs = [tensor for tensor in self._inputs if tensor not in constants]
        with self._device.borrowed(), ExitStack() as temporaries:
            handle = _stream_handle(None, list(constants.values()), self._device)
            stream = self._device.stream(handle)
            for tensor, value in constants.items():
                given = self._on_device(tensor, value, handle, stream, temporaries)
                bound._bound[tensor] = copy = self._allocate(tensor.nbytes, stream)
                self._device.copy(copy.address, given.address, tensor.nbytes, stream)
            if not any(tensor.const for tensor in bound._inputs):
                size = self._source.signature.prepared_bytes
                bound._prepared_once = self._allocate(size, stream)
                self._prepare(bound._prepared_once, bound._bound, stream)
            stream.sync()
        return bound

    def __call__(self, /, *inputs: object, out: Any = None, stream: Any = None) -> Any:
        # Temporaries go now, while the stream is sure to exist, even if an error holds on to them.
        with self._device.borrowed(), ExitStack() as temporaries:
            results = self._queue(inputs, self._given_outputs(inputs, out), stream, temporaries)
        return results[0] if len(results) == 1 else tuple(results)

    def _queue(
        self, inputs: tuple[Any, ...], given: list[Any], stream: Any, temporaries: ExitStack
    ) -> list[Any]:
        outputs, on_gpu = self._workload.outputs, list(filter(_is_on_gpu, (*inputs, *given)))
        queue = self._device.stream(handle := _stream_handle(stream, on_gpu, self._device))
        results = given or [self._new_output(tensor, on_gpu, queue) for tensor in outputs]
        places, off_their_stream = dict(self._bound), []
        on_torchs_stream = stream is None and on_gpu and torch_of(on_gpu[0])
        for tensor, value in zip((*self._inputs, *outputs), (*inputs, *results), strict=True):
            is_ordered = on_torchs_stream and torch_of(value)
            consumer = UNORDERED if is_ordered else handle
            places[tensor] = self._on_device(tensor, value, consumer, queue, temporaries)
            if not is_ordered and _is_on_gpu(value) and torch_of(value):
                off_their_stream.append(value)
        for tensor in outputs:
            start = places[tensor].address
            for other, placed in places.items():
                if other is not tensor and -tensor.nbytes < start - placed.address < other.nbytes:
                    raise _refusal(tensor, f"overlaps '{other.name}'")
        signature, prepared = self._source.signature, self._prepared_once
        if not prepared:
            prepared = self._allocate(signature.prepared_bytes, queue, temporaries)
            self._prepare(prepared, places, queue)
        scratch = self._allocate(signature.scratch_bytes, queue, temporaries)
        _, run = self._launchers()
        addresses = [places[tensor].address for tensor in self._parameters]
        run(queue, [*addresses, prepared.address, scratch.address])
        self._defer_reuse(off_their_stream, stream, queue)
        for tensor, result in zip(outputs, results, strict=True):
            if isinstance(result, GpuTensor):
                result.written = queue.record()
            elif not _is_on_gpu(result):
                compact = np.empty(tensor.shape, numpy_type(tensor.dtype))
                self._device.download(compact, places[tensor].address, queue)
                as_array(result, tensor)[...] = compact
        return results

    def _defer_reuse(self, tensors: Sequence[Any], stream: Any, queue: Stream) -> None:
        """Keeps PyTorch from reusing these tensors' memory before the queued work is done."""
        if not (tensors and (torch := torch_of(tensors[0]))):
            return
        if not isinstance(stream, torch.cuda.Stream):
            # PyTorch uses the stream when it frees them, and only its own are sure to exist then.
            stream = torch.cuda.Stream(self._device.index)
            self._device.stream(stream.cuda_stream).wait(queue.record())
        for tensor in tensors:
            tensor.record_stream(stream)

    def _prepare(self, prepared: _Memory, places: Mapping[Tensor, _Memory], stream: Stream) -> None:
        addresses = [places[t].address if t in places else 0 for t in self._parameters]
        prepare, _ = self._launchers()
        prepare(stream, [*addresses, prepared.address, 0])

    def _allocate(self, size: int, stream: Stream, temporaries: ExitStack | None = None) -> _Memory:
        """Memory that is freed with `temporaries`; or without them, when its owner goes."""
        if not size:
            return _Memory()
        if temporaries is None:
            buffer = self._device.allocate_lasting(size, stream)
        else:
            buffer = temporaries.enter_context(self._device.allocate(size, stream))
        return _Memory(int(buffer.handle), buffer)

    def _new_output(self, tensor: Tensor, on_gpu: Sequence[Any], stream: Stream) -> Any:
        """A new output tensor: of the inputs' kind, if that is NumPy's or PyTorch's."""
        dtype = numpy_type(tensor.dtype)
        if not on_gpu:
            return np.empty(tensor.shape, dtype)
        if torch := torch_of(on_gpu[0]):
            return on_gpu[0].new_empty(tensor.shape, dtype=getattr(torch, dtype.name))
        return GpuTensor(self._device, self._device.allocate_lasting(tensor.nbytes, stream), tensor)

    def _on_device(
        self, tensor: Tensor, value: object, handle: int, stream: Stream, temporaries: ExitStack
    ) -> _Memory:
        is_output = tensor in self._workload.outputs
        if not _is_on_gpu(value):
            array = as_array(value, tensor, is_output=is_output)
            placed = self._allocate(tensor.nbytes, stream, temporaries)
            if not is_output or tensor in self._workload.updated:
                self._device.upload(placed.address, np.ascontiguousarray(array), stream)
            return placed
        if resolved(value, tensor.name, is_output=is_output) is not value:
            raise InputError(f"'{tensor.name}' is a lazily negated or zero tensor. Pass a clone.")
        try:
            view = self._device.view(value, handle)
        except (BufferError, RuntimeError, ValueError) as error:
            raise InputError(f"'{tensor.name}' cannot be read through DLPack: {error}") from None
        if problem := self._problem(tensor, view, is_output):
            raise _refusal(tensor, problem)
        return _Memory(view.ptr, view)

    def _problem(self, tensor: Tensor, view: Any, is_output: bool) -> str | None:
        if view.dtype != numpy_type(tensor.dtype) or view.shape != tensor.shape:
            return f"has type {view.dtype} and shape {list(view.shape)}, not {type_text(tensor)}"
        if view.device_id != self._device.index:
            return f"is on GPU {view.device_id}, and the kernel on GPU {self._device.index}"
        step = 1
        for extent, stride in zip(tensor.shape[::-1], (view.strides or ())[::-1], strict=False):
            if extent > 1 and stride != step:
                return "is not contiguous. Pass a contiguous copy"
            step *= extent
        if view.ptr % (alignment := max(self._alignments[tensor], tensor.dtype.size)):
            return f"does not start at a multiple of {alignment} bytes. Pass a copy"
        return "is read-only" if is_output and view.readonly else None


def _refusal(tensor: Tensor, problem: str) -> InputError:
    return InputError(f"The tensor given for '{tensor.name}' {problem}.")


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


def _stream_handle(stream: Any, tensors: Sequence[object], device: Device) -> int:
    """The number of the stream to use. The default is PyTorch's or CuPy's current one."""
    first = next(filter(_is_on_gpu, tensors), None)
    if stream is None and (torch := torch_of(first)):
        stream = torch.cuda.current_stream(device.index).cuda_stream
    elif stream is None and type(first).__module__.partition(".")[0] == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream().ptr
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    if not isinstance(stream, int | None):
        raise InputError("stream= takes a CUDA stream, or its handle as a number.")
    return stream or LEGACY_STREAM
