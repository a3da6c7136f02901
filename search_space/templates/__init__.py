"""Templates: functions from a workload, a target and a source of choices to a schedule."""

from search_space.templates.choices import Choices, RecordedChoices, Template
from search_space.templates.cpu import tiled

TEMPLATES: dict[str, Template] = {"tiled": tiled}

__all__ = ["TEMPLATES", "Choices", "RecordedChoices", "Template"]
