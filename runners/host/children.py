"""Starting child processes that run our code, and temporary folders that outlive no process."""

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from runners.host.hardware import allowed_processors


def import_path() -> list[str]:
    """A child's `sys.path`. Our root is first, so that a user's `runners` cannot replace ours."""
    return [str(Path(__file__).parents[2]), *filter(None, sys.path)]


def start_child(
    module: str,
    arguments: Sequence[object],
    descriptors: Sequence[int],
    environment: Mapping[str, str],
    folder: Path | None = None,
) -> Popen[bytes]:
    """Runs the module's `serve`, in a session of its own: a terminal's Ctrl-C does not reach it."""
    path = f"sys.path[:] = sys.argv[{len(arguments) + 1}:]"
    unpin = f"os.sched_setaffinity(0, {allowed_processors()})"
    code = f"import os, sys; {path}; {unpin}; from {module} import serve; serve()"
    return Popen(
        [sys.executable, "-c", code, *map(str, arguments), *import_path()],
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=DEVNULL,
        pass_fds=descriptors,
        env=environment,
        cwd=folder,
        start_new_session=True,
    )


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A folder that is removed even if this process is killed, as Ray kills an actor's."""
    with tempfile.TemporaryDirectory(prefix="tensor-tuner-", ignore_cleanup_errors=True) as folder:
        # A compiler may still be writing there at the first try.
        script = '(read word; [ "$word" ] || rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }); :'
        command = ["/bin/sh", "-c", script, folder]
        with Popen(
            command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
        ) as remover:
            try:
                yield Path(folder)
            finally:
                remover.communicate(b"done\n")
