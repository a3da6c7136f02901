"""Ctrl-C that cannot get lost. Imports and finalisers swallow exceptions, so it is also noted."""

import signal
import sys
from typing import NoReturn

_received: list[int] = []


def install() -> None:
    """A shell starts background jobs with SIGINT ignored, but `kill -INT` should still stop one."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    sys.unraisablehook = lambda lost: None if _received else sys.__unraisablehook__(lost)


def raise_if_interrupted() -> None:
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, _: object) -> NoReturn:
    _received.append(number)
    raise KeyboardInterrupt
