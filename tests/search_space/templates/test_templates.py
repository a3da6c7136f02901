"""The built-in template on the forms that users bring."""

import random
import re

import pytest

from cost_model.analytic.cpu import features
from runners.sources.c_source import loadable_source
from search_space.drafts.draft import Draft
from search_space.schedule.schedule import Offset, SplitAxis, ZeroPoint
from search_space.target import validate
from search_space.targets.built_in import TEMPLATES
from search_space.targets.cpu.description import AVX512
from search_space.targets.cpu.target import cpu_target
from search_space.templates.choices import RecordedChoices
from tests.support import AVX2_TARGET, CACHES, SUITE, TARGET, assert_right, sampled, suite, workload
from tuner.search.space import Space

VNNI = cpu_target(AVX512, 2, CACHES, AVX512.extensions)
ZERO_POINTS = """
    A: u8[19, 70]; B: const[i8[70, 21]]; za: u8; zb: const[i8[21]]; C: i32[19, 21]
    C[i, j] = sum((A[i, k] - za) * (B[k, j] - zb[j]))
"""
FORMS = [
    "conv2d c=12 o=24 h=11 w=19 kernel=3 padding=1 groups=3 const bias",
    "conv2d c=8 o=32 h=9 w=9 kernel=3 padding=2 dilation=2 groups=4 layout=nhwc const",
    "conv2d c=3 o=17 h=21 w=37 kernel=5 stride=2 padding=2 const",
    "conv2d c=3 o=17 h=9 w=12 kernel=3 padding=1 layout=nhwc dtype=i8 const",
    "conv2d c=10 o=16 h=9 w=12 kernel=3 padding=1 dtype=u8 weight_dtype=i8 const",
    "depthwise_conv2d c=19 h=13 w=35 kernel=3 stride=2 padding=1 const",
    "depthwise_conv2d c=19 h=13 w=13 kernel=5 padding=2 layout=nhwc const",
    "matmul m=5 n=21 k=83 transpose_b",
    "matmul m=21 n=37 k=19 transpose_a transpose_b dtype=f16",
    "matmul m=13 n=37 k=45 dtype=i16",
    "matmul m=3 n=9 k=2003",
    "matmul m=3 n=9 k=2048 dtype=i8",
    "einsum aebf,fdec->abcd a=3 b=5 c=9 d=7 e=4 f=6 dtype=f64",
    ZERO_POINTS,
]


