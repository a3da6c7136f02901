"""Six schedules, written out as values, that show what the schedule model can say."""

from dataclasses import replace

from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.ir.dtypes import DType
from search_space.ir.expr import REGISTER
from search_space.schedule.schedule import (
    Binding,
    Copy,
    Loop,
    Nest,
    Offset,
    Place,
    Read,
    Schedule,
    Stage,
)


def resnet_3x3(lanes):
    """Lanes along output channels: registers, then a tile, then a transposed store."""
    o, h, w, c, r, s = ((axis,) for axis in range(1, 7))
    nest = Nest(
        loops=(
            Loop(h, 28, "parallel"),
            Loop(o, 2 * lanes),
            Loop(h),
            Loop(w, 6, tail="peel"),
            Loop(c),
            Loop(r),
            Loop(s),
            Loop(w, 1, "unrolled"),
            Loop(o, lanes, "unrolled"),
            Loop(o, 1, "vectorized"),
        ),
        reads=(
            Read(0, (Stage(1, form="region", copy=Copy(lanes)),)),
            Read(1, (Stage(0, copy=Copy(lanes)),)),
        ),
        writes=(Stage(3, form="region", copy=Copy(lanes)), Stage(4, REGISTER)),
        intrinsic=Binding(f"broadcast_fma_f32x{lanes}", (0, 1), (o, ())),
    )
    return Schedule((nest,))


def with_dot_product(target):
    """The target with a stand-in, in plain C, for the instruction of VNNI."""
    lanes = target.lanes(DType.I32)
    dot = Intrinsic(
        "dot_u8_i8",
        f"a: u8[4]; b: i8[{lanes}, 4]; c: i32[{lanes}]; c[j] = sum(a[k] * b[j, k])",
        operands={"c": Operand(REGISTER)},
        update=f"for (int n = 0; n < 4 * {lanes}; n++) $c[n / 4] += $a[n % 4] * $b[n];",
        thread_safe=True,
    )
    return replace(target, intrinsics={**target.intrinsics, dot.name: dot})


def matmul_i8(lanes):
    """`(A + 128) * B - 128 * sum(B)`. The offset is added while A is packed."""
    i, j, k = (0,), (1,), (2,)
    sums = Nest((Loop((1,)), Loop((0,), 1, "vectorized")))
    product = Nest(
        loops=(
            Loop(j, 2 * lanes, "parallel"),
            Loop(i, 4),
            Loop(k, 4),
            Loop(i, 1, "unrolled"),
            Loop(j, lanes, "unrolled"),
            Loop(j, 1, "vectorized"),
            Loop(k),
        ),
        reads=(Read(0, (Stage(0, copy=Copy(4, parallel=True)),)), Read(1, (Stage(1),))),
        writes=(Stage(2, REGISTER),),
        intrinsic=Binding("dot_u8_i8", (0, 1), (j, k)),
    )
    return Schedule((Nest(place="inline"), sums, product), (Offset(0, 0, 128, DType.U8),))


def softmax(lanes):
    """Three temporaries, each sized to the four rows that are being worked on."""
    i, j, rows = (0,), (1,), Place(host=3, depth=2)
    reduce = Nest((Loop(i), Loop(j, 2 * lanes, tail="peel"), Loop(j, 1, "vectorized")), place=rows)
    elementwise = (Loop(i), Loop(j, 1, "vectorized"))
    host = Nest((Loop(i, 768, "parallel"), Loop(i, 4), *elementwise))
    return Schedule((reduce, Nest(elementwise, place=rows), reduce, host))


def bias_preload():
    """`dense_i8_bias` on a systolic array: moving the bias in starts the sum."""
    i, j, k = (0,), (1,), (2,)
    nest = Nest(
        loops=(Loop(i, 16), Loop(j, 16), Loop(k, 16), Loop(i), Loop(j), Loop(k)),
        reads=(
            Read(0, (Stage(1, "scratchpad"),)),
            Read(1, (Stage(2, "weights"),)),
        ),
        writes=(Stage(2, "accumulator"),),
        intrinsic=Binding("tile_product", (0, 1, 2), (i, j, k)),
        preload=True,
    )
    return Schedule((nest,))


def fused_window():
    """`conv_unpadded` with rows and columns fused, and five loops handed to one intrinsic."""
    o, pixels, c, r, s = (1,), (2, 3), (4,), (5,), (6,)
    loops = (Loop(o, 16), Loop(pixels, 36), Loop(o), Loop(pixels), Loop(c), Loop(r), Loop(s))
    return Schedule((Nest(loops, intrinsic=Binding("window", (0, 1), (o, pixels, c, r, s))),))


def tensor_core_product():
    """In f16: three `cp.async` buffers in swizzled shared memory, `ldmatrix`, `mma.sync`."""
    i, j, k = (0,), (1,), (2,)

    def operand(position, swizzled):
        fetch = Copy(8, intrinsic="cp.async")
        shared = Stage(3, "shared", "region", swizzled, buffers=3, copy=fetch)
        return Read(position, (shared, Stage(6, "fragment", copy=Copy(intrinsic="ldmatrix"))))

    a, b = ("d0", "d1 ^ (d0 // 2 % 4 * 8)"), ("d1", "d0 ^ (d1 % 8 * 8)")
    nest = Nest(
        loops=(
            Loop(i, 128, "parallel", level="block"),
            Loop(j, 128, "parallel", level="block"),
            Loop(k, 32, tail="pad"),
            Loop(i, 64, "parallel", level="warp"),
            Loop(j, 64, "parallel", level="warp"),
            Loop(k, 16, "unrolled"),
            Loop(i, 16, "unrolled"),
            Loop(j, 8, "unrolled"),
            Loop(i),
            Loop(j),
            Loop(k),
        ),
        reads=(operand(0, a), operand(1, b)),
        writes=(Stage(2, "fragment"),),
        intrinsic=Binding("mma_f16", (0, 1), (i, j, k)),
    )
    return Schedule((nest,))
