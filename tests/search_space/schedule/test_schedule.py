import json
from dataclasses import replace

import pytest

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.schedule.schedule import Schedule
from search_space.target import lower
from tests.runners.cuda import support as on_gpu
from tests.search_space.schedule import six_schedules as six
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


@pytest.mark.slow
def test_the_gpu_schedule_is_right():
    parsed = workload("matmul m=256 n=130 k=200 dtype=f16 out_dtype=f32")
    on_gpu.assert_right(parsed, [six.tensor_core_product()])


def test_the_accelerators_schedules_are_right_on_stand_ins():
    array, block = JOBS["accelerator_driver"].tile_product, JOBS["convolution_block"].strided_block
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
