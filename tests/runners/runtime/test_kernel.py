import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

from runners.cpu import runtime
from runners.runtime import arguments
from search_space.errors import InputError
from search_space.notation import parse
from tests.support import kernel_of, sampled, workload

LAYER = workload("matmul m=48 n=48 k=48 const bias")
RNG = np.random.default_rng(0)
X, W, BIAS = (RNG.integers(-9, 9, t.shape).astype(np.float32) for t in LAYER.inputs)
Y = X @ W + BIAS


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    schedule = sampled(LAYER, threads=True, row_tiles=2, stage0="block")
    assert any(loop.kind == "parallel" for loop in schedule.nests[0].loops)
    return kernel_of(LAYER, tmp_path_factory.mktemp("kernel"), schedule)


class Exported:
    """A tensor of some other library, which speaks only DLPack."""

    def __init__(self, array, type_code=None):
        self.array, self.type_code = array, type_code

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.type_code is not None:
            arguments.tensor_in(capsule).type_code = self.type_code
        return capsule


def test_binding_copies_and_nothing_is_cached_by_address(kernel):
    w = W.copy()
    layer = kernel.bind(B=w, bias=BIAS)
    assert np.array_equal(kernel(X, w, BIAS), Y)
    w *= 2
    assert np.array_equal(kernel(X, w, BIAS), 2 * X @ W + BIAS)
    assert np.array_equal(layer(X), Y)


def test_constants_may_be_bound_one_at_a_time(kernel):
    assert np.array_equal(kernel.bind(B=W)(X, BIAS), Y)
    assert np.array_equal(kernel.bind(bias=BIAS).bind(B=W)(X), Y)


def test_any_strides_and_alignment_give_the_right_result(kernel):
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    unaligned[...] = X
    out = np.zeros((48, 96), np.float32)[:, ::2]
    for x in (np.asfortranarray(X), X[::-1].copy()[::-1], unaligned):
        assert kernel(x, W, BIAS, out=out) is out
        assert np.array_equal(out, Y)


def test_arrays_that_were_pickled_or_exported_need_no_copies(kernel, monkeypatch):
    monkeypatch.delattr(type(kernel), "_run_with_copies")
    assert np.array_equal(kernel(Exported(X), W, BIAS), Y)
    monkeypatch.setattr(kernel, "_given_outputs", None)
    x, out = pickle.loads(pickle.dumps((X, 0 * Y)))
    assert np.array_equal(kernel(x, W, BIAS, out=out), Y)


def test_bf16_arrays_take_the_fast_call(tmp_path, monkeypatch):
    double = kernel_of(parse("X: bf16[3]; Y: bf16[3]; Y[i] = bf16(X[i] * 2)"), tmp_path)
    monkeypatch.setattr(double, "_given_outputs", None)
    assert double(np.array([1, 2, 3], bfloat16)).tolist() == [2, 4, 6]


def test_an_array_that_changes_between_calls_is_checked_again(kernel):
    x, out = X.copy(), Y.copy()
    kernel(x, W, BIAS, out=out)
    out.flags.writeable = False
    with pytest.raises(InputError, match="read-only"):
        kernel(x, W, BIAS, out=out)
    x.resize(96, 24, refcheck=False)
    with pytest.raises(InputError, match="declared f32"):
        kernel(x, W, BIAS)


@pytest.mark.parametrize("dtype", [np.dtype("f4").newbyteorder(), np.int32])
def test_another_type_of_the_same_size_is_refused(kernel, dtype):
    with pytest.raises(InputError, match="declared f32"):
        kernel(X.astype(dtype), W, BIAS)


def test_an_output_may_overlap_an_input(kernel):
    memory = np.concatenate([X, X])
    kernel(memory[:48], W, BIAS, out=memory[7:55])
    assert np.array_equal(memory[7:55], Y)


