"""What a driver and its gateway tell each other. Workers go by numbers, each used once."""

from typing import NamedTuple


class Request(NamedTuple):
    """`payload` is the pickled method and arguments, or None to have the worker ended."""

    worker: int
    payload: bytes | None


class Reply(NamedTuple):
    """To the worker's oldest request: the pickled result, and the error if there was one."""

    worker: int
    payload: bytes


class Joined(NamedTuple):
    """The reply that follows describes its machine."""

    worker: int
    node: str
    beside: bool


class Left(NamedTuple):
    worker: int
    reason: str


class Ready(NamedTuple):
    """The nodes that were there at the start have joined; or else `error` says what went wrong."""

    error: str | None = None


Message = Reply | Joined | Left | Ready
