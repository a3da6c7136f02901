"""What `--target`, `--threads` and `--hardware` mean."""

from database import Store
from runners.cpu.hardware import detect, instruction_set, runnable, usable_cores
from runners.simulator.description import design_of, hardware_of, read_design
from search_space.cpu import INSTRUCTION_SETS, cpu_target
from search_space.errors import InputError, suggest
from search_space.records import SIMULATED, Hardware, Setting
from search_space.systolic import DESIGNS, systolic_target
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
    built_in = map(hardware_of, DESIGNS.values())
    known = {hardware.name: hardware for hardware in (detect(), *built_in, *store.hardware())}
    if name not in known:
        raise InputError(f"The database knows no hardware '{name}'. {suggest(name, known)}")
    return known[name]


def simulated(target: str) -> Hardware | None:
    """The hardware that a `--target` describes, if it is a simulator."""
    if str(target).partition(":")[0] != SIMULATED:
        instruction_set(target, detect())
        return None
    return hardware_of(read_design(target))


def choose_setting(hardware: Hardware, target: str, threads: int | None) -> Setting:
    """Simulated hardware has one target, and a simulator's target is its own hardware."""
    count = None if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    hardware = hardware if hardware.kind == SIMULATED else simulated(target) or hardware
    if hardware.kind != SIMULATED:
        name = instruction_set(target, hardware).target_name
        return Setting(hardware, name, count or usable_cores())
    if count not in (None, 1):
        raise InputError(f"A simulated array is driven by one thread, not {count}.")
    return Setting(hardware, design_of(hardware).target_name, 1)


def require_runnable(setting: Setting, processor: Hardware | None = None) -> None:
    """Raises unless the processor, by default this machine's, can run the setting's kernels."""
    if setting.hardware.kind == SIMULATED:
        return
    processor = processor or detect()
    if INSTRUCTION_SETS[setting.target] not in (sets := runnable(processor)):
        names = ", ".join(isa.target_name for isa in sets)
        raise InputError(f"This processor cannot run {setting.target}. It runs {names}.")
    extensions = INSTRUCTION_SETS[setting.target].extensions.intersection(setting.hardware.features)
    if missing := extensions.difference(processor.features):
        raise InputError(
            f"This processor lacks {', '.join(sorted(missing))}, unlike that hardware."
        )


def is_known(setting: Setting) -> bool:
    """A later release may have stored targets that this one lacks."""
    return setting.hardware.kind == SIMULATED or setting.target in INSTRUCTION_SETS


def settings_of(hardware: Hardware) -> list[Setting]:
    """One for each target that it runs, best first."""
    names = (
        [SIMULATED] if hardware.kind == SIMULATED else [i.target_name for i in runnable(hardware)]
    )
    return [choose_setting(hardware, name, 1) for name in names]


def target_of(setting: Setting) -> Target:
    """An instruction set that the hardware lacks is described with all its extensions."""
    if setting.hardware.kind == SIMULATED:
        return systolic_target(design_of(setting.hardware))
    isa, hardware = INSTRUCTION_SETS[setting.target], setting.hardware
    present = hardware.features if isa in runnable(hardware) else isa.extensions
    return cpu_target(isa, setting.threads, hardware.caches, isa.extensions.intersection(present))
