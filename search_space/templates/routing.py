"""A template's first choices: the route that each statement takes, and the rewrites for it."""

from collections.abc import Callable
from dataclasses import dataclass

from search_space.ir.workload import Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Rewrite
from search_space.templates.choices import Choices, Picker

PLAIN = "(built in)"
"""The route through no intrinsic of its own."""

Router = Callable[[int, Picker], tuple[str, tuple[Rewrite, ...], int]]
"""Gives a statement's route, its rewrites, and which statement then holds most of its work."""


@dataclass(frozen=True)
class Routing:
    """For each statement of the rewritten `workload`, `parts` has its picker and its route."""

    workload: Workload
    rewrites: tuple[Rewrite, ...]
    parts: list[tuple[Picker, str]]


def route_each(workload: Workload, choices: Choices, router: Router) -> Routing:
    rewrites: tuple[Rewrite, ...] = ()
    parts: list[tuple[Picker, str]] = []
    # From the last statement to the first, so that no rewrite moves one that is still to come.
    for number in reversed(range(len(workload.statements))):
        route, chosen, main = router(number, pick := Picker(choices, f"{number}."))
        rewrites += chosen
        added = len(rewritten(workload, chosen).statements) - len(workload.statements)
        # Rewriting changes a statement's options, so each variant has names of its own.
        variant = "".join(f"{rewrite.__struct_config__.tag}." for rewrite in chosen)
        parts[:0] = [
            (pick, route) if n == main else (Picker(choices, f"{number}.{variant}{n}."), PLAIN)
            for n in range(number, number + added + 1)
        ]
    return Routing(rewritten(workload, rewrites), rewrites, parts)
