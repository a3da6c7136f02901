"""PyTorch: its plain operators, and oneDNN and MKL with constant weights packed ahead."""

from contextlib import suppress

import numpy as np
import torch
from torch.nn import functional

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
from search_space.ir.dtypes import DType
from search_space.ir.expr import Call, Const, Tensor, walk
from search_space.ir.workload import Statement
from search_space.notation import parse

_TYPES = {DType.F16: torch.float16, DType.BF16: torch.bfloat16, DType.I32: torch.int32}
_IN_PLACE = {
    "+": torch.Tensor.add_,
    "*": torch.Tensor.mul_,
    "relu": torch.relu_,
    "clip": torch.clamp_,
    "gelu": torch.ops.aten.gelu_,
    "cast": lambda x, dtype: x.to(_TYPES[dtype]),
}
_UNSCALED = torch.ones(1), torch.zeros(1, dtype=torch.int64)
Tensors = dict[Tensor, torch.Tensor]


def ways(text: str, threads: int) -> Ways:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    workload = parse(text)
    tensors = {
        t: torch.from_numpy(a.astype(np.float32)).bfloat16()
        if t.dtype is DType.BF16
        else torch.from_numpy(a)
        for t, a in arrays_for(workload).items()
    }
    operator, statement = main_operator(workload), workload.statements[-1]
    if isinstance(operator, Softmax):
        rows, out = tensors[operator.rows], tensors[statement.output]
        return {"softmax": lambda: torch.softmax(rows, -1, out=out)}
    if isinstance(operator, Product):
        return _products(operator, statement, tensors)
    kind = _convolutions if operator.image.dtype.is_float else _quantised_convolutions
    return kind(operator, statement, tensors)


def _finish(statement: Statement, tensors: Tensors, biased: bool) -> object:
    return epilogue(statement, biased, lambda t, shape: tensors[t].view(shape), _IN_PLACE)


def _fused(statement: Statement, tensors: Tensors) -> tuple[tuple[object, ...], object]:
    """The activation as oneDNN's arguments if it follows the bias directly, and what is left."""
    biased = bool(bias_of(statement))
    done = statement.addend[0] if biased else statement.reduction
    match statement.value:
        case Call("maximum", (value, _)) if value is done:
            return ("relu", [], ""), lambda x: x
        case Call("gelu", (value,)) if value is done:
            return ("gelu", [], "none"), lambda x: x
        case Call("minimum", (Call("maximum", (value, _)), _)) if value is done:
            return ("hardtanh", [0, 6], ""), lambda x: x
    return ("none", [], ""), _finish(statement, tensors, biased)


def _products(operator: Product, statement: Statement, tensors: Tensors) -> Ways:
    a, b, finish = (
        tensors[operator.left],
        tensors[operator.right],
        _finish(statement, tensors, False),
    )
    if not operator.transposed:
        return {"einsum": lambda: finish(torch.einsum(operator.equation, a, b).contiguous())}
    a, b = (x.mT if turned else x for x, turned in zip((a, b), operator.transposed, strict=True))
    out = tensors[statement.output]
    if not a.is_floating_point():
        found = {"_int_mm": lambda: finish(torch._int_mm(a, b))} if a.dtype is torch.int8 else {}
        if operator.right.const and b.dtype is torch.int8:
            packed = torch.ops.onednn.qlinear_prepack(b.T.contiguous(), a.shape)
            plain = *_UNSCALED, None, 1.0, 0, torch.float32, "none", [], ""
            linear = torch.ops.onednn.qlinear_pointwise.default
            found["oneDNN, packed"] = lambda: finish(linear(a, 1.0, 0, packed, *plain).int())
        return found
    if statement.adds_to_old_value:
        return {"baddbmm": lambda: out.baddbmm_(a, b)}
    found = {"matmul": lambda: finish(torch.matmul(a, b, out=out))}
    if a.element_size() == 2:
        found["matmul in f32"] = lambda: finish(a.float() @ b.float())
    elif b.dim() == 2 and a.dtype is torch.float32:
        bias, rows = tensors.get(bias_of(statement)), a.numel() // a.shape[-1]
        (activation, rest), weights = _fused(statement, tensors), b.T
        if operator.right.const:
            plain, after = weights.contiguous(), _finish(statement, tensors, bias is not None)
            weights = torch.ops.mkldnn._reorder_linear_weight(plain, rows)
            with suppress(AttributeError):  # A build without MKL.
                packed, linear = (
                    torch.ops.mkl._mkl_reorder_linear_weight(plain, rows),
                    torch.ops.mkl._mkl_linear.default,
                )
                found["MKL, packed"] = lambda: after(linear(a, packed, plain, bias, rows))
        pointwise = torch.ops.mkldnn._linear_pointwise.default
        found["oneDNN"] = lambda: rest(pointwise(a, weights, bias, *activation))
    return found


def _convolutions(operator: Convolution, statement: Statement, tensors: Tensors) -> Ways:
    image, bias = tensors[operator.image], tensors.get(bias_of(statement))
    weights = tensors[operator.weights].view(operator.weight_shape).permute(operator.to_oihw)
    last = torch.channels_last
    if operator.channels_last:
        image = image.permute(0, 3, 1, 2)
    if operator.weights.const:
        weights = weights.contiguous(
            memory_format=last if operator.channels_last else torch.contiguous_format
        )
    window = operator.stride, operator.padding, operator.dilation, operator.groups
    finish = _finish(statement, tensors, bias is not None)

    def laid_out(result: torch.Tensor) -> torch.Tensor:
        return (result.permute(0, 2, 3, 1) if operator.channels_last else result).contiguous()

    found = {"conv2d": lambda: finish(laid_out(functional.conv2d(image, weights, bias, *window)))}
    if operator.weights.const:
        window_again = operator.padding, operator.stride, operator.dilation, operator.groups
        packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *window_again, image.shape)
        activation, rest = _fused(statement, tensors)
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        found["oneDNN, packed"] = lambda: rest(
            laid_out(convolve(image, packed, bias, *window_again, *activation))
        )
    return found


def _quantised_convolutions(operator: Convolution, statement: Statement, tensors: Tensors) -> Ways:
    """For a layer of u8 with its channels last, a bias and a scale."""
    if not (statement.output.dtype is DType.U8 and operator.channels_last):
        return {}
    [scale] = (node.value for node in walk(statement.value) if isinstance(node, Const))
    image, bias = tensors[operator.image].permute(0, 3, 1, 2), tensors[bias_of(statement)].float()
    weights = tensors[operator.weights].permute(operator.to_oihw).contiguous()
    window = operator.stride, operator.padding, operator.dilation, operator.groups
    packed = torch.ops.onednn.qconv_prepack(weights, _UNSCALED[0], 1.0, 0, *window, image.shape)
    arguments = 1.0, 0, packed, *_UNSCALED, bias, *window, 1 / scale, 0, None, "none", [], ""
    convolve = torch.ops.onednn.qconv2d_pointwise.default
    return {"oneDNN, packed": lambda: convolve(image, *arguments).permute(0, 2, 3, 1)}
