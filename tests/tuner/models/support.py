"""Small models, written in ONNX's text, and their layers held to ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tuner
from benchmarks.peers import onnx_nodes
from tests.support import kernel_of


def random(dtype, *shape):
    rng = np.random.default_rng(sum(shape) * len(shape))
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(max(limits.min, -999), min(limits.max, 999), shape, dtype))


def floats(*shape):
    return random("f4", *shape)


def save(path, body, inputs, constants=(), outputs="y", opset=21, ir_version=10, **options):
    """`inputs` are arrays, or for symbolic sizes, the shapes of f32 tensors."""
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        if isinstance(x, np.ndarray)
        else helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x)
        for name, x in inputs.items()
    ]
    nodes = [onnx.parser.parse_node(line) for line in body.split(";")]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in dict(constants).items()]
    results = map(helper.make_empty_tensor_value_info, outputs.split())
    graph = helper.make_graph(nodes, "model", described, list(results), weights)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(
        helper.make_model(graph, opset_imports=imports, ir_version=ir_version), path, **options
    )
    return path


def assert_as_onnx_runtime(file, inputs, dim=None):
    """Gives the network. A quantised result may be one step away."""
    network, values = tuner.read_onnx(file, dim=dim), onnx_nodes.all_values(onnx.load(file), inputs)
    for layer in network.layers:
        kernel = kernel_of(layer.workload, file.parent).bind(**layer.constants())
        wanted = values[layer.output]
        result = kernel(*onnx_nodes.variable_inputs(layer, values).values())
        most = {"f": 1e-5 if wanted.itemsize > 2 else 4e-3}.get(
            wanted.dtype.kind, wanted.itemsize == 1
        )
        assert onnx_nodes.difference(result, wanted) <= most, layer.workload.text
        assert len(np.unique(wanted)) > min(8, wanted.size / 2), "the check shows little"
    return network
