"""A fetch's base: the tensors that the reader holds, so that only their changes need travel."""

from __future__ import annotations

import weakref
from collections import OrderedDict

from . import _native, _sources
from ._arguments import Fetch
from ._bundle import Bundle
from ._pool import Pool

LEAST_SIZE = _native.LEAST_ENCODED_SIZE
"""A smaller transfer is never encoded."""
MAX_KEPT = 1 << 30


def is_of_use(pool: Pool, fetch: Fetch) -> bool:
    """Only whole tensors are patched."""
    return fetch.boxes is None and fetch.rows is None and pool.route.uses_base


def against(fetch: Fetch, base: object) -> Fetch:
    """Gives the request with a base, which is a bundle or whatever else can be sent."""
    if not isinstance(base, Bundle):
        views = tuple(_sources.view(key, value) for key, value in _sources.entries(base))
        return fetch._replace(base=views)
    # A version stands for all the tensors that are wanted. Any less must be named by its digests.
    has_all = not base._chosen or set(base._chosen) >= set(fetch.tensors or [""])
    version = base.version if has_all and base.name == fetch.name else 0
    return fetch._replace(base=_sources.bundle_views(base, base), base_version=version)


class LastBundles:
    """The bundle that a watch last gave of each name.

    It keeps the newest alive, and then others up to MAX_KEPT bytes. It knows the rest for as long
    as the caller keeps them.
    """

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[str, Bundle] = weakref.WeakValueDictionary()
        self._kept: OrderedDict[str, Bundle] = OrderedDict()
        self._kept_size = 0

    def pop(self, name: str) -> Bundle | None:
        known = self._known.pop(name, None)
        if (kept := self._kept.pop(name, None)) is not None:
            self._kept_size -= _size(kept)
        return known

    def put(self, bundle: Bundle) -> None:
        """Leaves out a bundle that did not come from the socket, or is too small to be encoded."""
        if bundle.is_in_place or bundle.gpu is not None or _size(bundle) < LEAST_SIZE:
            return
        self._known[bundle.name] = self._kept[bundle.name] = bundle
        self._kept_size += _size(bundle)
        while self._kept_size - _size(bundle) > MAX_KEPT:
            self._kept_size -= _size(self._kept.popitem(last=False)[1])


def _size(bundle: Bundle) -> int:
    return bundle._fields[3]
