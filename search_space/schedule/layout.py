"""Layouts: index functions from a tile's elements to where they are stored."""

import ast
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from search_space.errors import ScheduleError, WorkloadError
from search_space.ir.index import OPERATIONS, Index, Var, flatten
from search_space.notation.source import SourceText
from search_space.notation.subscripts import read_index

MAX_ENUMERATED = 1 << 18


@dataclass(frozen=True)
class ProvedLayout:
    """A one-to-one map from the coordinates `dimensions` to `indices` into an array of `shape`."""

    dimensions: tuple[Var, ...]
    indices: tuple[Index, ...]
    shape: tuple[int, ...]

    def __call__(self, coordinates: list[Index]) -> tuple[Index, ...]:
        values = dict(zip(self.dimensions, coordinates, strict=True))
        return tuple(index.substitute(values) for index in self.indices)


@lru_cache(maxsize=512)
def prove(layout: tuple[str, ...], tile: tuple[int, ...]) -> ProvedLayout:
    """`layout` on a tile of this shape, if no two elements collide. `()` is the identity."""
    dimensions = tuple(Var(f"d{n}", extent) for n, extent in enumerate(tile))
    if not layout:
        return ProvedLayout(dimensions, tuple(map(Index.of, dimensions)), tile)
    indices = tuple(parse_index(text, dimensions) for text in layout)
    if len(indices) == len(tile) and {index.bare for index in indices} == set(dimensions):
        return ProvedLayout(dimensions, indices, tuple(i.bounds[1] + 1 for i in indices))
    if math.prod(tile) > MAX_ENUMERATED:
        message = f"A layout is proved on at most {MAX_ENUMERATED} elements; this tile is {tile}."
        raise ScheduleError("layout", message)
    points = _points(dimensions)
    columns = [_at_every_point(index, points) for index in indices]
    sources: dict[tuple[int, ...], tuple[int, ...]] = {}
    images = zip(*columns, strict=True)
    for point, image in zip(zip(*points.values(), strict=True), images, strict=True):
        if min(image) < 0:
            raise ScheduleError("layout", f"The layout sends {point} to {image}, below zero.")
        if (first := sources.setdefault(image, point)) != point:
            message = f"The layout is not one-to-one: {first} and {point} both go to {image}."
            raise ScheduleError("layout", message)
    return ProvedLayout(dimensions, indices, tuple(max(column) + 1 for column in columns))


def offsets(layout: ProvedLayout, elements: Iterable[tuple[int, ...]]) -> list[int]:
    """The offsets at which these elements are stored."""
    points = dict(zip(layout.dimensions, zip(*elements, strict=True), strict=True))
    return _at_every_point(flatten(layout.indices, layout.shape), points)


def _points(dimensions: tuple[Var, ...]) -> dict[Var, Sequence[int]]:
    grid = itertools.product(*(range(dimension.extent) for dimension in dimensions))
    return dict(zip(dimensions, zip(*grid, strict=True), strict=True))


def _at_every_point(index: Index, points: Mapping[Var, Sequence[int]]) -> list[int]:
    total = [index.constant] * len(next(iter(points.values()), [()]))
    for atom, weight in index.terms.items():
        if isinstance(atom, Var):
            values: Iterable[int] = points[atom]
        else:
            sides = (_at_every_point(side, points) for side in (atom.left, atom.right))
            values = map(OPERATIONS[atom.op], *sides)
        total = [so_far + weight * value for so_far, value in zip(total, values, strict=True)]
    return total


def parse_index(text: str, dimensions: tuple[Var, ...]) -> Index:
    """The index that `text` spells, in terms of these variables."""
    source = SourceText(text, "layout")
    known = {dimension.name: dimension for dimension in dimensions}

    def lookup(name: ast.Name) -> Var:
        if name.id not in known:
            fix = f"The tile's dimensions are {', '.join(known)}."
            raise source.error(name, f"'{name.id}' is not a dimension", fix)
        return known[name.id]

    try:
        match source.statements():
            case [ast.Expr(value=node)]:
                return read_index(node, source, lookup, affine=False)
        raise source.error_at(1, 0, "this is not one expression", "Write one, such as d0 ^ d1.")
    except WorkloadError as error:
        raise ScheduleError("layout", str(error)) from None
