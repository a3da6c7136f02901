"""What `--target`, `--threads` and `--hardware` mean."""

from database import Store
from runners.cuda import hardware as gpus
from runners.host.hardware import detect, instruction_set, runnable, usable_threads
from runners.simulator.description import design_of, hardware_of, read_design
from search_space.errors import InputError, suggest
from search_space.records import NVIDIA, SIMULATED, Hardware, Setting
from search_space.target import Target
from search_space.targets.cpu.description import INSTRUCTION_SETS
from search_space.targets.cpu.target import cpu_target
from search_space.targets.cuda.target import cuda_target
from search_space.targets.systolic.description import DESIGNS
from search_space.targets.systolic.target import systolic_target

MAX_THREADS = 4096


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not least <= (number := int(value.__index__())) <= most:
        raise InputError(f"{name} must be from {least} to {most}, not {number}.")
    return number


def kind_of(target: str, hardware: str | None = None) -> str:
    """A target that is left at its default follows the hardware's name."""
    if target == "cpu" and str(hardware).startswith(f"{NVIDIA}-"):
        return "cuda"
    return str(target).partition(":")[0]


def simulated(target: str) -> Hardware | None:
    """The hardware that a `--target` describes, if it is a simulator. Raises if it is no target."""
    if kind_of(target) == SIMULATED:
        return hardware_of(read_design(target))
    if str(target).endswith(".toml"):
        raise InputError(f"A simulated array's file is given as sim:{target}.")
    if kind_of(target) != "cuda":
        instruction_set(target, detect())
    elif target != "cuda" and not gpus.is_supported(target):
        gpus.usual_gpu(target)
    return None


def local_hardware(target: str) -> Hardware:
    """What a target runs on here."""
    return simulated(target) or (
        gpus.local_hardware(target) if kind_of(target) == "cuda" else detect()
    )


def find_hardware(name: str | None, store: Store, target: str = "cpu") -> Hardware:
    """The stored hardware of that name; or without one, the target's own here."""
    if name is None:
        return local_hardware(target)
    built_in = map(hardware_of, DESIGNS.values())
    known = {hardware.name: hardware for hardware in (detect(), *built_in, *store.hardware())}
    if name not in known:
        raise InputError(f"The database knows no hardware '{name}'. {suggest(name, known)}")
    return known[name]


def choose_setting(hardware: Hardware, target: str, threads: int | None) -> Setting:
    """Plain `cpu`, the default, is the best target of any hardware."""
    count = None if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    if kind_of(target) not in ("cpu", hardware.kind):
        simulated(target)
        raise InputError(f"The hardware {hardware.name} has no target '{target}'.")
    if hardware.kind == "cpu":
        name = instruction_set(target, hardware).target_name
        return Setting(hardware, name, count or usable_threads())
    if count not in (None, 1):
        raise InputError(f"A GPU or a simulated array is driven by one thread, not {count}.")
    if hardware.kind == SIMULATED:
        return Setting(hardware, design_of(hardware).target_name, 1)
    return Setting(
        hardware, gpus.gpu_of(hardware, "cuda" if target == "cpu" else target).target_name, 1
    )


def require_runnable(setting: Setting, processor: Hardware | None = None) -> None:
    """Raises unless the processor or GPU, by default this machine's, can run such kernels."""
    if setting.hardware.kind == "cuda":
        own = gpus.gpu_of(processor or gpus.cards()[0].hardware)
        wanted = gpus.gpu_of(setting.hardware, setting.target)
        if wanted.architecture > own.architecture or wanted.shared_bytes > own.shared_bytes:
            raise InputError(f"This GPU cannot run {setting.target}. It runs {own.target_name}.")
    if setting.hardware.kind != "cpu":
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
    return setting.hardware.kind != "cpu" or setting.target in INSTRUCTION_SETS


def settings_of(hardware: Hardware) -> list[Setting]:
    """One for each target that it runs, best first."""
    names = [isa.target_name for isa in runnable(hardware)] if hardware.kind == "cpu" else ["cpu"]
    return [choose_setting(hardware, name, 1) for name in names]


def target_of(setting: Setting) -> Target:
    """An instruction set that the hardware lacks is described with all its extensions."""
    if setting.hardware.kind == SIMULATED:
        return systolic_target(design_of(setting.hardware))
    if setting.hardware.kind == "cuda":
        return cuda_target(gpus.gpu_of(setting.hardware, setting.target))
    isa, hardware = INSTRUCTION_SETS[setting.target], setting.hardware
    present = hardware.features if isa in runnable(hardware) else isa.extensions
    return cpu_target(isa, setting.threads, hardware.caches, isa.extensions.intersection(present))
