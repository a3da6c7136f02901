"""Builds and loads the runtime: the small C library in `native/` that calls and times kernels."""

import ctypes
import itertools
import os
import sys
import sysconfig
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from runners.toolchain import cache as libraries
from runners.toolchain.compiler import Compiler, find_compiler, installed_compiler
from search_space.errors import InputError, TunerError

_SOURCES = "arrays.h", "team.c", "fast_call.c"
_CLOSE_ON_EXEC = 1
_loads = itertools.count(1)


class LoadError(OSError):
    """The dynamic loader refused a library."""


def load_image(image: bytes) -> ctypes.CDLL:
    """Loads a shared library from its contents.

    It goes through memory, so no mount forbids running it and nobody can change it on the way.
    """
    # Some builds of Python, such as conda-forge's, lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tensor-tuner", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise LoadError(f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
    with os.fdopen(descriptor, "wb") as file:
        file.write(image)
        file.flush()
        # The loader gives back an earlier library of the same name, and descriptors are reused.
        # So each load spells the path in its own way, with "./" and "/" for the bits of a count.
        spelling = f"{next(_loads):b}".replace("1", "./").replace("0", "/")
        path = f"/proc/self/fd/{spelling}{file.fileno()}"
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            raise LoadError(str(error).removeprefix(f"{path}: ")) from None


def runtime_image() -> bytes:
    """The runtime's build, which is in the cache afterwards."""
    folder = files(__package__) / "native"
    code = "\n".join((folder / name).read_text() for name in _SOURCES)
    identity = code, sys.implementation.cache_tag, sys.abiflags, np.__version__.partition(".")[0]
    if not (image := libraries.find(identity, installed_compiler())):
        compiler = find_compiler()
        libraries.keep(identity, image := _built(code, compiler), compiler)
    return image


@cache
def runtime() -> ctypes.CDLL:
    """The runtime, loaded into this process for good."""
    try:
        library = load_image(runtime_image())
    except LoadError as error:
        raise TunerError(f"Kernels need OpenMP's library, which does not load: {error}") from None
    library.tuner_time.restype = library.tuner_team_wait.restype = ctypes.c_double
    library.tuner_call.restype = None
    return library


def keep_spinning() -> None:
    """Stops this process's kernels from giving way on busy cores, which changes their times."""
    ctypes.c_int.in_dll(runtime(), "tuner_gives_way").value = 0


@cache
def _built(code: str, compiler: Compiler) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tensor-tuner-") as folder:
        path, headers = (
            Path(folder, "runtime.so"),
            (sysconfig.get_path("include"), np.get_include()),
        )
        try:
            compiler.build_runtime(
                code, path, ["-DTUNER_HAS_HEADERS", *(f"-I{h}" for h in headers)]
            )
        except InputError:
            compiler.build_runtime(code, path)
        return path.read_bytes()
