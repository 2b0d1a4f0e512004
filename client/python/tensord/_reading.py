"""The ways to get a bundle's data, and the choice between them."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from . import _native
from ._arguments import Fetch
from ._bundle import Bundle
from ._cuda import GpuMemory
from ._errors import FailedPreconditionError, PermissionDeniedError, ResourceExhaustedError
from ._infos import BundleInfo, bundle_info
from ._pool import Pool
from ._targets import Target

Mode: TypeAlias = Literal["auto", "copy", "in_place"]
Reader: TypeAlias = Callable[[Pool, Fetch], Bundle]

_GPU_ALIGNMENT = 256


def copy(pool: Pool, fetch: Fetch) -> Bundle:
    info, addresses, owner = pool.call(_native.fetch, fetch)
    return Bundle(bundle_info(info), fetch.tensors, addresses, owner, is_in_place=False)


def _map(pool: Pool, fetch: Fetch) -> Bundle:
    info, addresses, owner = pool.call(_native.map, fetch)
    return Bundle(bundle_info(info), fetch.tensors, addresses, owner, is_in_place=True)


def _open_share(pool: Pool, fetch: Fetch) -> tuple[BundleInfo, GpuMemory, Sequence[int]]:
    """A share lasts as long as its connection, so it takes that along."""
    with (lease := pool.lease()) as connection:
        info, (handle, uuid, offsets), _ = _native.share(connection, fetch)
        holder = lease.move_out()
    try:
        return bundle_info(info), GpuMemory.open(handle, uuid, holder.close), offsets
    except BaseException:
        holder.close()
        raise


def _share(pool: Pool, fetch: Fetch) -> Bundle:
    info, memory, offsets = _open_share(pool, fetch)
    addresses = [memory.address + offset for offset in offsets]
    return Bundle(info, fetch.tensors, addresses, memory, is_in_place=True)


def _copy_on_gpu(pool: Pool, fetch: Fetch) -> Bundle:
    """CUDA has no private mappings, so only a copy keeps a write from reaching other readers."""
    info, shared, offsets = _open_share(pool, fetch)
    try:
        start = min(offsets, default=0) // _GPU_ALIGNMENT * _GPU_ALIGNMENT
        ends = (at + tensor.nbytes for at, tensor in zip(offsets, info.tensors, strict=True))
        memory = shared.copy(start, max(ends, default=0) - start)
    finally:
        shared.release()
    addresses = [memory.address + offset - start for offset in offsets]
    return Bundle(info, fetch.tensors, addresses, memory, is_in_place=False)


def _look(pool: Pool, fetch: Fetch) -> tuple[str, Fetch]:
    """Waits for the bundle. Gives its device's type, and the request with the wait that is left."""
    started = time.monotonic()
    device = pool.call(_native.stat, fetch)[0][1]
    if fetch.wait_ms > 0:
        waited_ms = int((time.monotonic() - started) * 1000)
        fetch = fetch._replace(wait_ms=max(fetch.wait_ms - waited_ms, 1))
    return device.split(":")[-2], fetch


def _auto(pool: Pool, fetch: Fetch) -> Bundle:
    kind, fetch = _look(pool, fetch)
    # Not DISK, since a mapping would skip its checksums.
    if reader := {"SHM": _map, "GPU": _copy_on_gpu}.get(kind):
        # It is on another host, or closed to this user, or has just changed device.
        with contextlib.suppress(
            FailedPreconditionError, PermissionDeniedError, ResourceExhaustedError
        ):
            return reader(pool, fetch)
    return copy(pool, fetch)


def _in_place(pool: Pool, fetch: Fetch) -> Bundle:
    kind, fetch = _look(pool, fetch)
    return (_share if kind == "GPU" else _map)(pool, fetch)


_READERS: dict[str, Reader] = {"auto": _auto, "copy": copy, "in_place": _in_place}


def reader_for(mode: Mode) -> Reader:
    if mode not in _READERS:
        raise ValueError(f"mode must be one of {', '.join(_READERS)}, but is {mode!r}")
    return _READERS[mode]


def fill(pool: Pool, fetch: Fetch, targets: Sequence[Target]) -> BundleInfo:
    with pool.lease() as connection:
        info = bundle_info(_native.fetch_begin(connection, fetch)[0])
        if info.count != len(targets):
            raise ValueError(f"there are {info.count} tensors, but {len(targets)} arrays for them")
        for target, tensor in zip(targets, info.tensors, strict=True):
            target.check(tensor)
        for target, tensor in zip(targets, info.tensors, strict=True):
            target.fill(tensor, functools.partial(_native.fetch_read, connection))
    return info
