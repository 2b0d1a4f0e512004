"""A store's calls on queues."""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from . import _arguments, _native, _sending
from ._errors import NotFoundError
from ._infos import short_name
from ._items import Item, Items, Lease
from ._pool import Pool

# A batch is pushed in parts, so that little of a long iterable is in memory at once.
_PART_LENGTH = 256
_PART_BYTES = 8 << 20

_Prepared: TypeAlias = "tuple[tuple[_native.View, ...], _native.Send]"


@dataclass(frozen=True, slots=True)
class QueueInfo:
    name: str
    device: str | None
    """That of the last push; None if consumers wait for a queue that has had none."""
    length: int
    """As `nbytes` does, it includes the items that are on a lease."""
    nbytes: int
    leased: int
    waiting_producers: int
    waiting_consumers: int
    pushed: int
    """This and the next three count items, since the daemon started."""
    confirmed: int
    returned: int
    dropped: int


class QueueCalls:
    _pool: Pool

    def push(
        self,
        queue: str,
        tensors: object,
        *,
        device: str | None = None,
        metadata: Mapping[str, str] | None = None,
        max_length: int | None = None,
        max_bytes: int | None = None,
        drop_oldest: bool = False,
        wait: bool | float = True,
    ) -> int:
        """Appends a bundle to a queue, which it makes if need be, and returns the item's id.

        tensors, metadata: as for send(), but not a path.
        device: such as "DISK:0". By default that of the queue's last push, or else CPU:0.
        max_length, max_bytes: the most that the queue may have with this item. Items that are on a
            lease count.
        drop_oldest: keep within those bounds by dropping the oldest items that are not on a lease.
        wait: otherwise, how long to wait for room before DeadlineExceededError. With False, a full
            queue raises ResourceExhaustedError.
        """
        terms = _terms(max_length, max_bytes, drop_oldest, wait)
        item = _sending.options(device, metadata).prepare(tensors)
        ids = array.array("Q", (0,))
        self._pool.call(_native.push, _arguments.text("queue", queue), (item,), terms, ids)
        return ids[0]

    def push_many(
        self,
        queue: str,
        items: Iterable[object],
        *,
        device: str | None = None,
        metadata: Mapping[str, str] | None = None,
        max_length: int | None = None,
        max_bytes: int | None = None,
        drop_oldest: bool = False,
        wait: bool | float = True,
    ) -> list[int]:
        """As push() for each of `items`, in order, with many in flight. Returns their ids.

        The first failure ends the call, and no later item is pushed. The error's `pushed` has the
        ids of the items that were. After UnknownOutcomeError, some more may have been.

        It gathers up to 256 items or 8 MiB before it pushes any, so use push() for a slow source.
        """
        queue = _arguments.text("queue", queue)
        terms = _terms(max_length, max_bytes, drop_oldest, wait)
        if isinstance(items, Mapping):
            raise TypeError("a mapping is one item; give it to push(), or put it in a list")
        pushed: list[int] = []
        try:
            for part in _parts(items, _sending.options(device, metadata).prepare):
                ids = array.array("Q", bytes(8 * len(part)))
                try:
                    self._pool.call(_native.push, queue, part, terms, ids)
                finally:
                    pushed += filter(None, ids)
        except BaseException as error:
            vars(error)["pushed"] = pushed
            raise
        return pushed

    def pop(self, queue: str, *, wait: bool | float = False, lease: float | None = None) -> Item:
        """Gives the oldest item of a queue, on a lease. Use it as a context.

        Leaving the block confirms the item. An exception, a lost connection or the lease's end
        returns it to the front of the queue, and so does dropping it.

        wait: how long to wait for an item before DeadlineExceededError; True for ever. With False,
            an empty queue raises NotFoundError.
        lease: in seconds, at most an hour. By default 60.
        """
        held = self._pop(queue, 1, wait, lease)
        return Item(held, *held.popped[0])

    def pop_many(
        self, queue: str, count: int, *, wait: bool | float = False, lease: float | None = None
    ) -> Items:
        """As pop(), for the oldest `count` items, up to 1,024. It waits only for the first."""
        count = _arguments.whole_number("count", count, least=1)
        return Items(self._pop(queue, count, wait, lease))

    def _pop(self, queue: str, count: int, wait: bool | float, lease: float | None) -> Lease:
        times = _arguments.wait_ms(wait), _arguments.milliseconds("lease", lease)
        return Lease(self._pool, _arguments.text("queue", queue), count, *times)

    def queues(self, prefix: str = "") -> list[QueueInfo]:
        """Describes the queues whose names start with `prefix`, in the order of their names."""
        found: list[_native.QueueInfo] = []
        self._pool.call(_native.list_queues, prefix, found.append)
        return [
            QueueInfo(fields[0], short_name(fields[1]) or None, *fields[2:]) for fields in found
        ]

    def remove_queue(self, queue: str, *, missing_ok: bool = False) -> None:
        """Removes a queue with all its items, those on a lease included."""
        try:
            self._pool.call(_native.remove_queue, queue)
        except NotFoundError:
            if not missing_ok:
                raise


def _terms(
    max_length: int | None, max_bytes: int | None, drop_oldest: bool, wait: bool | float
) -> _native.Push:
    return (
        _arguments.positive_or_zero("max_length", max_length),
        _arguments.positive_or_zero("max_bytes", max_bytes),
        _arguments.wait_ms(wait) if max_length or max_bytes else 0,
        drop_oldest,
    )


def _parts(
    items: Iterable[object], prepare: Callable[[object], _Prepared]
) -> Iterator[tuple[_Prepared, ...]]:
    """An iterator may reuse an array, so its items are copied if they have to wait for the next."""
    are_steady = isinstance(items, list | tuple)
    part: list[_Prepared] = []
    size = 0
    try:
        for views, send in map(prepare, items):
            size += sum(_buffer(view).nbytes for view in views)
            is_last = len(part) + 1 == _PART_LENGTH or size >= _PART_BYTES
            if not (is_last or are_steady):
                views = tuple((*view[:3], _buffer(view).tobytes()) for view in views)
            part.append((views, send))
            if is_last:
                yield tuple(part)
                part, size = [], 0
    except Exception:
        # The items ahead of a bad one have left the iterator. Ctrl-C does not wait for them.
        if part:
            yield tuple(part)
        raise
    if part:
        yield tuple(part)


def _buffer(view: _native.View) -> memoryview:
    return memoryview(cast(Any, view[3]))
