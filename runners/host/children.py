"""Child processes: those that run our code, never the user's main module, and one that tidies."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from runners.host.hardware import allowed_processors

_NOWHERE = subprocess.DEVNULL


def import_path() -> list[str]:
    """Our own root goes first, so that a user's own `runners` cannot stand in for ours."""
    return [str(Path(__file__).parents[2]), *filter(None, sys.path)]


def start_child(
    module: str,
    arguments: Sequence[object],
    descriptors: Sequence[int],
    environment: Mapping[str, str],
    folder: Path | None = None,
) -> subprocess.Popen[bytes]:
    """Runs the module's `serve`, in a session of its own: a terminal's Ctrl-C does not reach it."""
    path = f"sys.path[:] = sys.argv[{len(arguments) + 1}:]"
    unpin = f"os.sched_setaffinity(0, {allowed_processors()})"
    code = f"import os, sys; {path}; {unpin}; from {module} import serve; serve()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments), *import_path()],
        stdin=_NOWHERE,
        stdout=_NOWHERE,
        stderr=_NOWHERE,
        pass_fds=descriptors,
        env=environment,
        cwd=folder,
        start_new_session=True,
    )


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is removed even if this process and its children are killed, as Ray kills an actor's."""
    with tempfile.TemporaryDirectory(prefix="tensor-tuner-", ignore_cleanup_errors=True) as folder:
        # A compiler may still be writing there at the first try.
        script = '(read word; [ "$word" ] || rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }); :'
        command = ["/bin/sh", "-c", script, folder]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=_NOWHERE, stderr=_NOWHERE, start_new_session=True
        ) as janitor:
            try:
                yield Path(folder)
            finally:
                janitor.communicate(b"done\n")
