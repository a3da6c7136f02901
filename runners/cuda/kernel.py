"""A tuned GPU kernel as a Python function on DLPack tensors."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from runners.cuda.device import LEGACY_STREAM, UNORDERED, Device, GpuTensor, Stream
from runners.cuda.source import CudaSource
from runners.host.arrays import numpy_type
from runners.runtime.arguments import as_array
from runners.runtime.kernel import Kernel
from runners.runtime.pytorch import resolved
from search_space.errors import InputError
from search_space.ir.expr import Tensor
from search_space.ir.printing import type_text
from search_space.ir.workload import Workload

_DLPACK_CUDA = (2, 13)
"""DLPack's kinds of device for a GPU's own and for managed memory."""


@dataclass(frozen=True)
class _Placed:
    """A tensor on the GPU. `owner` keeps it alive."""

    address: int
    owner: object


_NOWHERE = _Placed(0, None)


def _placed_in(buffer: Any) -> _Placed:
    return _Placed(int(buffer.handle), buffer)


class GpuKernel(Kernel):
    """It queues its work on `stream=`, by default the caller's, and returns at once.

    Tensors in main memory are copied, which waits for the stream. If all are, so are the results.
    It takes a context only when it is first used: until then, a child process may need the GPU.
    """

    def __init__(self, workload: Workload, source: CudaSource, cubin: bytes, device: Device):
        self._workload, self._source, self._device = workload, source, device
        self._launchers = cache(lambda: device.load(cubin, source.prepare, source.run))
        self._parameters, self._inputs = workload.inputs + workload.outputs, list(workload.inputs)
        self._alignments = dict(zip(self._parameters, source.signature.alignments, strict=True))
        self._held: dict[Tensor, _Placed] = {}
        self._prepared_once: _Placed | None = None

    def _with_constants(self, constants: Mapping[Tensor, object]) -> Kernel:
        bound = object.__new__(GpuKernel)
        vars(bound).update(vars(self), _held=dict(self._held))
        bound._inputs = [tensor for tensor in self._inputs if tensor not in constants]
        with self._device.borrowed(), ExitStack() as temporaries:
            handle = _stream_handle(None, list(constants.values()), self._device)
            stream = self._device.stream(handle)
            for tensor, value in constants.items():
                given = self._placed(tensor, value, handle, stream, temporaries)
                bound._held[tensor] = copy = self._lasting_memory(tensor.nbytes, stream)
                self._device.copy(copy.address, given.address, tensor.nbytes, stream)
            if not any(tensor.const for tensor in bound._inputs):
                size = self._source.signature.prepared_bytes
                bound._prepared_once = self._lasting_memory(size, stream)
                self._prepare(bound._prepared_once, bound._held, stream)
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
        places, off_their_stream = dict(self._held), []
        for tensor, value in zip((*self._inputs, *outputs), (*inputs, *results), strict=True):
            is_ordered = stream is None and _torch(on_gpu) and _torch([value])
            taker = UNORDERED if is_ordered else handle
            places[tensor] = self._placed(tensor, value, taker, queue, temporaries)
            if not is_ordered and _is_on_gpu(value) and _torch([value]):
                off_their_stream.append(value)
        for tensor in outputs:
            start = places[tensor].address
            for other, placed in places.items():
                if other is not tensor and -tensor.nbytes < start - placed.address < other.nbytes:
                    raise InputError(
                        f"The tensor given for '{tensor.name}' overlaps '{other.name}'."
                    )
        signature, prepared = self._source.signature, self._prepared_once
        if not prepared:
            prepared = self._temporary_memory(signature.prepared_bytes, queue, temporaries)
            self._prepare(prepared, places, queue)
        scratch = self._temporary_memory(signature.scratch_bytes, queue, temporaries)
        _, run = self._launchers()
        run(
            queue,
            [*(places[t].address for t in self._parameters), prepared.address, scratch.address],
        )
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
        if not (torch := _torch(tensors)):
            return
        if not isinstance(stream, torch.cuda.Stream):
            # PyTorch uses the stream when it frees them, and only its own are sure to exist then.
            stream = torch.cuda.Stream(self._device.index)
            self._device.stream(stream.cuda_stream).wait(queue.record())
        for tensor in tensors:
            tensor.record_stream(stream)

    def _prepare(self, prepared: _Placed, places: Mapping[Tensor, _Placed], stream: Stream) -> None:
        addresses = [places[t].address if t in places else 0 for t in self._parameters]
        prepare, _ = self._launchers()
        prepare(stream, [*addresses, prepared.address, 0])

    def _lasting_memory(self, size: int, stream: Stream) -> _Placed:
        return _placed_in(self._device.allocate_lasting(size, stream)) if size else _NOWHERE

    def _temporary_memory(self, size: int, stream: Stream, temporaries: ExitStack) -> _Placed:
        if not size:
            return _NOWHERE
        return _placed_in(temporaries.enter_context(self._device.allocate(size, stream)))

    def _new_output(self, tensor: Tensor, on_gpu: Sequence[Any], stream: Stream) -> Any:
        """Of the inputs' kind, if that is NumPy's or PyTorch's."""
        dtype = numpy_type(tensor.dtype)
        if not on_gpu:
            return np.empty(tensor.shape, dtype)
        if torch := _torch(on_gpu):
            return on_gpu[0].new_empty(tensor.shape, dtype=getattr(torch, dtype.name))
        return GpuTensor(self._device, self._device.allocate_lasting(tensor.nbytes, stream), tensor)

    def _placed(
        self, tensor: Tensor, value: object, handle: int, stream: Stream, temporaries: ExitStack
    ) -> _Placed:
        is_output = tensor in self._workload.outputs
        if not _is_on_gpu(value):
            array = as_array(value, tensor, is_output=is_output)
            placed = self._temporary_memory(tensor.nbytes, stream, temporaries)
            if is_output and not array.flags.writeable:
                raise InputError(f"The array given for '{tensor.name}' is read-only.")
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
            raise InputError(f"The tensor given for '{tensor.name}' {problem}.")
        return _Placed(view.ptr, view)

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


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


def _torch(tensors: Sequence[object]) -> Any:
    """The module, if the first tensor is PyTorch's."""
    torch = sys.modules.get("torch")
    return torch if torch and tensors and isinstance(tensors[0], torch.Tensor) else None


def _stream_handle(stream: Any, tensors: Sequence[object], device: Device) -> int:
    """DLPack has no word for a caller's current stream, so only PyTorch's and CuPy's are known."""
    tensors = [tensor for tensor in tensors if _is_on_gpu(tensor)]
    if stream is None and (torch := _torch(tensors)):
        stream = torch.cuda.current_stream(device.index).cuda_stream
    elif stream is None and tensors and type(tensors[0]).__module__.partition(".")[0] == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream().ptr
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    if not isinstance(stream, int | None):
        raise InputError("stream= takes a CUDA stream, or its handle as a number.")
    return stream or LEGACY_STREAM
