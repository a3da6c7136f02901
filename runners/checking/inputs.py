"""Choosing test inputs on which a wrong kernel's outputs differ from a right one's."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from runners.checking.bounds import held_as
from runners.checking.probe import Arrays, Probe
from runners.checking.reference import Dropped, evaluate, grid
from runners.host.arrays import Array, numpy_type
from search_space.ir.expr import TRANSCENDENTAL, Call, Tensor, loads, walk
from search_space.ir.workload import Workload

_SAMPLED_OUTPUTS = 2048
_PERIOD = 1_000_003
"""A larger tensor repeats its values after this prime, which no stride is likely to be."""
_SHOWS_ENOUGH = 0.25
"""The share of outputs that a mistake should change."""
_SAMPLED_POINTS = 1 << 21
_CHOOSING_POINTS = 1 << 24
_LEAST_CANDIDATES = 5
_PEAKED_TRIES = 30
_STRESS_POINTS = 1 << 31
"""Past this much work, the further probes of a winner check a window of each output."""

Draw = Callable[[Tensor, np.random.Generator], Array]


def _whole(
    most: int,
    tensor: Tensor,
    rng: np.random.Generator,
    scale: float = 1,
    density: float = 1,
    signed: bool = True,
) -> Array:
    """Whole numbers other than 0, up to `most`. Floats are scaled by a power of two."""
    least_held, most_held = (-most, most) if tensor.dtype.is_float else tensor.dtype.limits
    choices = np.arange(max(-most if signed else 0, least_held), min(most, most_held) + 1)
    scaled = choices[choices != 0] * (scale if tensor.dtype.is_float else 1)
    table = scaled.astype(numpy_type(tensor.dtype))
    values = np.asarray(table[rng.integers(len(table), size=tensor.shape, dtype=np.uint16)])
    if density < 1:
        values[rng.random(tensor.shape, np.float32) > density] = 0
    return values


# Sums of these are exact in any order, so the check needs no tolerance. The later ones suit
# epilogues that would round the first to zero, saturate on them, or leave their domain.
_RECIPES: tuple[Draw, ...] = (
    partial(_whole, 3),
    partial(_whole, 127),
    partial(_whole, 3, scale=2**-3),
    partial(_whole, 1),
    partial(_whole, 3, signed=False),
    partial(_whole, 15),
    partial(_whole, 3, scale=2**-6),
    partial(_whole, 3, scale=2**-4, signed=False),
    partial(_whole, 2, density=2**-2),
    partial(_whole, 2, density=2**-4),
    partial(_whole, 2, density=2**-6),
    partial(_whole, 32767),
)


def _draw(workload: Workload, draw: Draw, seed: int = 0) -> Arrays:
    rng, arrays = np.random.default_rng(seed), {}
    for tensor in workload.inputs + workload.updated:
        period = replace(tensor, shape=(min(math.prod(tensor.shape), _PERIOD),))
        values = draw(period, rng).astype(numpy_type(tensor.dtype), copy=False)
        arrays[tensor] = np.resize(values, tensor.shape)
    return arrays


def _visibility(
    workload: Workload, arrays: Arrays, mistakes: list[Dropped | None], sampled: int
) -> list[float]:
    """For each mistake, the share of an output that it makes wrong. None is a misplaced element."""
    right = evaluate(workload, arrays, most_outputs=sampled)
    shares = []
    for mistake in mistakes:
        if mistake:
            made = evaluate(workload, arrays, most_outputs=sampled, dropped=mistake)
            seen = (right[t].bounds.excludes(made[t].bounds).mean() for t in right)
            shares.append(float(max(seen)))
        else:
            varied = (e.bounds.rejects(np.roll(e.bounds.low, 1)) for e in right.values())
            shares.append(min((float(v.mean()) for v in varied if v.size > 1), default=1))
    return shares


def search_probes(workload: Workload) -> list[Probe]:
    """The probes for every candidate: the few inputs that between them show each mistake best."""
    mistakes: list[Dropped | None] = [None]
    for number, statement in enumerate(workload.statements):
        if statement.reduction and statement.reduction.op == "sum":
            mistakes += [Dropped(number, last=False), Dropped(number, last=True)]
    best: dict[Dropped | None, tuple[float, int]] = dict.fromkeys(mistakes, (-1.0, 0))
    drawn: dict[int, Arrays] = {}
    # The cost of judging inputs is bounded by looking at fewer outputs, and then at fewer inputs.
    terms = _longest_reduction(workload)
    sampled = max(1, min(_SAMPLED_OUTPUTS, _SAMPLED_POINTS // terms))
    cost = sum(
        s.points if workload.consumers[n] else min(s.points, sampled * terms)
        for n, s in enumerate(workload.statements)
    )
    tries = _LEAST_CANDIDATES + _CHOOSING_POINTS // cost
    for number, make in enumerate(itertools.islice(_candidates(workload), tries)):
        if not (hidden := [mistake for mistake in mistakes if best[mistake][0] < _SHOWS_ENOUGH]):
            break
        drawn[number] = make()
        shares = _visibility(workload, drawn[number], hidden, sampled)
        for mistake, share in zip(hidden, shares, strict=True):
            if share > best[mistake][0]:
                best[mistake] = share, number
        drawn = {used: drawn[used] for used in sorted({used for _, used in best.values()})}
    named = [("small whole numbers", arrays) for arrays in drawn.values()]
    if any(s.reduction and s.reduction.op != "sum" for s in workload.statements):
        peaked = (_with_peaks(workload, 31, 63, [last], int(last)) for last in (False, True))
        named += [("a peak at one end", arrays) for arrays in peaked]
    return [Probe(name, workload, arrays, evaluate(workload, arrays)) for name, arrays in named]


def _longest_reduction(workload: Workload) -> int:
    return max(s.points // math.prod(s.output.shape) for s in workload.statements)


def _candidates(workload: Workload) -> Iterator[Callable[[], Arrays]]:
    """The recipes, and peaks for sums in which one ordinary term is lost among the rest."""
    plain = [partial(_draw, workload, recipe, seed) for seed, recipe in enumerate(_RECIPES)]
    yield from plain[:3]
    yield partial(_with_peaks, workload, 1, 24, [False], 0)
    yield partial(_with_peaks, workload, 1, 24, [True], 0)
    yield from plain[3:]
    for seed in range(_PEAKED_TRIES):
        yield partial(_with_peaks, workload, (127, 255, 3)[seed % 3], 32767, [False, True], seed)


def _with_peaks(workload: Workload, most: int, peak: int, ends: list[bool], seed: int) -> Arrays:
    """Inputs up to `most`, but near `peak` in each reduction's first term (False) or last."""
    arrays, rng = _draw(workload, partial(_whole, most), seed), np.random.default_rng(seed)
    for statement, last in itertools.product(workload.statements, ends):
        if not (reduction := statement.reduction):
            continue
        point = grid({axis: range(axis.extent) for axis in statement.spatial})
        point |= {axis: np.asarray(axis.extent - 1 if last else 0) for axis in reduction.axes}
        for read in loads(reduction.term):
            if read.tensor in arrays and read.indices:
                limits = zip(read.indices, read.tensor.shape, strict=True)
                at = tuple(np.clip(index.evaluate(point), 0, n - 1) for index, n in limits)
                peaks = rng.integers(peak - peak // 2, peak + 1, np.broadcast(*at).shape)
                peaks *= -1 if reduction.op == "min" else 1
                arrays[read.tensor][at] = (
                    peaks if read.dtype.is_float else np.clip(peaks, *read.dtype.limits)
                )
    return arrays


def _real(tensor: Tensor, rng: np.random.Generator, scale: float = 1) -> Array:
    if tensor.dtype.is_float:
        return np.asarray(rng.standard_normal(tensor.shape, held_as(tensor.dtype)) * scale)
    return rng.integers(*tensor.dtype.limits, size=tensor.shape, endpoint=True)


def _negative(tensor: Tensor, rng: np.random.Generator) -> Array:
    if tensor.dtype.is_float:
        return -abs(_real(tensor, rng))
    return np.full(tensor.shape, tensor.dtype.limits[0])


def _largest(tensor: Tensor, rng: np.random.Generator) -> Array:
    if tensor.dtype.is_float:
        return _real(tensor, rng, 1000)
    return np.full(tensor.shape, tensor.dtype.limits[1])


def _non_finite(tensor: Tensor, rng: np.random.Generator) -> Array:
    values = _real(tensor, rng)
    if tensor.dtype.is_float:
        values.flat[rng.integers(values.size, size=3)] = np.inf, -np.inf, np.nan
    return values


def stress_probes(workload: Workload) -> Iterator[Probe]:
    """The further probes for a winner: random, negative, extreme and non-finite values."""
    kinds = {tensor.dtype.is_float for tensor in workload.inputs + workload.updated}
    nodes = (node for statement in workload.statements for node in walk(statement.value))
    is_nonlinear = any(isinstance(node, Call) and node.op in TRANSCENDENTAL for node in nodes)
    draws: dict[str, Draw] = {"random values": _real, "negative values": _negative}
    if False in kinds or is_nonlinear or workload.quantised:
        draws["extreme values"] = _largest
    if True in kinds:
        draws["NaN and infinity"] = _non_finite
    most_outputs = max(1, _STRESS_POINTS // _longest_reduction(workload))
    for seed, (name, draw) in enumerate(draws.items()):
        arrays = _draw(workload, draw, seed)
        yield Probe(name, workload, arrays, evaluate(workload, arrays, most_outputs=most_outputs))
