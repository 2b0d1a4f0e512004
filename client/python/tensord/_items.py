"""The items that a pop gives, and their lease."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Self, overload

from . import _arguments, _native, _scope
from ._bundle import Bundle
from ._errors import Error, FailedPreconditionError
from ._pool import Pool


class Lease:
    """The lease of one pop. It lasts only as long as its connection, so it keeps that to itself.

    The call that ends the lease goes through that connection. Any other call takes one from the
    pool, so that several threads can each confirm their own items.
    """

    def __init__(self, pool: Pool, queue: str, count: int, wait_ms: int, lease_ms: int) -> None:
        self._pool, self._queue, self._held = pool, queue, pool.lease()
        connection = self._held.connection
        self.abandon = weakref.finalize(self, pool.drop, connection)
        """Hangs up, which returns the items that are still open."""
        try:
            self._id, self.popped = _native.pop(connection, queue, count, wait_ms, lease_ms)
            _scope.shield()
        except BaseException as error:
            self.abandon.detach()
            pool.take_back_failed(connection, error)
            raise
        self._open = {id: True for _, id, _ in self.popped}

    def end(self, action: Callable[..., None], ids: Iterable[int]) -> bool:
        """Confirms or returns those of the items that are open, and tells if there were any."""
        ids = tuple(id for id in ids if self._open.pop(id, False))
        if not ids:
            return False
        if self._open or not self.abandon.detach():
            self._pool.call(action, (self._queue, self._id, ids))
        else:
            with self._held as connection:
                action(connection, (self._queue, self._id, ids))
        return True

    def renew(self, ids: Iterable[int], lease_ms: int) -> bool:
        if ids := tuple(id for id in ids if id in self._open):
            self._pool.call(_native.renew, (self._queue, self._id, ids), lease_ms)
        return bool(ids)


class Leased:
    """What an item and a batch have in common."""

    _lease: Lease
    _ids: tuple[int, ...]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self._lease.end(_native.confirm, self._ids)
            return
        # This failure would hide the cause. The end of the connection or the lease does the same.
        with contextlib.suppress(Error):
            self._lease.end(_native.requeue, self._ids)

    def confirm(self) -> None:
        """Removes it from its queue, as leaving the `with` block does.

        Raises AbortedError if the lease has ended and another consumer has popped it since.
        """
        _check_open(self._lease.end(_native.confirm, self._ids))

    def requeue(self) -> None:
        """Returns it to the front of its queue, as an exception in the `with` block does."""
        _check_open(self._lease.end(_native.requeue, self._ids))

    def renew(self, lease: float | None = None) -> None:
        """Has its lease end so many seconds from now, by default 60. It must still last."""
        _check_open(self._lease.renew(self._ids, _arguments.milliseconds("lease", lease)))


def _check_open(was_open: bool) -> None:
    if not was_open:
        raise FailedPreconditionError("the item has been confirmed or returned already")


class Item(Leased, Bundle):
    """A bundle from a queue, on a lease. See Store.pop(). Its arrays outlast the lease."""

    def __init__(self, lease: Lease, fetched: _native.Fetched, id: int, deliveries: int) -> None:
        Bundle.__init__(self, fetched)
        self._lease, self._ids = lease, (id,)
        self.id = id
        """What push() returned for it."""
        self.deliveries = deliveries
        """How often it has been popped since the daemon started, this time included."""

    def __repr__(self) -> str:
        return f"<tensord.Item {self.id} of queue {self.name!r}: {len(self)} tensors>"


class Items(Leased, Sequence[Item]):
    """The items of one pop_many(), oldest first.

    Its calls, and its `with` block, act on those that have not been confirmed or returned singly.
    """

    def __init__(self, lease: Lease) -> None:
        self._items = [Item(lease, *popped) for popped in lease.popped]
        self._lease, self._ids = lease, tuple(item.id for item in self._items)

    def __repr__(self) -> str:
        return f"<tensord.Items: {len(self)} of queue {self[0].name!r}>"

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | Sequence[Item]:
        return self._items[index]
