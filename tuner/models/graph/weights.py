"""Reads a model's stored tensors, from its own file or from the files beside it.

ONNX's loader refuses hard and symbolic links, of which caches and package stores are made.
"""

import math
import os
import stat
from pathlib import Path

from onnx import TensorProto, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from runners.host.arrays import Array
from search_space.errors import InputError
from tuner.models.errors import damaged


def check_tensor(model: Path, tensor: TensorProto) -> None:
    """Raises `InputError` if its data is missing or short, without reading that."""
    if uses_external_data(tensor):
        _locate(model, tensor)
    elif tensor.data_type == TensorProto.FLOAT:
        count = len(tensor.float_data) or len(tensor.raw_data) / 4
        if count != math.prod(tensor.dims):
            raise damaged(model, f"the data of '{tensor.name}' does not fill its shape")


def read_tensor(model: Path, tensor: TensorProto) -> Array:
    if uses_external_data(tensor):
        path, offset, length = _locate(model, tensor)
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    return numpy_helper.to_array(tensor)


def _locate(model: Path, tensor: TensorProto) -> tuple[Path, int, int]:
    """The real file of an external tensor, and its data's offset and length there.

    With links followed, the file must lie under the model's folder, or beside the real model, as
    in Hugging Face's cache. So a model cannot name just any file on the machine.
    """
    try:
        place = ExternalDataInfo(tensor)
        location = os.fsdecode(place.location)
        path = Path(os.path.realpath(model.parent / location))
    except ValueError as error:
        raise damaged(model, error) from None
    kept = f"'{model}' keeps its weights in '{location}'"
    if not (path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent):
        raise InputError(f"{kept}, which leads out of its folder. Put the file beside the model.")
    try:
        status = path.stat()
    except OSError:
        raise InputError(f"{kept}, which is not beside it.") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{kept}, which is not a regular file.")
    offset = place.offset or 0
    if offset + (place.length or 0) > status.st_size:
        raise damaged(model, f"its weights' file '{location}' is cut short")
    return path, offset, place.length or status.st_size - offset
