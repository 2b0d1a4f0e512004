"""The store: all that a client can ask of a daemon."""

from __future__ import annotations

import builtins
import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self, TypeAlias

from . import _arguments, _native, _reading, _sending, _sources, _watching
from ._bundle import Bundle, Key
from ._errors import NotFoundError
from ._infos import BundleInfo, DeviceInfo, FunctionInfo, Status, bundle_info
from ._pool import NEVER_RECONNECT, Pool
from ._reading import Mode
from ._targets import Target

Path: TypeAlias = str | os.PathLike[str]

_MAX_SOCKET_PATH = 107


def connect(
    address: str | None = None,
    *,
    timeout: float | None = None,
    token: str | None = None,
    token_file: Path | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_server_name: str | None = None,
    reconnect: float | None = None,
    keepalive: float | None = None,
    wait_for_daemon: bool = False,
) -> Store:
    """Connects to a daemon. Times are in seconds.

    address: HOST:PORT, [V6]:PORT, tls:HOST:PORT or unix:PATH. By default $TENSORD_ADDR, or else the
        system service's socket, or else 127.0.0.1:2222.
    timeout: the longest that a call may take, apart from its `wait`. By default there is no limit.
    token, token_file, tls_*: credentials. By default the files in $TENSORD_TOKEN_FILE,
        $TENSORD_TLS_CA, $TENSORD_TLS_CERT and $TENSORD_TLS_KEY.
    reconnect: how long a call tries to replace a lost connection. By default the timeout, or else
        10. With 0 the call fails, and the next one connects again.
    keepalive: how long the daemon's host may stay silent. By default 30.
    wait_for_daemon: keep trying for `reconnect` seconds if nothing listens yet.
    """
    options = (
        # Settled now, so that later connections go to the same daemon, with the same files.
        _settled(address or os.environ.get("TENSORD_ADDR")),
        token,
        _absolute(token_file),
        _absolute(tls_ca),
        _absolute(tls_cert),
        _absolute(tls_key),
        tls_server_name,
        NEVER_RECONNECT if reconnect == 0 else _arguments.milliseconds("reconnect", reconnect),
        _arguments.milliseconds("keepalive", keepalive),
    )
    store = Store(options, _arguments.milliseconds("timeout", timeout))
    with store._pool.lease(waits=wait_for_daemon):
        return store


def _settled(address: str | None) -> str | None:
    scheme, _, path = _arguments.text("address", address or "").partition(":")
    if scheme != "unix" or not path:
        return address
    path = os.path.abspath(path)
    return f"unix:{path}" if len(os.fsencode(path)) <= _MAX_SOCKET_PATH else address


def _absolute(path: Path | None) -> str | None:
    return os.path.abspath(path) if path else None


