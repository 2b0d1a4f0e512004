"""Fetching into the caller's arrays, against what they hold."""

from __future__ import annotations

import functools
import os
from collections.abc import Container, Hashable, Sequence

from . import _bases, _native, _ties
from ._arguments import Fetch
from ._errors import AbortedError, NotFoundError
from ._infos import BundleInfo, bundle_info
from ._pool import Pool
from ._targets import Target

MAX_REMEMBERED = 1 << 16
MAX_COPIED = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8
"""The most that one fetch copies of arrays that cannot be a base where they are, as on a GPU."""


def fill(pool: Pool, fetch: Fetch, targets: Sequence[Target]) -> BundleInfo:
    """Asks for one name of each memory, since the bundle may lack the other names of tied targets.

    That is the last name that the bundle has, whose data load_state_dict() would leave there.
    """
    is_by_name = fetch.tensors and fetch.boxes is None
    groups = _tied_groups(targets) if is_by_name else []
    if len(groups) in (0, len(targets)):
        return _fill(pool, fetch, targets)
    try:
        info = _fill_one_of_each(pool, fetch, [group[-1] for group in groups])
    except NotFoundError:
        stored = bundle_info(pool.call(_native.stat, fetch._replace(tensors=(), rows=None)))
        names = {tensor.name for tensor in stored.tensors} | stored.ties.keys()
        info = _fill_one_of_each(pool, fetch, [_last_among(group, names) for group in groups])
    for target in targets:
        target.mark_changed()
    return info


def _tied_groups(targets: Sequence[Target]) -> list[list[Target]]:
    groups: dict[Hashable, list[Target]] = {}
    for target in targets:
        groups.setdefault(target.memory() or target, []).append(target)
    return list(groups.values())


def _last_among(group: Sequence[Target], names: Container[object]) -> Target:
    return next((target for target in reversed(group) if target.key in names), group[0])


def _fill_one_of_each(pool: Pool, fetch: Fetch, targets: Sequence[Target]) -> BundleInfo:
    return _fill(pool, fetch._replace(tensors=tuple(str(t.key) for t in targets)), targets)


def _fill(pool: Pool, fetch: Fetch, targets: Sequence[Target]) -> BundleInfo:
    if not _bases.is_of_use(pool, fetch) or sum(t.nbytes for t in targets) < _bases.LEAST_SIZE:
        return _read(pool, fetch, targets)
    _copy_to_host(targets)
    # A fill that fails leaves the arrays at no version, so they are forgotten until it has ended.
    versions = {pool.filled.pop(mark, 0) for mark in _marks(fetch.name, targets)}
    has_all = all(target.place is not None or target.is_of_strings for target in targets)
    version = versions.pop() if has_all and len(versions) == 1 else 0
    base = tuple(target.as_base() for target in targets)
    try:
        info = _read(pool, fetch._replace(base=base, base_version=version), targets)
    except AbortedError:
        if not version:
            raise
        # The arrays had been altered, and the version went before it could be asked for again.
        info = _read(pool, fetch._replace(base=base), targets)
    if len(pool.filled) + len(targets) > MAX_REMEMBERED:
        pool.filled.clear()
    pool.filled.update(dict.fromkeys(_marks(fetch.name, targets[:MAX_REMEMBERED]), info.version))
    return info


def _read(pool: Pool, fetch: Fetch, targets: Sequence[Target]) -> BundleInfo:
    with pool.lease() as connection:
        fields = _native.fetch_begin(connection, fetch)
        try:
            info = bundle_info(fields)
            if not fetch.tensors and info.ties and info.count + len(info.ties) == len(targets):
                # A list of arrays stands for all the names, and those have to be asked for.
                _native.fetch_end(connection)
                info = bundle_info(_native.fetch_begin(connection, _by_all_names(fetch, fields)))
            if info.count != len(targets):
                raise ValueError(
                    f"there are {info.count} tensors, but {len(targets)} arrays for them"
                )
            for target, tensor in zip(targets, info.tensors, strict=True):
                target.check(tensor)
            for target, tensor in zip(targets, info.tensors, strict=True):
                target.fill(tensor, functools.partial(_native.fetch_read, connection))
        finally:
            _native.fetch_end(connection)
    return info


def _by_all_names(fetch: Fetch, fields: _native.BundleInfo) -> Fetch:
    keys = [tensor[0] or index for index, tensor in enumerate(fields[5])]
    names = _ties.all_names(keys, _ties.in_effect(fields[6], set(keys)))
    return fetch._replace(tensors=tuple(map(str, names)))


def _copy_to_host(targets: Sequence[Target]) -> None:
    room = MAX_COPIED
    for target in targets:
        if target.place is None and not target.is_of_strings and target.nbytes <= room:
            target.copy_to_host()
            room -= target.nbytes


def _marks(name: str, targets: Sequence[Target]) -> list[int]:
    return [hash((name, *target.identity())) for target in targets]
