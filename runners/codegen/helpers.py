"""The small C functions that generated code calls, written once for every type and width.

A helper is named `NAME_TYPExLANES`, as in `exp_f32x8`. Scalars have one lane. A source file gets
the definitions of just the helpers that it uses.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from string import Template

from search_space.plans.spec import SEGMENT_BYTES

C_TYPES = {
    "f64": "double",
    "f32": "float",
    "f16": "unsigned short",
    "bf16": "unsigned short",
    "i64": "long long",
    "i32": "int",
    "u32": "unsigned",
    "i16": "short",
    "i8": "signed char",
    "u8": "unsigned char",
}

_MENTION = re.compile(rf"(?:([a-z]\w*)_)?({'|'.join(C_TYPES)})x(\d+)")
_WORD = re.compile(r"\w+", re.ASCII)
_SECTION = re.compile(r"^//: (.+)\n", re.MULTILINE)
_PRIVATE_BUILTIN = re.compile(r"__builtin_ia32_\w+")
_HAS_BUILTIN = """\
#ifdef __clang__
#define TUNER_HAS_BUILTIN(name) __has_builtin(name)
#else
#define TUNER_HAS_BUILTIN(name) 1
#endif"""


class Helpers:
    """Spells the types and helpers of one file in a `dialect`, and notes which it needs."""

    def __init__(self, dialect: str):
        self._dialect = dialect
        self._needed: dict[tuple[str, str, int], None] = {}

    def type(self, dtype: str, lanes: int = 1) -> str:
        self._needed["", dtype, lanes] = None
        return f"{dtype}x{lanes}"

    def call(self, name: str, dtype: str, lanes: int, *arguments: str) -> str:
        self._needed[name, dtype, lanes] = None
        return f"{name}_{dtype}x{lanes}({', '.join(arguments)})"

    def note(self, code: str) -> None:
        """Notes those that C from elsewhere mentions, such as an intrinsic's."""
        self._needed.update(dict.fromkeys(_mentions(code)))

    def definitions(self) -> list[str]:
        """The C of each that is needed, after those that it needs itself."""
        texts = (text for each in self._needed for text in _with_needs(*each, self._dialect))
        return list(dict.fromkeys(texts))


@cache
def _library() -> Mapping[str, list[tuple[str, str]]]:
    """For each helper, its variants in order: a pattern for `TYPExLANES/dialect`, and the code.

    A section of `helpers.h` starts with `//: NAME[,NAME...] [PATTERN]`; `$name` is which of those.
    """
    library: dict[str, list[tuple[str, str]]] = {}
    parts = _SECTION.split(files(__package__).joinpath("helpers.h").read_text())
    for header, code in zip(parts[1::2], parts[2::2], strict=True):
        names, _, pattern = header.partition(" ")
        for name in names.split(","):
            library.setdefault(name, []).append((pattern, code.strip()))
    return library


def _definition(name: str, element: str, lanes: int, dialect: str) -> str | None:
    kind = f"{element}x{lanes}"
    variants = _library().get(name or "type", [])
    matching = [code for pattern, code in variants if re.match(pattern, f"{kind}/{dialect}")]
    bits = int(element.lstrip("bfiu"))
    if not matching:
        return None
    return Template(_with_fallback(*matching)).substitute(
        name=name,
        base=name.removeprefix("precise_"),
        T=kind,
        R=f"{name.removeprefix('to_').replace('u16', 'f16')}x{lanes}",
        S=f"{element}x1",
        C=C_TYPES[element],
        M=f"i{bits}x{lanes}",
        N=lanes,
        bytes=lanes * bits // 8,
        iota=", ".join(map(str, range(lanes))),
        picks=", ".join(map(str, _picks(name, lanes, bits // 8))),
        letter={8: "b", 16: "w", 32: "s", 64: "d"}[bits],
        extension="sx" if element[0] == "i" else "zx",
    )


def _with_fallback(variant: str, *others: str) -> str:
    """The variant, with the next in its place where the compiler lacks its x86 builtin.

    GCC keeps those builtins, and makes better code with them. Clang drops some in each release.
    """
    if not (builtin := _PRIVATE_BUILTIN.search(variant)):
        return variant
    fallback = _with_fallback(*others)
    return f"#if TUNER_HAS_BUILTIN({builtin[0]})\n{variant}\n#else\n{fallback}\n#endif"


def _picks(name: str, lanes: int, size: int) -> list[int]:
    """The lanes that a shuffle takes, where those of its second vector follow the first's."""
    if name == "evens":
        return [2 * n if 2 * n < lanes else 2 * n + 1 for n in range(lanes)]
    segment = min(lanes, SEGMENT_BYTES // size)
    half = segment // 2 if name == "zip_high" else 0
    return [n // segment * segment + half + n % segment // 2 + n % 2 * lanes for n in range(lanes)]


@lru_cache(maxsize=256)
def _mentions(code: str) -> list[tuple[str, str, int]]:
    found = (_MENTION.fullmatch(word) for word in dict.fromkeys(_WORD.findall(code)) if "x" in word)
    return [(match[1] or "", match[2], int(match[3])) for match in found if match]


@cache
def _with_needs(name: str, element: str, lanes: int, dialect: str) -> tuple[str, ...]:
    if not (code := _definition(name, element, lanes, dialect)):
        return ()
    others = (mention for mention in _mentions(code) if mention != (name, element, lanes))
    needs = dict.fromkeys(text for mention in others for text in _with_needs(*mention, dialect))
    if _PRIVATE_BUILTIN.search(code):
        return (*needs, _HAS_BUILTIN, code)
    return (*needs, code)


def definitions(code: str, dialect: str) -> list[str]:
    """The types and helpers that `code` needs, each after those that it needs itself."""
    helpers = Helpers(dialect)
    helpers.note(code)
    return helpers.definitions()
