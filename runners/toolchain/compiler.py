"""The machine's C compiler."""

import errno
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from search_space.errors import InputError, Outage, TunerError

_BUILD_SECONDS = 120
_INSTALL = "Install gcc (on Debian or Ubuntu: apt-get install gcc), or name a compiler in CC."
_ALWAYS = "-Werror=implicit-function-declaration -Wl,-Bsymbolic -shared -fPIC -pipe -lm"

# Generated code is already unrolled and vectorised. With these, GCC makes inner loops as fast as
# those of -O2 in 60% of the time. Plain -O1 would not do: it spills the accumulators.
_QUICK_GCC = (
    "-O1 -fexpensive-optimizations -fira-region=all -falign-loops=32 -fno-tree-pta -fno-dse "
    "-fno-tree-dse -fno-tree-dominator-opts -fno-tree-bit-ccp -fno-forward-propagate "
    "-fno-ipa-pure-const -fno-tree-slsr -fno-tree-sink -fno-tree-reassoc "
    "-fno-asynchronous-unwind-tables -fno-use-linker-plugin -ftrack-macro-expansion=0"
)
# The C library is in the process already, and reading it takes a seventh of a build.
_QUICK_GCC_LINK = "-nostdlib -lgomp -lgcc"


class BuildError(TunerError):
    """The compiler refused a source file."""


@dataclass(frozen=True)
class Compiler:
    """A C compiler: the command that runs it, and the first line of its `--version`."""

    command: tuple[str, ...]
    version: str
    is_gcc: bool

    def build(
        self,
        code: str,
        flags: Sequence[str],
        library: Path,
        link: Sequence[str] = (),
        quick: bool = True,
    ) -> None:
        """Builds a shared library. A `quick` build optimises less, which suits generated code."""
        own = f"{_QUICK_GCC} {_QUICK_GCC_LINK}".split() if quick else []
        self._run([*flags, *(own if self.is_gcc else ()), "-x", "none", *link], code, library)

    def preprocess(self, code: str, flags: Sequence[str], *, marked: bool = False) -> bytes:
        """The code with its includes, `marked` by file or not. A build will report any errors."""
        command = [*self.command, *flags, "-E", *([] if marked else ["-P"]), "-x", "c", "-"]
        return subprocess.run(command, input=code.encode(), capture_output=True).stdout

    def included(self, code: str, flags: Sequence[str]) -> list[Path]:
        """The files that the code includes, less the system's."""
        marked = self.preprocess(code, flags, marked=True)
        names = re.findall(rb'^# 1 "([^<].*)" 1$', marked, re.MULTILINE)
        return [Path(os.fsdecode(name)).absolute() for name in names]

    def build_runtime(self, code: str, library: Path, flags: Sequence[str] = ()) -> None:
        """Builds the runtime, which also proves that the compiler has all that kernels need."""
        try:
            self._run(["-O1", "-fopenmp", "-pthread", *flags], code, library)
        except BuildError as error:
            message = f"'{shlex.join(self.command)}' cannot build a library with OpenMP: {error}"
            raise InputError(f"{message}\n{_INSTALL}") from None

    def _run(self, flags: list[str], code: str, library: Path) -> None:
        try:
            done = subprocess.run(
                [*self.command, "-x", "c", "-", *flags, *_ALWAYS.split(), "-o", str(library)],
                input=code,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_BUILD_SECONDS,
                env={**os.environ, "TMPDIR": str(library.parent)},
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f"the compiler took more than {_BUILD_SECONDS} s") from None
        if os.strerror(errno.ENOSPC) in done.stderr:
            raise Outage(f"The disk of {library.parent} is full.")
        if done.returncode or not library.exists():
            said = _errors(done.stderr.replace(f"{library.parent}/", ""), code)
            raise BuildError(said or f"it made none, and exited with {done.returncode}")


def _errors(output: str, code: str) -> str:
    """The compiler's first few complaints, each with the line of code that it is about."""
    lines, source = output.splitlines(), code.splitlines()
    errors = [line for line in lines if "error" in line and not line.startswith("collect2")]

    def quoted(place: re.Match[str]) -> str:
        return f"in `{''.join(source[int(place[1]) - 1 : int(place[1])]).strip()[:160]}`:"

    shown = (errors or lines)[:3]
    return "\n".join(re.sub(r"^<stdin>:(\d+):\d+:", quoted, line) for line in shown)[:900]


def find_compiler() -> Compiler:
    """The compiler named in `CC`, or else the first found of `cc`, `gcc` and `clang`."""
    try:
        named = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise InputError(f"CC is not a command: {error}.") from None
    for program, *options in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(program):
            return _identify((path, *options))
    missing = f"The C compiler '{named[0]}', named in CC, was not" if named else "No C compiler was"
    raise InputError(f"{missing} found. {_INSTALL}")


def installed_compiler() -> Compiler | None:
    """The compiler that `find_compiler` gives, or None if there is none."""
    try:
        return find_compiler()
    except InputError:
        return None


@cache
def _identify(command: tuple[str, ...]) -> Compiler:
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    return Compiler(command, done.stdout.partition("\n")[0], "Free Software" in done.stdout)
