"""What an asyncio store gives out: watches, publishers, drafts and reservations."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from . import _drafts, _publishing, _reservations, _watching
from ._arguments import Boxes
from ._bundle import Key
from ._dlpack import DLPackTensor
from ._errors import CancelledError, Error
from ._memory import Array
from ._scope import Scope
from ._sending import SendOptions

if TYPE_CHECKING:
    from .aio import Store

T_co = TypeVar("T_co", covariant=True)


class Watch(AsyncIterator[T_co]):
    """As tensord.Watch. After a cancel or a timeout, it goes on behind its last item."""

    def __init__(self, store: Store, watch: _watching.Watch[T_co]) -> None:
        self._store, self._watch = store, watch
        # The scope lasts from one item to the next, since the watch's connection does.
        self._scope = Scope()
        self._is_busy = self._is_closed = False

    @property
    def position(self) -> tuple[int, int]:
        return self._watch.position

    async def __anext__(self) -> T_co:
        if self._is_busy:
            raise RuntimeError("another task is waiting for this watch")
        self._is_busy, item = True, None
        try:
            item = await self._store._call(
                lambda: next(self._watch, None), waits=True, scope=self._scope
            )
        except CancelledError:
            if not self._is_closed:
                raise
        finally:
            self._is_busy = False
            if self._is_closed:
                self._watch.close()
            elif item is None or self._scope.is_cancelled:
                self._watch._hang_up()
                self._scope = Scope()
        if item is None:
            raise StopAsyncIteration
        return item

    async def aclose(self) -> None:
        """Ends the iteration, also in a task that is waiting for the next item."""
        self._is_closed = True
        self._scope.cancel()
        if not self._is_busy:
            self._watch.close()


class Publisher:
    """As tensord.Publisher. Tasks may share it, and their sends take turns."""

    def __init__(self, store: Store, publisher: _publishing.Publisher) -> None:
        self._store, self._publisher = store, publisher
        self._turn = asyncio.Lock()  # A cancel could not end a thread's wait for its turn.
        self.name = publisher.name

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    async def send(self, tensors: object, **options: Unpack[SendOptions]) -> int:
        async with self._turn:
            return await self._store._call(
                lambda: self._publisher.send(tensors, **options), waits=True
            )

    def close(self) -> None:
        self._publisher.close()


class Draft:
    """As tensord.Draft. The block of one that open_draft() gave waits for the commit."""

    def __init__(self, store: Store, draft: _drafts.Draft, *, is_opener: bool) -> None:
        self._store, self._draft, self._is_opener = store, draft, is_opener
        self.id = draft.id

    @property
    def version(self) -> int | None:
        return self._draft.version

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        try:
            if kind is None and self._is_opener:
                await self.wait()
        finally:
            if self.version is None and (kind is not None or self._is_opener):
                # The abort's failure would hide the cause. The lease then ends the draft.
                with contextlib.suppress(Error):
                    await self.abort()

    async def write(self, tensors: object, *, boxes: Boxes | None = None) -> None:
        await self._store._call(lambda: self._draft.write(tensors, boxes=boxes))

    async def wait(self, timeout: float | None = None) -> int:
        return await self._store._call(lambda: self._draft.wait(timeout), waits=True)

    async def abort(self) -> None:
        self._is_opener = False
        await self._store._call(self._draft.abort)


class Reservation(Mapping[Key, Array]):
    """As tensord.Reservation. Its block commits at the end, or cancels if there is an exception."""

    def __init__(self, store: Store, reservation: _reservations.Reservation) -> None:
        self._store, self._arrays = store, reservation
        self.name, self.is_in_place = reservation.name, reservation.is_in_place

    @property
    def version(self) -> int | None:
        return self._arrays.version

    # Mapping's __eq__ would compare arrays, which gives no bool.
    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self._arrays)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._arrays)

    def __getitem__(self, key: Key) -> Array:
        return self._arrays[key]

    def __setitem__(self, key: Key, values: Any) -> None:
        self._arrays[key] = values

    def dlpack(self) -> dict[Any, DLPackTensor]:
        return self._arrays.dlpack()

    def torch(self) -> dict[Any, Any]:
        return self._arrays.torch()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        await self._store._call(lambda: self._arrays.__exit__(kind), waits=True)

    async def commit(self) -> int:
        return await self._store._call(self._arrays.commit, waits=True)

    async def cancel(self) -> None:
        await self._store._call(self._arrays.cancel)
