"""The workload notation: a subset of Python's syntax that is parsed and never evaluated."""

from search_space.notation.parser import parse
from search_space.notation.source import MAX_TEXT_BYTES

__all__ = ["MAX_TEXT_BYTES", "parse"]
