"""How a workload is computed: an immutable value that names tensors and axes by position.

A *depth* is a place in a nest: the number of its loops that are outside that place.
"""

import json
from typing import Literal

import msgspec

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY

FORMAT_VERSION = 1
_LINE = 88

Kind = Literal["serial", "parallel", "unrolled", "vectorized"]
Tail = Literal["mask", "peel", "pad"]

OUTPUT = -1
"""Stands for the output where operands go by their positions."""


class Value(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of a schedule's parts: immutable, and written as JSON without its defaults."""


class Loop(Value, frozen=True):
    """A loop over an axis, or over several fused: it crosses the enclosing loop's tile by `step`.

    Where `step` does not divide that tile, the last step is cut short by run-time bounds and lane
    masks (`mask`), gets code of its own (`peel`), or runs in full on padded operands (`pad`).
    A parallel loop may name the target's `level` that it is bound to, such as a GPU's warps.
    """

    axes: tuple[int, ...]
    step: int = 1
    kind: Kind = "serial"
    tail: Tail = "mask"
    level: str | None = None


class Copy(Value, frozen=True):
    """How a stage is filled or drained: `lanes` at a time, by all threads, by an instruction."""

    lanes: int = 1
    parallel: bool = False
    intrinsic: str | None = None


class Stage(Value, frozen=True):
    """The tile that the loops inside `depth` touch, held in `scope`.

    A `packed` tile has a dimension for each of those loops. A `region` is the box around the
    elements touched. `layout` maps those dimensions, `d0`, `d1`..., to the stored ones. If it
    was written for one `shape`, the tile must have that.
    """

    depth: int
    scope: str = MEMORY
    form: Literal["packed", "region"] = "packed"
    layout: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    buffers: int = 1
    copy: Copy = Copy()


class Read(Value, frozen=True):
    """The chain of stages, outermost first, through which a statement's operand is read."""

    operand: int
    stages: tuple[Stage, ...]


class Binding(Value, frozen=True):
    """An intrinsic in place of the innermost loops.

    For each of the pattern's reads, `operands` holds the statement's. For each of its axes, `axes`
    holds the statement's, fused if several. `digest` pins the code of an intrinsic not built in.
    """

    name: str
    operands: tuple[int, ...]
    axes: tuple[tuple[int, ...], ...]
    digest: str = ""


class Prefetch(Value, frozen=True):
    """Asks the cache for what lies `ahead` elements past an operand's reads, in each pass of the
    innermost serial loop. `OUTPUT` is where the accumulator's tile will go, once for each tile.

    With a `depth`, the passes inside it share the asking for a packed operand's next tile there.
    """

    operand: int
    ahead: int = 0
    depth: int | None = None


class Place(Value, frozen=True):
    """Where a temporary is computed: at `depth` in the nest of the later statement `host`."""

    host: int
    depth: int


class Nest(Value, frozen=True):
    """One statement's loops, outermost first. The last of `writes` is the accumulator.

    With `preload`, the `x` of `sum(...) + x` starts the sum in place of zero.
    """

    loops: tuple[Loop, ...] = ()
    reads: tuple[Read, ...] = ()
    writes: tuple[Stage, ...] = ()
    intrinsic: Binding | None = None
    preload: bool = False
    place: Literal["root", "inline"] | Place = "root"
    prefetches: tuple[Prefetch, ...] = ()


class Widen(Value, frozen=True, tag_field="rewrite", tag="widen"):
    """Reads an operand from a copy in a wider type."""

    statement: int
    operand: int
    dtype: DType


class Offset(Value, frozen=True, tag_field="rewrite", tag="offset"):
    """Computes `sum(A * B)` as `sum(X * B) - amount * sum(B)`, with `X = A + amount` in `dtype`."""

    statement: int
    operand: int
    amount: int
    dtype: DType


class ZeroPoint(Value, frozen=True, tag_field="rewrite", tag="zero_point"):
    """Computes `sum((A - z) * B)` as `sum(A * B) - z * sum(B)`. `factor` is 0 (left) or 1."""

    statement: int
    factor: int


class SplitAxis(Value, frozen=True, tag_field="rewrite", tag="split_axis"):
    """Makes two axes of a spatial one, the inner of `extent`, so that `o // extent` is an axis."""

    statement: int
    axis: int
    extent: int


class SplitReduction(Value, frozen=True, tag_field="rewrite", tag="split_reduction"):
    """Cuts a reduced axis into `parts` partial results, which a further statement combines."""

    statement: int
    axis: int
    parts: int


Rewrite = Widen | Offset | ZeroPoint | SplitAxis | SplitReduction


class Schedule(Value, frozen=True):
    """How a workload is computed: `rewrites` in order, then a nest for each resulting statement."""

    nests: tuple[Nest, ...]
    rewrites: tuple[Rewrite, ...] = ()

    @property
    def intrinsic(self) -> str | None:
        """The names of the intrinsics in use."""
        names = dict.fromkeys(nest.intrinsic.name for nest in self.nests if nest.intrinsic)
        return "+".join(names) or None

    @property
    def variant(self) -> str:
        """The intrinsics in use, each with its digest. Times of a changed one no longer count."""
        bindings = (nest.intrinsic for nest in self.nests if nest.intrinsic)
        return " ".join(sorted({f"{binding.name}@{binding.digest}" for binding in bindings}))

    @staticmethod
    def read_variant(variant: str) -> dict[str, str]:
        """The digest of each intrinsic that a `variant` names."""
        parts = (part.partition("@") for part in variant.split())
        return {name: digest for name, _, digest in parts}

    def to_dict(self) -> dict[str, object]:
        return {"version": FORMAT_VERSION, **msgspec.json.decode(msgspec.json.encode(self))}

    def to_json(self) -> str:
        return msgspec.json.encode(self.to_dict()).decode()

    def to_text(self) -> str:
        """The JSON form laid out for editing: a line for each loop and stage."""
        return _layout(self.to_dict(), "")

    @classmethod
    def from_json(cls, text: str) -> "Schedule":
        try:
            fields = msgspec.convert(json.loads(text, object_hook=_upgraded), dict[str, object])
            if (version := fields.pop("version", None)) != FORMAT_VERSION:
                message = f'This release reads schedules with "version": {FORMAT_VERSION}'
                raise ScheduleError("format", f"{message}, and this one has {version!r}.")
            return msgspec.convert(fields, cls)
        except (json.JSONDecodeError, msgspec.ValidationError, RecursionError) as error:
            raise ScheduleError("format", f"This is not a schedule: {error}.") from None


def _upgraded(fields: dict[str, object]) -> dict[str, object]:
    """A JSON object without the `levels` that version 0.1.0 wrote in a copy, and never read."""
    if isinstance(copy := fields.get("copy"), dict):
        copy.pop("levels", None)
    return fields


def _layout(value: object, indent: str) -> str:
    if len(text := json.dumps(value)) <= _LINE - len(indent):
        return text
    inner = indent + "  "
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list):
        items = [_layout(item, inner) for item in value]
    else:
        return text
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{text[-1]}"
