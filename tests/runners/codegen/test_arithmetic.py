"""The notation's arithmetic, in built kernels, against values worked out without the reference."""

import itertools
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy.special import expit, ndtr

from runners.host.arrays import numpy_type
from search_space.ir.dtypes import DType
from search_space.notation import parse
from search_space.schedule.schedule import Loop, Nest, Schedule
from tests.support import TARGETS, kernel_of, sampled, workload

NAN, INF = math.nan, math.inf


@pytest.fixture(
    params=[(t, "vectorized") for t in TARGETS] + [(TARGETS[0], "serial")],
    ids=lambda p: f"{p[0].name}-{p[1]}",
)
def compute(request, tmp_path):
    target, kind = request.param

    def run(source, result, value, values):
        count = len(values)
        parsed = parse(
            f"X: {source}[{count}]; Y: {result}[{count}]; Y[i] = {value.replace('@', 'X[i]')}"
        )
        kernel = kernel_of(parsed, tmp_path, Schedule((Nest((Loop((0,), 1, kind),)),)), target)
        return kernel(np.asarray(values, numpy_type(DType(source))))

    return run


@pytest.mark.parametrize(
    ("source", "result", "value", "given", "wanted"),
    [
        (
            "f32",
            "i8",
            "@",
            [0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -999, NAN, INF],
            [0, 2, 2, 0, -2, 127, -128, 0, 127],
        ),
        ("f32", "i32", "@", [3e9, -3e9, 8388609, NAN], [2**31 - 1, -(2**31), 8388609, 0]),
        ("f64", "u8", "@", [-1, 254.5, 255.5, NAN, -INF], [0, 254, 255, 0, 0]),
        ("i32", "i16", "@", [40000, -40000, 5], [32767, -32768, 5]),
        ("i32", "i32", "abs(@) + 1", [2**31 - 1, -(2**31)], [-(2**31), 1 - 2**31]),
        ("i8", "i32", "@ * @ - -1", [-128, 127], [16385, 16130]),
        ("u8", "f32", "@ / 2", [255, 1], [127.5, 0.5]),
        ("f32", "f64", "@ * 0.1", [1], [np.float32(0.1)]),
        ("f64", "f64", "@ * (1 / 3)", [1], [1 / 3]),
        ("f64", "f64", "@ * f32(0.1)", [1], [np.float32(0.1)]),
        ("f64", "bf16", "@", [1 + 2**-8, 1 + 2**-8 + 2**-40], [1, 1 + 2**-7]),
        ("f64", "f16", "@", [1 + 2**-11 + 2**-40, 1e300], [1 + 2**-10, INF]),
        ("i32", "bf16", "@", [2**30 + 2**22 + 1], [2**30 + 2**23]),
        ("f32", "f32", "relu(@)", [NAN, -1, 2], [NAN, 0, 2]),
        ("f32", "f32", "minimum(1, @) + clip(@, 0, 6)", [NAN, 9], [NAN, 7]),
        ("f32", "f32", "exp(@)", [1e30, -1e30, INF, -INF, NAN, 0], [INF, 0, INF, 0, NAN, 1]),
        ("f32", "f32", "tanh(@)", [1e30, -1e30, INF, NAN, 0], [1, -1, 1, NAN, 0]),
        ("f32", "f32", "sigmoid(@)", [1e30, -1e30, NAN], [1, 0, NAN]),
        ("f32", "f32", "gelu(@)", [2.0**99, -1e30, INF, -INF, NAN], [2.0**99, 0, INF, 0, NAN]),
        (
            "f32",
            "f32",
            "pad(X[(i - 3) // 2], -inf) + X[(i - 1) % 2]",
            [1, 2, 4, 8],
            [-INF, -INF, -INF, 2],
        ),
        # Fused, the product would keep the 2^-24 that makes this 1.
        ("f32", "i32", "(@ * @ - 1.00048828125) * 16777216", [1 + 2**-12], [0]),
    ],
)
def test_values(compute, source, result, value, given, wanted):
    np.testing.assert_array_equal(compute(source, result, value, given).astype(np.float64), wanted)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", bfloat16)])
def test_every_narrow_float_converts_as_numpy_does(compute, name, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(compute(name, "f32", "@", every), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        values = np.concatenate(
            [wide, ties, np.nextafter(ties, INF), [65519.9, 65520, 3.4e38]]
        ).astype(np.float32)
        found = compute("f32", name, "@", values).astype(np.float32)
        np.testing.assert_array_equal(found, values.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("name", "exact"),
    [("exp", np.exp), ("tanh", np.tanh), ("sigmoid", expit), ("gelu", lambda x: x * ndtr(x))],
)
def test_functions_keep_to_their_documented_error(compute, name, exact):
    sizes = np.geomspace(1e-30, 88, 100_000)
    x = np.concatenate([sizes, -sizes, np.linspace(-110, 88, 400_000)]).astype(np.float32)
    wanted = exact(x.astype(np.float64))
    scale = np.maximum(abs(wanted), np.minimum(abs(x), 6) * (name == "gelu"))
    assert (abs(compute("f32", "f32", f"{name}(@)", x) - wanted) <= 2**-21 * scale + 2**-126).all()


@pytest.mark.parametrize(
    ("a", "b", "left", "right"), [("u8", "i8", 255, 127), ("i8", "i8", -128, -128)]
)
def test_integer_products_do_not_saturate(tmp_path, a, b, left, right):
    parsed = workload(f"matmul m=5 n=19 k=300 dtype={a} weight_dtype={b}")
    x, w = (
        np.full(t.shape, v, numpy_type(t.dtype))
        for t, v in zip(parsed.inputs, (left, right), strict=True)
    )
    for seed in range(3):
        assert (
            kernel_of(parsed, tmp_path, sampled(parsed, seed=seed))(x, w) == left * right * 300
        ).all()


@pytest.mark.parametrize("result", ["Y: i16[500]; Y[i]", "Y: i32; Y"])
def test_quantised_results_are_the_same_on_every_target_and_schedule(tmp_path, result):
    parsed = parse(f"X: f32[500, 300]; {result} = sum(X[i, k]) * 500")
    x = np.random.default_rng(0).standard_normal((500, 300), np.float32)
    in_order = np.cumsum(x, axis=1)[:, -1] if "[i]" in result else np.cumsum(x)[-1]
    for target, seed in itertools.product(TARGETS, range(2)):
        kernel = kernel_of(parsed, tmp_path, sampled(parsed, target, seed), target)
        assert np.array_equal(kernel(x), np.rint(in_order * np.float32(500)))
