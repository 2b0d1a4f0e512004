"""Making a store from the caller's options."""

from __future__ import annotations

import os
from typing import TypeAlias

from . import _arguments
from ._arguments import Encoding
from ._pool import NEVER_RECONNECT
from ._store import Store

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
    encoding: Encoding | None = None,
    client_name: str | None = None,
) -> Store:
    """Connects to a daemon. Times are in seconds.

    address: HOST:PORT, [V6]:PORT, tls:HOST:PORT or unix:PATH. By default $TENSORD_ADDR, or else the
        system service's socket, or else 127.0.0.1:2222 if that listener is this user's or root's.
    timeout: the longest that a call may take, apart from its `wait`. By default there is no limit.
    token, token_file, tls_*: credentials. By default the files in $TENSORD_TOKEN_FILE,
        $TENSORD_TLS_CA, $TENSORD_TLS_CERT and $TENSORD_TLS_KEY.
    reconnect: how long a call tries to replace a lost connection. By default the timeout, or else
        10. With 0 the call fails, and the next one connects again.
    keepalive: how long the daemon's host may stay silent. By default 30.
    wait_for_daemon: keep trying for `reconnect` seconds if nothing listens yet.
    encoding: how tensors travel; every choice gives the same bytes. By default $TENSORD_ENCODING,
        or else "auto": between hosts, only the changes where there is a base, and compressed floats
        while the link is slower than the coder. "delta" moves only the changes and "compress" also
        compresses, both on one host too. "plain" does neither.
    client_name: how the daemon's list of clients shows this store. By default $TENSORD_CLIENT_NAME.
    """
    options = (
        # Paths are made absolute, so that later connections use the same daemon and files.
        _absolute_address(address or os.environ.get("TENSORD_ADDR")),
        token,
        _absolute(token_file),
        _absolute(tls_ca),
        _absolute(tls_cert),
        _absolute(tls_key),
        tls_server_name,
        NEVER_RECONNECT if reconnect == 0 else _arguments.milliseconds("reconnect", reconnect),
        _arguments.milliseconds("keepalive", keepalive),
    )
    timeout_ms = _arguments.milliseconds("timeout", timeout)
    name = None if client_name is None else _arguments.text("client_name", client_name)
    store = Store(options, timeout_ms, _arguments.encoding_number(encoding), name)
    with store._pool.lease(waits=wait_for_daemon):
        return store


def _absolute_address(address: str | None) -> str | None:
    scheme, _, path = _arguments.text("address", address or "").partition(":")
    if scheme != "unix" or not path:
        return address
    path = os.path.abspath(path)
    return f"unix:{path}" if len(os.fsencode(path)) <= _MAX_SOCKET_PATH else address


def _absolute(path: Path | None) -> str | None:
    return os.path.abspath(path) if path else None
