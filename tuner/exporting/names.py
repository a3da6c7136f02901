"""The prefixes of exported files and symbols."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Sequence

from runners.codegen.names import EXPORT_SUFFIXES
from search_space.errors import InputError
from search_space.ir.workload import Workload

_LONGEST_STEM = 48
_OWN_HEADERS = ("stddef", "systolic_driver", "cuda_runtime")
"""Those that exported files include."""
_SYSTEM_HEADERS = (
    r"std\w+|assert|complex|ctype|errno|features|float|limits|math|omp|signal|string|time"
    r"|alloca|endian|fenv|inttypes|locale|sched|setjmp|strings|unistd|wchar|wctype"
    r"|arm_neon|\w+intrin|cuda\w*"
)
"""A header of one of these names would hide the system's from a build that has `-I`."""
_LIBRARY_FUNCTIONS = ("call_once", "pthread_once")


def check_prefix(given: object) -> None:
    if not (isinstance(given, str) and re.fullmatch(r"[A-Za-z]\w{0,99}", given, re.ASCII)):
        rule = "up to 100 ASCII letters, digits and '_', starting with a letter"
        raise InputError(f"{given!r} cannot prefix C symbols: use {rule}.")


def clash(prefix: str, taken: Collection[str]) -> str | None:
    """A header or a symbol of this prefix that is already another's, or one of `taken`."""
    if prefix in _OWN_HEADERS:
        return f"{prefix}.h"
    symbols = (f"{prefix}{suffix}" for suffix in EXPORT_SUFFIXES)
    return next((each for each in symbols if each in taken or each in _LIBRARY_FUNCTIONS), None)


def ascii_stem(workload: Workload, given: str | None, taken: Collection[str]) -> str:
    """The workload's name as a C identifier, after the prefix that was `given`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", workload.name)
    # The layers of a model differ in the ends of their names.
    stem = (stem[-_LONGEST_STEM:] if workload.layers else stem[:_LONGEST_STEM]).strip("_")
    if given or not stem[:1].isalpha() or re.fullmatch(_SYSTEM_HEADERS, stem):
        stem = f"{given or 'layer'}_{stem}".rstrip("_")
    while clash(stem, taken):
        stem = f"layer_{stem}"
    return stem


def hashed_stem(stem: str, workload: Workload) -> str:
    """The stem with a hash of the whole name, which stands for the letters that C lacks."""
    name = unicodedata.normalize("NFC", workload.name).encode(errors="surrogatepass")
    return f"{stem}_{hashlib.sha256(name).hexdigest()[:8]}"


def numbered(stems: Sequence[str]) -> list[str]:
    """The stems, made to differ even where a file system ignores case."""
    names: dict[str, str] = {}
    for stem in stems:
        options = (stem, *(f"{stem}_{n}" for n in range(2, len(stems) + 2)))
        name = next(option for option in options if option.lower() not in names)
        names[name.lower()] = name
    return list(names.values())
