"""Random workloads, and random schedules that go well beyond what the templates make."""

import math
from collections import Counter

from runners.sources.c_source import loadable_source
from search_space.errors import ScheduleError
from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.dtypes import DType
from search_space.ir.expr import REGISTER
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import (
    OUTPUT,
    Copy,
    Loop,
    Nest,
    Offset,
    Place,
    Prefetch,
    Read,
    Schedule,
    SplitAxis,
    SplitReduction,
    Stage,
    Widen,
    ZeroPoint,
)

MAX_DRAWS = 3000
EXTENTS = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 35]
FLOATS, INTEGERS = ["f32", "f32", "f32", "f64", "f16", "bf16"], ["i32", "i16", "i8", "i8", "u8"]
EPILOGUES = [
    *["{x}"] * 4,
    *["{x} + {y}"] * 3,
    "relu({x} + {y})",
    "{x} * 0.25 - {y}",
    "clip({x}, -5, 6) * {y}",
    "gelu({x} / 4)",
    "tanh({x}) + sigmoid({y})",
    "exp(-abs({x}))",
    "sqrt(abs({x})) + log(1 + abs({y}))",
    "i8({x} * 0.5) + bf16({y})",
    "minimum({x}, -{y})",
]


def random_workload(rng):
    """The text of one to three statements, each of which may read the one before."""
    types = rng.choice([["f32"], ["f32"], FLOATS, INTEGERS, ["i8", "u8"], FLOATS + INTEGERS])
    lines, previous = [], None

    def declare(shape, may_be_const=True):
        name, kind = f"T{len(lines)}", f"{rng.choice(types)}{shape or ''}"
        lines.append(
            f"{name}: const[{kind}]" if may_be_const and rng.random() < 0.3 else f"{name}: {kind}"
        )
        return name

    def element(name, subscripts):
        return f"{name}[{', '.join(subscripts)}]" if subscripts else name

    def read(axes, extents):
        subscripts, shape, padded, left = [], [], False, rng.sample(axes, len(axes))
        while left:
            axis, style = left.pop(), rng.random()
            text, extent = axis, extents[axis]
            if style < 0.2 and left:
                other, stride = left.pop(), rng.choice([1, 1, 2])
                text, extent = f"{stride}*{axis} + {other}", stride * (extent - 1) + extents[other]
                if rng.random() < 0.5:
                    text, extent, padded = f"{text} - 1", max(1, extent - 2), True
            elif style < 0.25:
                text, extent = f"{axis} // 2", (extent + 1) // 2
            elif style < 0.29:
                text, extent = f"({axis} - 1) % 3", 3
            elif style < 0.33:
                text = f"{extent - 1} - {axis}"
            subscripts.append(text)
            shape.append(extent)
        access = element(declare(shape), subscripts)
        return f"pad({access}, {rng.choice([0, 0, 2])})" if padded else access

    count = rng.choice([1, 1, 1, 2, 3])
    for number in range(count):
        spatial = [f"{letter}{number}" for letter in "ijh"[: rng.choice([0, 1, 2, 2, 2, 3])]]
        reduced = [f"{letter}{number}" for letter in "kr"[: rng.choice([0, 1, 1, 1, 2])]]
        extents = {axis: rng.choice(EXTENTS) for axis in spatial + reduced}
        while math.prod(extents.values()) > 30_000:
            extents[max(extents, key=extents.get)] = 3

        def some(axes, share):
            return [axis for axis in axes if rng.random() < share]

        factors = [
            read(some(spatial, 0.6) + some(reduced, 0.9), extents)
            for _ in range(rng.choice([1, 2, 2]))
        ]
        if rng.random() < 0.15:
            zero = rng.choice(["3", read(some(spatial, 0.3), extents)])
            factors[-1] = f"({factors[-1]} {rng.choice('+--')} {zero})"
        if previous:
            name, shape = previous
            axes, subscripts = spatial + reduced, []
            for position, extent in enumerate(shape):
                axis = axes[position] if position < len(axes) else None
                shift = rng.choice(["", "", "", " - 1"])
                subscripts.append(f"{axis}{shift}" if axis else str(extent - 1))
            factors[0] = f"pad({element(name, subscripts)}, 1)"
        value = rng.choice([" * ", " * ", " * ", " + "]).join(factors)
        if any(axis in value for axis in reduced):
            value = f"{rng.choice(['sum'] * 5 + ['max', 'min'])}({value})"
        epilogue = rng.choice(EPILOGUES)
        value = epilogue.format(
            x=f"({value})", y=read(some(spatial, 0.7), extents) if "{y}" in epilogue else ""
        )
        shape = [extents[axis] for axis in spatial]
        previous = declare(shape, may_be_const=False), shape
        lines += [f"{axis}: range({extent})" for axis, extent in extents.items()]
        assign = "+=" if number == count - 1 and rng.random() < 0.2 else "="
        lines.append(f"{element(previous[0], spatial)} {assign} {value}")
    return "\n".join(lines)


def random_schedule(rng, workload, target):
    """The first valid schedule that is drawn. It fails if lowering refuses them all."""
    refusals = Counter()
    for _ in range(MAX_DRAWS):
        try:
            schedule = any_schedule(rng, workload, target)
            if len(loadable_source(workload, schedule, target).code) < 60_000:
                return schedule
            refusals["too much code"] += 1
        except ScheduleError as refusal:
            refusals[refusal.reason] += 1
    raise AssertionError(f"No schedule was accepted: {refusals.most_common()}\n{workload.text}")


