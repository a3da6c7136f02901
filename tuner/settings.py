"""What `--target`, `--threads` and `--hardware` mean."""

from database import Store
from runners.cpu.hardware import detect, instruction_set, runnable, usable_cores
from search_space.cpu import INSTRUCTION_SETS, cpu_target
from search_space.errors import InputError, suggest
from search_space.records import Hardware, Setting
from search_space.target import Target

MAX_THREADS = 4096


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not least <= (number := int(value.__index__())) <= most:
        raise InputError(f"{name} must be from {least} to {most}, not {number}.")
    return number


def find_hardware(name: str | None, store: Store) -> Hardware:
    """This machine's, or the stored hardware of that name."""
    if name is None:
        return detect()
    known = {hardware.name: hardware for hardware in (detect(), *store.hardware())}
    if name not in known:
        raise InputError(f"The database knows no hardware '{name}'. {suggest(name, known)}")
    return known[name]


def choose_setting(hardware: Hardware, target: str, threads: int | None) -> Setting:
    count = usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    return Setting(hardware, instruction_set(target, hardware).target_name, count)


def check_target(target: str) -> None:
    instruction_set(target, detect())


def require_runnable(setting: Setting, processor: Hardware | None = None) -> None:
    """Raises unless the processor, by default this machine's, can run the setting's kernels."""
    processor = processor or detect()
    if INSTRUCTION_SETS[setting.target] not in (sets := runnable(processor)):
        names = ", ".join(isa.target_name for isa in sets)
        raise InputError(f"This processor cannot run {setting.target}. It runs {names}.")
    extensions = INSTRUCTION_SETS[setting.target].extensions.intersection(setting.hardware.features)
    if missing := extensions.difference(processor.features):
        raise InputError(
            f"This processor lacks {', '.join(sorted(missing))}, unlike that hardware."
        )


def target_of(setting: Setting) -> Target:
    """An instruction set that the hardware lacks is described with all its extensions."""
    isa, hardware = INSTRUCTION_SETS[setting.target], setting.hardware
    present = hardware.features if isa in runnable(hardware) else isa.extensions
    return cpu_target(isa, setting.threads, hardware.caches, isa.extensions.intersection(present))
