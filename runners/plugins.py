"""Users' own code: plugin files, and the files that their intrinsics include and link."""

import hashlib
import itertools
import os
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from runners.cpu.compiler import find_compiler
from search_space.errors import InputError, TunerError
from search_space.intrinsic import Intrinsic

_numbers = itertools.count()
_OUR_PACKAGES = ("tuner", "runners", "search_space", "cost_model", "database", "optuna")


def load_plugin(file: str | os.PathLike[str]) -> ModuleType:
    """Runs a Python file afresh, with its folder importable. Its `__name__` is not `__main__`."""
    path = Path(os.path.expanduser(file)).absolute()  # noqa: PTH111 (Path raises on ~nobody)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"The plugin '{file}' cannot be read: {error.strerror}.") from None
    module = ModuleType(f"tuner_plugin_{next(_numbers)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise users_error(f"The plugin '{file}' failed to load", error) from error
    finally:
        sys.path.remove(str(path.parent))
    return module


def users_error(what: str, error: BaseException) -> InputError:
    """An exception from a user's code, reported at the last line of theirs that it came through."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
    ]
    message = str(error) if isinstance(error, TunerError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        frames, message = [(error.filename, error.lineno or 1)], f"SyntaxError: {error.msg}"
    place = f" at {frames[-1][0]}, line {frames[-1][1]}" if frames else ""
    return InputError(f"{what}{place}:\n{message}")


def _is_users(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    library = package in sys.stdlib_module_names or package in _OUR_PACKAGES
    return not (library or "site-packages" in file or file == "<string>")


def pinned(intrinsic: Intrinsic) -> Intrinsic:
    """The intrinsic with a revision that changes when a file that it includes or links does."""
    contents = hashlib.sha256()
    files = [Path(word) for word in map(str, intrinsic.link) if not word.startswith("-")]
    for file in files:
        if not file.is_file():
            raise InputError(
                f"The intrinsic '{intrinsic.name}' links '{file}', which is not a file."
            )
        contents.update(file.read_bytes())
    code = "\n".join(intrinsic.sources)
    if includes := '#include "' in code or any(flag.startswith("-I") for flag in intrinsic.flags):
        contents.update(find_compiler().preprocess(code, intrinsic.flags))
    return replace(intrinsic, revision=contents.hexdigest()) if files or includes else intrinsic
