"""Lines of JSON, tables and figures for the terminal."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout

from search_space.targets.systolic.profile import STALLS
from tuner.api.queries import describe
from tuner.figures import cost, rate
from tuner.results import DISTURBED, Result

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


def headline(result: Result) -> str:
    spread = "not raced" if result.spread is None else f"spread {result.spread:.1%}"
    figures = f"({'predicted' if result.predicted else spread}), {rate(result.gflops)} GFLOP/s"
    if result.profile:
        figures = f"({result.utilisation:.1%} of the array's rate)"
    through = f", through {result.intrinsic}" if result.intrinsic else ""
    lines = [
        f"{plain(result.workload)}: {cost(result)} {figures}",
        f"on {describe(result)}{through}",
    ]
    if result.disturbed:
        lines.append(f"the time is disturbed: {DISTURBED}")
    return "\n  ".join([*lines, *(_profile(result.profile) if result.profile else ())])


def _profile(counts: Mapping[str, int]) -> list[str]:
    def share(name: str) -> str:
        return f"{counts[name] / counts['cycles']:.1%}"

    traffic = f"{counts['bytes_read']:,} bytes read, {counts['bytes_written']:,} written"
    waits = sorted((name for name in STALLS if counts[name]), key=lambda name: -counts[name])
    return [
        f"DRAM: {traffic}; the DMA is busy for {share('dma_cycles')}",
        f"the array streams tiles for {share('streaming')}, and waits",
        *(f"  {share(name):>6} for {STALLS[name]}" for name in waits),
    ]


def origin(result: Result) -> str:
    if not result.predicted:
        return f"found by job {result.job}"
    basis = f"the nearest tuned workload is '{plain(result.nearest)}'"
    basis = basis if result.nearest else "no tuned workload guides it"
    return f"a prediction that was never timed; {basis}"
