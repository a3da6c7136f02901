"""The files that a user's intrinsic includes and links."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from runners.toolchain.compiler import find_compiler
from search_space.errors import InputError, TunerError
from search_space.intrinsics.intrinsic import Intrinsic

_loaded: dict[str, bytes] = {}
"""The shared libraries that kernels have brought into this process, by name, with their hashes."""


def link_words(intrinsic: Intrinsic, base: Path | None = None) -> list[str]:
    """Its `link`, with `-L` joined to its folder and relative paths taken from `base`."""
    words, given = [], map(str, intrinsic.link)
    for word in given:
        word += next(given, "") if word in ("-L", "-l") else ""
        flag = "-L" if word.startswith("-L") else ""
        is_path = flag or not word.startswith("-")
        words.append(f"{flag}{(base or Path.cwd()) / word[len(flag) :]}" if is_path else word)
    return words


def linker_options(intrinsics: Iterable[Intrinsic]) -> tuple[str, ...]:
    """Shared libraries are found again where they lie."""
    words = dict.fromkeys(word for intrinsic in intrinsics for word in link_words(intrinsic))
    named = (Path(word) for word in words if not word.startswith("-"))
    folders = [word[2:] for word in words if word.startswith("-L")]
    folders += (str(file.parent) for file in named if ".so" in file.suffixes)
    return (*words, *(w for f in dict.fromkeys(folders) for w in ("-Xlinker", f"-rpath={f}")))


def pinned(intrinsic: Intrinsic) -> Intrinsic:
    """The intrinsic with a revision that changes when a file that it includes or links does."""
    words = link_words(intrinsic)
    contents = [word.encode() for word in words if word.startswith("-l")]
    for file in _files(intrinsic):
        if not file.is_file():
            raise InputError(f"The intrinsic '{intrinsic.name}' links {file}, which is not a file.")
        contents.append(file.read_bytes())
    contents += (
        find_compiler().preprocess(text, intrinsic.flags) for text in _including(intrinsic)
    )
    revision = hashlib.sha256(b"\0".join(contents)).hexdigest() if contents else ""
    if (revision, words) == (intrinsic.revision, list(intrinsic.link)):
        return intrinsic
    return replace(intrinsic, revision=revision, link=words)


def needed_files(intrinsic: Intrinsic) -> Iterator[Path]:
    """What another machine lacks to build it. A shared library may go by a versioned name too."""
    yield from _files(intrinsic)
    for library in _shared_libraries([intrinsic]):
        yield from (f for f in library.parent.iterdir() if f.name.startswith(f"{library.name}."))
    for text in _including(intrinsic):
        yield from find_compiler().included(text, intrinsic.flags)


def _including(intrinsic: Intrinsic) -> list[str]:
    """The pieces of its C that may include the user's files."""
    code = ["\n".join(intrinsic.sources)]
    code += (f'#include "{file}"' for file in _files(intrinsic) if file.suffix == ".c")
    searches = any(flag.startswith("-I") for flag in intrinsic.flags)
    return [text for text in code if searches or '#include "' in text]


def note_loading(intrinsics: Iterable[Intrinsic]) -> None:
    """Raises if this process would get an older library of the same name, as the loader would."""
    for file in _shared_libraries(intrinsics):
        contents = hashlib.sha256(file.read_bytes()).digest()
        if _loaded.setdefault(file.name, contents) != contents:
            message = f"Another {file.name} is already loaded in this process. Restart Python"
            raise TunerError(f"{message}, or give the new library a name of its own.")


def _files(intrinsic: Intrinsic) -> Iterator[Path]:
    """Those that are named, and those that `-l` finds in a folder named by `-L`."""
    words = link_words(intrinsic)
    folders = [Path(word[2:]) for word in words if word.startswith("-L")]
    for word in words:
        if word.startswith("-l"):
            names = (
                [word[3:]]
                if word.startswith("-l:")
                else [f"lib{word[2:]}.{e}" for e in ("so", "a")]
            )
            yield from (f / name for f in folders for name in names if (f / name).is_file())
        elif not word.startswith("-"):
            yield Path(word)


def _shared_libraries(intrinsics: Iterable[Intrinsic]) -> list[Path]:
    return [file for each in intrinsics for file in _files(each) if ".so" in file.suffixes]
