"""C identifiers for tensors and loops. Users' names reach the source only through here."""

import re
from itertools import chain, count

from search_space.expr import Tensor
from search_space.index import Var


class Names:
    """Tensors are `T_name`, and loops `name_N`: forms that no keyword, macro or helper has.

    Without `readable`, the source is the same whatever the workload's names are.
    """

    def __init__(self, readable: bool):
        self._readable = readable
        self._tensors: dict[Tensor, str] = {}
        self._open: dict[Var, str] = {}

    def __call__(self, item: Tensor | Var) -> str:
        if isinstance(item, Var):
            return self._open[item]
        if item not in self._tensors:
            stem = f"T_{self._stem(item.name)}"
            options = (f"{stem}{suffix}" for suffix in chain([""], count(2)))
            self._tensors[item] = next(
                name for name in options if name not in self._tensors.values()
            )
        return self._tensors[item]

    def open(self, var: Var) -> str:
        """Names a loop's variable until `close`. `N` is its depth, which keeps it unique."""
        stem = self._stem(var.name).lower().lstrip("_0123456789")
        self._open[var] = f"{stem or 'i'}_{len(self._open)}"
        return self._open[var]

    def close(self, var: Var) -> None:
        del self._open[var]

    def _stem(self, name: str) -> str:
        return re.sub(r"\W", "_", name[:32], flags=re.ASCII) if self._readable else ""
