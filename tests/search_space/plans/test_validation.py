import pytest

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import REGISTER
from search_space.schedule.schedule import (
    Binding,
    Copy,
    Loop,
    Nest,
    Offset,
    Place,
    Prefetch,
    Read,
    Schedule,
    SplitReduction,
    Stage,
    Widen,
)
from search_space.target import lower
from tests.support import AVX2_TARGET, workload

MATMUL = workload("matmul m=32 n=32 k=32")
I, J, K = (0,), (1,), (2,)  # noqa: E741
PLAIN = (Loop(I), Loop(J), Loop(K))
FMA = Binding("broadcast_fma_f32x8", (0, 1), (J, ()))
TILED = (Loop(I), Loop(J, 8), Loop(K), Loop(J, 1, "vectorized"))
IN_REGISTERS = (Stage(2, REGISTER),)


def refusal(parsed, *nests, rewrites=()):
    with pytest.raises(ScheduleError) as caught:
        lower(parsed, Schedule(nests, rewrites), AVX2_TARGET)
    return str(caught.value)


@pytest.mark.parametrize(
    ("nest", "words"),
    [
        (Nest((Loop(K, 1, "parallel"), Loop(I), Loop(J))), "Use split_reduction first"),
        (Nest(PLAIN[:2]), "cover each axis once: 0 (i), 1 (j), 2 (k)"),
        (Nest((*PLAIN, Loop((3,)))), "cover each axis once"),
        (Nest((*PLAIN, Loop(I, 4))), "largest first"),
        (Nest((Loop(I, 0), *PLAIN)), "positive steps"),
        (Nest((Loop(I, 2), *PLAIN[1:])), "must have step 1"),
        (Nest((Loop(I), Loop((1, 2)))), "cannot be fused"),
        (Nest((Loop(I, 1, "vectorized"), *PLAIN[1:])), "Only the innermost"),
        (Nest((Loop(I, 1, "parallel"), Loop(K), Loop(J, 1, "parallel"))), "adjacent"),
        (Nest((Loop(I, 1, "parallel", level="warp"), *PLAIN[1:])), "no level 'warp'"),
        (Nest(tuple(Loop(a, 1, "unrolled") for a in (I, J, K))), "the limit is 512"),
        (Nest(TILED, writes=(Stage(0, REGISTER),)), "needs 128 registers, and there are 16"),
        (Nest(PLAIN, writes=(Stage(1, "memroy"),)), "Did you mean 'memory'?"),
        (Nest(PLAIN, writes=(Stage(2), Stage(1))), "outermost first"),
        (Nest(PLAIN, (Read(0, (Stage(4),)),)), "a depth from 0 to 3"),
        (Nest(PLAIN, (Read(2, (Stage(0),)),)), "operands 0 to 1"),
        (Nest(PLAIN, (Read(0, (Stage(0, buffers=2),)),)), "has one buffer"),
        (Nest(PLAIN, (Read(0, (Stage(0, copy=Copy(3)),)),)), "power of two"),
        (Nest(PLAIN, (Read(0, (Stage(0, layout=("d0", "d1 // 2")),)),)), "(0, 0) and (0, 1) both"),
        (Nest(PLAIN, prefetches=(Prefetch(2),)), "operand from 0 to 1, or of -1"),
        (Nest(PLAIN, prefetches=(Prefetch(1, depth=0),)), "packed in memory"),
        (Nest(PLAIN, (Read(1, (Stage(1),)),), prefetches=(Prefetch(1, depth=0),)), "last stage"),
        (Nest(PLAIN, (Read(1, (Stage(0),)),), prefetches=(Prefetch(1, depth=3),)), "serial loop"),
        (Nest(PLAIN, preload=True), "Nothing is added"),
        (Nest(PLAIN, place="inline"), "is an output"),
        (Nest(TILED, intrinsic=FMA), "wanted: scope 'register'"),
        (Nest(PLAIN, writes=IN_REGISTERS, intrinsic=FMA), "wanted: those loops innermost"),
        (
            Nest(TILED, writes=IN_REGISTERS, intrinsic=Binding(FMA.name, (1, 0), FMA.axes)),
            "does not fit",
        ),
        (
            Nest(TILED, writes=IN_REGISTERS, intrinsic=Binding(FMA.name, (0, 0), FMA.axes)),
            "does not pair",
        ),
    ],
)
def test_a_broken_rule_is_named(nest, words):
    assert words in refusal(MATMUL, nest)


def test_products_that_feed_an_integer_are_not_fused():
    quantised = workload("matmul m=32 n=32 k=32 out_dtype=i8")
    assert "feed an integer" in refusal(quantised, Nest(TILED, writes=IN_REGISTERS, intrinsic=FMA))


def test_a_rewrite_must_be_exact():
    integers = workload("matmul m=32 n=32 k=32 dtype=i16")
    assert "does not hold" in refusal(integers, rewrites=(Widen(0, 0, DType.BF16),))
    assert "does not hold" in refusal(integers, rewrites=(Offset(0, 0, 128, DType.U8),))
    assert "integer sum" in refusal(MATMUL, rewrites=(Offset(0, 0, 128, DType.U8),))


def test_a_placed_temporary_is_read_only_where_it_lives():
    parsed = workload(
        "X: f32[4]; T: f32[4]; Y: f32[4]; Z: f32[4]; T[i] = X[i]; Y[i] = T[i]; Z[i] = T[i]"
    )
    plain = Nest((Loop(I),))
    assert "'Z' reads 'T' outside" in refusal(
        parsed, Nest(plain.loops, place=Place(1, 1)), plain, plain
    )


def test_a_float_sum_that_feeds_an_integer_keeps_its_order():
    parsed = workload("X: f32[4, 5, 6]; Y: i16[4]; Y[i] = sum(X[i, j, k]) * 500")
    assert "keep their order" in refusal(parsed, Nest((Loop(I), Loop(K), Loop(J))))
    assert "keep their order" in refusal(parsed, Nest((Loop(I), Loop(J), Loop(K, 1, "vectorized"))))
    assert "keeps its order" in refusal(parsed, rewrites=(SplitReduction(0, 1, 2),))
