"""The emitted CUDA, run on the host, against the reference."""

import random
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import tuner
from runners.cuda.codegen.source import source_of
from search_space.errors import ScheduleError
from search_space.records import Status
from tests.generators import random_workload
from tests.runners.cuda.support import SM_90, assert_right, default, outcomes, sampled
from tests.support import examples, workload

slow = pytest.mark.slow
PRODUCTS = [
    ("mma_f16", "matmul m=100 n=72 k=200 dtype=f16"),
    ("mma_i8", "matmul m=35 n=50 k=96 dtype=i8 bias=true"),
    ("fma_f32", "conv2d n=2 c=8 h=9 w=9 o=24 kernel=3 padding=1 layout=nhwc activation=relu"),
]
MORE_PRODUCTS = [
    ("mma_bf16", "batch_matmul b=3 m=33 n=17 k=65 dtype=bf16 transpose_b=true"),
    ("mma_f16", "matmul m=64 n=48 k=256 dtype=f16 transpose_a=true bias=true activation=gelu"),
    ("mma_f16", "conv2d n=1 c=5 h=11 w=10 o=19 kernel=3 padding=1 stride=2 dtype=f16"),
    ("mma_f16", "conv2d n=2 c=32 h=6 w=6 o=32 kernel=3 padding=1 groups=2 layout=nhwc dtype=f16"),
    ("mma_f16", "matmul m=8 n=8 k=65536 dtype=f16 out_dtype=f32"),
    ("mma_f16", "matmul m=1 n=130 k=64 dtype=f16"),
    ("mma_u8", "matmul m=17 n=9 k=700 dtype=u8 transpose_b=true"),
    (
        "mma_u8_i8",
        "A: u8[40, 64]; B: i8[64, 24]; C: i32[40, 24]; C[i, j] += sum(A[i, k] * B[k, j])",
    ),
    ("dp4a_i8", "matmul m=35 n=50 k=100 dtype=i8"),
    ("dp4a_u8", "matmul m=20 n=40 k=33 dtype=u8 transpose_b=true"),
    (
        "dp4a_u8_i8",
        "A: i8[9, 48]; B: u8[33, 48]; C: i8[9, 33]; C[i, j] = sum(A[i, k] * B[j, k]) / 99",
    ),
    ("fma_f32", "matmul m=127 n=61 k=51"),
    (
        "mma_u8_i8",
        "A: u8[20, 64]; B: const[i8[64, 24]]; C: i32[20, 24]\n"
        "C[i, j] = sum((A[i, k] - 3) * B[k, j])",
    ),
]


@pytest.mark.parametrize(
    ("intrinsic", "text"), PRODUCTS + [pytest.param(*case, marks=slow) for case in MORE_PRODUCTS]
)
def test_products_reach_their_intrinsic_and_are_right_on_random_schedules(intrinsic, text):
    parsed, target = workload(text), SM_90.requiring(intrinsic)
    schedules = [default(parsed, target), *(sampled(parsed, seed, target) for seed in range(3))]
    assert {schedule.intrinsic for schedule in schedules} == {intrinsic}
    assert_right(parsed, schedules)


@slow
@examples(20)
@given(st.integers(0, 2**32))
def test_any_workload_gets_a_right_kernel(seed):
    parsed = workload(random_workload(random.Random(seed)))
    assert_right(parsed, [default(parsed), sampled(parsed, seed)])


@slow
@examples(10)
@given(st.integers(0, 2**32))
def test_ragged_products_are_right(seed):
    rng = random.Random(seed)
    m, n, k = (rng.choice([1, 2, 7, 8, 16, 24, 33, 64, 72, 130]) for _ in range(3))
    options = [f"{name}={rng.choice(['true', 'false'])}" for name in ("transpose_a", "transpose_b")]
    dtype = rng.choice(["f16", "bf16", "f32", "i8", "u8"])
    parsed = workload(
        f"batch_matmul b={rng.choice([1, 2])} {m=} {n=} {k=} dtype={dtype} " + " ".join(options)
    )
    assert_right(parsed, [sampled(parsed, seed + n) for n in range(2)])


