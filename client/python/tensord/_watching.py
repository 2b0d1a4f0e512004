"""Following new versions."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Generator
from queue import SimpleQueue

from . import _native
from ._arguments import Fetch
from ._bundle import Bundle
from ._errors import CancelledError, NotFoundError
from ._infos import BundleInfo, bundle_info
from ._pool import Pool
from ._reading import Reader


def announcements(
    pool: Pool, name: str, is_prefix: bool, newer_than: int, wait_ms: int
) -> Generator[BundleInfo]:
    """The C client's watch calls a visitor. A thread, kept in step, makes an iterator of that."""
    answers: SimpleQueue[BundleInfo | Exception | None] = SimpleQueue()
    wants_more: SimpleQueue[bool] = SimpleQueue()
    connection, process = pool.lease().connection, os.getpid()

    def visit(fields: _native.BundleInfo) -> bool:
        answers.put(bundle_info(fields))
        return wants_more.get()

    def run() -> None:
        try:
            _native.watch(connection, name, is_prefix, newer_than, wait_ms, visit)
            answers.put(None)
        except Exception as error:
            answers.put(error)

    try:
        threading.Thread(target=run, name=f"tensord watch of {name!r}", daemon=True).start()
        while (answer := answers.get()) is not None:
            if isinstance(answer, Exception):
                raise answer
            yield answer
            if os.getpid() != process:
                raise CancelledError("this watch began before a fork; start another in the child")
            if pool.is_closed:
                raise CancelledError("the store is closed")
            wants_more.put(True)
    finally:
        pool.drop(connection)  # The daemon keeps a watch for as long as its connection.
        wants_more.put(False)


def bundles(pool: Pool, fetch: Fetch, is_prefix: bool, read: Reader) -> Generator[Bundle]:
    # A fetch may find a newer version than was announced. Its own announcement is then to come.
    ahead: dict[str, int] = {}
    news = announcements(pool, fetch.name, is_prefix, fetch.newer_than, fetch.wait_ms)
    with contextlib.closing(news):
        for info in news:
            if info.version < ahead.get(info.name, 0) or info.version == ahead.pop(info.name, 0):
                continue
            one = fetch._replace(name=info.name, wait_ms=0)
            try:
                # In a list, so that the caller has the only reference, and can free the memory.
                held = [read(pool, one)]
            except NotFoundError:
                if _is_current(pool, one, info.version):
                    raise  # It is there, and lacks a tensor that was asked for.
                continue
            if held[0].version > info.version:
                ahead[info.name] = held[0].version
            yield held.pop()


def _is_current(pool: Pool, fetch: Fetch, version: int) -> bool:
    try:
        return (
            bundle_info(pool.call(_native.stat, fetch._replace(tensors=()))[0]).version == version
        )
    except NotFoundError:
        return False
