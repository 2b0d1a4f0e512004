"""A version that several writers fill."""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Self

from . import _arguments, _followers, _native, _sources
from ._arguments import Boxes
from ._errors import AbortedError, Error

if TYPE_CHECKING:
    from ._store import Store


class Draft:
    """A version that is being written. Get one from Store.open_draft() or Store.draft().

    The daemon commits it once the writes have covered every tensor. Any thread may use it, and it
    can be pickled wherever its store can.

    A `with` block that ends with an exception aborts the draft. In the thread that opened the
    draft, a block that ends otherwise waits for the commit.
    """

    def __init__(self, store: Store, id: int) -> None:
        self._store = store
        self._opener: tuple[int, int] | None = None
        self._name, self._wait_for = "", 0  # Only the opener waits for followers.
        self.id = _arguments.whole_number("a draft's id", id, 1, _arguments.LARGEST_ID)
        """The number to give to Store.draft(). Those of open_draft() fit in an int64."""
        self.version: int | None = None
        """The committed version, once wait() has returned."""

    def __reduce__(self) -> tuple[object, ...]:
        return Draft, (self._store, self.id)

    def __repr__(self) -> str:
        return f"<tensord.Draft {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None and self._opener == _this_thread():
                self.wait()
        finally:
            if self.version is None and (error is not None or self._opener == _this_thread()):
                # The abort's failure would hide the cause. The lease then ends the draft.
                with contextlib.suppress(Error):
                    self.abort()

    def write(self, tensors: object, *, boxes: Boxes | None = None) -> None:
        """Fills tensors of the draft, or boxes of them. No two writes may overlap.

        tensors: arrays as for Store.send(). A mapping may have any of the draft's names or indices.
        boxes: where the arrays go, such as {"w": numpy.s_[0:4, 2:6]}. An array that has no box is
            its whole tensor. If `tensors` is one array or a list, the boxes choose the tensors.
        """
        entries = _sources.entries(tensors)
        if not entries:
            return
        has_keys = isinstance(tensors, Mapping) or not boxes
        keys = _arguments.key_texts(key for key, _ in entries) if has_keys else ()
        keys, bounds = _arguments.select_boxes(keys, {} if boxes is None else boxes)
        if len(keys) != len(entries):
            raise ValueError(f"there are {len(keys)} boxes, but {len(entries)} arrays for them")
        views = tuple(_sources.view(key, value) for key, value in entries)
        try:
            self._store._pool.call(_native.write_draft, self.id, views, keys, bounds)
        except AbortedError:
            # The draft may be committed ahead of a write that has no elements, which is no failure.
            if not _have_no_elements(views):
                raise
            self.wait()

    def wait(self, timeout: float | None = None) -> int:
        """Waits for the commit, and returns the new version.

        Raises AbortedError if the draft is aborted or its lease runs out, and DeadlineExceededError
        after `timeout` seconds. A wait for followers comes on top of that.
        """
        wait_ms = _arguments.milliseconds("timeout", timeout) or _arguments.FOREVER
        if self.version is None:
            self.version = self._store._pool.call(_native.wait_for_draft, self.id, wait_ms)
        return _followers.spread(self._store._pool, self._name, self.version, self._wait_for)

    def abort(self) -> None:
        """Drops the draft and frees its room. Raises FailedPreconditionError after the commit."""
        self._opener = None
        self._store._pool.call(_native.abort_draft, self.id)


def open_draft(
    store: Store,
    name: str,
    manifest: tuple[_native.Layout, ...],
    send: _native.Send,
    lease_ms: int,
    wait_for: int,
) -> Draft:
    # The id has 63 bits, so that a collective can broadcast it in a tensor of int64.
    draft = Draft(store, secrets.randbits(63) or 1)
    store._pool.call(_native.open_draft, draft.id, name, manifest, send, lease_ms)
    draft._opener = _this_thread()
    draft._name, draft._wait_for = name, wait_for
    if _have_no_elements(manifest):  # Only a write commits a draft, and this one needs no writer.
        store._pool.call(_native.write_draft, draft.id, (), (), ())
    return draft


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _have_no_elements(tensors: Iterable[_native.View | _native.Layout]) -> bool:
    return all(0 in tensor[2] for tensor in tensors)
