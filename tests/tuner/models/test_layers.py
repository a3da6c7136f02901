"""Each layer equals ONNX Runtime's result for its nodes."""

import numpy as np
import pytest

import tuner
from tests.tuner.models.support import assert_as_onnx_runtime, floats, random, save

f32, u8, i8 = np.float32, np.uint8, np.int8
IMAGE, ROWS = {"x": floats(2, 6, 9, 8)}, {"x": floats(2, 5, 12)}
FILTERS, DENSE = {"w": floats(4, 6, 3, 3), "b": floats(4)}, {"w": floats(12, 7), "b": floats(7)}
BYTES = {"x": random(u8, 1, 6, 7, 8)}
SCALES = {"sx": f32(0.02), "sw": f32([0.01, 0.02, 0.015, 0.03]), "sy": f32(0.2), "zy": u8(101)}
QUANTISED = SCALES | {"w": random(i8, 4, 6, 3, 3), "zx": u8(121), "zw": i8([0] * 4)}
QUANTISED |= {"b": random("i4", 4), "sb": SCALES["sx"] * SCALES["sw"]}
UNSIGNED = {"w": random(u8, 4, 6, 3, 3), "zw": u8([128] * 4)}
"""ONNX Runtime's own convolution by signed weights saturates on some processors."""
QDQ = "a = DequantizeLinear(x, sx, zx); v = DequantizeLinear<axis=0>(w, sw, zw); "
QDQ += "c = DequantizeLinear<axis=0>(b, sb); p = Conv<pads=[1,1,1,1]>(a, v, c); "
GELU = {"root": f32(2**0.5), "inverse": f32(0.5**0.5), "one": f32(1), "half": f32(0.5)}


def case(body, inputs, constants=(), slow=True, **options):
    marks = [pytest.mark.slow] * slow
    return pytest.param(body, inputs, constants, options, marks=marks, id=body[-60:])


