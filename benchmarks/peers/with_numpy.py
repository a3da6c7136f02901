"""NumPy on OpenBLAS. It has no convolution, and no quick product of narrow types."""

import numpy as np
from scipy.special import ndtr

from benchmarks.inputs import arrays_for
from benchmarks.peers.operators import Product, Softmax, epilogue, main_operator
from benchmarks.race import Ways
from runners.host.arrays import numpy_type
from search_space.ir.dtypes import DType
from search_space.notation import parse

_IN_PLACE = {
    "+": lambda x, y: np.add(x, y, out=x),
    "*": lambda x, y: np.multiply(x, y, out=x),
    "relu": lambda x: np.maximum(x, 0, out=x),
    "clip": lambda x, low, high: np.clip(x, low, high, out=x),
    "gelu": lambda x: np.multiply(x, ndtr(x), out=x),
    "cast": lambda x, dtype: x.astype(numpy_type(dtype)),
}


def ways(text: str, threads: int) -> Ways:
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    workload = parse(text)
    arrays, operator = arrays_for(workload), main_operator(workload)
    if isinstance(operator, Softmax):
        return {"ufuncs": lambda: _softmax(arrays[operator.rows], arrays[workload.outputs[0]])}
    if not isinstance(operator, Product):
        return {}
    [statement] = workload.statements
    finish = epilogue(statement, False, lambda t, shape: arrays[t].reshape(shape), _IN_PLACE)
    a, b = arrays[operator.left], arrays[operator.right]
    if not operator.transposed:
        path = np.einsum_path(operator.equation, a, b)[0]
        contract = lambda: np.einsum(operator.equation, a, b, optimize=path)  # noqa: E731
        return {"einsum": lambda: finish(np.ascontiguousarray(contract()))}
    a, b = (x.mT if turned else x for x, turned in zip((a, b), operator.transposed, strict=True))
    out = np.empty(statement.output.shape, numpy_type(statement.reduction.dtype))
    if a.ndim > b.ndim:
        a = a.reshape(-1, a.shape[-1])
    flat = out.reshape(*a.shape[:-1], -1)
    if operator.left.dtype in (DType.F32, DType.F64):
        if statement.value is statement.reduction and flat.shape == out.shape:
            return {"matmul": lambda: np.matmul(a, b, out=out)}
        return {"matmul": lambda: finish(np.matmul(a, b, out=flat).base)}
    ready = b.astype(np.float32) if operator.right.const else b

    def through_f32() -> object:
        product = a.astype(np.float32) @ ready.astype(np.float32, copy=False)
        return finish(product.astype(out.dtype, copy=False).reshape(out.shape))

    # Sums of 8-bit products are exact in f32 while they stay under 2^24.
    exact = operator.left.dtype.is_float or a.shape[-1] <= 1024
    return {"matmul in f32": through_f32} if exact else {}


def _softmax(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=out), out=out)
    return np.divide(out, out.sum(-1, keepdims=True), out=out)
