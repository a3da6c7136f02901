"""Jobs on one machine take turns, so that none builds or trains while another is timing."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

LONGEST_WAIT_SECONDS = 15.0
_POLL_SECONDS = 0.01


@contextmanager
def _lock_file(name: str) -> Iterator[int]:
    """Opens a lock file. It is read-only and empty, so that all users can share it safely."""
    path, flags = Path(tempfile.gettempdir(), f"tensor-tuner.{name}"), os.O_RDONLY | os.O_NOFOLLOW
    flags |= os.O_NONBLOCK | (0 if path.exists() else os.O_CREAT)
    descriptor = os.open(path, flags, 0o444)
    try:
        if os.fstat(descriptor).st_uid == os.geteuid():
            os.fchmod(descriptor, 0o444)  # Whatever this user's umask is.
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def machine_turn(
    most_seconds: float = LONGEST_WAIT_SECONDS,
    on_wait: Callable[[], None] = lambda: None,
    device: str | None = None,
) -> Iterator[bool]:
    """Holds the machine's lock. Gives False if another job kept it for too long.

    Jobs that time on a `device` hold that, and share the processor among themselves.
    """
    end = time.monotonic() + most_seconds

    def take(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
        while True:
            try:
                fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                if time.monotonic() > end:
                    return False
                on_wait()
                time.sleep(_POLL_SECONDS)

    with ExitStack() as stack:
        held = True
        locks = [("", fcntl.LOCK_EX)]
        if device:
            locks = [(f"{device}.", fcntl.LOCK_EX), ("", fcntl.LOCK_SH)]
        for prefix, kind in locks:
            turn = stack.enter_context(_lock_file(f"{prefix}turn"))
            # Whoever is next holds the queue, so a job whose turn just ended cannot go again first.
            with _lock_file(f"{prefix}queue") as queue:
                held &= take(queue) and take(turn, kind)
        yield held