def test_dlpack_tensors_go_in_and_out(kernel, tmp_path):
    out = Exported(np.zeros_like(Y))
    assert kernel.bind(B=Exported(W), bias=BIAS)(Exported(X), out=out) is out
    assert np.array_equal(out.array, Y)
    halve = kernel_of(parse("X: bf16[3]; Y: f32[3]; Y[i] = X[i] / 2"), tmp_path)
    assert halve(Exported(np.array([1, 2, 3], bfloat16).view(np.uint16), type_code=4)).tolist() == [
        0.5,
        1,
        1.5,
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda k: k(X, W), "takes 3 input(s) (A, B, bias), not 2"),
        (lambda k: k(X[1:], W, BIAS), "'A' is declared f32[48, 48], but"),
        (lambda k: k(X.astype(np.float64), W, BIAS), "type float64"),
        (lambda k: k(X.astype(">f4"), W, BIAS), "type >f4"),
        (lambda k: k(X.tolist(), W, BIAS), "not list"),
        (lambda k: k(np.ma.masked_less(X, 0), W, BIAS), "not MaskedArray"),
        (lambda k: k(X, W, BIAS, out=np.broadcast_to(BIAS, (48, 48))), "read-only"),
        (lambda k: k(X, W, BIAS, out=as_strided(Y.copy(), (48, 48), (8, 4))), "overlaps itself"),
        (lambda k: k.bind(A=X), "'A' is not an unbound const input"),
        (lambda k: k.bind(bais=BIAS), "Did you mean 'bias'?"),
    ],
)
def test_a_bad_argument_is_named(kernel, call, words):
    with pytest.raises(InputError) as caught:
        call(kernel)
    assert words in str(caught.value)


def test_scalars_old_values_and_several_outputs(tmp_path):
    text = (
        "out: f64; self: i8; S: f64; X: f32[3]; C: f32[3]; C[i] += out * X[i]; S = sum(X[i]) * self"
    )
    kernel, x, c = kernel_of(parse(text), tmp_path), np.ones(3, np.float32), np.ones(3, np.float32)
    total, same = kernel(2.5, -2, x, out=(np.zeros(()), c))
    assert (total, c.tolist(), same is c) == (-6, [3.5] * 3, True)
    with pytest.raises(InputError, match="pass it as out="):
        kernel(2.5, -2, x)
    with pytest.raises(InputError, match="cannot be 300"):
        kernel(2.5, 300, x, out=(total, c))
    with pytest.raises(InputError, match="not complex64"):
        kernel(np.complex64(2), 1, x, out=(total, c))
    shared = np.zeros(2)
    with pytest.raises(InputError, match="overlaps another output"):
        kernel(2.5, 1, x, out=(shared[0, ...], shared.view(np.float32)[:3]))


def test_several_threads_on_small_stacks_share_a_kernel(kernel):
    layer, previous = kernel.bind(B=W, bias=BIAS), threading.stack_size(64 << 10)

    def is_right(n):
        wanted = n * X @ W + BIAS
        return np.array_equal(layer(n * X), wanted) and np.array_equal(
            kernel(X, n * W, BIAS), wanted
        )

    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(is_right, range(60)))
    finally:
        threading.stack_size(previous)


def test_a_kernel_runs_after_a_fork(kernel):
    kernel(X, W, BIAS)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(not np.array_equal(kernel(X, W, BIAS), Y))
    assert os.waitpid(child, 0)[1] == 0


def test_the_fast_call_needs_no_python_headers(tmp_path, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    monkeypatch.setattr(runtime, "_built", runtime._built.__wrapped__)
    monkeypatch.setattr("runners.cpu.library.runtime", runtime.runtime.__wrapped__)
    kernel = kernel_of(LAYER, tmp_path)
    assert b"PyObject_GetBuffer" in runtime.runtime_image()
    assert np.array_equal(kernel(np.asfortranarray(X), W, BIAS), Y)
    with pytest.raises(InputError, match="declared f32"):
        kernel(X.astype(np.int32), W, BIAS)
    with pytest.raises(InputError, match="read-only"):
        kernel(X, W, BIAS, out=np.frombuffer(Y.tobytes(), Y.dtype).reshape(Y.shape))
    monkeypatch.setattr(kernel, "_given_outputs", None)
    assert np.array_equal(kernel(X, W, BIAS), Y)
