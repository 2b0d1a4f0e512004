"""tensord for asyncio: the same calls, to be awaited.

async with await tensord.aio.connect("trainer:2222") as store:
    async for weights in store.watch("policy"):
        model.load_state_dict(weights.torch())

Cancelling a call ends it at once, and loses no bundle of a take, and no item of a watch or a queue.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import _awaiting, _connect, _scope, _store
from ._aio_handles import Draft, Publisher, Reservation, Watch
from ._aio_items import Item, Items, Popping
from ._awaiting import Call
from ._bundle import Key
from ._infos import Traffic
from ._pool import MAX_IDLE
from ._scope import Scope
from ._sending import SendOptions

__all__ = ["Draft", "Item", "Items", "Publisher", "Reservation", "Store", "Watch", "connect"]

P = ParamSpec("P")
T = TypeVar("T")
Blocking = _store.Store

_WAITING_OPTIONS = "wait", "wait_for", "max_length", "max_bytes"


async def connect(address: str | None = None, **options: Any) -> Store:
    """As tensord.connect()."""
    await _awaiting.let_cancel_arrive()
    return Store(await Call(lambda: _connect.connect(address, **options), Scope()).result())


def _awaitable(
    method: Callable[Concatenate[Blocking, P], T], *, always_waits: bool = False
) -> Callable[Concatenate[Store, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: Store, /, *args: P.args, **kwargs: P.kwargs) -> T:
        waits = always_waits or any(map(kwargs.get, _WAITING_OPTIONS))
        return await self._call(lambda: method(self.blocking, *args, **kwargs), waits=waits)

    return call


class Store:
    """A tensord.Store whose calls are coroutines. The tasks of one event loop may share it."""

    def __init__(self, blocking: Blocking) -> None:
        self.blocking = blocking
        """The same store for threads and other processes. The two share their connections."""
        self._turns = asyncio.Semaphore(MAX_IDLE)
        self._calls: set[Call[Any]] = set()

    def __repr__(self) -> str:
        return repr(self.blocking).replace("tensord.", "tensord.aio.", 1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Hangs up. The calls of other tasks end with tensord.CancelledError."""
        for call in self._calls:
            call.cancel()
        try:
            if self._calls:
                await asyncio.wait([call.ended for call in self._calls])
        finally:
            self.blocking.close()

    async def _call(
        self, function: Callable[[], T], *, waits: bool = False, scope: Scope | None = None
    ) -> T:
        """Each call has a thread and a connection, so calls take turns, unless they may wait."""
        await _awaiting.let_cancel_arrive()
        async with contextlib.nullcontext() if waits else self._turns:
            self._calls.add(call := Call(function, scope or Scope()))
            try:
                return await call.result()
            finally:
                self._calls.discard(call)

    async def run(
        self, function: Callable[Concatenate[Blocking, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Awaits function(store.blocking, ...), such as tensord.torch.save, on a thread.

        A cancel makes the function's calls of tensord fail, and waits for it to end.
        """
        return await self._call(lambda: function(self.blocking, *args, **kwargs), waits=True)

    send = _awaitable(Blocking.send)
    send_many = _awaitable(Blocking.send_many)
    update = _awaitable(Blocking.update)
    fetch = _awaitable(Blocking.fetch)
    fetch_many = _awaitable(Blocking.fetch_many)
    fetch_into = _awaitable(Blocking.fetch_into)
    take = _awaitable(Blocking.take)
    push = _awaitable(Blocking.push)
    push_many = _awaitable(Blocking.push_many)
    queues = _awaitable(Blocking.queues)
    remove_queue = _awaitable(Blocking.remove_queue)
    stat = _awaitable(Blocking.stat)
    contains = _awaitable(Blocking.__contains__)
    list = _awaitable(Blocking.list)
    history = _awaitable(Blocking.history)
    rollback = _awaitable(Blocking.rollback)
    remove = _awaitable(Blocking.remove)
    copy = _awaitable(Blocking.copy)
    move = _awaitable(Blocking.move)
    verify = _awaitable(Blocking.verify)
    devices = _awaitable(Blocking.devices)
    status = _awaitable(Blocking.status)
    clients = _awaitable(Blocking.clients)
    drop_client = _awaitable(Blocking.drop_client)
    prefixes = _awaitable(Blocking.prefixes)
    wait_for_followers = _awaitable(Blocking.wait_for_followers, always_waits=True)
    call = _awaitable(Blocking.call, always_waits=True)
    register_function = _awaitable(Blocking.register_function)
    import_graph = _awaitable(Blocking.import_graph)
    remove_function = _awaitable(Blocking.remove_function)
    functions = _awaitable(Blocking.functions)
    ops = _awaitable(Blocking.ops)

    def pop(
        self, queue: str, *, wait: bool | float = False, lease: float | None = None
    ) -> Popping[Item]:
        """As tensord.Store.pop(), for `async with` or `await`."""

        def pop() -> Item:
            return Item(self, self.blocking.pop(queue, wait=wait, lease=lease))

        return Popping(self._call(pop, waits=bool(wait)))

    def pop_many(
        self, queue: str, count: int, *, wait: bool | float = False, lease: float | None = None
    ) -> Popping[Items]:
        """As tensord.Store.pop_many(), for `async with` or `await`."""

        def pop() -> Items:
            return Items(self, self.blocking.pop_many(queue, count, wait=wait, lease=lease))

        return Popping(self._call(pop, waits=bool(wait)))

    def watch(
        self, name: str, tensors: Key | Iterable[Key] | None = None, **options: Any
    ) -> Watch[Any]:
        """As tensord.Store.watch(), for `async for`."""
        return Watch(self, self.blocking.watch(name, tensors, **options))

    def changes(self, name: str, **options: Any) -> Watch[Any]:
        """As tensord.Store.changes(), for `async for`."""
        return Watch(self, self.blocking.changes(name, **options))

    def publisher(self, name: str, **options: Unpack[SendOptions]) -> Publisher:
        return Publisher(self, self.blocking.publisher(name, **options))

    async def open_draft(self, name: str, manifest: object, **options: Any) -> Draft:
        draft = await self._call(lambda: self.blocking.open_draft(name, manifest, **options))
        return Draft(self, draft, is_opener=True)

    def draft(self, id: int) -> Draft:
        return Draft(self, self.blocking.draft(id), is_opener=False)

    async def reserve(
        self, name: str, manifest: object, **options: Unpack[SendOptions]
    ) -> Reservation:
        def reserve() -> Reservation:
            reservation = self.blocking.reserve(name, manifest, **options)
            _scope.shield()  # The reservation lasts only as long as its connection.
            return Reservation(self, reservation)

        return await self._call(reserve)

    def traffic(self) -> Traffic:
        return self.blocking.traffic()

    @property
    def timeout(self) -> float | None:
        return self.blocking.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self.blocking.timeout = seconds
