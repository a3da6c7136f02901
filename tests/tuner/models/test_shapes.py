"""Layers have the sizes that flow in ONNX Runtime, and sizes that cannot flow are an error."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tuner
from benchmarks.peers import onnx_nodes
from tests.tuner.models.support import assert_as_onnx_runtime, floats, random, save

f32, i64 = np.float32, np.int64
SQUARE = '; y = Einsum<equation="...,...->...">(p, p)'
"""A layer of the shape of `p`."""


def assert_flows(tmp_path, node, shape, constants=(), opset=17):
    constants = dict(constants, one=floats(1, 1, 1, 1))
    body = node + (SQUARE if opset >= 12 else "; y = Conv(p, one)")
    file = save(tmp_path / "model.onnx", body, {"x": shape}, constants, opset=opset)
    # With no shapes to infer from, ONNX Runtime's kernels alone decide.
    bare = onnx.load(save(tmp_path / "bare.onnx", node, {"x": None}, constants, "p", opset))
    wanted = onnx_nodes.session(bare, False, 1).run(None, {"x": floats(*shape)})[0].shape
    found = [layer.workload.outputs[0].shape for layer in tuner.read_onnx(file).layers]
    assert found[-1:] == ([] if 0 in wanted else [wanted]), node


def declare(file, **shapes):
    model = onnx.load(file)
    for name, shape in shapes.items():
        model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    onnx.save(model, file)


@pytest.mark.parametrize(("op", "opset"), [("MaxPool", 17), ("AveragePool", 19), ("LpPool", 22)])
def test_pools_have_onnx_runtimes_sizes(op, opset, tmp_path):
    paddings = ["pads=[1,1,1,1]", "pads=[0,1,1,0]"]
    paddings += [f'auto_pad="{mode}"' for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
    for padding, ceil, dilation, stride in product(paddings, (0, 1), (1, 2), (1, 2)):
        window = f"kernel_shape=[2,3], strides=[{stride},3], dilations=[{dilation},{dilation}]"
        node = f"p = {op}<{window}, {padding}, ceil_mode={ceil}>(x)"
        assert_flows(tmp_path, node, (1, 2, 5, 8), opset=opset)


@pytest.mark.parametrize(
    ("node", "constants", "opset"),
    [
        ('p = Resize(x, "", s)', {"s": f32([1, 1, 0.7, 1.3])}, 17),
        ("p = Resize(x, s)", {"s": f32([1, 1, 0.7, 0.9])}, 10),
        ('p = Resize<axes=[-1,2]>(x, "", s)', {"s": f32([0.7, 2])}, 18),
        ("p = Resize(x, e, e, s)", {"e": f32([]), "s": i64([1, 1, 3, 4])}, 11),
        *(
            (
                f'p = Resize<axes=[2,3], keep_aspect_ratio_policy="{policy}">(x, "", "", s)',
                {"s": i64([7, 13])},
                18,
            )
            for policy in ("not_larger", "not_smaller")
        ),
        ("p = Upsample(x, s)", {"s": f32([1, 1, 1.3, 1.9])}, 9),
        ("p = Upsample<scales=[1.0,1.0,1.3,1.9]>(x)", {}, 7),
        (
            'p = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,3], output_padding=[1,0]>(x, w)',
            {"w": floats(1, 2, 3, 2)},
            17,
        ),
        (
            "p = ConvTranspose<strides=[2,2], output_shape=[1,2,20,20]>(x, w)",
            {"w": floats(1, 2, 3, 3)},
            17,
        ),
        (
            "p = Slice(x, a, b, a, a)",
            {"a": i64([-1]), "b": i64([2**63 - 1])},
            17,
        ),
        ("p = Squeeze(x, a)", {"a": i64([])}, 17),
        ("p = PRelu(x, s)", {"s": floats(3, 1, 1)}, 17),
        ('p = Einsum<equation="abcd,ab->ab">(x, s)', {"s": floats(3, 2)}, 17),
        ("p = Concat<axis=2>(e, x)", {"e": floats(1, 1, 0, 3)}, 17),
    ],
)
def test_sizes_are_onnx_runtimes_where_inference_differs(node, constants, opset, tmp_path):
    assert_flows(tmp_path, node, (1, 1, 10, 10), constants, opset)


@pytest.mark.parametrize(
    ("node", "constants"),
    [
        ("p = Range(a, b, c)", {"a": f32(1.4), "b": f32(17.6), "c": f32(0.6)}),
        ("p = Range(a, b, c)", {"a": f32(-0.2), "b": f32(11.3), "c": f32(0.5)}),
        ('p = Resize(a, "", s)', {"a": floats(10, 10), "s": f32([0.7, 0.7])}),
        ("p = Softmax(a)", {"a": floats(2, 3, 4)}),
    ],
)
def test_computed_constants_are_onnx_runtimes(node, constants, tmp_path):
    last = "MatMul(p, x)" if "Softmax" in node else 'Einsum<equation="...,k->...k">(p, x)'
    body, inputs = f"{node}; y = {last}", {"x": floats(4)}
    opset = 11 if "Softmax" in node else 17
    file = save(tmp_path / "model.onnx", body, inputs, constants, opset=opset)
    assert len(assert_as_onnx_runtime(file, inputs).layers) == 1


def test_a_declared_shape_counts_only_until_one_proves_wrong(tmp_path):
    body = "a = Relu(x); p = com.microsoft.Unheard(a)" + SQUARE
    declare(file := save(tmp_path / "model.onnx", body, {"x": ["n", 4]}), a=[10, 4], p=[10, 4])
    assert len(tuner.read_onnx(file, dim={"n": 10}).layers) == 1
    assert tuner.read_onnx(file, dim={"n": 7}).layers == []
    declare(save(file, "p = Relu(x)" + SQUARE, {"x": ["n", 4]}), p=[10, 4])
    assert tuner.read_onnx(file, dim={"n": 7}).layers[0].workload.outputs[0].shape == (7, 4)


@pytest.mark.parametrize(
    ("node", "constants"),
    [
        ("Reshape(x, c)", {"c": i64([10, 4, 16])}),
        ("Reshape(x, c)", {"c": i64([-1, 5])}),
        ("Add(x, c)", {"c": floats(10, 1, 1)}),
        ("Concat<axis=2>(x, c)", {"c": floats(1, 10, 8, 8)}),
        ("MatMul(x, c)", {"c": floats(10, 8, 3)}),
        ('Einsum<equation="ncij,c->nij">(x, c)', {"c": floats(10)}),
        ("Conv(x, c)", {"c": floats(2, 10, 3, 3)}),
        ("ConvTranspose(x, c)", {"c": floats(10, 2, 3, 3)}),
        ("BatchNormalization(x, c, c, c, c)", {"c": abs(floats(10))}),
        ("LayerNormalization<axis=1>(x, c)", {"c": floats(10, 8, 8)}),
        ("PRelu(x, c)", {"c": floats(10, 1, 1)}),
        ("Gather<axis=1>(x, c)", {"c": i64([0, 9])}),
        ("Pad(x, c)", {"c": i64([0, -8, 0, 0, 0, 0, 0, 0])}),
        ("QuantizeLinear(x, c, z)", {"c": floats(10), "z": random("u1", 10)}),
    ],
)
def test_a_node_that_cannot_run_at_the_given_sizes_is_named(node, constants, tmp_path):
    file = save(tmp_path / "model.onnx", f"y = {node}", {"x": [1, "n", 8, 8]}, constants)
    tuner.read_onnx(file, dim={"n": 10})
    op = node.partition("(")[0].partition("<")[0]
    with pytest.raises(tuner.InputError, match=rf"The {op} 'y' is given 'x' \[1, 7, 8, 8\]"):
        tuner.read_onnx(file, dim={"n": 7})


def test_a_decoders_first_step_has_an_empty_past(tmp_path):
    body = "k = MatMul(x, w); c = Concat<axis=0>(past, k); y = Gemm<transB=1>(x, c); "
    body += "old = MatMul(past, w)"
    shapes, weights = {"x": [3, 8], "past": ["past", 8]}, {"w": floats(8, 8)}
    file = save(tmp_path / "model.onnx", body, shapes, weights, "y old")
    network = assert_as_onnx_runtime(file, {"x": floats(3, 8), "past": floats(0, 8)}, {"past": 0})
    assert [layer.name for layer in network.layers] == ["k", "y"]
    assert "empty operand" in network.left_out[-1].reason
