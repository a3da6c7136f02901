"""Stored kernels and drafts as C files that build without this project."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from database import Location
from runners.backends import backend_of
from runners.codegen.names import identifiers_in
from runners.sources.c_source import own_intrinsics
from runners.sources.standalone import Standalone
from search_space.drafts.draft import Draft
from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from tuner.api.queries import Answer, Query
from tuner.exporting import manifest
from tuner.exporting.manifest import Exported
from tuner.exporting.names import ascii_stem, check_prefix, clash, hashed_stem, numbered
from tuner.exporting.replacing import (
    FORCE_ADVICE,
    is_another_workloads,
    require_exported,
    stranded_kernel,
)
from tuner.models.records import Network
from tuner.options.extensions import Plugins
from tuner.options.files import path_of, read_existing, write_together
from tuner.options.settings import require_runnable
from tuner.workloads import Argument, Sizes, read_workloads, with_models_read


@dataclass(frozen=True)
class _Kernel:
    """A schedule to export. `check` raises if it is wrong, and says whether it could run here."""

    workload: Workload
    schedule: Schedule
    target: Target
    predicted: bool
    check: Callable[[], bool]

    def code(self, name: str) -> Standalone:
        return backend_of(self.target).standalone(self.workload, self.schedule, self.target, name)


def export(
    workload: Argument | Draft | Sequence[Argument | Draft],
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    force: bool = False,
    dim: Sizes = None,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    nearest: bool = False,
    db: Location = None,
) -> list[Exported]:
    """Writes `NAME.c`, or `NAME.cu`, and `NAME.h` for each workload's best kernel, or each draft.

    `name` is the NAME of one workload, or the start of those of several. A model gets a
    `manifest.json` too. All the files are written or none is. Only files that an export made are
    replaced, and those of another workload only with `force`.
    """
    if not (isinstance(folder, str | os.PathLike) and os.fspath(folder)):
        raise InputError(f"Name a folder to export to, not {folder!r}.")
    if not isinstance(force, bool):
        raise InputError(f"force must be True or False, not {force!r}.")
    if name is not None:
        check_prefix(name)
    folder = path_of(folder)
    arguments: Sequence[Argument | Draft] = with_models_read(workload, dim)  # type: ignore[arg-type]
    if all(isinstance(each, Draft) for each in arguments) and (
        target != "cpu" or threads is not None or hardware or intrinsic or plugin or nearest
    ):
        raise InputError(
            "A draft has its own target, threads and intrinsics: give those to tuner.draft. "
            "Its export takes only name and force."
        )
    kernels = _kernels(arguments, Query(target, threads, hardware, intrinsic, plugin, nearest, db))
    exported, files, shared = [], dict[Path, str](), dict[Path, str]()
    for kernel, stem in zip(kernels, _names(kernels, name, folder), strict=True):
        code = kernel.code(stem)
        source, header = folder / f"{stem}{code.suffix}", folder / f"{stem}.h"
        for path in (source, header):
            require_exported(path)
        if not force and is_another_workloads(source, kernel.workload):
            raise InputError(
                f"{header if header.exists() else source} is of another workload than "
                f"'{kernel.workload.name}'. Choose another folder or name, {FORCE_ADVICE}."
            )
        files |= {source: code.source, header: code.header}
        for file, text in code.shared.items():
            if shared.setdefault(folder / file, text) != text:
                raise InputError(f"These kernels need different {file}. Give each its own folder.")
        build = code.compiler, code.flags, code.link
        status = kernel.predicted, kernel.check()
        exported.append(Exported(kernel.workload.name, stem, source, header, *build, *status))
    for path, text in shared.items():
        require_exported(path)
        if not force and (other := stranded_kernel(path, text, files)):
            raise InputError(
                f"{path} is for another array, which {other.name} needs. "
                f"Choose another folder, {FORCE_ADVICE}."
            )
    if networks := [each for each in arguments if isinstance(each, Network)]:
        by_key = {k.workload.key: each for k, each in zip(kernels, exported, strict=True)}
        path = folder / "manifest.json"
        files[path] = _manifest(path, networks, by_key, force)
    write_together({path: text.encode() for path, text in (files | shared).items()})
    return exported


def _kernels(arguments: Sequence[Argument | Draft], query: Query) -> list[_Kernel]:
    """One for each draft and each workload, in the order given."""
    items: list[Draft | Workload] = []
    for each in arguments:
        items += [each] if isinstance(each, Draft) else read_workloads([each])
    workloads = [item for item in items if isinstance(item, Workload)]
    found = iter(query.answers(workloads) if workloads else ())
    return [_drafted(item) if isinstance(item, Draft) else _stored(next(found)) for item in items]


def check_if_runnable(found: Answer) -> bool:
    """Whether this machine can run the kernel. If it can, the kernel must pass the full check."""
    try:
        require_runnable(found.setting)
    except InputError:
        return False
    found.kernel()
    return True


def _stored(found: Answer) -> _Kernel:
    check, result = partial(check_if_runnable, found), found.result
    return _Kernel(found.workload, result.schedule, found.target, result.predicted, check)


def _drafted(draft: Draft) -> _Kernel:
    from tuner.api.by_hand import build_if_runnable, pinned_draft

    draft = pinned_draft(draft)
    check = partial(build_if_runnable, draft)
    return _Kernel(draft.workload, draft.schedule, draft.target, False, check)


def _names(kernels: Sequence[_Kernel], given: str | None, folder: Path) -> list[str]:
    """The prefix of each kernel's files and symbols."""
    # One that lacks an intrinsic is refused later, with the reason.
    served = (k for k in kernels if k.target.serves(k.schedule.variant))
    taken = identifiers_in(each for k in served for each in own_intrinsics(k.schedule, k.target))
    if given and len(kernels) == 1:
        if other := clash(given, taken):
            raise InputError(f"'{given}' cannot prefix C symbols: {other} is already in use.")
        return [given]
    stems = [ascii_stem(kernel.workload, given, taken) for kernel in kernels]
    for n, (kernel, plain) in enumerate(zip(kernels, numbered(stems), strict=True)):
        if not kernel.workload.name.isascii():
            # Programs include what the first release exported, which has no hash in its name.
            is_there = _is_in(folder, plain, kernel)
            stems[n] = plain if is_there else hashed_stem(stems[n], kernel.workload)
    return numbered(stems)


def _is_in(folder: Path, name: str, kernel: _Kernel) -> bool:
    """Whether the folder has an export of the kernel's workload under this name."""
    if not read_existing(header := folder / f"{name}.h"):
        return False
    try:
        require_exported(header)
    except InputError:
        return False
    code = kernel.code(name)
    return not is_another_workloads(header.with_suffix(code.suffix), kernel.workload)


def _manifest(
    path: Path, networks: Sequence[Network], kernels: Mapping[str, Exported], force: bool
) -> str:
    """The manifest's new text, if it may replace what is at `path`."""
    require_exported(path)
    text = manifest.text(networks, kernels)
    if not force and (model := manifest.lost_model(read_existing(path) or b"", text)):
        is_namesake = any(network.name == model for network in networks)
        which = f"'{model}' with other layers or shapes" if is_namesake else f"'{model}'"
        raise InputError(
            f"{path} has the export of {which}. Choose another folder, {FORCE_ADVICE}."
        )
    return text
