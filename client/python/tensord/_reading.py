"""The ways to get a bundle's data, and the choice between them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Literal, TypeAlias

from . import _native, _scope, _warnings
from ._arguments import Fetch
from ._bundle import Bundle
from ._cuda import GpuMemory, NoGpuError
from ._errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnknownOutcomeError,
)
from ._pool import Pool
from ._share import Share

Mode: TypeAlias = Literal["auto", "copy", "in_place"]
Reader: TypeAlias = Callable[[Pool, Fetch], Bundle]

SMALL = 1 << 20
_MAX_SMALL_COPIES = 4096
# The bundle is on another host, or closed to this user, or has just changed device; or the request
# is for a box or for rows of strings, whose data is not contiguous.
NOT_IN_PLACE = FailedPreconditionError, PermissionDeniedError, InvalidArgumentError


def copy(pool: Pool, fetch: Fetch) -> Bundle:
    return Bundle(pool.call(_native.fetch, fetch), fetch.tensors)


def take(pool: Pool, fetch: Fetch) -> Bundle:
    """Removes the name only once the Bundle exists. Any failure before that leaves it in place."""
    while True:
        started = time.monotonic()
        bundle = None
        try:
            with pool.lease() as connection:
                bundle = Bundle(_native.begin_take(connection, fetch))
                _scope.shield()  # A removal that is cut short has an unknown outcome.
                _native.confirm_take(connection)
            return bundle
        except BaseException as error:
            if bundle is None:
                raise
            if not isinstance(error, AbortedError):
                # A signal's handler, such as Ctrl-C's, can raise after the removal has gone out.
                if isinstance(error, UnknownOutcomeError) or not isinstance(error, Error):
                    vars(error)["bundle"] = bundle
                raise
        # The version went to another taker while the connection was down.
        fetch = _with_wait_left(fetch, started)


def map_file(pool: Pool, fetch: Fetch) -> Bundle:
    return Bundle(pool.call(_native.map, fetch), fetch.tensors, is_in_place=True)


def _share(pool: Pool, fetch: Fetch) -> Bundle:
    share = Share.lasting(pool, fetch)
    memory = GpuMemory.open(share)
    addresses = [memory.address + offset for offset in share.offsets]
    return Bundle._at(share.fields, addresses, memory, fetch.tensors, is_in_place=True)


def _try_map(pool: Pool, fetch: Fetch, path: str) -> Bundle | None:
    try:
        return map_file(pool, fetch)
    except (*NOT_IN_PLACE, ResourceExhaustedError) as error:  # The last: no mapping is left.
        _warnings.explain_failed_map(pool, path, error)
    return None


def _try_copy_on_gpu(pool: Pool, fetch: Fetch) -> Bundle | None:
    """CUDA has no private mappings, so only a copy keeps a write from reaching other readers."""
    try:
        share = Share(pool, fetch)
    except NOT_IN_PLACE:
        return None
    try:
        shared = GpuMemory.open(share)
    except NoGpuError:
        return None
    try:
        sources = [shared.address + offset for offset in share.offsets]
        memory, addresses = shared.copy(sources, [size for *_, size in share.fields[5]])
    finally:
        shared.release()
    return Bundle._at(share.fields, addresses, memory, fetch.tensors, is_in_place=False)


def _with_wait_left(fetch: Fetch, started: float) -> Fetch:
    if fetch.wait_ms <= 0:
        return fetch
    waited_ms = int((time.monotonic() - started) * 1000)
    return fetch._replace(wait_ms=max(fetch.wait_ms - waited_ms, 1))


def kind_of(device: str) -> str:
    return device.rsplit(":", 2)[1]


def _describe(pool: Pool, fetch: Fetch) -> tuple[_native.BundleInfo, Fetch]:
    """Waits for the bundle. Gives its description, and the request with the wait that is left."""
    started = time.monotonic()
    fields = pool.call(_native.stat, fetch)
    return fields, _with_wait_left(fetch, started)


def _remember(pool: Pool, fields: _native.BundleInfo) -> None:
    name, device, _, size, *_ = fields
    if size > SMALL or kind_of(device) in ("SHM", "GPU"):
        pool.small_copies.pop(name, None)
        return
    if len(pool.small_copies) >= _MAX_SMALL_COPIES:
        pool.small_copies.clear()
    pool.small_copies[name] = device


def _try_without_socket(pool: Pool, fetch: Fetch, fields: _native.BundleInfo) -> Bundle | None:
    """DISK is left out, since a mapping would skip its checksums."""
    kind = kind_of(fields[1])
    if kind == "GPU":
        return _try_copy_on_gpu(pool, fetch)
    # A mapping of a few rows would keep the file of their whole version.
    is_small_part = fields[3] <= SMALL and (fetch.tensors or fetch.rows)
    return _try_map(pool, fetch, fields[9] or "") if kind == "SHM" and not is_small_part else None


def _is_visible(fields: _native.BundleInfo) -> bool:
    return kind_of(fields[1]) == "SHM" and os.path.exists(fields[9] or "")


def auto(pool: Pool, fetch: Fetch) -> Bundle:
    # Asking for the device first would double the time of a small fetch. So a name that was last
    # read from the socket is read at once, in vain if it has moved since.
    device = pool.small_copies.get(fetch.name)
    if device is None:
        return _by_route(pool, fetch)
    started = time.monotonic() if fetch.wait_ms else 0
    try:
        fetched = pool.call(_native.fetch, fetch)
    except BaseException:
        pool.small_copies.pop(fetch.name, None)  # The bundle may now be too big to read.
        raise
    copied = Bundle(fetched, fetch.tensors)
    new_device, size = _native.place(fetched)
    if new_device == device and size <= SMALL:
        return copied
    _remember(pool, copied._fields)
    bundle = _try_without_socket(pool, _with_wait_left(fetch, started), copied._fields)
    return copied if bundle is None else bundle


def _by_route(pool: Pool, fetch: Fetch) -> Bundle:
    if not pool.route.is_remote or pool.sees_files:
        return _by_device(pool, fetch)
    # A daemon that seems remote may share its SHM folder with this process's container. Only the
    # store's first fetch spends a round trip to find that out, and later ones look at their answer.
    if pool.sees_files is None:
        fields, fetch = _describe(pool, fetch)
        pool.sees_files = _is_visible(fields)
        return _by_route(pool, fetch)
    bundle = copy(pool, fetch)
    if kind_of(_native.place(bundle._owner)[0]) == "SHM" and _is_visible(bundle._fields):
        pool.sees_files = True
    return bundle


def _by_device(pool: Pool, fetch: Fetch) -> Bundle:
    fields, fetch = _describe(pool, fetch)
    _remember(pool, fields)
    bundle = _try_without_socket(pool, fetch, fields)
    return copy(pool, fetch) if bundle is None else bundle


def _in_place(pool: Pool, fetch: Fetch) -> Bundle:
    fields, fetch = _describe(pool, fetch)
    return (_share if kind_of(fields[1]) == "GPU" else map_file)(pool, fetch)


_READERS: dict[str, Reader] = {"auto": auto, "copy": copy, "in_place": _in_place}


def reader_for(mode: Mode) -> Reader:
    if mode not in _READERS:
        raise ValueError(f"mode must be one of {', '.join(_READERS)}, but is {mode!r}")
    return _READERS[mode]
