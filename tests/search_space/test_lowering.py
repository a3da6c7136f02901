import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runners.cpu.source import readable_source
from search_space.cpu import INSTRUCTION_SETS, cpu_target
from search_space.dtypes import DType
from search_space.expr import REGISTER
from search_space.lowering import format_loops, lower
from search_space.notation import parse
from search_space.schedule import Binding, Copy, Loop, Nest, Read, Schedule, SplitReduction, Stage
from tests.generators import random_schedule, random_workload
from tests.search_space import six_schedules as six
from tests.support import (
    AVX2_TARGET,
    CACHES,
    SUITE,
    TARGET,
    TARGETS,
    assert_right,
    examples,
    sampled,
    suite,
    workload,
)

I, J, K = (0,), (1,), (2,)  # noqa: E741


def blocked_product(lanes, block=256):
    loops = (
        Loop(J, 16 * lanes, "parallel"),
        Loop(K, block),
        Loop(J, 2 * lanes, tail="peel"),
        Loop(I, 4, tail="peel"),
        Loop(K),
        Loop(I, 1, "unrolled"),
        Loop(J, lanes, "unrolled", "peel"),
        Loop(J, 1, "vectorized"),
    )
    reads = (Read(1, (Stage(3, copy=Copy(lanes)),)),)
    fma = Binding(f"broadcast_fma_f32x{lanes}", (0, 1), (J, ()))
    return Schedule((Nest(loops, reads, (Stage(4, REGISTER),), fma),))


@examples(30)
@given(st.integers(0, 2**32))
def test_random_schedules_of_random_workloads_equal_the_reference(seed):
    rng = random.Random(seed)
    parsed, target = parse(random_workload(rng)), rng.choice(TARGETS)
    schedules = [random_schedule(rng, parsed, target) for _ in range(3)]
    assert_right(parsed, [*schedules, sampled(parsed, target, seed)], target)


@pytest.mark.slow
@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_the_template_is_right_on_the_suite(path):
    parsed = parse(path.read_text())
    assert_right(parsed, [sampled(parsed, seed=seed) for seed in range(2)])


@pytest.mark.parametrize("term", ["X[i, k]", "X[i, k] + 1"])
@pytest.mark.parametrize("reduction", ["sum", "max"])
def test_a_tail_adds_nothing_and_stays_inside(reduction, term):
    parsed = parse(f"X: f32[101, 101]; Y: f32[101]; Y[i] = {reduction}({term})")
    nests = [
        Nest(
            (
                Loop((0,), 100, tail=tail),
                Loop((1,), 100, tail=tail),
                Loop(a),
                Loop(b, 1, "vectorized"),
            ),
            reads,
        )
        for tail in ("mask", "peel", "pad")
        for a, b in ((I, J), (J, I))
        for reads in ((), (Read(0, (Stage(2),)),))
    ]
    assert_right(parsed, [Schedule((nest,)) for nest in nests])


@pytest.mark.parametrize("shape", ["m=3 n=5 k=7", "m=1 n=1 k=1"])
def test_a_large_products_schedule_is_right_on_a_tiny_one(shape):
    large = suite("matmul_1024")
    schedules = [sampled(large, seed=seed) for seed in range(4)]
    assert_right(
        workload(f"matmul {shape}"), [blocked_product(TARGET.lanes(DType.F32)), *schedules]
    )


def test_a_narrow_temporary_rounds_whether_or_not_it_is_inlined():
    parsed = parse("X: f32[37]; T: bf16[37]; Y: f32[37]; T[i] = X[i] / 3; Y[i] = T[i] * 3")
    plain = Nest((Loop(I, 1, "vectorized"),))
    assert_right(parsed, [Schedule((plain, plain)), Schedule((Nest(place="inline"), plain))])


def test_a_reduction_split_unevenly_reads_nothing_past_its_end():
    partial = Nest((Loop((0,), 1, "parallel"), Loop((1,))), (Read(0, (Stage(1),)),))
    schedule = Schedule((partial, Nest((Loop((0,)),))), (SplitReduction(0, 0, 4),))
    assert_right(parse("X: f32[5]; Y: f32; Y = sum(X[k] + 1)"), [schedule])


def test_a_layout_permutes_a_stage():
    swizzled = Stage(0, form="region", layout=("d0", "d1 ^ (d0 % 4 * 8)"), copy=Copy(8))
    nest = Nest((Loop(I), Loop(K), Loop(J, 1, "vectorized")), (Read(1, (swizzled,)),))
    assert_right(workload("matmul m=5 n=32 k=16"), [Schedule((nest,))])


@pytest.mark.parametrize("name", ["resnet_3x3", "matmul_i8", "softmax"])
def test_golden_loops(name, golden):
    program = lower(
        suite(name), getattr(six, name)(8), six.with_dot_product(AVX2_TARGET), expand=False
    )
    golden(f"{name}.loops", format_loops(program))


@pytest.mark.parametrize("isa", INSTRUCTION_SETS.values(), ids=lambda isa: isa.name)
def test_golden_source(isa, golden):
    parsed, target = (
        workload("matmul m=8 n=259 k=96 bias activation=relu"),
        cpu_target(isa, 2, CACHES),
    )
    schedule = blocked_product(target.lanes(DType.F32), block=48)
    golden(f"dense_{isa.name}.c", readable_source(parsed, schedule, target))
    if isa in (INSTRUCTION_SETS[runs.name] for runs in TARGETS):
        assert_right(parsed, [schedule], target)
