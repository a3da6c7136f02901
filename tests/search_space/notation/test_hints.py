"""A hint mends a slip of the fingers, and never changes the arithmetic."""

import pytest

from search_space.errors import WorkloadError
from tests.support import workload

FUNCTION = "X: f32[8]; Y: f32[8]; Y[i] = {}(X[i])"
TYPE = "X: {}[8]; Y: f32[8]; Y[i] = X[i]"
ACTIVATION = "matmul m=2 n=2 k=2 activation={}"
LAYOUT = "conv2d c=1 o=1 h=1 w=1 kernel=1 layout={}"
SHORTHAND = "{} m=2 n=2 k=2"

ACTIVATIONS = """
    celu elu fast_gelu geglu gelu_tanh glu hard_sigmoid hardsigmoid hardswish hardtanh leaky_relu
    log_sigmoid logsigmoid lrelu mish prelu quick_gelu reglu relu1 relu2 rrelu selu silu softmax
    softplus swiglu swish tan tanhshrink
"""
FUNCTIONS = """
    acos add amax amin argmax argmin asin asum atan atanh cbrt ceil cos cosh cummax cumsum erf exp10
    exp2 expi expm expm1 flip floor fma fmax fmin int isqrt lgamma log10 log1p log2 logb logit
    logsumexp mad mean median mix mod mul nanmax nansum norm pow prod relu6 round rsqrt sign sin
    sinc sinh sort sqr sqrtm square std sub sumsq var
"""
TYPES = "bf8 bool c64 cint f128 f8 float8 fp8 i4 i64 int4 int64 tf32 u16 u32 u64 uint16 uint32"


def fix(form, word):
    with pytest.raises(WorkloadError) as caught:
        workload(form.format(word))
    return caught.value.fix


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (FUNCTION, FUNCTIONS + ACTIVATIONS + TYPES),
        (ACTIVATION, ACTIVATIONS),
        (TYPE, TYPES),
        ("matmul m=2 n=2 k=2 dtype={}", TYPES),
        (LAYOUT, "chwn ncdhw nchwc ncw ncwh ndhwc nwc nwhc"),
        (SHORTHAND, "conv1d conv3d conv2d_transpose deconv2d depthwise_conv1d qmatmul"),
    ],
    ids=["functions", "activations", "types", "dtypes", "layouts", "shorthands"],
)
def test_an_operation_that_is_lacking_is_not_taken_for_another(form, words):
    assert [word for word in words.split() if "Did you mean" in fix(form, word)] == []


@pytest.mark.parametrize(
    ("form", "pairs"),
    [
        (FUNCTION, "sqtr:sqrt sqrtt:sqrt srt:sqrt tahn:tanh epx:exp sigmod:sigmoid ReLU:relu"),
        (FUNCTION, "maximun:maximum minimun:minimum smu:sum clamp:clip ln:log float16:f16 f23:f32"),
        (TYPE, "F32:f32 int:i32 double:f64 cosnt:const"),
        (ACTIVATION, "gleu:gelu sigmiod:sigmoid reul6:relu6"),
        (SHORTHAND, "matmull:matmul con2d:conv2d"),
    ],
)
def test_a_typo_or_a_synonym_gets_our_name(form, pairs):
    for word, meant in (pair.split(":") for pair in pairs.split()):
        assert fix(form, word) == f"Did you mean '{meant}'?"


def test_an_exact_formula_is_shown():
    assert fix(FUNCTION, "rsqrt") == "Write 1 / sqrt(x)."
