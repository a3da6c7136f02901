"""What a WORKLOAD argument means: a shorthand, notation, a `.tune` file or a folder of them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from search_space.errors import InputError, suggest
from search_space.notation import MAX_TEXT_BYTES, parse
from search_space.notation.shorthands import SHORTHANDS, expand, is_shorthand
from search_space.schedule import Schedule
from search_space.workload import Workload

Argument = str | os.PathLike[str] | Workload
Arguments = Argument | Sequence[Argument]

_MAX_SCHEDULE_CHARACTERS = 1 << 24
_NOTATION = re.compile(r"[\n;\[=]|:\s*[a-z]+\d")


def is_single(arguments: Arguments) -> bool:
    """Whether the arguments name exactly one workload by their form, and so get one result."""
    if isinstance(arguments, str | os.PathLike):
        return not os.path.isdir(arguments)  # noqa: PTH112 (Path raises on a long text)
    return isinstance(arguments, Workload)


def read_workloads(arguments: Arguments) -> list[Workload]:
    listed = (
        arguments
        if isinstance(arguments, Iterable) and not isinstance(arguments, str)
        else [arguments]
    )
    listed = list(listed)
    if not listed:
        raise InputError("No workload was given.")
    return [workload for argument in listed for workload in _read(argument)]


def read_workload(argument: Argument) -> Workload:
    if not is_single(argument):
        raise InputError(f"Give one workload here; '{argument}' stands for several.")
    return _read(argument)[0]


def _read(argument: Argument) -> list[Workload]:
    if isinstance(argument, Workload):
        return [argument]
    if not isinstance(argument, str | os.PathLike):
        raise InputError(f"A workload is text or a path, not {argument!r}.")
    text = os.fspath(argument)
    if isinstance(argument, str) and not os.path.exists(text) and not _is_path(text):  # noqa: PTH110
        if is_shorthand(text):
            return [parse(expand(text), "the expanded shorthand", " ".join(text.split()))]
        if _NOTATION.search(text) or not text.strip():
            lines = (line.partition("#")[0].split() for line in text.splitlines())
            return [parse(text, name="; ".join(" ".join(words) for words in lines if words))]
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path raises on ~nobody)
    try:
        if not path.is_dir():
            return [_read_file(path)]
        files = sorted(f for f in path.rglob("*.tune") if f.is_file() and f.name[0] != ".")
        if not files:
            raise InputError(f"The folder '{path}' has no .tune files.")
        return [_read_file(file) for file in files]
    except FileNotFoundError:
        nearby = [str(file) for file in path.parent.glob("*.tune")]
        forms = "A workload is a .tune file, a folder, notation, or a shorthand in one argument"
        hint = suggest(text, [*nearby, *SHORTHANDS], f"{forms}, as in 'matmul m=64 n=64 k=64'.")
        raise InputError(f"There is no file '{path}'. {hint}") from None
    except OSError as error:
        raise InputError(f"'{text[:200]}' cannot be read: {error.strerror}.") from None


def _is_path(text: str) -> bool:
    return text.endswith(".tune") and "\n" not in text and "#" not in text


def _read_file(path: Path) -> Workload:
    return parse(_decoded(path, MAX_TEXT_BYTES + 1), str(path), path.stem)


def read_schedule(file: str | os.PathLike[str]) -> Schedule:
    try:
        return Schedule.from_json(_decoded(Path(file), _MAX_SCHEDULE_CHARACTERS))
    except OSError as error:
        raise InputError(f"The schedule '{file}' cannot be read: {error.strerror}.") from None


def _decoded(path: Path, most: int) -> str:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return file.read(most)
    except UnicodeDecodeError:
        raise InputError(f"'{path}' is not UTF-8 text. Save it as UTF-8.") from None
