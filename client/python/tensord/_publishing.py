"""Sending version after version of one name, as changes."""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING, Self, Unpack

from . import _arguments, _files, _followers, _native, _sending
from ._errors import CancelledError
from ._sending import SendOptions

if TYPE_CHECKING:
    from ._store import Store

_publishers: weakref.WeakSet[Publisher] = weakref.WeakSet()


class Publisher:
    """Keeps a copy of what it last sent, so that only the changes travel. See Store.publisher().

    Any thread may use it, and their sends take turns. It can be pickled wherever its store can. In
    another process it starts without the copy.
    """

    def __init__(self, store: Store, name: str, options: SendOptions) -> None:
        if (files := options.get("files")) is not None:
            options = options | {"files": _files.pack(files)}
        _sending.options(**options)  # A bad option is reported here, and not at the first send.
        self.name = _arguments.text("name", name)
        self._store = store
        self._options = options
        self._is_closed = False
        self._start_afresh()
        _publishers.add(self)

    def _start_afresh(self) -> None:
        # A signal's handler that sends during a send gets an error, where it would otherwise hang.
        self._turn = threading.RLock()
        self._copy = _native.create_publisher()

    def __reduce__(self) -> tuple[object, ...]:
        return Publisher, (self._store, self.name, self._options)

    def __repr__(self) -> str:
        return f"<tensord.Publisher of {self.name!r}{', closed' if self._is_closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, tensors: object, **options: Unpack[SendOptions]) -> int:
        """As Store.send(). An option replaces the publisher's, for this send alone."""
        chosen, pool = _sending.options(**self._options | options), self._store._pool
        views, send = chosen.prepare(tensors)
        with self._turn:
            copy = self._copy
            if self._is_closed:
                raise CancelledError("the publisher is closed")
            version = pool.call(_native.publish, copy, self.name, views, send)
        return _followers.spread(pool, self.name, version, chosen.wait_for)

    def close(self) -> None:
        """Frees the copy, once a send that is under way has ended. The store stays open."""
        self._is_closed = True
        self._copy = _native.create_publisher()


def _leave_copies_to_parent() -> None:
    for publisher in list(_publishers):
        publisher._start_afresh()


os.register_at_fork(after_in_child=_leave_copies_to_parent)
