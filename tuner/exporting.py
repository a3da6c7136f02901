"""Stored kernels as C files that build without this project."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from runners.backends import backend_of
from runners.cpu.standalone import MARK
from search_space.errors import InputError
from search_space.workload import Workload
from tuner.files import path_of
from tuner.loading import check_if_runnable
from tuner.networks import manifest
from tuner.networks.records import Network
from tuner.queries import Query, answers
from tuner.workloads import Arguments, Sizes, read_workloads, with_models_read

_LONGEST_STEM = 48
_SYSTEM_HEADERS = (
    r"std\w+|assert|complex|ctype|errno|features|float|limits|math|omp|signal|string|time"
    r"|systolic_driver|cuda\w*"
)
"""A header of one of these names would hide the system's."""


@dataclass(frozen=True)
class Exported:
    """`name` prefixes the symbols. A kernel is `checked` unless this machine cannot run it."""

    workload: str
    name: str
    source: Path
    header: Path
    compiler: str
    flags: tuple[str, ...]
    link: tuple[str, ...]
    predicted: bool
    checked: bool


def export(
    workload: Arguments,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    dim: Sizes = None,
    **query: Unpack[Query],
) -> list[Exported]:
    """Writes `NAME.c`, or `NAME.cu`, and `NAME.h` for each workload's best kernel.

    `name` is the NAME of one workload, or the start of those of several. A model gets a
    `manifest.json` too. Nothing is written unless all have a kernel, and only files that an export
    made are replaced.
    """
    if not (isinstance(folder, str | os.PathLike) and os.fspath(folder)):
        raise InputError(f"Name a folder to export to, not {folder!r}.")
    arguments = with_models_read(workload, dim)
    workloads, folder = read_workloads(arguments), path_of(folder)
    names, exported = _names(workloads, name), []
    files: dict[Path, str] = {}
    for parsed, stem, found in zip(workloads, names, answers(workloads, **query), strict=True):
        schedule, target = found.result.schedule, found.target
        code = backend_of(target).standalone(parsed, schedule, target, stem)
        source = folder / f"{stem}{code.suffix}"
        header, checked = source.with_suffix(".h"), check_if_runnable(parsed, found)
        files |= {source: code.source, header: code.header}
        files |= {folder / file: text for file, text in code.shared.items()}
        paths, predicted = (source, header), found.result.predicted
        exported.append(
            Exported(
                parsed.name, stem, *paths, code.compiler, code.flags, code.link, predicted, checked
            )
        )
    if networks := [each for each in arguments if isinstance(each, Network)]:
        kernels = {parsed.key: each for parsed, each in zip(workloads, exported, strict=True)}
        files[folder / "manifest.json"] = manifest.text(networks, kernels)
    marks = MARK.encode(), manifest.START.encode()
    try:
        for path in files:
            if path.exists() and not path.read_bytes().startswith(marks):
                advice = "Move it, or choose another folder or name."
                raise InputError(f"{path} exists, and no export made it. {advice}")
            if path.suffix == ".json" and path.exists():
                for other in manifest.other_models(path.read_bytes(), networks):
                    raise InputError(
                        f"{folder} has the export of '{other}'. Choose another folder."
                    )
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"'{error.filename}' cannot be written: {error.strerror}.") from None
    return exported


def _names(workloads: list[Workload], given: str | None) -> list[str]:
    """C identifiers that differ even where a file system ignores case."""
    if given is not None:
        is_identifier = isinstance(given, str) and re.fullmatch(
            r"[A-Za-z]\w{0,99}", given, re.ASCII
        )
        if not is_identifier:
            rule = "up to 100 ASCII letters, digits and '_', starting with a letter"
            raise InputError(f"{given!r} cannot prefix C symbols: use {rule}.")
        if len(workloads) == 1:
            return [given]
    names: dict[str, str] = {}
    for workload in workloads:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", workload.name)
        # The layers of a model differ in the ends of their names.
        stem = (stem[-_LONGEST_STEM:] if workload.layers else stem[:_LONGEST_STEM]).strip("_")
        if given or not stem[:1].isalpha() or re.fullmatch(_SYSTEM_HEADERS, stem):
            stem = f"{given or 'layer'}_{stem}".rstrip("_")
        options = (stem, *(f"{stem}_{n}" for n in range(2, len(workloads) + 2)))
        name = next(option for option in options if option.lower() not in names)
        names[name.lower()] = name
    return list(names.values())
