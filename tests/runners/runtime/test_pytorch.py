"""PyTorch tensors whose memory does not hold what they mean."""

import pytest

from search_space.errors import InputError
from search_space.notation import parse
from tests.support import kernel_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def add(tmp_path_factory):
    workload = parse("X: f32[3]; C: const[f32[3]]; Y: f32[3]; Y[i] = X[i] + C[i]")
    return kernel_of(workload, tmp_path_factory.mktemp("kernel"))


def negated(torch, x):
    return torch.complex(x, x).conj().imag


def test_a_lazy_sign_and_lazy_zeros_count(torch, add):
    x = torch.tensor([1.0, 2, 3])
    assert add(negated(torch, x), 3 * x).tolist() == [2, 4, 6]
    assert add.bind(C=negated(torch, x))(3 * x).tolist() == [2, 4, 6]
    assert add(torch._efficientzerotensor(3), x).tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="'Y' is a lazily negated"):
        add(x, x, out=negated(torch, x))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_is_refused(torch, add):
    from torch.fx.experimental.proxy_tensor import make_fx

    def double(x):
        return add(x, x, out=torch.zeros(3))

    x = torch.ones(3)
    for trace in (lambda: torch.jit.trace(double, x), lambda: make_fx(double)(x)):
        with pytest.raises(InputError, match="being traced"):
            trace()
    for transformed, given in ((torch.vmap, x[None]), (torch.func.functionalize, x)):
        with pytest.raises(InputError, match="transform"):
            transformed(double)(given)
    compiled = torch.compile(double, backend="eager")
    assert [compiled(n * x).tolist() for n in (1, 2)] == [[2] * 3, [4] * 3]


@pytest.mark.filterwarnings("ignore")
def test_no_derivative_is_silently_wrong(torch, add):
    x, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    total = (x * saved).sum()
    add(saved, saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
    with pytest.raises(InputError, match="gradient"):
        add(x, saved)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(InputError, match="tangent"):
        add(forward.make_dual(saved, saved), saved)
    with torch.inference_mode():
        assert add(saved, saved, out=torch.zeros(3)).tolist() == [4] * 3
