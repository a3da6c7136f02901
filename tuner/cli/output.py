"""Lines of JSON, tables and figures for the terminal."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout

from tuner.queries import describe
from tuner.results import Result

_WIDEST_CELL = 72


def print_json(row: Mapping[str, object]) -> None:
    print(json.dumps(row), flush=True)


def quiet_users() -> AbstractContextManager[object]:
    """Sends what plugins and templates print to standard error, away from the results."""
    return redirect_stdout(sys.stderr)


def plain(text: object) -> str:
    """Text on one line, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in str(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The last column is never cut."""
    lines = [
        list(header),
        *(["-" if cell is None else plain(cell) for cell in row] for row in rows),
    ]
    widths = [min(_WIDEST_CELL, max(map(len, column))) for column in zip(*lines, strict=True)]
    for *cells, last in lines:
        fitted = (
            cell.ljust(width) if len(cell) <= width else f"{cell[: width - 3]}..."
            for cell, width in zip(cells, widths, strict=False)
        )
        print("  ".join([*fitted, last]))


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def rate(gflops: float) -> str:
    return f"{gflops:.0f}" if gflops >= 100 else f"{gflops:.3g}"


def headline(result: Result) -> str:
    spread = "not raced" if result.spread is None else f"spread {result.spread:.1%}"
    spread = "predicted" if result.predicted else spread
    through = f", through {result.intrinsic}" if result.intrinsic else ""
    return (
        f"{plain(result.workload)}: {duration(result.latency_us / 1e6)} ({spread}), "
        f"{rate(result.gflops)} GFLOP/s\n  on {describe(result)}{through}"
    )


def origin(result: Result) -> str:
    if not result.predicted:
        return f"found by job {result.job}"
    basis = f"the nearest tuned workload is '{plain(result.nearest)}'"
    basis = basis if result.nearest else "no tuned workload guides it"
    return f"a prediction that was never timed; {basis}"
