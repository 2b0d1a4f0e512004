"""Following changes: new versions, removals and resets."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias, TypeVar

from . import _arguments, _bases, _native
from ._arguments import Fetch
from ._bundle import Bundle
from ._errors import CancelledError, NotFoundError
from ._infos import BundleInfo, Removal, Reset, bundle_info, summary
from ._pool import Pool
from ._reading import Reader

Position: TypeAlias = tuple[int, int]
"""A number for one run of the daemon, or 0 if that is not known, and a version."""
Change: TypeAlias = BundleInfo | Removal | Reset
_Visit: TypeAlias = "tuple[Position, _native.Change | bool | None]"
"""One with None only moves the position."""

T_co = TypeVar("T_co", covariant=True)
_Follow: TypeAlias = Callable[["Request"], Generator[tuple[Position, T_co | None], None, None]]


class Watch(Iterator[T_co]):
    """The iterator that Store.watch() and Store.changes() give.

    An exception, such as the end of its `wait`, does not finish it: the next item is the one that
    would have come. While it is in use it has a thread and a connection, until it is closed or
    dropped.
    """

    def __init__(self, watch: Request, follow: _Follow[T_co]) -> None:
        self._request = watch
        self._follow: _Follow[T_co] | None = follow  # None once the watch has ended.
        self._items = follow(watch)
        self.position = watch.position
        """Two integers. A watch with them as `after` goes on behind the last item of this one."""

    def __next__(self) -> T_co:
        if self._follow and inspect.getgeneratorstate(self._items) == inspect.GEN_CLOSED:
            self._items = self._follow(self._request._replace(position=self.position))
        for position, item in self._items:
            self.position = position
            if item is not None:  # None only moves the position.
                return item
        self.close()
        raise StopIteration

    def _hang_up(self) -> None:
        """The next item then comes over a new connection."""
        if inspect.getgeneratorstate(self._items) != inspect.GEN_RUNNING:
            self._items.close()

    def close(self) -> None:
        self._items.close()
        self._follow = None


class Request(NamedTuple):
    """The fields of the C client's td_watch."""

    name: str
    is_prefix: bool
    removals: bool
    position: Position
    wait_ms: int


def request(
    name: str,
    prefix: bool,
    removals: bool,
    wait: bool | float,
    newer_than: int,
    after: Sequence[int] | None,
) -> Request:
    if after is not None and (newer_than or not isinstance(after, Sequence) or len(after) != 2):
        raise ValueError("after must be the position of a watch, and comes without newer_than")
    life, version = (0, newer_than) if after is None else after
    position = (
        _arguments.whole_number("the first number of after", life, most=_arguments.LARGEST_ID),
        _arguments.whole_number("newer_than" if after is None else "after's version", version),
    )
    name = _arguments.text("name", name)
    return Request(name, prefix, removals, position, _arguments.wait_ms(wait))


def _visits(pool: Pool, watch: Request) -> Generator[_Visit]:
    """The C client's watch calls a visitor. A thread, kept in step, makes an iterator of that."""
    answers: SimpleQueue[_Visit | Exception | None] = SimpleQueue()
    wants_more: SimpleQueue[bool] = SimpleQueue()
    connection, process = pool.lease().connection, os.getpid()

    def visit(visited: _Visit) -> None:
        answers.put(visited)
        if not wants_more.get():
            raise CancelledError("the watch is closed")

    def run() -> None:
        try:
            # Only a watch that does not wait learns a position that is past other names' changes.
            # One that went on from an older position after each timeout would be reset in the end.
            position = _native.watch(connection, watch._replace(wait_ms=0), visit)
            visit((position, None))
            if watch.wait_ms:
                _native.watch(connection, watch._replace(position=position), visit)
            answers.put(None)
        except Exception as error:
            answers.put(error)

    try:
        threading.Thread(target=run, name=f"tensord watch of {watch.name!r}", daemon=True).start()
        while (answer := answers.get()) is not None:
            if isinstance(answer, Exception):
                raise answer
            yield answer
            if os.getpid() != process:
                raise CancelledError("this watch began before a fork; start another in the child")
            pool.check_open()
            wants_more.put(True)
    finally:
        pool.drop(connection)  # The daemon keeps a watch for as long as its connection.
        wants_more.put(False)


def changes(pool: Pool, watch: Request) -> Generator[tuple[Position, Change | None]]:
    with contextlib.closing(_visits(pool, watch)) as visits:
        for position, visit in visits:
            yield position, None if visit is None else _change(visit)


def _change(visit: _native.Change | bool) -> Change:
    if isinstance(visit, bool):
        return Reset(is_complete=visit)
    fields, is_removed, has_expired = visit
    return Removal(fields[0], fields[2], has_expired) if is_removed else summary(fields)


class Fetcher:
    """Fetches the bundle of each change. What it remembers outlasts a failure."""

    def __init__(self, pool: Pool, wanted: Fetch, read: Reader) -> None:
        """`wanted` says which part of each bundle is wanted."""
        self._pool, self._wanted, self._read = pool, wanted, read
        self._last_bundles = _bases.LastBundles()
        # A fetch may find a newer version than the change told of. The changes of that name up to
        # that version are then skipped. After a reset or a restart, versions cannot be compared.
        self._fetched_ahead: dict[str, int] = {}
        self._life = 0

    def follow(self, watch: Request) -> Generator[tuple[Position, Bundle | Removal | Reset | None]]:
        with contextlib.closing(changes(self._pool, watch)) as reported:
            for position, change in reported:
                if isinstance(change, Reset) or position[0] != self._life:
                    self._fetched_ahead.clear()
                    self._life = position[0]
                # No variable keeps the bundle, so that the caller can free its memory.
                yield position, self._item(change)

    def _item(self, change: Change | None) -> Bundle | Removal | Reset | None:
        if change is None or isinstance(change, Reset):
            return change
        if self._is_passed(change):
            return None
        if isinstance(change, Removal):
            self._last_bundles.pop(change.name)
            return change
        try:
            bundle = self._fetch(self._wanted._replace(name=change.name))
        except NotFoundError:
            if _is_current(self._pool, change):
                raise  # The bundle is there, and lacks a tensor that was asked for.
            return None
        if bundle.version > change.version:
            self._fetched_ahead[change.name] = bundle.version
        return bundle

    def _fetch(self, fetch: Fetch) -> Bundle:
        if not _bases.is_of_use(self._pool, fetch):
            return self._read(self._pool, fetch)
        base = self._last_bundles.pop(fetch.name)
        bundle = self._read(self._pool, fetch if base is None else _bases.against(fetch, base))
        self._last_bundles.put(bundle)
        return bundle

    def _is_passed(self, change: BundleInfo | Removal) -> bool:
        if change.version < self._fetched_ahead.get(change.name, 0):
            return True
        return change.version == self._fetched_ahead.pop(change.name, 0)


def _is_current(pool: Pool, info: BundleInfo) -> bool:
    try:
        return bundle_info(pool.call(_native.stat, Fetch(info.name))).version == info.version
    except NotFoundError:
        return False
