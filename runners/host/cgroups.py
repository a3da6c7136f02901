"""The limits that Linux's control groups set on this process, in either version."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_OCTAL = re.compile(r"\\(\d{3})")


def core_quotas() -> Iterator[int]:
    """Each group's share of processor time, in whole cores."""
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():
            yield int(words[0]) // int(words[1])


def memory_limits() -> Iterator[int]:
    """Each group's limit on memory, in bytes."""
    for folder in _folders("memory"):
        words = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        yield from (int(word) for word in words if word.isdigit())


def _folders(controller: str) -> Iterator[Path]:
    """This process's groups and those above them, whose limits all apply."""
    groups: dict[str, PurePosixPath] = {}
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in _text(_PROCESS / "mountinfo").splitlines():
        if " - cgroup" not in line:
            continue
        fields = line.split()
        # Version 2 has one tree, which is listed with no controller.
        key = "" if " - cgroup2 " in line else controller
        if key in groups and key in ("", *fields[-1].split(",")):
            # A container mounts only its own part of the tree.
            top, mount = (_OCTAL.sub(lambda m: chr(int(m[1], 8)), path) for path in fields[3:5])
            below = groups[key].relative_to(top) if groups[key].is_relative_to(top) else Path()
            yield from (Path(mount, part) for part in (below, *below.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