def any_schedule(rng, workload, target):
    """A random schedule, which may well be invalid."""
    rewrites = ()
    if rng.random() < 0.4:
        number = rng.randrange(len(workload.statements))
        axes = len(workload.statements[number].axes)
        options = [
            Widen(number, rng.randrange(2), rng.choice([DType.I16, DType.I32, DType.F32])),
            Offset(number, rng.randrange(2), 128, rng.choice([DType.U8, DType.I32, DType.F32])),
            SplitReduction(number, rng.randrange(axes + 1), rng.choice([2, 3, 4])),
            SplitAxis(number, rng.randrange(3), rng.choice([2, 4])),
            ZeroPoint(number, rng.randrange(2)),
        ]
        rewrites = (rng.choice(options),)
    statements = rewritten(workload, rewrites).statements
    nests = {}
    for number in reversed(range(len(statements))):
        place, hosts = "root", [n for n, nest in nests.items() if nest.place == "root"]
        if hosts and rng.random() < 0.7:
            host = rng.choice(hosts)
            place = Place(host, rng.randint(0, len(nests[host].loops)))
            if not statements[number].reduction and rng.random() < 0.4:
                nests[number] = Nest(place="inline")
                continue
        nests[number] = _any_nest(rng, statements[number], target, place)
    return Schedule(tuple(nests[n] for n in range(len(statements))), rewrites)


def _any_nest(rng, statement, target, place):
    binding, inner = None, {}
    fits = [
        (i, found)
        for i in target.intrinsics.values()
        if not isinstance(found := match(statement, i), Mismatch)
    ]
    if fits and rng.random() < 0.7:
        intrinsic, found = rng.choice(fits)
        binding = rng.choice(found)
        for role, group in zip(intrinsic.statement.axes, binding.axes, strict=True):
            if group:
                inner[group] = (
                    role.extent,
                    "vectorized" if role is intrinsic.lane_axis else "serial",
                )

    groups, spatial = [], len(statement.spatial)
    free = [n for n in range(len(statement.axes)) if all(n not in group for group in inner)]
    for axis in rng.sample(free, len(free)):
        if (
            groups
            and place == "root"
            and (groups[-1][0] < spatial) == (axis < spatial)
            and rng.random() < 0.2
        ):
            groups[-1] += (axis,)
        else:
            groups.append((axis,))
    queues = {}
    for group in groups + list(inner):
        last = inner[group][0] if group in inner else 1
        steps = [rng.choice([2, 3, 4, 5, 8, 16, 20]) for _ in range(rng.choice([0, 0, 1, 1, 2]))]
        queues[group] = [*sorted((s for s in steps if s > last), reverse=True), last]
    order = [group for group, steps in queues.items() for _ in steps]
    rng.shuffle(order)
    loops, threads = [], rng.choice([0, 1, 2]) if place == "root" else 0
    threads_from = rng.choice([0, 0, 0, 1, 2])
    for position, group in enumerate(order):
        kind = "unrolled" if position >= len(order) - 2 and rng.random() < 0.4 else "serial"
        if 0 <= position - threads_from < threads and group[0] < spatial:
            kind = "parallel"
        if position == len(order) - 1 and not binding and rng.random() < 0.7:
            kind = "vectorized"
        tail = rng.choice(["mask", "mask", "pad"] + ["peel"] * 2 * (kind != "parallel"))
        loops.append(Loop(group, queues[group].pop(0), kind, tail))
    deepest = len(loops) - (bool(loops) and loops[-1].kind == "vectorized")
    loops += [Loop(group, 1, kind) for group, (_, kind) in inner.items()]

    def chain(most):
        count = rng.choice([0, 0, 1, 1, 2])
        depths = sorted(rng.randint(0, most) for _ in range(count))
        forms = sorted((rng.choice(["region", "packed"]) for _ in depths), reverse=True)
        copies = (
            Copy(rng.choice([1, 4, 8, 16]), depth == 0 and place == "root" and rng.random() < 0.5)
            for depth in depths
        )
        return tuple(
            Stage(d, form=f, copy=c) for d, f, c in zip(depths, forms, copies, strict=True)
        )

    preload = bool(statement.addend) and rng.random() < 0.6
    operands = len(statement.operands) if preload else len(statement.term_reads)
    accumulator = max(0, deepest - rng.choice([0, 0, 1, 2, 3]))
    writes = chain(accumulator)
    if (binding and intrinsic.lane_axis) or rng.random() < 0.4:
        writes += (Stage(accumulator, REGISTER),)
    reads = tuple(Read(n, stages) for n in range(operands) if (stages := chain(deepest)))
    hinted = (n for n in (OUTPUT, *range(len(statement.term_reads))) if rng.random() < 0.15)
    prefetches = tuple(Prefetch(n, rng.choice([0, 100])) for n in hinted)
    for read in reads:
        stage = read.stages[-1]
        serial = [n for n, loop in enumerate(loops) if n >= stage.depth and loop.kind == "serial"]
        if stage.form == "packed" and serial and rng.random() < 0.3:
            prefetches += (Prefetch(read.operand, depth=serial[0]),)
    return Nest(tuple(loops), reads, writes, binding, preload, place, prefetches)
