"""The templates that `--template` names."""

from search_space.ir.workload import Workload
from search_space.records import Params
from search_space.schedule.schedule import Schedule
from search_space.target import Choices, Target
from search_space.targets.systolic.template import stock
from search_space.templates.choices import Template


def tiled(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """The default template, which is each kind of target's own."""
    return target.template(workload, choices)


def baseline(template: Template, target: Target) -> Params | None:
    """The choices of a schedule that a search must never lose to."""
    return target.baseline if template is tiled else None


TEMPLATES: dict[str, Template] = {"tiled": tiled, "stock": stock}
