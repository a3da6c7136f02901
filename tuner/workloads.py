"""What a WORKLOAD argument means: a shorthand, notation, a `.tune` file, a folder, or a model."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from search_space.errors import InputError, missing_extra, suggest
from search_space.ir.workload import Workload
from search_space.notation import MAX_TEXT_BYTES, parse
from search_space.notation.hints import name_hint
from search_space.notation.shorthands import SHORTHANDS, expand, is_shorthand
from search_space.schedule.schedule import Schedule
from tuner.models.records import Network
from tuner.options.files import path_of
from tuner.options.names import storable

Argument = str | os.PathLike[str] | Workload | Network
Arguments = Argument | Sequence[Argument]
Sizes = Mapping[str, int] | None

_MAX_SCHEDULE_CHARACTERS = 1 << 24
_NOTATION = re.compile(r"[\n;\[=]|:\s*[a-z]+\d")


def is_single(arguments: Arguments) -> bool:
    """Whether the arguments name exactly one workload by their form, and so get one result."""
    if isinstance(arguments, str | os.PathLike):
        return not (os.path.isdir(arguments) or _is_model(arguments))  # noqa: PTH112 (long text)
    return isinstance(arguments, Workload)


def read_onnx(model: str | os.PathLike[str], *, dim: Sizes = None) -> Network:
    """An ONNX model's layers, and the operators that are left out. `dim` sets symbolic sizes."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"A model is a path, not a {type(model).__name__}.")
    return _networks([model], dim)[0]


def with_models_read(arguments: Arguments, dim: Sizes = None) -> list[Argument]:
    """The arguments as a list, with a `Network` in place of each model's file."""
    is_list = isinstance(arguments, Iterable) and not isinstance(arguments, str)
    if not (listed := list(arguments) if is_list else [arguments]):  # type: ignore[arg-type]
        raise InputError("No workload was given.")
    files = [each for each in listed if _is_model(each)]
    if dim and not files:
        raise InputError("--dim sets a model's symbolic sizes, and no .onnx file was given.")
    networks = iter(_networks(files, dim) if files else ())  # type: ignore[arg-type]
    return [next(networks) if _is_model(each) else each for each in listed]  # type: ignore[misc]


def read_workloads(arguments: Arguments, dim: Sizes = None) -> list[Workload]:
    return [workload for each in with_models_read(arguments, dim) for workload in _read(each)]


def read_workload(argument: Argument) -> Workload:
    if not is_single(argument):
        shown = getattr(argument, "name", argument)
        raise InputError(f"Give one workload here; '{shown}' stands for several.")
    return _read(argument)[0]


def _read(argument: Argument) -> list[Workload]:
    if isinstance(argument, Workload):
        return [argument]
    if isinstance(argument, Network):
        if not argument.layers:
            reasons = dict.fromkeys(f"\n  {op.operator}: {op.reason}" for op in argument.left_out)
            raise InputError(f"'{argument.name}' has no layer to tune.{''.join(reasons)}")
        return argument.workloads
    if not isinstance(argument, str | os.PathLike):
        raise InputError(f"A workload is text or a path, not {argument!r}.")
    text = os.fspath(argument)
    if isinstance(argument, str) and not os.path.exists(text) and not _is_path(text):  # noqa: PTH110
        if is_shorthand(text):
            return [parse(expand(text), "the expanded shorthand", " ".join(text.split()))]
        if _NOTATION.search(text) or not text.strip():
            lines = (line.partition("#")[0].split() for line in text.splitlines())
            return [parse(text, name="; ".join(" ".join(words) for words in lines if words))]
    path = path_of(text)
    try:
        if not path.is_dir():
            return [_read_file(path)]
        files = sorted(f for f in path.rglob("*.tune") if f.is_file() and f.name[0] != ".")
        if not files:
            raise InputError(f"The folder '{path}' has no .tune files.")
        return [_read_file(file) for file in files]
    except FileNotFoundError:
        nearby = [str(file) for file in path.parent.glob("*.tune")]
        forms = "A workload is a .tune file, a folder, an .onnx model, notation, or a shorthand"
        hint = name_hint(text, SHORTHANDS, f"{forms} such as 'matmul m=64 n=64 k=64'.")
        hint = suggest(text, nearby, hint)
        raise InputError(f"There is no file '{path}'. {hint}") from None
    except OSError as error:
        raise InputError(f"'{text[:200]}' cannot be read: {error.strerror}.") from None


def _is_model(argument: object) -> bool:
    text = os.fspath(argument) if isinstance(argument, str | os.PathLike) else ""
    return text.lower().endswith(".onnx") and "\n" not in text


def _networks(files: Sequence[str | os.PathLike[str]], dim: Sizes) -> list[Network]:
    if not find_spec("onnx"):
        raise missing_extra("A model", "onnx")
    if not isinstance(dim := dim or {}, Mapping):
        raise InputError("dim takes a dictionary of sizes by their names.")
    from tuner.models.graph.files import open_model, set_sizes, size_names
    from tuner.models.reading import read_network

    paths = list(map(path_of, files))
    models = list(map(open_model, paths))
    known = [name for model in models for name in size_names(model)]
    for path, model in zip(paths, models, strict=True):
        set_sizes(path, model, dim)
    for name in dim.keys() - known:
        hint = suggest(name, known) if known else "Its sizes are all fixed."
        raise InputError(f"The model has no symbolic size '{name}'. {hint}")
    return list(map(read_network, models, paths))


def _is_path(text: str) -> bool:
    return text.endswith(".tune") and "\n" not in text and "#" not in text


def _read_file(path: Path) -> Workload:
    return parse(_decoded(path, MAX_TEXT_BYTES + 1), storable(str(path)), storable(path.stem))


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
        raise InputError(
            f"'{path}' is not UTF-8 text. Save it as UTF-8, or a model as .onnx."
        ) from None
