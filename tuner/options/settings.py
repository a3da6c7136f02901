"""What `--target`, `--threads` and `--hardware` mean."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from database import Store
from runners.backends import DEFAULT_TARGET, all_backends, backend_named, backend_of
from runners.host.hardware import usable_threads
from search_space.errors import InputError, suggest
from search_space.plans.spec import TargetSpec
from search_space.records import Hardware, Setting

if TYPE_CHECKING:
    from search_space.target import Target

MAX_THREADS = 4096


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """The option `name` as an integer. Raises `InputError` unless it is one, and in range."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not least <= (number := int(value.__index__())) <= most:
        raise InputError(f"{name} must be from {least} to {most}, not {number}.")
    return number


def simulated(target: str) -> Hardware | None:
    """The hardware that a `--target` describes, if it is a simulator. Raises if it is no target."""
    if (backend := backend_named(target)).is_simulated:
        return backend.local_hardware(target)
    if str(target).endswith(".toml"):
        raise InputError(f"A simulated array's file is given as sim:{target}.")
    backend.check_name(target)
    return None


def local_hardware(target: str) -> Hardware:
    """What a target runs on here."""
    return simulated(target) or backend_named(target).local_hardware(target)


def find_hardware(name: str | None, store: Store, target: str = DEFAULT_TARGET) -> Hardware:
    """The stored hardware of that name; or without one, the target's own here."""
    if name is None:
        return local_hardware(target)
    # Looking for a GPU takes a second.
    here = (each for b in all_backends() if not b.needs_gpu for each in b.available_hardware())
    known = {hardware.name: hardware for hardware in (*here, *store.hardware())}
    if name not in known:
        raise InputError(f"The database knows no hardware '{name}'. {suggest(name, known)}")
    return known[name]


def choose_setting(hardware: Hardware, target: str, threads: int | None) -> Setting:
    """The setting that the options ask for. Plain `cpu` is the best target of any hardware."""
    count = None if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    if str(target).partition(":")[0] not in (DEFAULT_TARGET, hardware.kind):
        simulated(target)
        raise InputError(f"The hardware {hardware.name} has no target '{target}'.")
    if (backend := backend_of(hardware)).times_on_host:
        count = count or usable_threads()
    elif count not in (None, 1):
        raise InputError(f"A GPU or a simulated array is driven by one thread, not {count}.")
    return Setting(hardware, backend.full_name(hardware, target), count or 1)


def require_runnable(setting: Setting, processor: Hardware | None = None) -> None:
    """Raises unless the processor or GPU, by default this machine's, can run such kernels."""
    backend_of(setting.hardware).require_runnable(setting, processor)


def is_known(setting: Setting) -> bool:
    """Whether this release has the setting's target. A later one may have stored others."""
    return backend_of(setting.hardware).is_known(setting)


@lru_cache(maxsize=64)
def spec_of(setting: Setting) -> TargetSpec:
    """The description of the setting's target, which is enough for a query, and quick to import."""
    return backend_of(setting.hardware).spec(setting)


def target_of(setting: Setting) -> Target:
    return backend_of(setting.hardware).target(setting)


def setting_of(target: Target) -> Setting:
    """The setting in which a target runs on this machine."""
    return Setting(backend_of(target).hardware_of(target), target.name, target.threads)
