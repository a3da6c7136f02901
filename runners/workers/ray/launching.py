"""What `--ray` means, and the surroundings in which the gateway starts."""

import os
import socket
import tempfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from runners.host.children import import_path
from runners.toolchain import cache
from search_space.errors import InputError, missing_extra

_CONNECT_SECONDS = 5.0
_LONGEST_TEMPORARY = 24
"""Ray's sockets lie deep in its folder, and a socket's path is short."""


def check_address(address: str) -> None:
    """Refuses a Ray address that is wrong, which Ray itself would keep trying for minutes."""
    if not find_spec("ray"):
        raise InputError("Ray is not installed. Install tensor-tuner with its dependencies.")
    if address in ("local", "auto"):
        return
    try:
        parts = urlsplit(address if "://" in str(address) else f"//{address}")
        host, port = parts.hostname, parts.port
    except (ValueError, AttributeError):
        host = port = None
    if not (host and port and parts.scheme in ("", "ray")):
        forms = "local, auto, HOST:PORT or ray://HOST:PORT"
        raise InputError(f"A Ray address is {forms}, not {address!r}.")
    if parts.scheme and not find_spec("grpc"):
        raise missing_extra("A ray:// address", "ray-client")
    try:
        socket.create_connection((str(host), port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"No Ray cluster answers at {address}: {cause}.") from None


def private_folder() -> Path:
    """A new folder for Ray's files, with a short path."""
    is_short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY
    return Path(tempfile.mkdtemp(prefix="tuner-", dir=None if is_short else "/tmp"))


def environment(address: str, folder: Path) -> dict[str, str]:
    """The gateway's variables: no database secrets, and a local Ray that contacts nothing."""
    variables = {n: v for n, v in os.environ.items() if n != "TUNER_DB" and not n.startswith("PG")}
    variables["RAY_USAGE_STATS_ENABLED"] = "0"
    if address != "local":
        return variables
    # Without this file, Ray asks clouds' metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return variables | {
        "HOME": str(folder),
        "TUNER_CACHE": str(cache.root()),
        "PYTHONPATH": os.pathsep.join(import_path()),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",
    }
