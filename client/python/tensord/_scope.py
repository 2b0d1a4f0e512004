"""Interrupting the calls of one thread from another, while the store's other calls go on."""

from __future__ import annotations

import threading
from contextvars import ContextVar

from . import _native
from ._errors import CancelledError


class Scope:
    """The connections that a piece of work holds. A pool tells the scope that is `current`."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._is_shielded = False
        self._connections: set[_native.Connection] = set()
        # A finalizer may make a call on a thread that holds this lock.
        self._lock = threading.RLock()

    def add(self, connection: _native.Connection) -> None:
        """Ends any shield. In a cancelled scope, the connection's first call fails."""
        with self._lock:
            self._is_shielded = False
            self._connections.add(connection)
            if self.is_cancelled:
                self.cancel()

    def release(self, connection: _native.Connection) -> bool:
        """Tells whether other work can use the connection."""
        with self._lock:
            is_sound = connection in self._connections
            self._connections.discard(connection)
            return is_sound

    def cancel(self, *, despite_shield: bool = False) -> None:
        with self._lock:
            self.is_cancelled = True
            while self._connections and (despite_shield or not self._is_shielded):
                _native.interrupt(self._connections.pop())

    def shield(self) -> None:
        with self._lock:
            check()
            self._is_shielded = True


current: ContextVar[Scope | None] = ContextVar("tensord scope", default=None)


def check() -> None:
    if (scope := current.get()) and scope.is_cancelled:
        raise CancelledError("the call was cancelled")


def shield() -> None:
    """Raises if the work has been cancelled. Otherwise a cancel leaves its connections alone."""
    if scope := current.get():
        scope.shield()
