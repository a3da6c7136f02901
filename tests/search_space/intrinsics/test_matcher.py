import pytest

from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from tests.support import AVX2_TARGET, suite, workload

BROADCAST = AVX2_TARGET.intrinsics["broadcast_fma_f32x8"]
DECLARED = "A: f32[8, 9]; B: f32[9, 10]; C: f32[8, 10]; "


def lanes(parsed, intrinsic=BROADCAST):
    """For each match: the tensor that is broadcast, and the axes along the lanes."""
    statement = parsed.statements[0]
    return {
        (
            statement.operands[b.operands[0]].tensor.name,
            "".join(statement.axes[n].name for n in b.axes[0]),
        )
        for b in match(statement, intrinsic)
    }


@pytest.mark.parametrize(
    "text",
    [
        DECLARED + "C[i, j] = sum(A[i, k] * B[k, j])",
        DECLARED + "C[i, j] = sum(B[k, j] * A[i, k])",
        DECLARED + "C[i, j] += f32(sum(f32(A[i, k]) * f32(B[k, j])))",
        "A: f32[1, 8, 9]; B: f32[9, 1, 10]; C: f32[1, 8, 10];"
        "C[b, i, j] = sum(A[b, i, k] * B[k, u, j])",
        "A: bf16[9, 8]; B: f16[10, 9]; C: f32[8, 10]; C[i, j] = relu(sum(A[k, i] * B[j, k]))",
    ],
)
def test_one_product_spelled_several_ways_fits_alike(text):
    assert lanes(workload(text)) == {("A", "j"), ("B", "i")}


def test_a_convolution_fits_along_channels_or_pixels():
    assert lanes(suite("resnet_3x3")) == {("X", "o"), ("W", "h"), ("W", "w"), ("W", "hw")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DECLARED + "C[i, j] = max(A[i, k] * B[k, j])", "found:  a max"),
        (DECLARED + "C[i, j] = sum(A[i, k] + B[k, j])", "found:  A[i, k] + B[k, j]"),
        ("matmul m=8 n=8 k=8 dtype=i8", "found:  sums in i32"),
        ("einsum ik,ik->i i=8 k=8", "wanted: a loop of its own"),
    ],
)
def test_a_refusal_says_why(text, words):
    refusal = match(workload(text).statements[0], BROADCAST)
    assert isinstance(refusal, Mismatch)
    assert words in str(refusal)
