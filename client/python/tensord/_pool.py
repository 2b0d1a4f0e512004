"""A store's connections. A call has one to itself, so that no thread waits for another's."""

from __future__ import annotations

import array
import contextlib
import os
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import NamedTuple, TypeVar

from . import _native, _scope
from ._errors import CancelledError, Error, UnavailableError, UnknownOutcomeError

T = TypeVar("T")

MAX_IDLE = 16
NEVER_RECONNECT = -1

_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


class Route(NamedTuple):
    is_remote: bool
    """Whether the daemon is on another host, by its address."""
    uses_base: bool
    """Whether a fetch may move only the changes."""


class Pool:
    """A fork or a signal's handler could find a lock held, so a pool has only atomic steps."""

    def __init__(
        self,
        options: _native.Options,
        timeout_ms: int,
        encoding: int,
        client_name: str | None = None,
    ) -> None:
        self.options = options
        self.timeout_ms = timeout_ms
        self.encoding = encoding
        self.client_name = client_name
        self.reconnects = options[-2] != NEVER_RECONNECT
        self.is_closed = False
        self.small_copies: dict[str, str] = {}
        """The device of each name whose last fetch was small, and could not be in place."""
        self.has_warned = False
        self.sees_files: bool | None = None
        """Whether an SHM file of a remote daemon has been visible here; None before a look."""
        self.filled: dict[int, int] = {}
        """The versions that fetch_into() last put into arrays, by a number for each array."""
        self.traffic = array.array("Q", (0, 0))
        self._route: Route | None = None
        self._idle: list[_native.Connection] = []
        self._all: set[_native.Connection] = set()
        _pools.add(self)

    @property
    def settings(self) -> tuple[_native.Options, int, int, str | None]:
        """The arguments for a pool like this one."""
        return self.options, self.timeout_ms, self.encoding, self.client_name

    @property
    def route(self) -> Route:
        """That of the latest connection. A pool that has had none connects."""
        while self._route is None:
            self.keep(self._connect(self.reconnects))
        return self._route

    def lease(self, *, waits: bool | None = None) -> Lease:
        """By default a new connection waits for the daemon, as one that was lost would."""
        waits = self.reconnects if waits is None else waits
        return Lease(self, self._take_idle() or self._connect(waits))

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        connection = self._take_idle() or self._connect(self.reconnects)
        try:
            result = function(connection, *arguments)
        except BaseException as error:
            self.take_back_failed(connection, error)
            raise
        self.keep(connection)
        return result

    def check_open(self) -> None:
        if self.is_closed:
            raise CancelledError("the store is closed")
        _scope.check()

    def set_timeout(self, timeout_ms: int) -> None:
        self.timeout_ms = timeout_ms
        for connection in self._all.copy():
            _native.set_timeout(connection, self.timeout_ms)

    def _take_idle(self) -> _native.Connection | None:
        try:
            return _in_scope(self._idle.pop())
        except IndexError:
            return None

    def _connect(self, waits: bool) -> _native.Connection:
        connection = _in_scope(_native.create(self.traffic))
        # The connection is listed first, so that a close either finds it or is seen below.
        self._all.add(connection)
        try:
            self.check_open()
            route = _native.connect(
                connection, self.timeout_ms, waits, self.options, self.encoding, self.client_name
            )
            self._route = Route(*route)
        except BaseException:
            self.drop(connection)
            raise
        return connection

    def keep(self, connection: _native.Connection) -> None:
        is_sound = (scope := _scope.current.get()) is None or scope.release(connection)
        if is_sound and connection in self._all and len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            self.drop(connection)

    def take_back_failed(self, connection: _native.Connection, error: BaseException) -> None:
        # The library recovers from its own failures, if it may reconnect. Any other exception can
        # leave a fetch half read or a take open, and closing the connection ends both.
        if isinstance(error, Error) and self.reconnects:
            self.keep(connection)
            return
        self.drop(connection)
        if isinstance(error, UnavailableError | UnknownOutcomeError):
            # The idle connections may be lost too, and would each fail a call.
            with contextlib.suppress(IndexError):
                while True:
                    self.drop(self._idle.pop())

    def drop(self, connection: _native.Connection) -> None:
        self._all.discard(connection)
        _native.close(connection)

    def hand_over(self, connection: _native.Connection) -> Pool:
        other = Pool(*self.settings)
        other._all.add(connection)
        self._all.discard(connection)
        return other

    def drop_all(self) -> None:
        self._idle.clear()
        for connection in self._all.copy():
            self.drop(connection)

    def close(self) -> None:
        self.is_closed = True
        self.drop_all()


class Lease:
    """A context that gives a connection, and afterwards returns it to the pool if it is sound."""

    __slots__ = ("connection", "pool")

    def __init__(self, pool: Pool, connection: _native.Connection) -> None:
        self.pool = pool
        self.connection = connection

    def __enter__(self) -> _native.Connection:
        return _in_scope(self.connection)  # A reservation's lease outlasts the scope that took it.

    def move_out(self) -> Pool:
        """Gives the connection a pool of its own, which outlives the store's close."""
        self.pool = self.pool.hand_over(self.connection)
        return self.pool

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.pool.keep(self.connection)
        else:
            self.pool.take_back_failed(self.connection, error)


def _in_scope(connection: _native.Connection) -> _native.Connection:
    if scope := _scope.current.get():
        scope.add(connection)
    return connection


def _leave_connections_to_parent() -> None:
    for pool in list(_pools):
        pool.drop_all()


os.register_at_fork(after_in_child=_leave_connections_to_parent)
