"""Memory between pages that cannot be touched, so that a stray access crashes."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from runners.host.arrays import Array

_MARGIN_BYTE = 0xA5
_libc = ctypes.CDLL(None, use_errno=True)


class Guarded:
    """A block of `size` bytes that ends at a guard page, or with `at_start`, begins at one.

    What is left of the page on the other side is a margin that must stay as it is. `misaligned`
    bytes begin `alignment` past a guard page, so they have that alignment and no more.
    """

    def __init__(
        self, size: int, alignment: int = 1, at_start: bool = False, misaligned: bool = False
    ):
        page = mmap.PAGESIZE
        lead = alignment if misaligned else 0
        usable = lead + size + -(lead + size) % page
        mapping = mmap.mmap(-1, usable + 2 * page, mmap.MAP_PRIVATE)
        with suppress(OSError):  # Fewer page faults, on kernels that have huge pages.
            mapping.madvise(mmap.MADV_HUGEPAGE)
        memory = np.frombuffer(mapping, np.uint8)
        for guard in (0, page + usable):
            address = ctypes.c_void_p(memory.ctypes.data + guard)
            if _libc.mprotect(address, ctypes.c_size_t(page), 0):
                raise OSError(ctypes.get_errno(), "mprotect failed")
        start = page + lead
        if not (at_start or misaligned):
            start += (usable - size) // alignment * alignment
        self.bytes: Array = memory[start : start + size]
        self.address = memory.ctypes.data + start
        self._margins = memory[page:start], memory[start + size : page + usable]
        self.reset_margins()

    def reset_margins(self) -> None:
        for margin in self._margins:
            margin[:] = _MARGIN_BYTE

    @property
    def margins_intact(self) -> bool:
        return all((margin == _MARGIN_BYTE).all() for margin in self._margins)
