"""The ways in which reading a model, or one of its nodes, can fail."""

from pathlib import Path

from search_space.errors import InputError


class Unsupported(Exception):
    """Why a node cannot be part of a workload."""


class ShapeMismatch(Exception):
    """Why a node cannot run on inputs of the shapes that it is given."""


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"'{path}' is a damaged model: {str(cause).strip()[:300].rstrip('.')}.")
