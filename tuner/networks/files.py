"""Opens a model's file, and gives its symbolic sizes their values."""

import math
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, inliner

from search_space.errors import InputError, suggest
from tuner.settings import whole_number

_MOST_BYTES = 2**31
"""Protobuf's own limit. Larger models keep their weights in other files."""
_POINTER = b"version https://git-lfs"


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"'{path}' is a damaged model: {str(cause).strip()[:300].rstrip('.')}.")


def open_model(path: Path) -> onnx.ModelProto:
    """Weights in other files stay there until they are needed."""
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
        if external_data_helper.uses_external_data(tensor):
            _check_weights(path, tensor)
        elif tensor.data_type == onnx.TensorProto.FLOAT:
            count = len(tensor.float_data) or len(tensor.raw_data) / 4
            if count != math.prod(tensor.dims):
                raise damaged(path, f"the data of '{tensor.name}' does not fill its shape")
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise damaged(path, error) from None


def _check_weights(path: Path, tensor: onnx.TensorProto) -> None:
    try:
        place = external_data_helper.ExternalDataInfo(tensor)
        size = (path.parent / place.location).stat().st_size
    except ValueError as error:
        raise damaged(path, error) from None
    except OSError:
        message = f"'{path}' keeps its weights in '{place.location}', which is not beside it."
        raise InputError(message) from None
    if (place.offset or 0) + (place.length or 0) > size:
        raise damaged(path, f"its weights' file '{place.location}' is cut short")


def follow_link(path: Path, tensor: onnx.TensorProto) -> str:
    """The folder of a tensor's file. ONNX refuses links, of which Hugging Face's cache is made, so
    the tensor is pointed to the real file if that lies beside the real model.
    """
    for entry in (entry for entry in tensor.external_data if entry.key == "location"):
        if (real := (path.parent / entry.value).resolve()).parent == path.resolve().parent:
            entry.value = real.name
            return str(real.parent)
    return str(path.parent)


def size_names(model: onnx.ModelProto) -> dict[str, list[onnx.TensorShapeProto.Dimension]]:
    """The inputs' open sizes. One without a name goes by its input and its place: `image.0`."""
    weights, found = {tensor.name for tensor in model.graph.initializer}, {}  # type: ignore[var-annotated]
    for value in (value for value in model.graph.input if value.name not in weights):
        for n, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_value <= 0:
                found.setdefault(size.dim_param or f"{value.name}.{n}", []).append(size)
    return found


def set_sizes(path: Path, model: onnx.ModelProto, given: Mapping[str, int]) -> None:
    sizes = size_names(model)
    if missing := [name for name in sizes if name not in given]:
        strangers = [name for name in given if name not in sizes]
        hint = "".join(f" It has no '{name}'. {suggest(name, missing)}" for name in strangers[:1])
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise InputError(f"'{path}' has symbolic sizes. Give them: {options}.{hint}")
    for name, places in sizes.items():
        for size in places:
            size.dim_value = whole_number(f"The size '{name}'", given[name], 1, 2**31)
    for value in (*model.graph.value_info, *model.graph.output):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param in sizes:
                size.dim_value = given[size.dim_param]
