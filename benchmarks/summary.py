"""One line for many figures. A mean alone can be carried by a few of them."""

from collections.abc import Iterable
from statistics import geometric_mean, median


def summary(figures: Iterable[float], form: str = "{:.2f}x") -> str:
    values = list(figures)
    mean, middle, least = (form.format(of(values)) for of in (geometric_mean, median, min))
    return f"geometric mean {mean}, median {middle}, least {least}, of {len(values)}"
