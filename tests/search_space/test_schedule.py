import json
from dataclasses import replace

import pytest

from search_space.dtypes import DType
from search_space.errors import ScheduleError
from search_space.intrinsic import Intrinsic, Operand
from search_space.layout import prove
from search_space.lowering import lower
from search_space.schedule import Schedule
from search_space.scope import Scope
from search_space.validation import validate
from tests.search_space import six_schedules as six
from tests.support import AVX2_TARGET, TARGET, assert_right, suite, workload
from tests.test_examples import JOBS

ALL_SIX = [
    six.resnet_3x3(8),
    six.matmul_i8(16),
    six.softmax(8),
    six.bias_preload(),
    six.fused_window(),
    six.tensor_core_product(),
]


@pytest.mark.parametrize("schedule", ALL_SIX)
def test_a_schedule_is_a_hashable_value_that_survives_json(schedule):
    for text in (schedule.to_json(), schedule.to_text()):
        assert json.loads(text)["version"] == 1
        assert {Schedule.from_json(text)} == {schedule}


@pytest.mark.parametrize("name", ["resnet_3x3", "matmul_i8", "softmax"])
def test_the_cpu_schedules_are_right(name):
    schedule = getattr(six, name)(TARGET.lanes(DType.F32))
    assert_right(suite(name), [schedule], six.with_dot_product(TARGET))


def test_the_fragment_layouts_fill_a_warp():
    a, b = (read.stages[1].layout for read in six.tensor_core_product().nests[0].reads)
    assert prove(a, (4, 16, 16)).shape == (4, 32, 8)
    assert prove(b, (8, 8, 16)).shape == (8, 32, 4)


def test_the_gpu_schedule_is_valid_on_a_target_that_has_what_it_names():
    fragment = Operand(Scope("fragment"))
    mma = Intrinsic(
        "mma.m16n8k16.f16",
        "A: f16[16, 16]; B: f16[16, 8]; C: f32[16, 8]; C[i, j] = sum(A[i, k] * B[k, j])",
        dict.fromkeys("ABC", fragment),
        reset="clear($C);",
        update="mma($C, $A, $B);",
    )
    gpu = replace(
        AVX2_TARGET.extended([mma], [Scope("shared")]),
        levels=("block", "warp", "lane"),
        copies=("cp.async", "ldmatrix"),
    )
    [plan] = validate(
        workload("matmul m=256 n=256 k=200 dtype=f16 out_dtype=f32"), six.tensor_core_product(), gpu
    )
    assert [piece.count for piece in plan.pieces] == [2, 2, 7, 2, 2, 2, 4, 8, 16, 8, 16]


def test_the_accelerators_schedules_are_right_on_stand_ins():
    array, block = JOBS["systolic_array"].tile_product, JOBS["convolution_block"].strided_block
    target = TARGET.extended([array, replace(block, name="window")])
    assert_right(suite("dense_i8_bias"), [six.bias_preload()], target)
    assert_right(suite("conv_unpadded"), [six.fused_window()], target)


def test_a_gpu_schedule_is_refused_on_a_cpu():
    with pytest.raises(ScheduleError, match="cpu:avx2 has no intrinsic 'mma"):
        lower(workload("matmul m=256 n=256 k=64 dtype=f16"), six.tensor_core_product(), AVX2_TARGET)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 2, "nests": []}', "this one has 2"),
        (
            '{"version": 1, "nests": [{"loops": [{"axes": [0], "stpe": 2}]}]}',
            "`stpe` - at `$.nests[0].loops[0]`",
        ),
        ('{"version": 1, "nests": [{"loops": [{"axes": [0], "kind": "fast"}]}]}', "'fast'"),
        ("[1", "not a schedule"),
    ],
)
def test_bad_json_is_explained(text, words):
    with pytest.raises(ScheduleError) as caught:
        Schedule.from_json(text)
    assert words in str(caught.value)
