"""The ways to get a bundle's data, and the choice between them."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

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
_Answer: TypeAlias = "tuple[_native.BundleInfo, Any, object]"
_Question: TypeAlias = "Callable[[_native.Connection, Fetch], _Answer]"

_GPU_ALIGNMENT = 256
_SMALL = 1 << 20
_MOST_REMEMBERED = 4096


def copy(pool: Pool, fetch: Fetch) -> Bundle:
    fields, addresses, owner = pool.call(_native.fetch, fetch)
    return Bundle(fields, fetch.tensors, addresses, owner, is_in_place=False)


def _map(pool: Pool, fetch: Fetch) -> Bundle:
    fields, addresses, owner = pool.call(_native.map, fetch)
    return Bundle(fields, fetch.tensors, addresses, owner, is_in_place=True)


def _open_share(pool: Pool, fetch: Fetch) -> tuple[_native.BundleInfo, GpuMemory, Sequence[int]]:
    """A share lasts as long as its connection, so it takes that along."""
    with (lease := pool.lease()) as connection:
        fields, (handle, uuid, offsets), _ = _native.share(connection, fetch)
        holder = lease.move_out()
    try:
        return fields, GpuMemory.open(handle, uuid, holder.close), offsets
    except BaseException:
        holder.close()
        raise


def _share(pool: Pool, fetch: Fetch) -> Bundle:
    fields, memory, offsets = _open_share(pool, fetch)
    addresses = [memory.address + offset for offset in offsets]
    return Bundle(fields, fetch.tensors, addresses, memory, is_in_place=True)


def _copy_on_gpu(pool: Pool, fetch: Fetch) -> Bundle:
    """CUDA has no private mappings, so only a copy keeps a write from reaching other readers."""
    fields, shared, offsets = _open_share(pool, fetch)
    info = bundle_info(fields)
    try:
        start = min(offsets, default=0) // _GPU_ALIGNMENT * _GPU_ALIGNMENT
        ends = (at + tensor.nbytes for at, tensor in zip(offsets, info.tensors, strict=True))
        memory = shared.copy(start, max(ends, default=0) - start)
    finally:
        shared.release()
    addresses = [memory.address + offset - start for offset in offsets]
    return Bundle(fields, fetch.tensors, addresses, memory, is_in_place=False)


def _look(pool: Pool, fetch: Fetch, ask: _Question) -> tuple[str, _Answer, Fetch]:
    """Waits for the bundle. Gives its device's type, and the request with the wait that is left."""
    started = time.monotonic()
    answer = pool.call(ask, fetch)
    if fetch.wait_ms > 0:
        waited_ms = int((time.monotonic() - started) * 1000)
        fetch = fetch._replace(wait_ms=max(fetch.wait_ms - waited_ms, 1))
    return answer[0][1].split(":")[-2], answer, fetch


def _remember(pool: Pool, name: str, is_small_copy: bool) -> None:
    if not is_small_copy:
        pool.small_copies.discard(name)
        return
    if len(pool.small_copies) >= _MOST_REMEMBERED:
        pool.small_copies.clear()
    pool.small_copies.add(name)


# Not DISK, since a mapping would skip its checksums.
_LOCAL_READERS: dict[str, Reader] = {"SHM": _map, "GPU": _copy_on_gpu}


def _auto(pool: Pool, fetch: Fetch) -> Bundle:
    # Asking for the device first would double the time of a small fetch. So a name that was last
    # read from the socket is read at once, in vain if it has moved since.
    is_hopeful = fetch.name in pool.small_copies
    try:
        kind, answer, fetch = _look(pool, fetch, _native.fetch if is_hopeful else _native.stat)
    except BaseException:
        _remember(pool, fetch.name, False)  # It may now be too big to read, but not to map.
        raise
    fields, addresses, owner = answer
    reader = _LOCAL_READERS.get(kind)
    _remember(pool, fetch.name, not reader and fields[3] <= _SMALL)
    if reader:
        # It is on another host, or closed to this user, or has just changed device.
        with contextlib.suppress(
            FailedPreconditionError, PermissionDeniedError, ResourceExhaustedError
        ):
            return reader(pool, fetch)
    if is_hopeful:
        return Bundle(fields, fetch.tensors, addresses, owner, is_in_place=False)
    return copy(pool, fetch)


def _in_place(pool: Pool, fetch: Fetch) -> Bundle:
    kind, _, fetch = _look(pool, fetch, _native.stat)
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
