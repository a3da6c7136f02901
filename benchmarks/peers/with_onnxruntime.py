"""ONNX Runtime, with constants as initialisers and all of its graph optimisations."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.inputs import arrays_for
from benchmarks.peers.operators import (
    Convolution,
    Product,
    Softmax,
    bias_of,
    epilogue,
    main_operator,
)
from benchmarks.race import Ways
from runners.host.arrays import Array
from search_space.ir.dtypes import DType
from search_space.ir.expr import Const, Tensor, walk
from search_space.ir.workload import Statement, Workload
from search_space.notation import parse


class _Graph:
    def __init__(self, workload: Workload):
        self.arrays, self.output = arrays_for(workload), workload.outputs[0]
        self.nodes, self.constants, self.inputs = [], [], {}

    def node(self, op: str, *inputs: object, **attributes: object) -> str:
        names = [i if isinstance(i, str) else self.constant(np.float32(i)) for i in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def operand(self, tensor: Tensor, shape: tuple[int, ...] | None = None) -> str:
        array = self.arrays[tensor].reshape(shape or tensor.shape)
        if tensor.const:
            return self.constant(array)
        self.inputs[tensor.name] = array.copy()
        return tensor.name

    def finish(self, statement: Statement, value: str, biased: bool) -> None:
        names = {"+": "Add", "*": "Mul", "relu": "Relu", "clip": "Clip", "gelu": "Gelu"}
        functions = {op: lambda *a, op=op: self.node(names[op], *a) for op in names} | {
            "cast": None
        }
        epilogue(statement, biased, self.operand, functions)(value)

    def session(self, threads: int) -> object:
        def described(name: str, array: Array) -> object:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, kind, array.shape)

        out, last = self.arrays[self.output], self.nodes[-1].output[0]
        inputs = [described(*item) for item in self.inputs.items()]
        graph = helper.make_graph(self.nodes, "g", inputs, [described(last, out)], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        binding = session.io_binding()
        for name, array in self.inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(last, "cpu", 0, out.dtype, out.shape, out.ctypes.data)
        return lambda graph=self: session.run_with_iobinding(binding) or out


def ways(text: str, threads: int) -> Ways:
    workload = parse(text)
    operator, statement = main_operator(workload), workload.statements[-1]
    if workload.inputs[0].dtype in (DType.BF16, DType.F16):
        return {}  # It has no product of these on an x86 processor.
    if isinstance(operator, Convolution) and statement.output.dtype is DType.I32:
        return {}  # Only its requantising convolution is optimised.
    quantised, found = not workload.inputs[0].dtype.is_float, {}
    # Its quickest product of u8 and i8 saturates on some processors. That of u8 and u8 is exact.
    for unsigned in (False, True)[: 1 + quantised]:
        graph = _Graph(workload)
        if isinstance(operator, Softmax):
            graph.node("Softmax", graph.operand(operator.rows))
        elif isinstance(operator, Product):
            graph.finish(statement, _product(graph, operator, unsigned), False)
        else:
            _convolution(graph, operator, statement, unsigned)
        found["unsigned weights" if unsigned else "graph"] = graph.session(threads)
    return found


def _product(graph: _Graph, operator: Product, unsigned: bool) -> str:
    sides, zeros = [], []
    for tensor, turned in zip(
        (operator.left, operator.right), operator.transposed or (0, 0), strict=True
    ):
        if unsigned:
            # It is given the operands already offset, which is in its favour.
            signed = tensor.dtype is DType.I8
            graph.arrays[tensor] = graph.arrays[tensor].view(np.uint8) ^ (128 * signed)
            zeros.append(graph.constant(np.uint8(128 * signed)))
        *batch, rows, columns = range(len(tensor.shape))
        name = graph.operand(tensor)
        sides.append(
            graph.node("Transpose", name, perm=[*batch, columns, rows]) if turned else name
        )
    if not operator.transposed:
        return graph.node("Einsum", *sides, equation=operator.equation)
    return graph.node("MatMul" if operator.left.dtype.is_float else "MatMulInteger", *sides, *zeros)


def _convolution(
    graph: _Graph, operator: Convolution, statement: Statement, unsigned: bool
) -> None:
    image, bias = graph.operand(operator.image), bias_of(statement)
    if unsigned:
        graph.arrays[operator.weights] = graph.arrays[operator.weights].view(np.uint8) ^ 128
    weights = graph.operand(operator.weights, operator.weight_shape)
    if operator.channels_last:
        image = graph.node("Transpose", image, perm=[0, 3, 1, 2])
        weights = graph.node("Transpose", weights, perm=operator.to_oihw)
    added = [graph.operand(bias)] if bias else []
    window = {
        "strides": operator.stride,
        "dilations": operator.dilation,
        "pads": operator.padding * 2,
        "group": operator.groups,
    }
    if operator.image.dtype.is_float:
        result = graph.node("Conv", image, weights, *added, **window)
    else:
        [scale] = (node.value for node in walk(statement.value) if isinstance(node, Const))
        zero, weight_zero = map(
            graph.constant, (np.uint8(0), np.uint8(128) if unsigned else np.int8(0))
        )
        arguments = image, scale, zero, weights, 1, weight_zero, 1, zero, *added
        result = graph.node("QLinearConv", *arguments, **window)
    if operator.channels_last:
        result = graph.node("Transpose", result, perm=[0, 2, 3, 1])
    if operator.image.dtype.is_float:
        graph.finish(statement, result, bool(bias))
