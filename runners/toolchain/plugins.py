"""Loading users' plugin files, and reporting errors in their Python."""

import importlib
import itertools
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from search_space.errors import InputError, TunerError

_numbers = itertools.count()
_folders: list[str] = []
_siblings: set[str] = set()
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
    _make_importable(path.parent)
    before = set(sys.modules)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise users_error(f"The plugin '{file}' failed to load", error) from error
    finally:
        new = {name: sys.modules[name] for name in sys.modules.keys() - before}
        _siblings.update(name for name, found in new.items() if _lies_in(found, name, path.parent))
    return module


def _make_importable(folder: Path) -> None:
    """Puts a folder on the path, ahead only of other plugins', and forgets what they imported."""
    while _siblings:
        sys.modules.pop(_siblings.pop(), None)
    importlib.invalidate_caches()
    if str(folder) in _folders or str(folder) not in sys.path:
        _folders[:] = dict.fromkeys([str(folder), *_folders])
        sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *_folders]


def _lies_in(module: ModuleType, name: str, folder: Path) -> bool:
    """Whether a user's module was imported from `folder`."""
    file, top = getattr(module, "__file__", None) or "", name.partition(".")[0]
    return _is_users(name, file) and file.startswith((f"{folder / top}.", f"{folder / top}/"))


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
