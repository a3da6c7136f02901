"""The one lowering: a workload and a schedule to the loop IR that every emitter prints."""

from search_space.lowering.program import lower
from search_space.lowering.text import format_loops

__all__ = ["format_loops", "lower"]
