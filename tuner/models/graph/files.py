"""Opens a model's file, and gives its symbolic sizes their values."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import inliner

from search_space.errors import InputError, suggest
from tuner.models.errors import damaged
from tuner.models.graph.weights import check_tensor
from tuner.options.settings import whole_number

_MOST_BYTES = 2**31
"""Protobuf's own limit. Larger models keep their weights in other files."""
_POINTER = b"version https://git-lfs"


def open_model(path: Path) -> onnx.ModelProto:
    """Reads a model's file. Weights in other files stay there until they are needed."""
    try:
        if path.stat().st_size >= _MOST_BYTES:
            raise InputError(f"'{path}' is not an ONNX model: those are under 2 GiB.")
        if (content := path.read_bytes()).startswith(_POINTER):
            raise InputError(f"'{path}' is only Git LFS's pointer to a model. Run: git lfs pull")
        model = onnx.ModelProto.FromString(content)
    except OSError as error:
        raise InputError(f"'{path}' cannot be read: {error.strerror}.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.ir_version and model.opset_import and model.graph.node):
        raise InputError(f"'{path}' is not an ONNX model, or it is damaged or cut short.")
    for tensor in model.graph.initializer:
        check_tensor(path, tensor)
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise damaged(path, error) from None


def overridable(model: onnx.ModelProto) -> set[str]:
    """The inputs that have an initializer as their default.

    Before IR version 4 every initializer had to be listed as an input, and was a constant.
    """
    if model.ir_version < 4:
        return set()
    stored = {tensor.name for tensor in model.graph.initializer}
    return stored.intersection(value.name for value in model.graph.input)


def size_names(model: onnx.ModelProto) -> list[str]:
    """The names of the sizes that can be given."""
    return [name for name, _, _ in _open_sizes(model)]


def set_sizes(path: Path, model: onnx.ModelProto, given: Mapping[str, int]) -> None:
    """Fixes the symbolic sizes. An input with a default has its shape, unless given another."""
    sizes, defaults = list(_open_sizes(model)), overridable(model)
    known = {name for name, _, _ in sizes}
    needed = dict.fromkeys(name for name, value, _ in sizes if value not in defaults)
    if missing := [name for name in needed if name not in given]:
        strangers = [name for name in given if name not in known]
        hint = "".join(f" It has no '{name}'. {suggest(name, missing)}" for name in strangers[:1])
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise InputError(f"'{path}' has symbolic sizes. Give them: {options}.{hint}")
    used = (name for name in given if name in known)
    chosen = {name: whole_number(f"The size '{name}'", given[name], 0, 2**31) for name in used}
    for name, _, size in sizes:
        if name in chosen:
            size.dim_value = chosen[name]
    for value in (*model.graph.value_info, *model.graph.output):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param in chosen:
                size.dim_value = chosen[size.dim_param]
            elif size.dim_value < 0:  # Some exporters mark an open size so.
                size.Clear()
    _drop_unfit_defaults(model, defaults)


def _open_sizes(
    model: onnx.ModelProto,
) -> Iterator[tuple[str, str, onnx.TensorShapeProto.Dimension]]:
    """Each open size of an input: its name, the input's, and its place in the model.

    One without a name goes by its input and its axis: `image.0`.
    """
    constants = {tensor.name for tensor in model.graph.initializer} - overridable(model)
    for value in (value for value in model.graph.input if value.name not in constants):
        for n, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_value <= 0:
                yield size.dim_param or f"{value.name}.{n}", value.name, size


def _drop_unfit_defaults(model: onnx.ModelProto, defaults: set[str]) -> None:
    """An input that was given other sizes than its default has can only come from the caller."""
    inputs = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    for n, tensor in reversed(list(enumerate(model.graph.initializer))):
        if tensor.name in defaults and len(sizes := inputs[tensor.name]) == len(tensor.dims):
            for size, own in zip(sizes, tensor.dims, strict=True):
                if not size.HasField("dim_value") or size.dim_value < 0:
                    size.dim_value = own
            if [size.dim_value for size in sizes] != tensor.dims:
                del model.graph.initializer[n]
