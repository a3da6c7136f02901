"""Pictures, as SVG. Workloads go by their numbers in them, so they hold no text of a user's."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from runners.backends import Roofs
from search_space.targets.systolic.profile import STALLS
from tuner.reporting.findings import MOST_DETAILED, Entry, intensity

_BLUE, _GREY = "#0b62a4", "#8b949e"
_STALL_COLOURS = ("#bbbbbb", "#e69f00", "#009e73", "#d55e00", "#cc79a7")
_MOST_DOTS = 200
_LABEL_PIXELS = (15, 10)
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
}


def _axes(width: float, height: float, x: str, y: str) -> Axes:
    """Empty axes. Their margins are fixed, since fitting them would take most of the time."""
    box = 0.72 / width, 0.48 / height, 1 - 0.88 / width, 1 - 0.62 / height
    axes = Figure((width, height)).add_axes(box)
    axes.set(xlabel=x, ylabel=y)
    return axes


def _svg(axes: Axes) -> str:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=no_metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _logarithmic(axes: Axes, across: tuple[float, float], up: tuple[float, float]) -> None:
    axes.set(xscale="log", yscale="log", xlim=across, ylim=up)
    for axis, (low, high) in ((axes.xaxis, across), (axes.yaxis, up)):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())


def progress(entry: Entry) -> str:
    axes = _axes(4.6, 2.5, "trial", "GFLOP/s")
    rates = np.array([entry.workload.operations / t / 1e9 if t else 0 for t in entry.times])
    best, step = np.maximum.accumulate(rates), -(-len(rates) // _MOST_DOTS)
    gains = [*np.flatnonzero(np.diff(best, prepend=-1)), len(best) - 1]
    axes.plot(range(1, len(rates) + 1, step), rates[::step], ".", color=_GREY, markersize=3)
    marker = "." if len(rates) == 1 else ""
    axes.step(np.add(gains, 1), best[gains], where="post", color=_BLUE, marker=marker)
    axes.set(xlim=(0, len(rates) + 1), ylim=(0, 1.08 * best[-1]))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    return _svg(axes)


def roofline(entries: Sequence[Entry], roofs: Roofs) -> str:
    axes = _axes(5.6, 3.6, "operations for each byte of the tensors", "GFLOP/s")
    xs, ys = [intensity(e.workload) for e in entries], [e.result.gflops for e in entries]
    top, widest = max([*roofs.rates.values(), *ys]), max(roofs.bandwidths.values())
    low, high = min(*xs, top / widest) / 4, max(*xs, top / min(roofs.bandwidths.values())) * 4
    for name, rate in roofs.rates.items():
        label = f"{name}: {rate:.4g} GFLOP/s"
        axes.plot([rate / widest, high], [rate, rate], label=label, color="#333")
    for (name, flow), style in zip(roofs.bandwidths.items(), ("--", ":"), strict=False):
        label = f"{name}: {flow:.3g} GB/s"
        axes.plot([low, top / flow], [low * flow, top], style, label=label, color="#333")
    axes.plot(xs, ys, "o", color=_BLUE, markersize=4)
    _logarithmic(axes, (low, high), (min(*ys, top / 8) / 2, 1.5 * top))
    labelled = np.empty((0, 2))
    for entry, x, y in zip(entries, xs, ys, strict=True) if len(xs) <= MOST_DETAILED else ():
        place = axes.transData.transform((x, y))
        if not (abs(labelled - place) < _LABEL_PIXELS).all(axis=1).any():
            axes.annotate(str(entry.number), (x, y), (3, -9), textcoords="offset points", size=7)
            labelled = np.vstack([labelled, place])
    axes.legend(loc="lower right", frameon=False)
    return _svg(axes)


def predictions(predicted: Sequence[float], measured: Sequence[float]) -> str:
    """A plot of measured against predicted times, both given in seconds."""
    axes = _axes(4.2, 3.6, "predicted, us", "measured, us")
    xs, ys = np.multiply(predicted, 1e6), np.multiply(measured, 1e6)
    ends = min(xs.min(), ys.min()) / 2, max(xs.max(), ys.max()) * 2
    axes.plot(ends, ends, color="#333", linewidth=0.8)
    axes.plot(xs, ys, ".", color=_BLUE, markersize=3, alpha=0.5)
    _logarithmic(axes, ends, ends)
    return _svg(axes)


def stalls(entries: Sequence[Entry]) -> str:
    axes = _axes(9.8, max(1.8, 0.8 + 0.22 * len(entries)), "% of the cycles", "workload")
    profiles, left = [entry.result.profile or {} for entry in entries], np.zeros(len(entries))
    parts = {"streaming": "streaming tiles", **STALLS}
    for (name, label), colour in zip(parts.items(), (_BLUE, *_STALL_COLOURS), strict=True):
        shares = [100 * each.get(name, 0) / (each.get("cycles") or 1) for each in profiles]
        axes.barh([str(e.number) for e in entries], shares, left=left, color=colour, label=label)
        left += shares
    axes.set(xlim=(0, 165), xticks=range(0, 101, 25))
    axes.invert_yaxis()
    axes.legend(loc="upper right", frameon=False, borderaxespad=0, labelspacing=0.25)
    return _svg(axes)


def style() -> AbstractContextManager[None]:
    """The plots' style, in place of a user's own settings, such as LaTeX for text."""
    return matplotlib.style.context(["default", _STYLE])
