"""Templates: functions from a workload, a target and a source of choices to a schedule."""

from search_space.records import Params
from search_space.schedule import Schedule
from search_space.target import Target
from search_space.templates.choices import Choices, RecordedChoices, Template
from search_space.templates.cpu import tiled_cpu
from search_space.templates.gpu import tiled_gpu
from search_space.templates.systolic import BASELINE, stock, tiled_array
from search_space.workload import Workload


def tiled(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """The default, which is each kind of target's own."""
    return {"cpu": tiled_cpu, "sim": tiled_array, "cuda": tiled_gpu}[target.kind](
        workload, target, choices
    )


def baseline(template: Template, target: Target) -> Params | None:
    """The choices of a schedule that a search must never lose to."""
    return BASELINE if template is tiled and target.design else None


TEMPLATES: dict[str, Template] = {"tiled": tiled, "stock": stock}

__all__ = ["TEMPLATES", "Choices", "RecordedChoices", "Template", "baseline"]
