"""The sandbox's own side: it runs calls until its parent goes."""

import os
import pickle
import re
import resource
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from search_space.errors import TunerError
from search_space.records import Status


def serve() -> None:
    """The first request makes the object to hold, and later ones are applied to it."""
    channel, lifeline = Connection(int(sys.argv[1])), int(sys.argv[2])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def exit_with_parent() -> NoReturn:
        os.read(lifeline, 1)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    held = None
    with suppress(EOFError, ConnectionError):
        while True:
            request = channel.recv_bytes()
            try:
                if held is None:
                    held = pickle.loads(request)()
                    reply: tuple[bool, object] = True, held.check_seconds()
                else:
                    reply = True, pickle.loads(request)(held)
            except TunerError as error:
                reply = False, error
            except MemoryError as error:
                reply = False, (Status.OUT_OF_MEMORY, str(error) or "out of memory")
            except Exception as error:
                reason = re.sub(r"/\S*tensor-tuner-\w+/", "", f"{type(error).__name__}: {error}")
                reply = False, (Status.CRASHED, reason)
            channel.send(reply)
    exit_with_parent()
