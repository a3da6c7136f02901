"""What a folder's files are, and whether an export may replace them."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from runners.sources.standalone import (
    MARK,
    description,
    identifier,
    short_key,
    stated_key,
)
from search_space.errors import InputError
from search_space.ir.expr import Tensor
from search_space.ir.index import Var
from search_space.ir.workload import Statement, Workload
from search_space.notation import parse
from tuner.exporting import manifest
from tuner.options.files import read_existing

FORCE_ADVICE = "or replace it with --force (force=True in Python)"


def require_exported(path: Path) -> None:
    """Raises unless the file is new or an export's. One that was cut short, or left empty, is."""
    old = _text(path)
    if not any(mark.startswith(old[: len(mark)]) for mark in (MARK, manifest.START)):
        advice = "Move it, or choose another folder or name."
        raise InputError(f"{path} exists, and no export made it. {advice}")


def is_another_workloads(source: Path, workload: Workload) -> bool:
    """Whether this source file, or its header, may hold the kernel of a different workload."""
    header_path = source.with_suffix(".h")
    code, header = _text(source), _text(header_path)
    if keys := {key for text in (code, header) if (key := stated_key(text))}:
        return keys != {short_key(workload)}
    # The first release states no key. Its headers describe the workload, and its sources do not.
    if described := re.search(r"^//\n((?://   .*\n)+)//\n", header, re.MULTILINE):
        if not _describes(described[1], workload):
            return True
        if _is_fully_described(workload):
            return False
    elif header_path.exists():
        return False  # A failed export cut it short.
    return code.endswith(("\n}\n", "\n#endif\n"))


def stranded_kernel(shared: Path, new: str, replaced: Collection[Path]) -> Path | None:
    """A kernel that includes this shared header, and would not build beside its `new` text."""
    old = _text(shared)
    if _macros(old) <= _macros(new) or not old.endswith("\n#endif\n"):
        return None
    others = (path for path in sorted(shared.parent.glob("*.c")) if path not in replaced)
    for path in others:
        if (code := _text(path)).startswith(MARK) and f'#include "{shared.name}"' in code:
            return path
    return None


def _text(path: Path) -> str:
    return (read_existing(path) or b"").decode(errors="replace").replace("\r\n", "\n")


def _macros(header: str) -> set[str]:
    return set(re.findall(r"^#define .*", header, re.MULTILINE))


def _describes(comment: str, workload: Workload) -> bool:
    """Whether a header's comment is this workload, perhaps under other names."""
    if comment == f"{description(workload)}\n":
        return True
    with suppress(InputError):
        return parse(comment.replace("\n//       ", " ").replace("//   ", "")).key == workload.key
    return False


def _is_fully_described(workload: Workload) -> bool:
    """Whether `description` loses nothing. It has only ASCII names, and no `range`."""

    def differ(items: Collection[Tensor | Var]) -> bool:
        return len(set(map(identifier, items))) == len(items)

    def has_extents(statement: Statement) -> bool:
        spanned = {
            (index.bare, extent)
            for access in (statement.write, *statement.reads)
            for index, extent in zip(access.indices, access.tensor.shape, strict=True)
        }
        return all((axis, axis.extent) in spanned for axis in statement.axes)

    return differ(workload.tensors) and all(
        differ(statement.axes) and has_extents(statement) for statement in workload.statements
    )
