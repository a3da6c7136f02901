"""Whatever the built-in templates make, a user can make with `Draft`'s public steps."""

import pytest

from search_space.target import lower
from search_space.targets.built_in import TEMPLATES
from search_space.targets.cpu.description import AVX512
from search_space.targets.cpu.target import cpu_target
from tests.runners.cuda.support import SM_90
from tests.search_space.replay import replay
from tests.support import AVX2_TARGET, CACHES, SUITE, sample_template, suite, workload
from tuner import draft

VNNI = cpu_target(AVX512, 2, CACHES, AVX512.extensions)
ZERO_POINTS = """
    A: u8[19, 70]; B: const[i8[70, 21]]; za: u8; zb: const[i8[21]]; C: i32[19, 21]
    C[i, j] = sum((A[i, k] - za) * (B[k, j] - zb[j]))
"""
INTEGER = [
    "matmul m=100 n=72 k=200 dtype=i8",
    "matmul m=64 n=96 k=128 dtype=i8 const bias",
    "matmul m=40 n=33 k=50 dtype=i8 transpose_a",
    "conv2d c=16 o=32 h=9 w=9 kernel=3 padding=1 layout=nhwc dtype=i8 const",
    "conv2d c=32 o=32 h=8 w=8 kernel=3 groups=2 dtype=i8 const",
]
OTHERS = [
    ZERO_POINTS,
    "matmul m=128 n=96 k=256 dtype=f16 bias activation=relu",
    "matmul m=3 n=9 k=2048",
    "batch_matmul b=3 m=20 n=24 k=40 transpose_b dtype=bf16",
    "conv2d c=384 o=384 h=6 w=6 kernel=3 padding=1 const",
    "A: f16[40, 64]; C: f32[40, 40]; C[i, j] += sum(A[i, k] * A[j, k])",
]
SEEDS = pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.slow)], ids=["few", "many"]
)


def assert_rebuilt(parsed, target, seeds):
    def shown(parsed, schedule, target):
        return lower(parsed, schedule, target, expand=False)

    for seed in seeds:
        schedule = sample_template(TEMPLATES["tiled"], shown, parsed, target, seed, {})
        assert replay(parsed, target, schedule).schedule == schedule, f"seed {seed}"


@SEEDS
@pytest.mark.parametrize("target", [AVX2_TARGET, VNNI], ids=["avx2", "vnni"])
@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_the_suite_on_a_cpu(path, target, seeds):
    assert_rebuilt(suite(path.stem), target, seeds)


@SEEDS
@pytest.mark.parametrize("target", [VNNI, SM_90], ids=["vnni", "sm_90"])
@pytest.mark.parametrize("text", INTEGER + OTHERS)
def test_other_forms_on_a_cpu_and_a_gpu(text, target, seeds):
    assert_rebuilt(workload(text), target, seeds)


@SEEDS
@pytest.mark.parametrize("target", ["sim", "sim:gemmini"])
@pytest.mark.parametrize("text", INTEGER)
def test_products_on_a_systolic_array(text, target, seeds):
    assert_rebuilt(workload(text), draft(text, target=target).target, seeds)
