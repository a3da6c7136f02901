"""Random intrinsics, each with C that does just what its pattern says, and workloads for them."""

import math

from runners.codegen.helpers import C_TYPES
from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.intrinsics.scope import Scope

# Which of the two factors and the output each kind of axis runs through.
KINDS = {"b": "ABC", "i": "AC", "j": "BC", "k": "AB"}
MOVE = """for (int r = 0; r < $rows; r++) __builtin_memcpy({}, {}, $columns * $element_bytes);"""
TILE = "device + $tile + r * $tile_stride * $element_bytes"
DEVICE = Scope(
    "device",
    1 << 15,
    copy_in=MOVE.format(TILE, "$memory + r * $memory_stride"),
    copy_out=MOVE.format("$memory + r * $memory_stride", TILE),
    source="static _Alignas(64) char device[1 << 15];",
)


def random_intrinsic(rng, dtype, window=False):
    """A sum of products. With `window`, its first factor is read at `i + k`."""
    total = "f32" if dtype == "f32" else "i32"
    axes = (
        ["i", "k", "j"][: rng.choice([2, 3])]
        if window
        else ["k", *rng.sample("bij", rng.randint(1, 3))]
    )
    extents = {axis: rng.choice([2, 3, 4, 8]) for axis in axes}
    bounded = {axis for axis in axes if rng.random() < 0.4}
    style = rng.choice(["body", "reset", "reset", "update", "preload"])
    types = {"A": dtype, "B": dtype, "C": total} | ({"D": total} if style == "preload" else {})
    lines, operands, elements, reads = (
        [f"n{a}: size(max={extents[a]})" for a in sorted(bounded)],
        {},
        {},
        {},
    )
    for name, kind in types.items():
        used = [axis for axis in axes if name.replace("D", "C") in KINDS[axis]]
        dimensions = (
            [["i", "k"]] if window and name == "A" else [[a] for a in rng.sample(used, len(used))]
        )
        shape = [sum(extents[a] - 1 for a in d) + 1 for d in dimensions]
        written = [
            f"n{d[0]}" if len(d) == 1 and d[0] in bounded else str(n)
            for d, n in zip(dimensions, shape, strict=True)
        ]
        lines.append(f"{name}: {kind}[{', '.join(written)}]")
        reads[name] = f"{name}[{', '.join(' + '.join(d) for d in dimensions)}]"
        strides = [math.prod(shape[d + 1 :]) for d in range(len(shape))]
        strides = [f"{name}{d}" if rng.random() < 0.5 else n for d, n in enumerate(strides)]
        on_device = rng.random() < 0.3 and (name != "C" or style in ("reset", "preload"))
        alignment = rng.choice([1, 1, 16, 64])
        operands[name] = Operand(
            DEVICE if on_device else "memory", strides=strides, alignment=alignment
        )
        pointer = f"(({C_TYPES[kind]} *)({'device + ' * on_device}${name}))"
        steps = (
            f"({' + '.join(d)}) * {'$' * isinstance(s, str)}{s}"
            for d, s in zip(dimensions, strides, strict=True)
        )
        elements[name] = f"{pointer}[{' + '.join(steps)}]"
        elements[f"check {name}"] = f"if ((unsigned long){pointer} % {alignment}) __builtin_trap();"

    def code(over, tensors, statement):
        limits = {axis: f"$n{axis}" if axis in bounded else extents[axis] for axis in over}
        loops = "".join(f"for (int {a} = 0; {a} < {n}; {a}++) " for a, n in limits.items())
        return " ".join(
            [*(elements[f"check {t}"] for t in tensors), loops + statement.format(**elements)]
        )

    spatial = [axis for axis in axes if axis != "k"]
    reset, update = code(spatial, "C", "{C} = 0;"), code(axes, "ABC", "{C} += {A} * {B};")
    phases = {
        "body": lambda: {"body": reset + update},
        "reset": lambda: {"reset": reset, "update": update},
        "update": lambda: {"update": update},
        "preload": lambda: {
            "reset": reset,
            "preload": code(spatial, "CD", "{C} = {D};"),
            "update": update,
        },
    }[style]()
    addend = f" + {reads['D']}" if "D" in reads else ""
    lines.append(f"{reads['C']} = sum({reads['A']} * {reads['B']}){addend}")
    return Intrinsic("stand_in", "\n".join(lines), operands, thread_safe=True, **phases), axes


def workload_for(rng, axes, dtype, window=False):
    """One that has an axis or two of each of these kinds, and more, in any names and orders."""
    total, letters = "f32" if dtype == "f32" else "i32", rng.sample("abcdefghpqrstuvwxyz", 8)
    kinds = {letters.pop(): kind for kind in [*axes, *rng.sample("bijk", rng.randint(0, 2))]}
    extents = {name: rng.choice([2, 3, 4, 5, 8, 9, 16]) for name in kinds}
    first = {kind: name for name, kind in reversed(kinds.items())}
    if window:  # A window cannot be padded, and every size of pattern divides this.
        extents[first["k"]] = 24
    slides = window or ("i" in first and rng.random() < 0.3)
    lines, reads = [f"{name}: range({n})" for name, n in extents.items()], {}
    for tensor, part, kind in [
        ("X", "A", dtype),
        ("W", "B", dtype),
        ("Z", "C", total),
        ("Y", "C", total),
    ]:
        names = [
            n for n in kinds if part in KINDS[kinds[n]] and (tensor != "Z" or rng.random() < 0.8)
        ]
        dimensions, padded = {name: extents[name] for name in names}, False
        if tensor == "X" and slides:
            reach, padded = (
                dimensions.pop(first["i"]) + dimensions.pop(first["k"]) - 1,
                rng.random() < 0.5,
            )
            dimensions[f"{first['i']} + {first['k']}{' - 1' * padded}"] = reach - 2 * padded
        order = rng.sample(list(dimensions), len(dimensions))
        declared = f"{kind}{[dimensions[name] for name in order] or ''}"
        lines.append(
            f"{tensor}: const[{declared}]"
            if tensor == "W" and rng.random() < 0.5
            else f"{tensor}: {declared}"
        )
        reads[tensor] = f"{tensor}[{', '.join(order)}]" if order else tensor
        if padded:
            reads[tensor] = f"pad({reads[tensor]}, 1)"
    product = " * ".join(rng.sample([reads["X"], reads["W"]], 2))
    form = rng.choice(
        ["{Y} = {S}", "{Y} += {S}", "{Y} = {S} + {Z}", "{Y} = relu({Z} + {S})", "{Y} = {S} * {Y}"]
    )
    return "\n".join([*lines, form.format(S=f"sum({product})", **reads)])
