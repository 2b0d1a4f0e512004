"""The items that an asyncio store's pop gives."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Generator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from . import _items
from ._bundle import Bundle

if TYPE_CHECKING:
    from .aio import Store


class Leased:
    _store: Store
    _blocking: _items.Leased

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        try:
            await self._store._call(lambda: self._blocking.__exit__(kind), waits=True)
        except asyncio.CancelledError:
            # The cancel may have come first. The items must not wait for the lease.
            self._blocking._lease.abandon()
            raise

    async def confirm(self) -> None:
        await self._store._call(self._blocking.confirm)

    async def requeue(self) -> None:
        await self._store._call(self._blocking.requeue)

    async def renew(self, lease: float | None = None) -> None:
        await self._store._call(lambda: self._blocking.renew(lease))


class Item(Leased, Bundle):
    """As tensord.Item, for `async with`. Cancelling the block's task returns the item."""

    def __init__(self, store: Store, item: _items.Item) -> None:
        Bundle.__init__(self, item._owner)
        self._store, self._blocking = store, item
        self.id, self.deliveries = item.id, item.deliveries

    def __repr__(self) -> str:
        return repr(self._blocking).replace("tensord.", "tensord.aio.", 1)


class Items(Leased, Sequence[Item]):
    """As tensord.Items, for `async with`."""

    def __init__(self, store: Store, items: _items.Items) -> None:
        self._store, self._blocking = store, items
        self._items = [Item(store, item) for item in items]

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | Sequence[Item]:
        return self._items[index]


T = TypeVar("T", bound=Leased)


class Popping(Coroutine[Any, Any, T]):
    """A pop's coroutine, which can also stand straight after `async with`."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> T:
        self._popped = await self._coroutine
        return self._popped

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        await self._popped.__aexit__(kind)
