"""The store: its life, its sends and its catalog. Its bases have the other calls."""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self, Unpack

from numpy import ndarray

from . import (
    _arguments,
    _drafts,
    _followers,
    _infos,
    _manifest,
    _native,
    _sending,
    _sending_files,
    _sources,
)
from ._bundle import Bundle
from ._client_calls import ClientCalls
from ._drafts import Draft
from ._errors import NotFoundError
from ._fetch_calls import FetchCalls
from ._files import Files
from ._followers import FollowerCalls
from ._function_calls import FunctionCalls
from ._infos import BundleInfo, DeviceInfo, Status, Traffic, device_info, summary
from ._pool import Pool
from ._publishing import Publisher
from ._queue_calls import QueueCalls
from ._reservations import Reservation
from ._sending import SendOptions
from ._watch_calls import WatchCalls


class Store(FetchCalls, WatchCalls, QueueCalls, FollowerCalls, ClientCalls, FunctionCalls):
    """A daemon's bundles, queues and functions. Get one from connect().

    Any thread may use it at any time, and so may a forked child, or a process that unpickles it.
    One that was given a `token` can be pickled only by multiprocessing.
    """

    def __init__(
        self,
        options: _native.Options,
        timeout_ms: int,
        encoding: int = 0,
        client_name: str | None = None,
    ) -> None:
        self._pool = Pool(options, timeout_ms, encoding, client_name)

    def __reduce__(self) -> tuple[Any, ...]:
        # Any other pickle may be written to a file, such as the checkpoint of a model.
        if self._pool.options[1]:
            raise TypeError("a pickle of this store would hold its token; connect with token_file")
        return _reduce_with_token(self)

    def __deepcopy__(self, memo: object = None) -> Store:
        return Store(*self._pool.settings)

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        state = ", closed" if self._pool.is_closed else ""
        return f"<tensord.Store at {self._pool.options[0] or 'the default address'}{state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Hangs up, and cancels the calls of other threads. Fetched bundles stay valid."""
        self._pool.close()

    @property
    def timeout(self) -> float | None:
        """The limit for the calls that follow."""
        return self._pool.timeout_ms / 1000 or None

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._pool.set_timeout(_arguments.milliseconds("timeout", seconds))

    def send(
        self,
        name: str,
        tensors: object,
        *,
        device: str | None = None,
        metadata: Mapping[str, str] | None = None,
        ttl: float | None = None,
        if_absent: bool = False,
        if_version: int | None = None,
        keep: int | None = None,
        wait_for: int | None = None,
        files: Files | None = None,
        evictable: bool = False,
    ) -> int:
        """Places a bundle, in place of any other of that name, and returns its version.

        tensors: an array, a list of them or a mapping from names to them. An array is numpy's, or
            has DLPack or the buffer protocol, or is what numpy can make one of. A pathlib.Path is a
            file or a model's folder, as for `tensorctl send`; a str is a tensor. PyTorch tensors
            that are one memory under several names are sent once, and come back so. A model with
            save_pretrained() is sent as that would save it, with its files.
        device: such as "SHM:0". By default a name stays on its device, and a new one is on CPU:0.
        metadata: by default none, but a fetched bundle keeps its own. A state dict's `_metadata`
            goes along in either case.
        ttl: the bundle expires after this many seconds.
        if_absent: raise AlreadyExistsError if the name has a bundle.
        if_version: raise AbortedError unless the name is at this version.
        keep: the name keeps its last so many versions from now on, this one included. By default a
            name keeps as many as it did, and a new name keeps one.
        wait_for: return only once so many followers have the version, as wait_for_followers() does.
            If that wait fails, the version is stored, and is the error's `stored_version`.
        files: small files for Bundle.folder(): a dict from paths to bytes, str or pathlib.Path, an
            object with save_pretrained() such as a tokenizer, or a list of those. By default none,
            but a fetched bundle keeps its own.
        evictable: the daemon may remove the bundle when a send needs its room, least recently used
            first.
        """
        # The commonest small send has no options to check, and brings no metadata along.
        is_plain = device is None and metadata is None and files is None and evictable is False
        is_plain = is_plain and ttl is if_version is keep is wait_for is None
        if is_plain and if_absent is False and type(tensors) is ndarray and type(name) is str:
            return self._pool.call(_native.send, name, (_sources.view(0, tensors),), _sending.PLAIN)
        options = _sending.options(
            device, metadata, ttl, if_absent, if_version, keep, wait_for, files, evictable
        )
        name = _arguments.text("name", name)
        if isinstance(tensors, str):
            _sending_files.warn_if_path(tensors)
        if isinstance(tensors, os.PathLike):
            version = _sending_files.send(self._pool, name, tensors, options, is_update=False)
        else:
            version = self._pool.call(_native.send, name, *options.prepare(tensors))
        return _followers.spread(self._pool, name, version, options.wait_for)

    def publisher(self, name: str, **options: Unpack[SendOptions]) -> Publisher:
        """Gives a sender of one name's versions, which moves only what has changed since its last.

        It keeps a copy of the tensors for that. The options are those of send(), for each send.
        """
        return Publisher(self, name, options)

    def update(
        self,
        name: str,
        tensors: Mapping[str, object] | Bundle | os.PathLike[str],
        *,
        metadata: Mapping[str, str] | None = None,
        ttl: float | None = None,
        if_version: int | None = None,
        keep: int | None = None,
        wait_for: int | None = None,
        files: Files | None = None,
        evictable: bool = False,
    ) -> int:
        """Makes a new version from the current one, and returns it. Only `tensors` are sent.

        Each tensor, and each entry of `metadata` and `files`, replaces the one of its name or is
        added. Raises NotFoundError if the name has no bundle. The other options are as for send().
        """
        options = _sending.options(
            None, metadata, ttl, False, if_version, keep, wait_for, files, evictable
        )
        name = _arguments.text("name", name)
        if isinstance(tensors, os.PathLike):
            version = _sending_files.send(self._pool, name, tensors, options, is_update=True)
        else:
            # The `_metadata` of a part of a model would replace that of the whole, so it stays out.
            views, ties = _sources.views(tensors)
            send = options.with_metadata_of(None, ties)
            version = self._pool.call(_native.update, name, views, send)
        return _followers.spread(self._pool, name, version, options.wait_for)

    def reserve(self, name: str, manifest: object, **options: Unpack[SendOptions]) -> Reservation:
        """Gives the arrays of a new version, to be filled and committed.

        On a Unix socket, for SHM, they are the memory that readers will map, so nothing is copied.
        The manifest is as for open_draft(), and the options are those of send().
        """
        send = _sending.options(**options)
        name, layouts = _arguments.text("name", name), _manifest.layouts(manifest)
        return Reservation(
            self._pool, name, layouts, send.with_metadata_of(manifest), send.wait_for
        )

    def open_draft(
        self,
        name: str,
        manifest: object,
        *,
        device: str | None = None,
        metadata: Mapping[str, str] | None = None,
        ttl: float | None = None,
        if_absent: bool = False,
        if_version: int | None = None,
        keep: int | None = None,
        wait_for: int | None = None,
        files: Files | None = None,
        evictable: bool = False,
        lease: float | None = None,
    ) -> Draft:
        """Reserves room for a version that several writers fill. The options are those of send().

        manifest: a mapping from names, or a list. Each item is a pair of a dtype and a shape, or
            has those two attributes, as arrays, meta tensors and TensorInfo do.
        wait_for: the wait() of the draft that this call gives also waits for these followers.
        lease: the daemon aborts the draft after so long with no write under way. By default 30.
        """
        options = _sending.options(
            device, metadata, ttl, if_absent, if_version, keep, wait_for, files, evictable
        )
        return _drafts.open_draft(
            self,
            _arguments.text("name", name),
            _manifest.layouts(manifest),
            options.with_metadata_of(manifest),
            _arguments.milliseconds("lease", lease),
            options.wait_for,
        )

    def draft(self, id: int) -> Draft:
        """Gives the draft that has this id. Its calls raise NotFoundError if there is none."""
        return Draft(self, id)

    def send_many(
        self,
        bundles: Mapping[str, object] | Iterable[tuple[str, object]],
        *,
        device: str | None = None,
        metadata: Mapping[str, str] | None = None,
        ttl: float | None = None,
        if_absent: bool = False,
        keep: int | None = None,
        evictable: bool = False,
    ) -> builtins.list[int]:
        """Sends bundles with many in flight, and returns their versions.

        Each is placed or refused by itself. The first failure is raised: those ahead of it were
        placed, and up to 63 behind it may have been.
        """
        options = _sending.options(
            device, metadata, ttl, if_absent, None, keep, evictable=evictable
        )
        named = bundles.items() if isinstance(bundles, Mapping) else bundles
        return _sending.pipeline(self._pool, named, options)

    def list(
        self, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> builtins.list[BundleInfo]:
        """Describes the bundles whose names start with `prefix` and sort after `after`."""
        found: builtins.list[BundleInfo] = []

        def visit(fields: _native.BundleInfo) -> bool:
            found.append(summary(fields))
            return len(found) != limit

        if limit is None or _arguments.whole_number("limit", limit) > 0:
            self._pool.call(_native.list_bundles, prefix, after, visit)
        return found

    def history(self, name: str) -> builtins.list[BundleInfo]:
        """Describes a name's kept versions as list() does, newest first. Raises NotFoundError."""
        found: builtins.list[_native.BundleInfo] = []
        self._pool.call(_native.history, _arguments.text("name", name), found.append)
        return [summary(fields) for fields in found]

    def rollback(self, name: str, version: int | None = None) -> int:
        """Makes a new version with a kept version's tensors and metadata, and returns it.

        version: raises NotFoundError if it is not kept. By default the one before the current
            version, and FailedPreconditionError if there is none.
        """
        kept = _arguments.positive_or_zero("version", version)
        return self._pool.call(_native.rollback, _arguments.text("name", name), kept)

    def remove(self, name: str, *, missing_ok: bool = False) -> None:
        """Removes a name, with all its kept versions."""
        try:
            self._pool.call(_native.remove, name)
        except NotFoundError:
            if not missing_ok:
                raise

    def copy(self, name: str, new_name: str | None = None, *, device: str | None = None) -> int:
        """Copies a bundle inside the daemon, to another name or device. Returns the new version.

        The copy has the same metadata. Under another name it has no expiry.

        device: by default the one that `new_name` is on, or else the original's.
        """
        return self._pool.call(_native.copy, name, new_name, device, False)

    def move(self, name: str, new_name: str | None = None, *, device: str | None = None) -> int:
        """As copy(), but keeps the expiry and removes the original.

        With no `device`, it keeps the original's if that outlives more than the one of `new_name`.
        Raises AbortedError if the original changes meanwhile.
        """
        return self._pool.call(_native.copy, name, new_name, device, True)

    def verify(self, name: str) -> None:
        """Has the daemon check a bundle's file against its checksums. Raises DataLossError."""
        self._pool.call(_native.verify, name)

    def devices(self) -> builtins.list[DeviceInfo]:
        found: builtins.list[_native.DeviceInfo] = []
        self._pool.call(_native.list_devices, found.append)
        return [device_info(fields) for fields in found]

    def status(self) -> Status:
        return _infos.status(self._pool.call(_native.status))

    def traffic(self) -> Traffic:
        """Gives this store's totals, for the sends and fetches that went through its sockets."""
        return Traffic(*self._pool.traffic.tolist())


def _reduce_with_token(store: Store) -> tuple[Any, ...]:
    return Store, store._pool.settings


ForkingPickler.register(Store, _reduce_with_token)