@pytest.mark.parametrize("count", [1, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("text", FORMS)
def test_sampled_schedules_are_right(text, count):
    parsed = workload(text)
    assert_right(parsed, [sampled(parsed, seed=count + seed) for seed in range(count)])


@pytest.mark.parametrize("text", FORMS)
@pytest.mark.parametrize("target", [AVX2_TARGET, VNNI], ids=lambda target: target.name)
def test_the_first_choices_lower_and_use_an_intrinsic(text, target):
    space = Space(workload(text), target, TEMPLATES["tiled"])
    schedule = space.draw(None, set()).schedule
    assert space.source(schedule), space.examples
    assert schedule.intrinsic


@pytest.mark.parametrize("row", ["(i - 1) % 3", "i // 2"])
def test_a_factor_that_lanes_cannot_share_is_never_broadcast(row):
    parsed = workload(f"A: f32[19, 5]; B: f32[23]; C: f32[19]; C[i] = sum(A[{row}, k] * B[i + k])")
    draws = (RecordedChoices(random.Random(seed)) for seed in range(12))
    schedules = [TEMPLATES["tiled"](parsed, TARGET, choices) for choices in draws]
    assert all(loadable_source(parsed, schedule, TARGET) for schedule in schedules)
    assert_right(parsed, schedules[:2])


def test_zero_points_and_signs_are_rewritten_away_for_vnni():
    def kinds(text):
        schedule = sampled(workload(text), VNNI, through="vnni_u8_i8x16")
        assert schedule.intrinsic == "vnni_u8_i8x16"
        return schedule.rewrites

    assert kinds(ZERO_POINTS) == (ZeroPoint(0, 0), ZeroPoint(1, 1))
    weights_first = (
        "W: const[i8[9, 8]]; X: i8[8, 32]; Y: i32[9, 32]; Y[o, p] = sum(W[o, c] * X[c, p])"
    )
    [offset] = kinds(weights_first)
    assert (type(offset), offset.operand) == (Offset, 1), "the constant's sums are made only once"


def test_a_grouped_convolution_gets_an_axis_for_its_groups():
    assert sampled(workload(FORMS[0])).rewrites == (SplitAxis(0, 1, 8),)


@pytest.mark.parametrize(
    ("name", "target", "intrinsic"),
    [
        ("matmul_transposed", AVX2_TARGET, "broadcast_fma_f32x8"),
        ("matmul_i8", AVX2_TARGET, "dot_i16_i16x8"),
        ("matmul_i8", VNNI, "vnni_u8_i8x16"),
        ("matmul_bf16", VNNI, "dot_bf16_bf16x16"),
    ],
)
def test_transposing_and_interleaving_copies_move_vectors(name, target, intrinsic):
    parsed = suite(name)
    choices = {"intrinsic": f"{intrinsic}@1"} if "fma" in intrinsic else {"through": intrinsic}
    for seed in range(4):
        schedule = sampled(parsed, target, seed, stage0="none", vectors=2, **choices)
        assert schedule.intrinsic == intrinsic
        code = loadable_source(parsed, schedule, target).code
        assert "zip_low_" in code
        assert not re.search(r"lanes\[|\(\(\w+x\d+\)\{\w", code.partition("kernel_run")[2])


@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_most_candidates_fit_the_scratch_limit_and_just_those_are_kept(path):
    parsed, rng = suite(path.stem), random.Random(0)
    space = Space(parsed, VNNI, TEMPLATES["tiled"])
    limit = max(sum(t.nbytes for t in parsed.tensors), 2 * CACHES[1])
    schedules = [point.schedule for _ in range(4) if (point := space.draw(rng, set()))]
    fits = [loadable_source(parsed, s, VNNI).signature.scratch_bytes <= limit for s in schedules]
    assert sum(fits) >= 3
    assert [space.source(schedule) is not None for schedule in schedules] == fits


def test_the_search_rejects_a_schedule_of_its_own_that_takes_too_much_scratch():
    parsed = workload("conv2d c=64 o=2 h=56 w=56 kernel=3")
    im2col = Draft(parsed, TARGET).stage("X").schedule
    space = Space(parsed, TARGET, TEMPLATES["tiled"])
    assert space.source(im2col) is None
    assert list(space.rejected) == ["too much scratch memory"]


@pytest.mark.parametrize("given", [{"row_count": 4}, {"rows": 99}, {"through": "nothing"}])
def test_sampling_fails_on_a_choice_that_the_template_does_not_offer(given):
    with pytest.raises(AssertionError, match="is not a choice"):
        sampled(workload("matmul m=16 n=16 k=16"), **given)


def test_weights_beyond_the_second_cache_are_prefetched_by_tiles_and_ranked_for_it():
    parsed = workload("conv2d c=384 o=384 h=6 w=6 kernel=3 padding=1 const")
    given = {"intrinsic": "broadcast_fma_f32x8@1", "vectors": 2, "reduction_block": 256}
    given |= {"streams1": False, "prefetch1": 0, "order": "cbr", "mate_tiles": 1, "column_tiles": 2}
    choices = {f"0.{name}": value for name, value in given.items()}
    fetched, plain = (
        TEMPLATES["tiled"](parsed, AVX2_TARGET, RecordedChoices(None, choices | more))
        for more in ({}, {"0.prefetch_tile1": False})
    )
    [prefetch] = fetched.nests[0].prefetches
    assert prefetch.depth and not plain.nests[0].prefetches
    cycles = [features(validate(parsed, each, AVX2_TARGET))[0] for each in (fetched, plain)]
    assert cycles[0] < cycles[1] - 0.01
