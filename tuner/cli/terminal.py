"""The terminal: lines of JSON, tables, and Ctrl-C."""

import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import NoReturn

_WIDEST_CELL = 72
_received: list[int] = []
"""The interrupts so far. Imports and finalisers swallow exceptions, so each is also noted here."""


def print_json(row: Mapping[str, object]) -> None:
    import json  # Here, since `--help` does without it.

    print(json.dumps(row), flush=True)


def quiet_users() -> AbstractContextManager[object]:
    """Sends what plugins and templates print to standard error, away from the results."""
    return redirect_stdout(sys.stderr)


def plain(text: object) -> str:
    """Text on one line, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in str(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns. Long cells are cut, except in the last column."""
    lines = [header, *(["-" if cell is None else plain(cell) for cell in row] for row in rows)]
    widths = [min(_WIDEST_CELL, max(map(len, column))) for column in zip(*lines, strict=True)]
    for *cells, last in lines:
        fitted = (
            cell.ljust(width) if len(cell) <= width else f"{cell[: width - 3]}..."
            for cell, width in zip(cells, widths, strict=False)
        )
        print("  ".join([*fitted, last]))


def catch_interrupts() -> None:
    """Makes SIGINT and SIGTERM interrupt, even in a background job, which would ignore SIGINT."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    sys.unraisablehook = lambda lost: None if _received else sys.__unraisablehook__(lost)


def raise_if_interrupted() -> None:
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, _: object) -> NoReturn:
    _received.append(number)
    raise KeyboardInterrupt