WHOLE = [
    case("p = MatMul(x, w); q = Add(b, p); y = Relu(q)", ROWS, DENSE, slow=False),
    case("y = MatMul(x, z)", {"x": floats(3, 1, 4, 6), "z": floats(5, 6, 2)}),
    case("y = MatMul(z, x)", {"x": floats(3, 6, 4), "z": floats(6)}),
    case("y = MatMul(x, z)", {"x": floats(6), "z": floats(6) + 1}),
    case("y = MatMul(x, x)", {"x": floats(6, 6)}),
    case("t = Transpose(w); y = MatMul(x, t)", ROWS, {"w": floats(7, 12)}),
    case("y = MatMul(x, w)", {"x": random("f2", 5, 12)}, {"w": random("f2", 12, 7)}),
    case("p = MatMul(x, w); y = Tanh(p)", {"x": random("f8", 5, 3)}, {"w": random("f8", 3, 7)}),
    case("y = Gemm<transA=1, alpha=0.5, beta=-2.0>(x, w, b)", {"x": floats(12, 5)}, DENSE),
    case("y = Gemm<transB=1>(x, w, z)", {"x": floats(5, 7), "z": floats(5, 1)}, DENSE),
    case('y = Einsum<equation="...ik, kJ -> J...i">(x, w)', ROWS, DENSE),
    case('y = Einsum<equation="bik,kj,j">(x, w, b)', ROWS, DENSE),
    case('y = Einsum<equation="ii,j->ji">(x, b)', {"x": floats(4, 4)}, DENSE),
    case(
        "y = Conv<pads=[1,0,2,3], strides=[2,1], dilations=[1,2]>(x, w, b)",
        IMAGE,
        FILTERS,
        slow=False,
    ),
    case('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', IMAGE, FILTERS),
    case('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', IMAGE, FILTERS),
    case("y = Conv<group=2>(x, w)", IMAGE, {"w": floats(4, 3, 2, 3)}),
    case("y = Conv<group=6, pads=[1,1,1,1]>(x, w)", IMAGE, {"w": floats(6, 1, 3, 3)}),
    case("y = Conv<group=6>(x, w)", IMAGE, {"w": floats(12, 1, 1, 1)}),
    case("y = Conv<pads=[2,0]>(x, w)", ROWS, {"w": floats(3, 5, 3)}),
    case("y = Conv(x, w)", {"x": floats(1, 2, 4, 5, 6)}, {"w": floats(3, 2, 2, 3, 2)}),
    case(
        "p = Conv(x, w); q = BatchNormalization<epsilon=0.01>(p, g, b, m, v); "
        "r = Add(q, z); y = Relu(r)",
        IMAGE | {"z": floats(2, 4, 7, 6)},
        FILTERS | {"g": floats(4) + 2, "m": floats(4) / 2, "v": abs(floats(4))},
    ),
    case("p = Conv(x, w, b); s = Sigmoid(p); y = Mul(p, s)", IMAGE, FILTERS),
    case("p = Conv(x, w, b); y = HardSwish(p)", IMAGE, FILTERS),
    case("p = Conv(x, w); y = PRelu(p, s)", IMAGE, FILTERS | {"s": floats(4, 1, 1)}),
    case("p = MatMul(x, w); q = LeakyRelu<alpha=0.2>(p); y = HardSigmoid(q)", ROWS, DENSE),
    case('p = MatMul(x, w); y = Clip(p, "", half)', ROWS, DENSE | GELU),
    case("p = MatMul(x, w); y = Clip<min=0.0, max=6.0>(p)", ROWS, DENSE, opset=10),
    case('p = MatMul(x, w); y = Gelu<approximate="tanh">(p)', ROWS, DENSE),
    case("p = MatMul(x, w); y = com.microsoft.Gelu(p)", ROWS, DENSE),
    case(
        "p = MatMul(x, w); d = Div(p, root); e = Erf(d); "
        "f = Add(e, one); g = Mul(p, f); y = Mul(g, half)",
        ROWS,
        DENSE | GELU,
        slow=False,
    ),
    case(
        "p = MatMul(x, w); h = Mul(half, p); d = Mul(p, inverse); e = Erf(d); "
        "f = Add(one, e); y = Mul(h, f)",
        ROWS,
        DENSE | GELU,
    ),
    case(QDQ + "y = QuantizeLinear(p, sy, zy)", BYTES, QUANTISED, slow=False),
    case(
        QDQ + "q = Relu(p); y = QuantizeLinear(q, sy)", BYTES, QUANTISED | {"sb": f32([0.001] * 4)}
    ),
    case(QDQ + "y = Sigmoid(p)", BYTES, QUANTISED | {"zw": i8([1, -2, 3, 0])}, opset=13),
    case(
        QDQ + "q = QuantizeLinear(p, sy, zy); r = DequantizeLinear(q, sy, zy); "
        "s = DequantizeLinear(z, sx, zx); t = Add(r, s); y = QuantizeLinear(t, sy, zy)",
        BYTES | {"z": random(u8, 1, 4, 7, 8)},
        QUANTISED,
    ),
    case(
        "y = QLinearConv<pads=[1,1,0,0]>(x, sx, zx, w, sw, zw, sy, zy, b)",
        BYTES,
        QUANTISED | UNSIGNED,
    ),
    case(
        "y = ConvInteger<pads=[1,1,1,1]>(x, w, z)",
        BYTES | {"z": np.array(7, u8)},
        {"w": random(u8, 2, 6, 3, 3)},
    ),
    case(
        "y = QLinearMatMul(x, sx, zx, w, sw, zw, sy, zy)",
        BYTES,
        QUANTISED | {"w": random(i8, 8, 4)},
    ),
    case(
        "p = MatMulInteger(x, w, z, zw); q = Cast<to=1>(p); s = Mul(r, sw); y = Mul(q, s)",
        BYTES | {"z": np.array(7, u8), "r": np.array(0.5, f32)},
        QUANTISED | {"w": random(u8, 8, 4), "zw": u8([1, 200, 128, 9])},
    ),
    case(QDQ + "y = Identity(p)", BYTES, QUANTISED | {"b": np.int32([5, 2**31 - 9, 9 - 2**31, 0])}),
    case(
        "a = DequantizeLinear(x, sx, zx); v = DequantizeLinear(w, sw, zw); "
        "c = DequantizeLinear<axis=0>(b, sb); y = Gemm(a, v, c)",
        {"x": random(u8, 4, 9)},
        QUANTISED | {"w": random(i8, 9, 4), "b": 30 * random("i4", 4, 1)},
    ),
    case(
        "p = com.microsoft.QGemm<transB=1>(x, sx, zx, w, sw, zw, b, sy, zy); "
        "y = com.microsoft.QLinearAdd(z, sx, zx, p, sy, zy, sy, zy)",
        {"x": random(u8, 5, 9), "z": random(u8, 5, 4)},
        QUANTISED | UNSIGNED | {"w": random(u8, 4, 9)},
    ),
    case("p = MatMul(x, w); q = Pow(p, three); y = Add(p, q)", ROWS, DENSE | {"three": f32(3)}),
    case("v = DequantizeLinear<axis=0>(w, sw); y = Conv(x, v)", IMAGE, QUANTISED, opset=13),
]


