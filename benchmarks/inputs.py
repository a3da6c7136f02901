"""The arrays that every rival gets, and what counts as the same result."""

import numpy as np

from runners.host.arrays import Array, numpy_type
from search_space.ir.expr import Tensor
from search_space.ir.workload import Workload


def arrays_for(workload: Workload) -> dict[Tensor, Array]:
    """Random inputs, integers over their whole range, and outputs of zeros."""
    rng, arrays = np.random.default_rng(0), {}
    for tensor in workload.inputs:
        if tensor.dtype.is_float:
            values = rng.standard_normal(tensor.shape, np.float32)
        else:
            low, high = tensor.dtype.limits
            values = rng.integers(max(low, -(2**15)), min(high, 2**15), tensor.shape, endpoint=True)
        arrays[tensor] = np.asarray(values, numpy_type(tensor.dtype))
    return arrays | {t: np.zeros(t.shape, numpy_type(t.dtype)) for t in workload.outputs}


def agrees(result: Array, expected: Array) -> bool:
    """Within one rounding to 8 bits: of a bf16, or of a quantised output."""
    tolerance = 2**-7 * abs(expected) + 1e-4 * abs(expected).max()
    if (expected == expected.round()).all() and abs(expected).max() < 256:
        tolerance = 1
    return result.shape == expected.shape and bool((abs(result - expected) <= tolerance).all())
