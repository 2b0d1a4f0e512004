"""A store's calls that follow changes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Literal, overload

from . import _arguments, _reading, _watching
from ._arguments import Boxes
from ._bundle import Bundle, Key
from ._infos import BundleInfo, Removal, Reset
from ._pool import Pool
from ._reading import Mode
from ._watching import Watch


class WatchCalls:
    """A base of Store."""

    _pool: Pool

    @overload
    def watch(
        self,
        name: str,
        tensors: Key | Iterable[Key] | None = ...,
        *,
        boxes: Boxes | None = ...,
        prefix: bool = ...,
        removals: Literal[False] = ...,
        wait: bool | float = ...,
        newer_than: int = ...,
        after: Sequence[int] | None = ...,
        mode: Mode = ...,
    ) -> Watch[Bundle]: ...

    @overload
    def watch(
        self,
        name: str,
        tensors: Key | Iterable[Key] | None = ...,
        *,
        boxes: Boxes | None = ...,
        prefix: bool = ...,
        removals: bool,
        wait: bool | float = ...,
        newer_than: int = ...,
        after: Sequence[int] | None = ...,
        mode: Mode = ...,
    ) -> Watch[Bundle | Removal | Reset]: ...

    def watch(
        self,
        name: str,
        tensors: Key | Iterable[Key] | None = None,
        *,
        boxes: Boxes | None = None,
        prefix: bool = False,
        removals: bool = False,
        wait: bool | float = True,
        newer_than: int = 0,
        after: Sequence[int] | None = None,
        mode: Mode = "auto",
    ) -> Watch[Bundle | Removal | Reset]:
        """Yields the current version and then each new one. A slow reader skips to the latest.

        It goes on across lost connections and restarts, and misses no name's latest version. From
        another host, only the changes since the bundle that it last gave of a name travel.

        prefix: follow every name that starts with `name`.
        removals: also yield a Removal for each name that is removed or expires, and a Reset when
            the daemon cannot tell which were.
        wait: the longest to wait for the next, before DeadlineExceededError, after which the watch
            can go on. With False, the iteration ends when none is left.
        after: the `position` of an earlier watch, to go on from there.
        """
        request = _watching.request(name, prefix, removals, wait, newer_than, after)
        wanted = _arguments.fetch(name, tensors, boxes, None, None, 0, False, None)
        read = _reading.reader_for(mode)
        return Watch(request, _watching.Fetcher(self._pool, wanted, read).follow)

    @overload
    def changes(
        self,
        name: str,
        *,
        prefix: bool = ...,
        removals: Literal[False] = ...,
        wait: bool | float = ...,
        newer_than: int = ...,
        after: Sequence[int] | None = ...,
    ) -> Watch[BundleInfo]: ...

    @overload
    def changes(
        self,
        name: str,
        *,
        prefix: bool = ...,
        removals: bool,
        wait: bool | float = ...,
        newer_than: int = ...,
        after: Sequence[int] | None = ...,
    ) -> Watch[BundleInfo | Removal | Reset]: ...

    def changes(
        self,
        name: str,
        *,
        prefix: bool = False,
        removals: bool = False,
        wait: bool | float = True,
        newer_than: int = 0,
        after: Sequence[int] | None = None,
    ) -> Watch[BundleInfo | Removal | Reset]:
        """As watch(), but yields what list() would in place of each bundle, and moves no data."""
        request = _watching.request(name, prefix, removals, wait, newer_than, after)
        return Watch(request, functools.partial(_watching.changes, self._pool))