@pytest.mark.parametrize("buffers", [pytest.param(1, marks=slow), 3])
def test_every_wait_and_barrier_is_needed(buffers):
    parsed = workload("matmul m=64 n=64 k=256 dtype=f16")
    choices = {"warps": "2x2", "warp_rows": 32, "warp_columns": 32, "step_bytes": 64}
    schedule = sampled(
        parsed, buffers=buffers, **choices, **{"mma_f16.parts": 1}, through="mma_f16"
    )
    steps = re.compile(r"  (wait_for_copies<\d>|__syncthreads|commit_copies)\(\);")
    count = len(steps.findall(source_of(parsed, schedule, SM_90).code))

    def without(number):
        def edit(code):
            step = list(steps.finditer(code))[number]
            return code[: step.start()] + code[step.end() :]

        return edit

    def waiting_less(code):
        return re.sub(r"(?<=wait_for_copies<)\d", lambda pending: str(int(pending[0]) + 1), code)

    whole, *broken = outcomes(parsed, [schedule], [str, waiting_less, *map(without, range(count))])
    assert count == 4
    assert whole.status is Status.OK
    assert {outcome.status for outcome in broken} == {Status.WRONG}


@slow
def test_a_pipeline_may_be_deeper_than_its_loop():
    parsed = workload("matmul m=32 n=32 k=40 dtype=f16")
    [nest] = default(parsed).nests
    reads = (replace(r, stages=(replace(r.stages[0], buffers=6), r.stages[1])) for r in nest.reads)
    assert_right(parsed, [replace(default(parsed), nests=(replace(nest, reads=tuple(reads)),))])


@slow
def test_a_batch_may_be_larger_than_a_grids_lesser_dimensions():
    parsed = workload("A: f32[70000, 2]; B: f32[70000]; B[b] = sum(A[b, k])")
    assert_right(parsed, [default(parsed)])
    many = workload("batch_matmul b=70000 m=16 n=16 k=16 dtype=f16")
    assert source_of(many, default(many), SM_90).run[0].blocks == 70000


@slow
@pytest.mark.parametrize(
    "text",
    [
        "X: f32[3, 50]; Y: f32[3, 50]; Y[i, j] = tanh(X[i, j] * 1e30) + exp(X[i, j] * 1e3)",
        "X: f32[9, 70]; T: bf16[9, 70]; Y: f32[9]; T[i, j] = X[i, j] / 3; Y[i] = sum(T[i, j])",
        "X: f32[101, 101]; Y: f32[101]; Y[i] = sum(X[i, k] + 1)",
        "int: f32[5, 6]; main: f32[6, 7]; größe: f32[5, 7]\n"
        "größe[block, thread] = sum(int[block, shared] * main[shared, thread])",
    ],
)
def test_precision_is_as_declared_and_padding_adds_nothing(text):
    parsed = workload(text)
    assert_right(parsed, [default(parsed), sampled(parsed)])


def test_f32_never_goes_through_a_tensor_core():
    parsed = workload("matmul m=128 n=128 k=128")
    assert {sampled(parsed, seed).intrinsic for seed in range(10)} == {"fma_f32"}


@slow
@examples(8)
@given(st.integers(0, 2**32))
def test_loops_bound_by_hand_are_right_or_refused(seed):
    rng, accepted = random.Random(seed), []
    text = rng.choice(["dtype=f16", "", "bias activation=relu"])
    start = tuner.draft(f"matmul m=5 n=6 k=7 {text}", target="cuda:sm_90")
    while len(accepted) < 2:
        with suppress(ScheduleError):
            draft = start.split(rng.choice("ijk"), rng.choice([2, 3]), rng.choice(["mask", "pad"]))
            draft = draft.reorder(*rng.sample(list(draft.loops), 4))
            for loop in rng.sample(list(draft.loops), 2):
                draft = draft.bind(loop, rng.choice(["block", "warp", "lane"]))
            source_of(draft.workload, draft.schedule, SM_90)
            accepted.append(draft.schedule)
    assert_right(start.workload, accepted)
