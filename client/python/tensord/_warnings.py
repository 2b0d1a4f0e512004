"""Telling the user of a copy that a change to the set-up would save."""

from __future__ import annotations

import inspect
import os
import warnings

from ._errors import Error, PermissionDeniedError
from ._pool import Pool


class CopyWarning(UserWarning):
    """A bundle on this host's SHM was copied, because this process cannot open its file."""


def explain_failed_map(pool: Pool, path: str, error: Error) -> None:
    """Warns, once for each store, if `error` means that the daemon's files are out of reach."""
    folder = os.path.dirname(path)
    if isinstance(error, PermissionDeniedError):
        cause = (
            f"its files in {folder} belong to another user. Connect to its Unix socket, or join a"
            " group that can read its --shm-dir, made with `install -d -m 2750 -g GROUP FOLDER`"
        )
    elif "not visible here" in str(error):
        cause = (
            f"its {folder} is not the one that this process sees, as happens in a container."
            " Mount the daemon's --shm-dir here at the same path, or connect to its Unix socket"
        )
    else:
        return
    if not pool.has_warned:
        pool.has_warned = True
        text = f"SHM bundles are copied, not mapped: the daemon is on this host, but {cause}"
        warnings.warn(f'{text}. mode="copy" copies with no warning.', CopyWarning, _user_level())


def _user_level() -> int:
    """Gives the caller's `stacklevel` for the nearest frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level
