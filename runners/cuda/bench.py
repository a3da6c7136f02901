"""Checks and times kernels on a GPU. Tuning runs it in a sandbox, which any device fault ends."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runners.checking.probe import Arrays, Probe
from runners.cuda.codegen.source import CudaSource
from runners.cuda.device import Device, Launcher, Stream
from runners.host.arrays import numpy_type
from runners.measuring.bench import Bench, Timer
from search_space.ir.workload import Workload
from search_space.records import Outcome

_MARGIN, _MARGIN_BYTE = 1 << 16, 0xA5


class _Loaded(NamedTuple):
    source: CudaSource
    prepare: Launcher
    run: Launcher


class GpuBench(Bench[CudaSource, _Loaded]):
    """Checks and times cubins on the GPU of that `index`."""

    def __init__(self, workload: Workload, index: int):
        super().__init__(workload)
        self._device = Device(index)
        self._holds: Probe | None = None

    # The GPU is first used in a trial, so that its faults are never taken for the reference's.
    @cached_property
    def _stream(self) -> Stream:
        return self._device.current().create_stream()

    @cached_property
    def _regions(self) -> list["_Region"]:
        return [_Region(self, tensor.nbytes) for tensor in self._parameters]

    @contextmanager
    def _loaded(self, built: tuple[Path, CudaSource]) -> Iterator[_Loaded]:
        path, source = built
        self._device.current()
        yield _Loaded(source, *self._device.load(path.read_bytes(), source.prepare, source.run))

    def _fault(self, library: _Loaded, probes: Iterable[Probe], at_start: bool) -> Outcome | None:
        regions = [*self._regions, *self._working_memory(library)]
        for probe in probes:
            arrays = self._upload(probe)
            for region in regions[-2:]:
                region.bytes[:] = 0xFF
                region.upload()
            for launch in (library.prepare, library.run):
                launch(self._stream, [region.address for region in regions])
            intact = [region.download() for region in regions]
            if fault := probe.harm(arrays, all(intact)) or probe.fault(arrays):
                return fault
        return None

    @contextmanager
    def _timer(self, library: _Loaded) -> Iterator[Timer]:
        if self._holds is not self._probes[0]:
            self._upload(self._probes[0])
        regions = [*self._regions, *self._working_memory(library)]
        addresses = [region.address for region in regions]
        library.prepare(self._stream, addresses)
        library.run(self._stream, addresses)
        yield self._device.timer(lambda stream: library.run(stream, addresses), self._stream)

    def _working_memory(self, library: _Loaded) -> list["_Region"]:
        signature = library.source.signature
        return [_Region(self, size) for size in (signature.prepared_bytes, signature.scratch_bytes)]

    def _upload(self, probe: Probe) -> Arrays:
        pairs = zip(self._parameters, self._regions, strict=True)
        arrays = {t: region.bytes.view(numpy_type(t.dtype)).reshape(t.shape) for t, region in pairs}
        probe.fill(arrays)
        for region in self._regions:
            region.upload()
        self._holds = probe
        return arrays


class _Region:
    """`bytes` and their copy on the GPU, between margins that must stay as they are."""

    def __init__(self, bench: GpuBench, size: int):
        self._device, self._stream = bench._device, bench._stream
        self._whole = np.empty(size + 2 * _MARGIN, np.uint8)
        self._buffer = self._device.allocate(self._whole.nbytes, self._stream)
        self.bytes, self.address = self._whole[_MARGIN:-_MARGIN], int(self._buffer.handle) + _MARGIN

    def upload(self) -> None:
        self._whole[:_MARGIN] = self._whole[-_MARGIN:] = _MARGIN_BYTE
        self._device.upload(self.address - _MARGIN, self._whole, self._stream)

    def download(self) -> bool:
        """Copies the region back, and says whether its margins are intact."""
        self._device.download(self._whole, self.address - _MARGIN, self._stream)
        margins = self._whole[:_MARGIN], self._whole[-_MARGIN:]
        return all((margin == _MARGIN_BYTE).all() for margin in margins)
