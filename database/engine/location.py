"""What `--db` means, and how it is shown."""

import os
import re
from pathlib import Path

import platformdirs
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from search_space.errors import InputError, without_passwords

Location = str | os.PathLike[str] | None

_FORMS = "Write a path, sqlite:///PATH or postgresql://USER@HOST/NAME."
_MISTYPED_SERVER = re.compile(r"(?i)^\W*postgres[\w+]*:|\b(password|dbname) *=")


def locate(location: Location) -> URL:
    """The URL of a location. The default is `TUNER_DB`, or a file in the user's data folder."""
    if location is None:
        default = platformdirs.user_data_path("tensor-tuner") / "tuning.db"
        location = os.environ.get("TUNER_DB") or default
    if isinstance(location, str) and "://" in location:
        if (url := _url(location.strip())).get_backend_name() != "sqlite":
            return url.set(drivername="postgresql+psycopg")
        location = url.database or ""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"The database is a path or a URL, not a {type(location).__name__}.")
    if _MISTYPED_SERVER.search(os.fspath(location)):
        raise InputError(f"The database URL cannot be read. {_FORMS}")
    path = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (Path raises on ~nobody)
    try:
        if str(location) == ":memory:" or path.is_dir():
            raise InputError(f"The database must be a file, and '{location}' is not one.")
    except OSError as error:
        raise InputError(f"The database '{location}' cannot be used: {error.strerror}.") from None
    return URL.create("sqlite", database=str(path))


def file_of(url: URL) -> Path | None:
    return Path(url.database or "") if url.drivername == "sqlite" else None


def shown(url: URL) -> str:
    return str(file_of(url) or without_passwords(str(url.set(drivername="postgresql"))))


def _url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"The database URL cannot be read. {_FORMS}") from None
    if (kind := url.get_backend_name()) not in ("sqlite", "postgres", "postgresql"):
        raise InputError(f"'{kind}' databases are not supported. {_FORMS}")
    # The rest of such a password would be taken for the host, and shown as that.
    is_second = url.password and text.partition("://")[2].partition(":")[2].count("@") > 1
    if is_second or re.search(r"(?i)password=[^&]*@", text):
        raise InputError("The database URL has a stray '@'. In a password, write it as %40.")
    return url
