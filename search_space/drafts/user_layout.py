"""Layouts that users write as Python functions, and their conflicts in shared memory's banks."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from search_space.errors import InputError, ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.index import ZERO, Index, Var, flatten
from search_space.ir.printing import IndexPrinter
from search_space.notation.hints import type_hint
from search_space.schedule.banks import BankConflicts, ways
from search_space.schedule.layout import MAX_ENUMERATED, prove

_LANES, _ACCESS_BYTES = 8, 16
_TRACEABLE = "A layout is integer arithmetic on one argument for each dimension, with no branches."


class Layout:
    """A tile's arrangement: `function` sends each element of `shape` to its own stored place.

    It may use `+ - * // % ^ & | << >>` and `~`, but may not branch on its arguments.
    """

    def __init__(self, shape: Sequence[int], function: Callable[..., Any]):
        self.shape = tuple(shape) if isinstance(shape, Sequence) else ()
        if not self.shape or not all(isinstance(n, int) and n > 0 for n in self.shape):
            message = f"A layout's shape is a tuple of extents, unlike {shape}."
            raise ScheduleError("layout", message)
        dimensions = [Index.of(Var(f"d{n}", extent)) for n, extent in enumerate(self.shape)]
        try:
            traced = _as_tuple(function(*dimensions))
            self.expressions = tuple(IndexPrinter().index(ZERO + index) for index in traced)
        except (TypeError, ValueError, AttributeError) as error:
            raise ScheduleError("layout", f"{_TRACEABLE} This one failed: {error}") from None
        self._proved = prove(self.expressions, self.shape)
        if math.prod(self.shape) <= MAX_ENUMERATED:
            for point in itertools.product(*map(range, self.shape)):
                if self(*point) != _as_tuple(function(*point)):
                    raise ScheduleError("layout", f"{_TRACEABLE} This one branches at {point}.")

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self._proved.shape

    def __call__(self, *point: int) -> tuple[int, ...]:
        values = dict(zip(self._proved.dimensions, point, strict=True))
        return tuple(index.evaluate(values) for index in self._proved.indices)

    def __repr__(self) -> str:
        return f"<Layout {self.shape} to {self.stored_shape}: {', '.join(self.expressions)}>"

    def bank_conflicts(self, dtype: str) -> BankConflicts:
        """The conflicts of eight lanes' 16-byte stores along rows, and loads down a column."""
        *_, width = self.shape
        chunk = _ACCESS_BYTES // _element_size(dtype)
        rows = list(itertools.product(*map(range, self.shape[:-1])))
        columns = [range(start, min(width, start + chunk)) for start in range(0, width, chunk)]
        across = [[(*row, j) for j in part] for row in rows for part in columns]
        down = [[[(*row, j) for j in part] for row in rows] for part in columns]

        def worst(runs: list[list[list[tuple[int, ...]]]]) -> int:
            phases = (run[n : n + _LANES] for run in runs for n in range(0, len(run), _LANES))
            return max(self.ways(dtype, itertools.chain(*phase)) for phase in phases)

        return BankConflicts(stores=worst([across]), loads=worst(down))

    def ways(self, dtype: str, elements: Iterable[Sequence[int]]) -> int:
        """In how many ways these elements conflict if they are accessed at once."""
        size, stored = _element_size(dtype), (map(Index.of, self(*element)) for element in elements)
        return ways((flatten(place, self.stored_shape).constant * size for place in stored), size)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _element_size(dtype: str) -> int:
    if dtype not in list(DType):
        raise InputError(f"'{dtype}' is not a type. {type_hint(dtype)}")
    return DType(dtype).size
