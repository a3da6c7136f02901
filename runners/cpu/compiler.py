"""The machine's C compiler."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runners.cpu.source import Source
from search_space.errors import InputError, TunerError

_BUILD_SECONDS = 120
_INSTALL = "Install gcc (on Debian or Ubuntu: apt-get install gcc), or name a compiler in CC."


class BuildError(TunerError):
    """The compiler refused a source file."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    def build(self, source: Source, library: Path) -> None:
        arguments = [*source.flags, "-shared", "-fPIC", "-pipe", "-x", "c", "-", "-o", str(library)]
        self._run(
            [*arguments, "-Werror=implicit-function-declaration", "-lm"], source.code, library
        )

    def build_runtime(self, library: Path) -> None:
        """Builds a library that does nothing but link OpenMP, which also proves the compiler."""
        code = "#include <time.h>\nint omp_get_thread_num(void);\nint f(void) { return omp_get_thread_num(); }"
        try:
            self._run(
                ["-fopenmp", "-shared", "-fPIC", "-x", "c", "-", "-o", str(library)], code, library
            )
        except BuildError as error:
            message = f"'{shlex.join(self.command)}' cannot build a library with OpenMP: {error}"
            raise InputError(f"{message}\n{_INSTALL}") from None

    def _run(self, arguments: list[str], code: str, library: Path) -> None:
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                input=code,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_BUILD_SECONDS,
                env={**os.environ, "TMPDIR": str(library.parent)},
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f"the compiler took more than {_BUILD_SECONDS} s") from None
        if done.returncode:
            lines = done.stderr.replace(f"{library.parent}/", "").splitlines()
            errors = [line for line in lines if "error" in line] or lines
            raise BuildError("\n".join(errors[:3])[:600] or f"exit status {done.returncode}")


def find_compiler() -> Compiler:
    """The one named in `CC`, or else the first of `cc`, `gcc` and `clang`."""
    named = shlex.split(os.environ.get("CC", ""))
    for program, *options in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(program):
            return _identify((path, *options))
    missing = f"The C compiler '{named[0]}', named in CC, was not" if named else "No C compiler was"
    raise InputError(f"{missing} found. {_INSTALL}")


@cache
def _identify(command: tuple[str, ...]) -> Compiler:
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    return Compiler(command, done.stdout.partition("\n")[0])
