"""What a PyTorch tensor means beyond the bytes that DLPack shows. PyTorch is never imported."""

import sys
from typing import Any

from search_space.errors import InputError


def torch_of(value: object) -> Any:
    """The `torch` module if `value` is one of its tensors, or else None."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(value, torch.Tensor) else None


def resolved(value: Any, name: str, *, is_output: bool = False) -> object:
    """`value`, or an equal tensor whose memory holds its elements as they are.

    Raises for a tensor that has no such form, and while PyTorch records operations, since it
    cannot see what a kernel does.
    """
    if not (torch := torch_of(value)):
        return value
    if torch.jit.is_tracing() or _is_making_graph():
        raise InputError(f"'{name}' is being traced, and a trace cannot record a kernel's call.")
    if torch._is_functional_tensor(value) or torch._C._functorch.is_functorch_wrapped_tensor(value):
        raise InputError(f"'{name}' is inside a torch.func transform, which cannot see a kernel.")
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InputError(f"'{name}' is a {type(value).__name__}. Pass a plain tensor.")
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise InputError(f"'{name}' has a tangent, and kernels have no derivatives. Detach it.")
    is_lazy = value.is_neg() or value._is_zerotensor()
    if is_output and is_lazy:
        raise InputError(f"'{name}' is a lazily negated or zero tensor, so it cannot be written.")
    if is_output and not value.is_inference():
        # Autograd then refuses to use what it saved of the old contents.
        torch.autograd.graph.increment_version(value)
    return value.clone() if is_lazy else value


def _is_making_graph() -> bool:
    """Whether `make_fx` or `torch.export` is recording operations."""
    tracer: Any = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(tracer and tracer.get_proxy_mode())
