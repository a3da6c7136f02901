import numpy as np
import pytest

from runners.checking.reference import evaluate
from search_space.errors import WorkloadError
from search_space.notation.shorthands import expand
from tests.support import suite, workload


def run(text):
    parsed, rng = workload(text), np.random.default_rng(0)
    inputs = [rng.integers(-3, 4, t.shape).astype(np.float32) for t in parsed.inputs]
    [result] = evaluate(parsed, dict(zip(parsed.inputs, inputs, strict=True))).values()
    return *inputs, result.bounds.low


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("matmul m=127 n=509 k=251", "matmul_prime"),
        ("matmul k = 512  n=512 m=512 dtype=i8", "matmul_i8"),
        ("matmul m=512 n=512 k=512 dtype=bf16", "matmul_bf16"),
        ("matmul m=1024 n=512 k=64 transpose_b", "matmul_transposed"),
        ("matmul m=128 n=3072 k=768 const=true bias=true activation=gelu", "bert_feed_forward"),
        ("batch_matmul b=256 m=24 n=24 k=24", "batch_small"),
        ("conv2d c=64 o=64 h=56 w=56 kernel=3 padding=1 const bias activation=relu", "resnet_3x3"),
        ("conv2d c=3 o=64 h=224 w=224 kernel=7x7 stride=2 padding=3 const", "resnet_stem"),
        (
            "depthwise_conv2d c=144 h=56 w=56 kernel=3 padding=1 const bias activation=relu6",
            "depthwise",
        ),
        ("einsum aebf,fdec->abcd a=24 b=16 c=16 d=24 e=32 f=20", "contraction"),
    ],
)
def test_a_shorthand_is_the_workload_that_it_stands_for(text, name):
    assert workload(text).key == suite(name).key


@pytest.mark.parametrize("equation", ["ij,jk", "ij->ji", "i,i->", "ii->i", "ij,jk,ki->k"])
def test_einsum_agrees_with_numpy(equation):
    extents = " ".join(f"{c}={2 + n}" for n, c in enumerate("ijk") if c in equation)
    *inputs, result = run(f"einsum {equation} {extents}")
    assert np.array_equal(result, np.einsum(equation, *inputs))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_grouped_strided_dilated_convolution(layout):
    x, w, y = run(
        f"conv2d n=2 c=4 o=6 h=9 w=8 kernel=3x2 stride=2x1 dilation=1x2 padding=1x0 "
        f"groups=2 layout={layout}"
    )
    if layout == "nhwc":
        x, w, y = x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), y.transpose(0, 3, 1, 2)
    x = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    assert y.shape == (2, 6, 5, 6)
    for n, o, row, column in np.ndindex(y.shape):
        window = x[n, o // 3 * 2 : o // 3 * 2 + 2, 2 * row : 2 * row + 3, column : column + 3 : 2]
        assert y[n, o, row, column] == (window * w[o]).sum()


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("matmul m=0 n=2 k=2", 8, "at least 1"),
        ("matmul m=2 n=2.5 k=2", 12, "whole number"),
        ("matmul m= n=2 k=2", 8, "'m' cannot be ''"),
        ("matmul m=2 n=2", 1, "needs 'k'"),
        ("matmul m=2 n=2 K=2", 16, "Did you mean 'k'?"),
        ("matmul m=2 m=2", 12, "twice"),
        ("matmull m=2 n=2 k=2", 1, "Did you mean 'matmul'?"),
        ("matmul m=2 n=2 k=2 dtype=int8", 20, "Did you mean 'i8'?"),
        ("matmul m=2 n=2 k=2 activation=rleu", 20, "Did you mean 'relu'?"),
        ("conv2d c=4 o=4 h=2 w=2 kernel=3", 24, "Add padding"),
        ("conv2d c=4 o=6 h=4 w=4 kernel=3 groups=4", 33, "do not divide"),
        ("conv2d c=4 o=4 w=4 kernel=3", 1, "needs 'h'"),
        ("einsum ij->k i=2 j=2", 8, "index an operand"),
    ],
)
def test_a_mistake_points_at_its_option(text, column, words):
    with pytest.raises(WorkloadError) as caught:
        expand(text)
    assert (caught.value.line, caught.value.column) == (1, column)
    assert words in str(caught.value)
