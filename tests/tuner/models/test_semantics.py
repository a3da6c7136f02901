"""Layers keep a model's meaning with defaults for inputs, with old opsets, and in long sums."""

import numpy as np
import pytest

import tuner
from benchmarks.peers import onnx_nodes
from tests.support import kernel_of
from tests.tuner.models.support import assert_as_onnx_runtime, floats, random, save

f32, u8 = np.float32, np.uint8
X, W = {"x": floats(5, 12)}, {"w": floats(12, 7)}
QDQ = "a = DequantizeLinear(x, s, t); b = DequantizeLinear(w, s); "


def result_of(file, values):
    [layer] = tuner.read_onnx(file).layers
    kernel = kernel_of(layer.workload, file.parent).bind(**layer.constants())
    return kernel(*onnx_nodes.variable_inputs(layer, values).values())


@pytest.mark.parametrize(
    ("body", "inputs", "constants", "given"),
    [
        ("p = MatMul(x, w); y = Div(p, t)", X, W | {"t": f32(2)}, f32(5)),
        ('p = MatMul(x, w); y = Clip(p, "", t)', X, W | {"t": f32(2)}, f32(5)),
        ("p = MatMul(x, w); y = Pow(p, t)", X, W | {"t": f32(2)}, f32(3)),
        ("p = MatMul(x, w); n = Neg(t); y = Mul(p, n)", X, W | {"t": f32(2)}, f32(3)),
        ("v = Transpose(t); y = MatMul(x, v)", X, {"t": floats(7, 12)}, floats(7, 12) + 1),
        (
            QDQ + "y = Conv<pads=[1,1]>(a, b)",
            {"x": random(u8, 1, 2, 9)},
            {"w": random(u8, 3, 2, 3), "s": f32(0.1), "t": u8(0)},
            u8(9),
        ),
    ],
)
def test_a_callers_value_counts_in_place_of_a_default(body, inputs, constants, given, tmp_path):
    inputs = inputs | {"t": np.asarray(given)}
    file = save(tmp_path / "model.onnx", body, inputs, constants)
    assert len(assert_as_onnx_runtime(file, inputs).layers) == 1


def test_defaults_are_given_and_old_models_have_none(tmp_path):
    body, stored = "p = MatMul(x, w); y = Div(p, t)", W | {"t": np.array(2, f32)}
    [plain] = tuner.read_onnx(save(file := tmp_path / "model.onnx", body, X, stored)).layers
    [old] = tuner.read_onnx(save(file, body, X | stored, stored, opset=8, ir_version=3)).layers
    [weights] = tuner.read_onnx(save(file, body, X | W, stored)).layers
    assert plain.workload.key == old.workload.key == weights.workload.key
    [layer] = tuner.read_onnx(save(file, body, X | stored, stored)).layers
    assert layer.overridable == {"w", "t"}
    assert (list(layer.constants()), list(layer.defaults().values())) == (["B"], [2])


def test_a_default_decides_no_shape(tmp_path):
    shape = {"s": np.array([5, 12])}
    file = save(tmp_path / "m.onnx", "r = Reshape(x, s); y = MatMul(r, w)", X | shape, W | shape)
    assert "a Reshape that reads the input 's'" in tuner.read_onnx(file).left_out[-1].reason


@pytest.mark.parametrize(("dim", "columns", "const"), [(None, 7, True), ({"n": 3}, 3, False)])
def test_an_input_may_have_other_sizes_than_its_default(dim, columns, const, tmp_path):
    file = save(tmp_path / "model.onnx", "y = MatMul(x, w)", X | {"w": [12, "n"]}, W)
    weights = tuner.read_onnx(file, dim=dim).layers[0].workload.inputs[1]
    assert (weights.shape, weights.const) == ((12, columns), const)


@pytest.mark.parametrize(("opset", "along"), [(6, (4, 1, 1)), (7, (4,))])
def test_prelus_slope_lies_along_the_channels_before_opset_7(opset, along, tmp_path):
    inputs, slope = {"x": floats(1, 4, 3, 4)}, floats(4)
    constants = {"w": np.eye(4, dtype=f32).reshape(4, 4, 1, 1), "s": slope}
    body = "p = Conv(x, w); y = PRelu(p, s)"
    file = save(tmp_path / "model.onnx", body, inputs, constants, opset=opset)
    wanted = np.where(inputs["x"] < 0, inputs["x"] * slope.reshape(along), inputs["x"])
    np.testing.assert_allclose(result_of(file, inputs), wanted, 1e-6)


@pytest.mark.parametrize(
    ("node", "is_fused"),
    [
        ("Add<broadcast=1, axis=1>(p, c)", False),
        ("BatchNormalization(p, c, c, c, c)", False),
        ("BatchNormalization<is_test=1>(p, c, c, c, c)", True),
    ],
)
def test_opset_6_is_not_read_as_a_later_one(node, is_fused, tmp_path):
    body = f"v = Mul<broadcast=1, axis=0>(w, c); p = Conv(x, v); y = {node}"
    constants = {"w": floats(4, 4, 1, 4), "c": floats(4)}
    file = save(tmp_path / "model.onnx", body, {"x": floats(1, 4, 4, 7)}, constants, opset=6)
    [layer] = tuner.read_onnx(file).layers
    assert ("y" in layer.nodes) == is_fused
    assert "W" not in layer.constants()


@pytest.mark.parametrize(
    ("terms", "weight", "zero", "is_integer"),
    [(40000, 255, 0, False), (33025, 255, 0, True), (40000, 255, 128, True), (40000, 9, 0, True)],
)
@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_a_long_quantised_sum_does_not_wrap(op, terms, weight, zero, is_integer, tmp_path):
    shapes = [(2, terms), (terms, 3)] if op == "MatMul" else [(1, terms, 2), (3, terms, 1)]
    inputs = {"x": np.full(shapes[0], 255, u8)}
    constants = {"w": np.full(shapes[1], weight, u8), "s": f32(0.5), "t": u8(zero)}
    file = save(tmp_path / "model.onnx", QDQ + f"y = {op}(a, b)", inputs, constants)
    np.testing.assert_allclose(result_of(file, inputs), terms * (255 - zero) * weight / 4, 1e-6)
    assert ("f64" not in tuner.read_onnx(file).layers[0].workload.text) == is_integer
