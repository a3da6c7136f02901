"""What a driver and its gateway tell each other. Workers go by numbers, each used once."""

from typing import NamedTuple


class Request(NamedTuple):
    """A pickled call for a worker; or with no `payload`, an order to end that worker."""

    worker: int
    payload: bytes | None


class Reply(NamedTuple):
    """The answer to a worker's oldest request: its result and its error, pickled."""

    worker: int
    payload: bytes


class Joined(NamedTuple):
    """A worker has started. The reply that follows describes its machine."""

    worker: int
    node: str
    is_colocated: bool


class Left(NamedTuple):
    worker: int
    reason: str


class Ready(NamedTuple):
    """The nodes that were there at the start have joined; or else `error` says what went wrong."""

    error: str | None = None


Message = Reply | Joined | Left | Ready