@pytest.mark.parametrize(("body", "inputs", "constants", "options"), WHOLE)
def test_a_product_and_what_follows_it_are_one_layer(body, inputs, constants, options, tmp_path):
    file = save(tmp_path / "model.onnx", body, inputs, constants, **options)
    [layer] = assert_as_onnx_runtime(file, inputs).layers
    assert layer.output == "y"
    # Quantised factors are multiplied as integers.
    is_float = (
        layer.workload.statements[-1].reduction
        and layer.workload.statements[-1].reduction.dtype.is_float
    )
    assert not is_float or inputs["x"].dtype.kind == "f"


@pytest.mark.parametrize(
    ("body", "outputs", "nodes"),
    [
        ("p = MatMul(x, w); y = Relu(p)", "y p", [("p",)]),
        ("p = MatMul(x, w); q = Relu(p); r = Softmax(p); y = Add(q, r)", "y", [("p",)]),
        ("p = MatMul(x, w); q = MatMul(x, w); y = Add(p, q)", "y", [("p",), ("q", "y")]),
        (
            "p = MatMul(x, w); r = Relu(p); q = MatMul(r, s); y = Add(r, q)",
            "y",
            [("p", "r"), ("q", "y")],
        ),
        ("p = MatMul(x, w); y = Add(p, wide)", "y", [("p",)]),
        ("p = MatMul(x, w); y = Cast<to=6>(p)", "y", [("p",)]),
        (
            "p = MatMul(x, w); e = Erf(p); f = Add(e, one); g = Mul(p, f); "
            "h = Mul(g, half); y = Div(h, root)",
            "y",
            [("p",)],
        ),
        (
            "p = MatMul(x, w); r = Relu(p); y = If<then_branch = a () => (float[] u) {u = Neg(p)}, "
            "else_branch = b () => (float[] v) {v = Neg(r)}>(yes)",
            "y",
            [("p",)],
        ),
        ("c = MatMul(w, s); y = MatMul(x, c)", "y", [("y",)]),
        ("y = Relu(p); p = MatMul(x, w)", "y", [("p", "y")]),
    ],
)
def test_a_layer_ends_where_the_model_needs_a_value(body, outputs, nodes, tmp_path):
    constants = DENSE | GELU | {"s": floats(7, 7), "wide": floats(3, 1, 1, 7), "yes": np.True_}
    network = tuner.read_onnx(save(tmp_path / "model.onnx", body, ROWS, constants, outputs))
    assert [layer.nodes for layer in network.layers] == nodes


def test_shapes_that_the_model_computes_are_followed(tmp_path):
    body = "s = Shape<end=2>(x); t = Concat<axis=0>(s, heads); r = Reshape(x, t); y = MatMul(r, w)"
    constants = {"heads": np.array([3, -1]), "w": floats(4, 6)}
    file = save(tmp_path / "model.onnx", body, {"x": ["batch", None, 12]}, constants)
    network = assert_as_onnx_runtime(file, ROWS, {"batch": 2, "x.1": 5})
    assert network.layers[0].workload.outputs[0].shape == (2, 5, 3, 6)
    assert [(each.operator, each.reason) for each in network.left_out] == [
        ("Reshape", "it only moves data")
    ]


def test_products_that_cannot_be_layers_are_listed_with_the_reason(tmp_path):
    body = "a = MatMul(n, n); u = NonZero(x); f = Cast<to=1>(u); b = MatMul(z, f); "
    body += "c = ConvTranspose(x, w); d = MatMul(z, x); y = MatMul(z, z)"
    inputs = ROWS | {"n": random("i8", 3, 3), "z": floats(3, 3)}
    network = tuner.read_onnx(save(tmp_path / "model.onnx", body, inputs, {"w": floats(5, 2, 3)}))
    reasons = {each.node: each.reason for each in network.left_out}
    assert reasons["a"] == "the notation has no type int64"
    assert reasons["b"] == "shapes cannot be worked out past a NonZero"
    assert reasons["c"].startswith("it is not a MatMul")
    assert reasons["d"].startswith("its operands do not fit it")
    assert [layer.name for layer in network.layers] == ["y"]


def test_shapes_are_followed_through_onnx_runtimes_quantised_operators(tmp_path):
    q = "sx, zx"
    body = f"""
        a = com.microsoft.QLinearAdd(x, {q}, x, {q}, {q});
        c = com.microsoft.QLinearConcat<axis=2>({q}, a, {q}, x, {q});
        p = com.microsoft.QLinearAveragePool<kernel_shape=[2,2]>(c, {q}, {q});
        y = QLinearConv(p, {q}, w, sw, zw, sy, zy)"""
    file = save(tmp_path / "model.onnx", body, BYTES, QUANTISED | UNSIGNED)
    assert [layer.name for layer in assert_as_onnx_runtime(file, BYTES).layers] == ["y"]
