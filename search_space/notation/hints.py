"""Hints for a function, type, activation or shorthand that the notation lacks.

Such names differ by a letter and mean different things, as `sin` and `min` do. So a hint offers
only a synonym, an exact formula, or the one name that a slip of the fingers can explain.
"""

import re
from collections.abc import Collection

from search_space.ir.dtypes import DType

_TYPE_SYNONYMS = {
    **dict.fromkeys(("float", "float32", "fp32"), "f32"),
    **dict.fromkeys(("double", "float64", "fp64"), "f64"),
    **dict.fromkeys(("half", "float16", "fp16"), "f16"),
    "bfloat16": "bf16",
    "int32": "i32",
    "int16": "i16",
    "int8": "i8",
    "uint8": "u8",
}
_SYNONYMS = {
    **_TYPE_SYNONYMS,
    **dict.fromkeys(("absolute", "fabs"), "abs"),
    "batched_matmul": "batch_matmul",
    "clamp": "clip",
    "expit": "sigmoid",
    "identity": "none",
    "ln": "log",
    "logistic": "sigmoid",
}
_FORMULAS = {
    **dict.fromkeys(("silu", "swish"), "x * sigmoid(x)"),
    **dict.fromkeys(("leaky_relu", "prelu"), "maximum(x, 0) + slope * minimum(x, 0)"),
    **dict.fromkeys(("mean", "avg", "average"), "sum(x) / N, where N is the number of terms"),
    **dict.fromkeys(("square", "sqr"), "x * x"),
    "hardswish": "x * clip(x + 3, 0, 6) / 6",
    "hardtanh": "clip(x, -1, 1)",
    "reciprocal": "1 / x",
    "relu6": "clip(x, 0, 6)",
    "rsqrt": "1 / sqrt(x)",
}
_OTHER_OPERATIONS = re.compile(
    "bin|cum|flip|lag|lg|mac|mad|mag|map|mid|mix|rad|sad|sin|sort|sub|tan|tand"  # functions
    "|[a-z]*glu|golu|rrelu"  # activations
    "|[ncdhw]{3,5}"  # layouts
    "|[a-z]+(4|8|16|32|64|128)"  # types
)
"""Words that may be one slip away from a name of ours, and mean something else."""


def name_hint(word: str, known: Collection[str], otherwise: str = "") -> str:
    """A sentence that offers what `word` surely means, or else `otherwise`, or else all `known`."""
    word = word.lower()
    if (same := _SYNONYMS.get(word, word)) in known:
        return f"Did you mean '{same}'?"
    if word not in _FORMULAS and not _OTHER_OPERATIONS.fullmatch(word):
        meant = [name for name in known if _is_typo(word, name)]
        if len(meant) == 1:
            return f"Did you mean '{meant[0]}'?"
    return otherwise or f"Choose from: {', '.join(known)}."


def function_hint(word: str, known: Collection[str]) -> str:
    """A hint for a function in a statement."""
    if formula := _FORMULAS.get(word.lower()):
        return f"Write {formula}."
    return name_hint(word, known)


def type_hint(word: str) -> str:
    """A hint for an element type. As a function, `int` would truncate, so only here is it i32."""
    word = "int32" if word.lower() == "int" else word
    return name_hint(word, list(DType), f"The types are {', '.join(DType)}.")


def _is_typo(word: str, name: str) -> bool:
    """Whether `word` is `name` with two neighbours swapped, or one letter dropped, added or wrong.

    Another digit, or a new letter at either end, makes a relative instead: `conv3d`, `amax`.
    """
    places = range(len(name))
    swapped = (name[:n] + name[n + 1] + name[n] + name[n + 2 :] for n in places[:-1])
    doubled = (name[: n + 1] + name[n:] for n in places)
    if word in (*swapped, *doubled):
        return True
    if re.findall(r"\d", word) != re.findall(r"\d", name) or name in word:
        return False
    dropped = [name[:n] + name[n + 1 :] for n in places]
    shortened = [word[:n] + word[n + 1 :] for n in range(len(word))]
    replaced = len(word) == len(name) and any(map(str.__eq__, dropped, shortened))
    return word in dropped or name in shortened or replaced
