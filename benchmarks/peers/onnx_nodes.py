"""A model's own nodes for one of its layers, in ONNX Runtime."""

from collections.abc import Collection, Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import tuner
from benchmarks.race import Ways
from runners.host.arrays import Array
from tuner.models.records import Layer

Arrays = Mapping[str, Array]
load = cache(onnx.load)


def session(
    model: onnx.ModelProto, optimised: bool, threads: int = 0
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def between(model: onnx.ModelProto, inputs: Arrays, outputs: Collection[str]) -> onnx.ModelProto:
    """The nodes that make these values from those."""
    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - inputs.keys():
            nodes.insert(0, node)
            needed.update(node.input)
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    made = list(map(helper.make_empty_tensor_value_info, outputs))
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = helper.make_graph(nodes, "part", given, made, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def all_values(model: onnx.ModelProto, inputs: Arrays) -> dict[str, Array]:
    """With each node run as it is written."""
    names = [name for node in model.graph.node for name in node.output if name]
    found = session(between(model, inputs, names), optimised=False).run(None, inputs)
    return {**inputs, **dict(zip(names, found, strict=True))}


def variable_inputs(layer: Layer, values: Arrays) -> dict[str, Array]:
    names = (layer.inputs[tensor.name] for tensor in layer.workload.inputs if not tensor.const)
    return {name: values[name] for name in names}


def difference(result: Array, wanted: Array) -> float:
    """The largest: in steps for integers, and as a share of the largest value for floats."""
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    unit = 1 if wanted.dtype.kind in "iu" else float(abs(wanted).max()) or 1
    return float(abs(result.astype(float) - wanted).max()) / unit


def their_ways(file: Path, inputs: Arrays, output: str, like: Array, threads: int) -> Ways:
    running, out = (
        session(between(load(file), inputs, [output]), True, threads),
        np.empty_like(like),
    )
    binding = running.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output(output, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return {"nodes": lambda kept=inputs: running.run_with_iobinding(binding) or out}


@cache
def _whole_session(file: Path, threads: int) -> onnxruntime.InferenceSession:
    return session(load(file), True, threads)


def whole_model(file: Path, inputs: Arrays, threads: int) -> Ways:
    return {"whole": lambda: _whole_session(file, threads).run(None, inputs)[0]}


def our_ways(text: str, db: str, constants: Arrays, inputs: Arrays, like: Array) -> Ways:
    kernel = tuner.load(text, db=db).bind(**constants)
    return {"tuned": partial(kernel, *inputs.values(), out=np.empty_like(like))}
