"""The benchmarks' pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Curve = Sequence[tuple[float, float]]

_COLOURS = {"tuned": "#0b62a4", "model": "#0b62a4", "MetaSchedule": "#d1603d", "tpe": "#3a9a5b"}
_GREY = "#777777"


def _save(figure: Figure, path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tuner"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def plot_limits(rows: Sequence[Any], path: Path) -> None:
    """Each workload's rivals, as shares of the machine's limit."""
    figure = Figure(figsize=(7.5, 1.2 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    times = [row.seconds | {"fastest library": row.library} for row in rows]
    for rival, marker in (("fastest library", "s"), ("MetaSchedule", "^"), ("tuned", "o")):
        places = [n for n, each in enumerate(times) if rival in each]
        shares = [100 * rows[n].limit / times[n][rival] for n in places]
        axes.scatter(shares, places, marker=marker, color=_COLOURS.get(rival, _GREY), label=rival)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.invert_yaxis()
    axes.axvline(100, color="black", linewidth=0.8)
    axes.set(xlim=(0, None), xlabel="% of the measured limit (arithmetic or bandwidth)")
    axes.grid(axis="y", linewidth=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def plot_progress(curves: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    """For each workload, each searcher's best rate so far against the time since its start."""
    figure = Figure(figsize=(9, 0.8 + 2.2 * -(-len(curves) // 3)), layout="constrained")
    panels = figure.subplots(-(-len(curves) // 3), 3, sharex=True, squeeze=False).ravel()
    for axes, (workload, searchers) in zip(panels, curves.items(), strict=False):
        for name, curve in searchers.items():
            colour = _COLOURS.get(name, _GREY)
            axes.step(*zip(*curve, strict=True), where="post", color=colour, label=name)
        axes.set(xscale="log", title=workload, ylim=(0, None))
        axes.grid(linewidth=0.3)
    figure.supxlabel("seconds since the command started")
    figure.supylabel("best GFLOP/s so far")
    labelled = panels[0].get_legend_handles_labels()
    figure.legend(*labelled, loc="outside upper center", ncols=4, frameon=False)
    _save(figure, path)
