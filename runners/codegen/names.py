"""C identifiers for tensors and loops. Users' names reach the source only through here."""

import re
from collections.abc import Collection, Iterable
from itertools import chain, count

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Tensor
from search_space.ir.index import Var

EXPORT_SUFFIXES = (
    "_THREADS",
    "_ALIGNMENT",
    "_PREPARED_BYTES",
    "_SCRATCH_BYTES",
    "_supported",
    "_prepare",
    "_run",
    "_once",
    "_prepare_kernel",
    "_run_kernel",
    "_kernels",
)
"""An export's macros and functions are its prefix and one of these. The prefix may be `T`."""


class Names:
    """The identifiers of one source file.

    Tensors are `T_name`, and loops `name_N`: forms that no keyword, macro or helper has. None is
    one of `taken`, or could be defined by any export's header. Without `readable`, the source is
    the same whatever the workload's names are.
    """

    def __init__(self, readable: bool, taken: Collection[str] = ()):
        self._readable, self._taken = readable, taken
        self._tensors: dict[Tensor, str] = {}
        self._open: dict[Var, str] = {}

    def __call__(self, item: Tensor | Var) -> str:
        if isinstance(item, Var):
            return self._open[item]
        if item not in self._tensors:
            stem = f"T_{self._stem(item.name)}"
            options = (self._free(f"{stem}{suffix}") for suffix in chain([""], count(2)))
            self._tensors[item] = next(
                name for name in options if name not in self._tensors.values()
            )
        return self._tensors[item]

    def open(self, var: Var) -> str:
        """Names a loop's variable until `close`. `N` is its depth, which keeps it unique."""
        stem = self._stem(var.name).lower().lstrip("_0123456789")
        self._open[var] = self._free(f"{stem or 'i'}_{len(self._open)}")
        return self._open[var]

    def close(self, var: Var) -> None:
        del self._open[var]

    def _stem(self, name: str) -> str:
        return re.sub(r"\W", "_", name[:32], flags=re.ASCII) if self._readable else ""

    def _free(self, name: str) -> str:
        while name in self._taken or name.endswith(EXPORT_SUFFIXES):
            name += "_"
        return name


def identifiers_in(intrinsics: Iterable[Intrinsic]) -> frozenset[str]:
    """The words in the C of users' intrinsics and of their scopes."""
    texts: list[str | None] = []
    for each in intrinsics:
        if not each.built_in:
            texts += [*each.sources, each.body, each.reset, each.preload, each.update, each.hold]
            for scope in each.scopes:
                texts += [scope.copy_in, scope.copy_out, scope.allocate, scope.release]
    return frozenset(word for text in texts if text for word in re.findall(r"\w+", text))
