"""Holding Ctrl-C back from code that must not stop half way."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Self, TypeVar

Result = TypeVar("Result")

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
"""Those whose handlers commonly raise an exception."""


class DeferredInterrupts:
    """A block whose signals are handled when it ends.

    It stands in for Python's handlers. A signal mask would not do: the kernel would give the signal
    to another thread, and Python would still run the handler in the main one.
    With `fatal_too`, it also holds back signals that have no handler, and would end the process.
    """

    def __init__(self, *, fatal_too: bool = False):
        self._fatal_too, self._handlers = fatal_too, dict[int, Any]()
        self._pending: list[int] = []
        self._raised: BaseException | None = None
        self._is_open = self._is_allowing = False

    def __enter__(self) -> Self:
        self._is_open = True
        try:
            if threading.current_thread() is threading.main_thread():
                self._stand_in()
        except BaseException:
            self._close()
            raise
        return self

    def _stand_in(self) -> None:
        for number in (*_SIGNALS, signal.SIGHUP) if self._fatal_too else _SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler) or (self._fatal_too and handler is signal.SIG_DFL):
                self._handlers[number] = handler
                signal.signal(number, self._receive)

    def _close(self) -> None:
        """Restores the handlers. Ctrl-C's goes last, so that it cannot stop this half way."""
        try:
            for number, handler in reversed(self._handlers.items()):
                signal.signal(number, handler)
        finally:
            self._is_open = False

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._close()
        if self._raised and self._raised is not error:
            raise self._raised  # A finaliser swallowed it, or a library raised another instead.
        self._handle_pending()

    @property
    def was_interrupted(self) -> bool:
        """Whether a call under `allowing` was cut short."""
        return self._raised is not None

    def allowing(self, call: Callable[[], Result]) -> Result:
        """Lets one interrupt stop a call that may wait. Its clean-up is protected from the next."""
        self._is_allowing = True
        try:
            self._handle_pending()
            return call()
        finally:
            self._is_allowing = False

    def _handle_pending(self) -> None:
        pending, self._pending = self._pending, []
        for number in pending:
            self._receive(number, None)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._is_open and (self._raised or not self._is_allowing):
            self._pending.append(number)
            return
        try:
            if callable(handler := self._handlers[number]):
                handler(number, frame)
            else:
                signal.signal(number, handler)
                signal.raise_signal(number)
        except BaseException as error:
            self._raised = error
            raise
