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
    """An intrinsic's `link` options, with `-L` joined to its folder and paths taken from `base`."""
    words, given = [], map(str, intrinsic.link)
    for word in given:
        word += next(given, "") if word in ("-L", "-l") else ""
        flag = "-L" if word.startswith("-L") else ""
        is_path = flag or not word.startswith("-")
        words.append(f"{flag}{(base or Path.cwd()) / word[len(flag) :]}" if is_path else word)
    return words


def linker_options(intrinsics: Iterable[Intrinsic]) -> tuple[str, ...]:
    """The linker's options for these intrinsics, with an rpath for each shared library."""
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
    contents += (find_compiler().preprocess(c, intrinsic.flags) for c in _including(intrinsic))
    revision = hashlib.sha256(b"\0".join(contents)).hexdigest() if contents else ""
    if (revision, words) == (intrinsic.revision, list(intrinsic.link)):
        return intrinsic
    return replace(intrinsic, revision=revision, link=words)


def needed_files(intrinsic: Intrinsic) -> Iterator[Path]:
    """The files that another machine needs to build an intrinsic, versioned libraries too."""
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
    """Records the shared libraries being loaded. Raises if an older one has the same name."""
    for file in _shared_libraries(intrinsics):
        contents = hashlib.sha256(file.read_bytes()).digest()
        if _loaded.setdefault(file.name, contents) != contents:
            message = f"Another {file.name} is already loaded in this process. Restart Python"
            raise TunerError(f"{message}, or give the new library a name of its own.")


def _files(intrinsic: Intrinsic) -> Iterator[Path]:
    """The files that an intrinsic links: those named, and those that `-l` finds through `-L`."""
    words = link_words(intrinsic)
    folders = [Path(word[2:]) for word in words if word.startswith("-L")]
    for word in words:
        if word.startswith("-l"):
            name = word[2:]
            names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
            yield from (f / each for f in folders for each in names if (f / each).is_file())
        elif not word.startswith("-"):
            yield Path(word)


def _shared_libraries(intrinsics: Iterable[Intrinsic]) -> list[Path]:
    return [file for each in intrinsics for file in _files(each) if ".so" in file.suffixes]