class Store:
    """A daemon's bundles and functions. Get one from connect().

    Any thread may use it at any time, and so may a forked child, or a process that unpickles it.
    """

    def __init__(self, options: _native.Options, timeout_ms: int) -> None:
        self._pool = Pool(options, timeout_ms)

    def __reduce__(self) -> tuple[object, ...]:
        return Store, (self._pool.options, self._pool.timeout_ms)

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
        self._pool.timeout_ms = _arguments.milliseconds("timeout", seconds)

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
    ) -> int:
        """Places a bundle, in place of any other of that name, and returns its version.

        tensors: an array, a list of them or a mapping from names to them. An array is numpy's, or
            has DLPack or the buffer protocol, or is what numpy can make one of.
        device: such as "SHM:0". By default CPU:0.
        ttl: the bundle expires after this many seconds.
        if_absent: raise AlreadyExistsError if the name has a bundle.
        if_version: raise AbortedError unless the name is at this version.
        """
        options = _sending.options(device, metadata, ttl, if_absent, if_version)
        name = _arguments.text("name", name)
        return self._pool.call(_native.send, name, _sources.views(tensors), options)

    def send_many(
        self,
        bundles: Mapping[str, object] | Iterable[tuple[str, object]],
        *,
        device: str | None = None,
        metadata: Mapping[str, str] | None = None,
        ttl: float | None = None,
        if_absent: bool = False,
    ) -> builtins.list[int]:
        """Sends bundles with many in flight, and returns their versions.

        Each is placed or refused by itself. The first failure is raised: those ahead of it were
        placed, and up to 63 behind it may have been.
        """
        options = _sending.options(device, metadata, ttl, if_absent, None)
        named = bundles.items() if isinstance(bundles, Mapping) else bundles
        return _sending.pipeline(self._pool, named, options)

    def fetch(
        self,
        name: str,
        tensors: Key | Iterable[Key] | None = None,
        *,
        rows: slice | None = None,
        wait: bool | float = False,
        newer_than: int = 0,
        if_version: int | None = None,
        mode: Mode = "auto",
    ) -> Bundle:
        """Gets one whole version of a bundle, or raises NotFoundError.

        tensors: the names or indices of those wanted. By default all.
        rows: a range of the first dimension, of exactly one tensor.
        wait: for the bundle, in seconds or without end, before DeadlineExceededError.
        newer_than: only a later version will do; with no wait, raise FailedPreconditionError.
        if_version: raise AbortedError if the name is at another version.
        mode: "auto" maps a local SHM bundle, copies a local GPU bundle on its GPU, and reads the
            rest from the socket. "copy" always reads from the socket. "in_place" maps a bundle on
            SHM or DISK, or opens the daemon's own GPU memory, or else raises. Only a write to that
            GPU memory can change the stored bundle.
        """
        request = _arguments.fetch(name, tensors, rows, newer_than, wait, if_version)
        return _reading.reader_for(mode)(self._pool, request)

    def fetch_into(
        self,
        name: str,
        arrays: object,
        *,
        rows: slice | None = None,
        wait: bool | float = False,
        newer_than: int = 0,
        if_version: int | None = None,
    ) -> BundleInfo:
        """As fetch(), but fills numpy arrays, PyTorch tensors or writable buffers.

        A mapping chooses tensors by its keys; one array, or a list, stands for all of them. Nothing
        is written unless every dtype and shape matches. A transfer that fails leaves them in part
        filled.
        """
        targets = [Target(key, value) for key, value in _sources.entries(arrays)]
        keys = arrays.keys() if isinstance(arrays, Mapping) else None
        request = _arguments.fetch(name, keys, rows, newer_than, wait, if_version)
        return _reading.fill(self._pool, request, targets)

    def take(
        self,
        name: str,
        *,
        wait: bool | float = False,
        newer_than: int = 0,
        if_version: int | None = None,
    ) -> Bundle:
        """Copies a bundle to the host and removes it. Exactly one taker gets each version."""
        request = _arguments.fetch(name, None, None, newer_than, wait, if_version)
        return _reading.copy(self._pool, request._replace(take=True))

    def stat(
        self,
        name: str,
        tensors: Key | Iterable[Key] | None = None,
        *,
        rows: slice | None = None,
        wait: bool | float = False,
        newer_than: int = 0,
        if_version: int | None = None,
    ) -> BundleInfo:
        """As fetch(), but gives the description alone."""
        request = _arguments.fetch(name, tensors, rows, newer_than, wait, if_version)
        return bundle_info(self._pool.call(_native.stat, request)[0])

    def __contains__(self, name: str) -> bool:
        try:
            self.stat(name)
        except NotFoundError:
            return False
        return True

    def watch(
        self,
        name: str,
        tensors: Key | Iterable[Key] | None = None,
        *,
        prefix: bool = False,
        wait: bool | float = True,
        newer_than: int = 0,
        mode: Mode = "auto",
    ) -> Generator[Bundle]:
        """Yields the current version and then each new one. A slow reader skips to the latest.

        prefix: follow every name that starts with `name`.
        wait: the longest to wait for the next, before DeadlineExceededError. With False, the
            iteration ends when none is left.
        """
        request = _arguments.fetch(name, tensors, None, newer_than, wait, None)
        return _watching.bundles(self._pool, request, prefix, _reading.reader_for(mode))

    def changes(
        self, name: str, *, prefix: bool = False, wait: bool | float = True, newer_than: int = 0
    ) -> Generator[BundleInfo]:
        """As watch(), but yields what list() would, and moves no data."""
        newer_than = _arguments.whole_number("newer_than", newer_than)
        wait_ms = _arguments.wait_ms(wait)
        return _watching.announcements(self._pool, name, prefix, newer_than, wait_ms)

    def list(
        self, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> builtins.list[BundleInfo]:
        """Describes the bundles whose names start with `prefix` and sort after `after`."""
        found: builtins.list[BundleInfo] = []

        def visit(fields: _native.BundleInfo) -> bool:
            found.append(bundle_info(fields))
            return len(found) != limit

        if limit is None or _arguments.whole_number("limit", limit) > 0:
            self._pool.call(_native.list_bundles, prefix, after, visit)
        return found

    def remove(self, name: str, *, missing_ok: bool = False) -> None:
        try:
            self._pool.call(_native.remove, name)
        except NotFoundError:
            if not missing_ok:
                raise

    def copy(self, name: str, new_name: str | None = None, *, device: str | None = None) -> int:
        """Copies a bundle inside the daemon, to another name or device. Returns the new version."""
        return self._pool.call(_native.copy, name, new_name, device, False)

    def move(self, name: str, new_name: str | None = None, *, device: str | None = None) -> int:
        """As copy(), but removes the original. Raises AbortedError if that changes meanwhile."""
        return self._pool.call(_native.copy, name, new_name, device, True)

    def verify(self, name: str) -> None:
        """Has the daemon check a bundle's file against its checksums. Raises DataLossError."""
        self._pool.call(_native.verify, name)

    def devices(self) -> builtins.list[DeviceInfo]:
        found: builtins.list[_native.DeviceInfo] = []
        self._pool.call(_native.list_devices, found.append)
        return [DeviceInfo(*fields) for fields in found]

    def status(self) -> Status:
        fields = self._pool.call(_native.status)
        return Status(*fields[:-1], dict(fields[-1]))

    def call(
        self,
        function: str,
        args: str | Iterable[str] = (),
        *,
        into: str,
        attrs: Mapping[str, object] | None = None,
        device: str | None = None,
    ) -> int:
        """Runs a function or an op in the daemon, and returns the version of its results.

        args: each is "NAME:TENSOR", or "NAME" for all of a bundle's tensors.
        into, device: the bundle for the results, which are named after the outputs.
        attrs: numbers, bools, strings, numpy dtypes or lists of those.
        """
        texts = {key: _arguments.attr_text(value) for key, value in (attrs or {}).items()}
        pairs = _arguments.pairs("attrs", texts)
        return self._pool.call(_native.call, function, _arguments.texts(args), pairs, into, device)

    def register_function(
        self,
        definition: Any,
        name: str | None = None,
        *,
        library: bool = False,
        entry: str | None = None,
    ) -> FunctionInfo:
        """Keeps a FunctionDef, as a message or serialized, under `name` or else its own.

        library: it is a FunctionDefLibrary, of which a call runs `entry`.
        """
        arguments = name, _serialized(definition), library, entry
        return FunctionInfo(*self._pool.call(_native.register_function, *arguments))

    def import_graph(
        self,
        graph_def: Any,
        name: str,
        *,
        inputs: str | Iterable[str] = (),
        outputs: str | Iterable[str],
        input_map: Mapping[str, str] | None = None,
    ) -> FunctionInfo:
        """Keeps a part of a GraphDef, as a message or serialized, as a function.

        inputs, outputs: tensors of the graph, as "node" or "node:index".
        input_map: replaces tensors of the graph with copies of stored ones, as "NAME:TENSOR".
        """
        ends = _arguments.texts(inputs), _arguments.texts(outputs)
        arguments = name, _serialized(graph_def), *ends, _arguments.pairs("input_map", input_map)
        return FunctionInfo(*self._pool.call(_native.import_graph, *arguments))

    def remove_function(self, name: str) -> None:
        self._pool.call(_native.remove_function, name)

    def functions(self, prefix: str = "") -> builtins.list[FunctionInfo]:
        return self._signatures(False, prefix)

    def ops(self, prefix: str = "") -> builtins.list[FunctionInfo]:
        return self._signatures(True, prefix)

    def _signatures(self, wants_ops: bool, prefix: str) -> builtins.list[FunctionInfo]:
        found: builtins.list[_native.FunctionInfo] = []
        self._pool.call(_native.list_functions, wants_ops, prefix, found.append)
        return [FunctionInfo(*fields) for fields in found]


def _serialized(message: Any) -> bytes:
    is_message = hasattr(message, "SerializeToString")
    return bytes(memoryview(message.SerializeToString() if is_message else message))
