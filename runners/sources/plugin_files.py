"""The files of users' intrinsics, on their way to a machine that shares no disk with this one."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from runners.host.thread_counts import callers_thread_counts
from runners.sources.c_source import CSource
from runners.toolchain import cache
from runners.toolchain.linking import needed_files
from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic

MAX_BYTES = 512 << 20
_SEARCHING = ("-I", "-L", "-iquote", "-isystem")


@dataclass(frozen=True)
class PluginFiles:
    """The contents of the files that intrinsics need, by path. Relative paths start at `folder`.

    `thread_counts` are the caller's settings for the libraries that the files may call.
    """

    files: dict[str, bytes] = field(default_factory=dict)
    folder: str = "/"
    thread_counts: dict[str, str] = field(default_factory=callers_thread_counts)

    @staticmethod
    def pack(intrinsics: Iterable[Intrinsic]) -> "PluginFiles":
        paths = sorted({path for each in intrinsics for path in needed_files(each)})
        if (size := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
            found = f"The plugins include and link {size >> 20} MiB of files."
            raise InputError(f"{found} At most {MAX_BYTES >> 20} MiB are sent to workers.")
        return PluginFiles({str(path): path.read_bytes() for path in paths}, str(Path.cwd()))

    @cached_property
    def _root(self) -> str:
        digest = hashlib.sha256()
        for name, content in self.files.items():
            digest.update(f"{name!r}{len(content)}".encode() + content)
        return str(cache.private_folder("plugins") / digest.hexdigest()[:24])

    def unpack(self) -> None:
        for name, content in self.files.items():
            cache.write(Path(self._root + os.path.normpath(name)), content)
            Path(self._root + name).parent.mkdir(parents=True, exist_ok=True)
            Path(self._root + self.folder).mkdir(parents=True, exist_ok=True)

    def relocated(self, source: CSource) -> CSource:
        """The source, with the unpacked files in place of the originals."""
        if not self.files or source.generated_only:
            return source
        code = re.sub(r'(#include ")(/[^"]*)', lambda m: m[1] + self._file(m[2]), source.code)
        flags = ("-iquote", self._moved("."), *self._words(source.flags))
        return replace(source, code=code, flags=flags, link=tuple(self._words(source.link)))

    def _words(self, words: Iterable[str]) -> Iterator[str]:
        """Options that search each folder among the unpacked files, and then on this machine."""
        given = iter(words)
        for word in given:
            word += next(given, "") if word in _SEARCHING else ""
            for flag in (*_SEARCHING, "-rpath="):
                if word.startswith(flag):
                    yield flag + self._moved(word.removeprefix(flag))
                    if flag == "-rpath=":
                        yield "-Xlinker"
            yield self._file(word)

    def _file(self, name: str) -> str:
        return self._moved(name) if name in self.files else name

    def _moved(self, name: str) -> str:
        return self._root + os.path.normpath(Path(self.folder, name))
