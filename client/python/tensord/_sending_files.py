"""Sending a file or a model's folder. tensorctl does it, since it has the formats' readers."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import warnings
from collections.abc import Iterator
from typing import Any, get_args

from . import _programs
from ._arguments import Encoding
from ._errors import CancelledError, UnknownOutcomeError, error_for
from ._pool import NEVER_RECONNECT, Pool
from ._sending import Options

_SUFFIXES = ".safetensors", ".safetensors.index.json", ".npy", ".npz", ".pb"
_POLL_SECONDS = 0.02
_LEAST_KEEPALIVE_MS = 1000


def warn_if_path(text: str) -> None:
    """Only the text decides, so that a program does the same in every folder."""
    if text.endswith(_SUFFIXES):
        warnings.warn(
            f"{text!r} is stored as a string. To send that file, give pathlib.Path({text!r});"
            " to store the string with no warning, put it in a list",
            stacklevel=3,
        )


def send(pool: Pool, name: str, path: os.PathLike[str], options: Options, is_update: bool) -> int:
    flags = {"name": name, "update": is_update, **_send_flags(options), **_client_flags(pool)}
    with _token_file(pool.options[1]) as descriptors:
        if descriptors:
            flags["token-file"] = f"/proc/self/fd/{descriptors[0]}"
        # An absolute path cannot be taken for a flag, or for standard input.
        result = _run(pool, [*_words(flags), os.path.abspath(path)], descriptors)
    pool.traffic[0] += result["size"]
    pool.traffic[1] += result["bytes_moved"]
    return int(result["version"])


def _send_flags(options: Options) -> dict[str, object]:
    if options.files:
        raise TypeError("a path cannot be sent with files=; put them in the model's folder")
    entries = options.metadata or ()
    for key, _ in entries:
        if "=" in key:
            raise ValueError(f"a file cannot be sent with the metadata key {key!r}, which has a =")
    return {
        "device": options.device,
        "metadata": [f"{key}={value}" for key, value in entries],
        "if-absent": options.if_absent,
        "if-version": options.if_version,
        "ttl": _duration(options.ttl_ms),
        "keep": options.keep,
        "evictable": options.evictable,
        "no-files": options.files is not None,
    }


def _client_flags(pool: Pool) -> dict[str, object]:
    address, _, token_file, ca, cert, key, server_name, reconnect_ms, keepalive_ms = pool.options
    return {
        "server": address,
        "token-file": token_file,
        "tls-ca": ca,
        "tls-cert": cert,
        "tls-key": key,
        "tls-server-name": server_name,
        "timeout": _duration(pool.timeout_ms),
        "reconnect": "0" if reconnect_ms == NEVER_RECONNECT else _duration(reconnect_ms),
        "wait-for-daemon": pool.reconnects,
        "keepalive": _duration(keepalive_ms and max(keepalive_ms, _LEAST_KEEPALIVE_MS)),
        "encoding": (None, *get_args(Encoding))[pool.encoding],
    }


def _duration(milliseconds: int) -> str | None:
    return f"{milliseconds}ms" if milliseconds else None


def _words(flags: dict[str, object]) -> Iterator[str]:
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value or flag == "name":  # tensorctl would name a bundle after its file.
                yield f"--{flag}" if value is True else f"--{flag}={value}"


@contextlib.contextmanager
def _token_file(token: str | None) -> Iterator[tuple[int, ...]]:
    """Gives the descriptor of a file with the token, if any. All users can read a command line."""
    if not token:
        yield ()
        return
    with open(os.memfd_create("token"), "w") as file:
        os.fchmod(file.fileno(), 0o600)
        print(token, file=file, flush=True)
        yield (file.fileno(),)


def _run(pool: Pool, arguments: list[str], descriptors: tuple[int, ...]) -> Any:
    pool.check_open()
    # In a session of its own it does not get Ctrl-C, which is for this process's handler.
    with subprocess.Popen(
        [_programs.FOLDER / "tensorctl", "send", "--json", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=descriptors,
        start_new_session=True,
    ) as process:
        try:
            output, complaints = _await_end(pool, process)
        finally:
            process.kill()
    if process.returncode == 0:
        for line in complaints.splitlines():
            if line.startswith(b'{"warning"'):
                warnings.warn(json.loads(line)["warning"], stacklevel=4)
        return json.loads(output)
    try:
        failure = json.loads(complaints.splitlines()[-1])
    except (IndexError, ValueError):
        raise UnknownOutcomeError(
            f"tensorctl ended with status {process.returncode}, and may have placed the bundle:"
            f" {complaints.decode(errors='replace').strip()}"
        ) from None
    raise error_for(failure["code"], failure["error"])


def _await_end(pool: Pool, process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_SECONDS)
        try:
            pool.check_open()
        except CancelledError as error:
            raise UnknownOutcomeError(f"{error}, and the bundle may have been placed") from None
