"""What `--plugin` and `--intrinsic` bring: users' intrinsics and templates."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from runners.backends import backend_of
from runners.toolchain.linking import link_words, pinned
from runners.toolchain.plugins import load_plugin
from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.plans.spec import TargetSpec

Plugin = str | os.PathLike[str] | Intrinsic | Callable[..., object]
Plugins = Plugin | Sequence[Plugin] | None
Spec = TypeVar("Spec", bound=TargetSpec)


@dataclass(frozen=True)
class Extensions:
    """Users' intrinsics and templates, and the name of an intrinsic that schedules must use."""

    intrinsics: tuple[Intrinsic, ...] = ()
    templates: dict[str, Any] = field(default_factory=dict)
    required: str | None = None

    @staticmethod
    def gather(plugin: Plugins = None, intrinsic: str | Intrinsic | None = None) -> "Extensions":
        """Loads plugins. A file offers its templates and its intrinsics, alone or in lists."""
        listed = list(plugin) if isinstance(plugin, list | tuple) else [plugin] if plugin else []
        intrinsics = [intrinsic] if isinstance(intrinsic, Intrinsic) else []
        templates = {}
        for item in listed:
            if isinstance(item, Intrinsic):
                intrinsics.append(item)
                continue
            if callable(item) and _is_template(item):
                templates[item.__name__] = item
                continue
            if not isinstance(item, str | os.PathLike):
                raise InputError(f"A plugin is a file, an Intrinsic or a template, not {item!r}.")
            module = load_plugin(item)
            folder = Path(module.__file__ or "").parent
            for name, value in vars(module).items():
                for found in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(found, Intrinsic):
                        # In place, so that the plugin's own templates see the same intrinsic.
                        object.__setattr__(found, "link", link_words(found, folder))
                        intrinsics.append(found)
                if not name.startswith("_") and _is_template(value):
                    templates[name] = value
        required = intrinsic.name if isinstance(intrinsic, Intrinsic) else intrinsic
        return Extensions(tuple(map(pinned, dict.fromkeys(intrinsics))), templates, required)

    def apply(self, target: Spec, *, require: bool = True) -> Spec:
        """The target with these intrinsics, if its backend can call them."""
        added = self.intrinsics if backend_of(target).takes_user_intrinsics else ()
        extended = target.extended(added)
        return extended.requiring(self.required) if self.required and require else extended


def _is_template(value: object) -> bool:
    """Whether it is a function that can be called with just a workload, a target and choices."""
    if not inspect.isfunction(value):
        return False
    parameters = inspect.signature(value).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters) == 3
