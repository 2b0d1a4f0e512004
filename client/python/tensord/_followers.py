"""Waiting until followers have a version."""

from __future__ import annotations

from . import _arguments, _native
from ._errors import Error
from ._pool import Pool

_DEFAULT_WAIT_MS = 5 * 60 * 1000


def checked_count(what: str, value: int | None) -> int:
    return 0 if value is None else _arguments.whole_number(what, value, most=2**32 - 1)


def _wait(pool: Pool, name: str, version: int, count: int, wait_ms: int | None = None) -> None:
    if wait_ms is None:
        wait_ms = pool.timeout_ms or _DEFAULT_WAIT_MS
    pool.call(_native.await_followers, name, version, count, wait_ms)


def spread(pool: Pool, name: str, version: int, count: int) -> int:
    """Returns a version that has just been stored, once `count` followers have it."""
    if count:
        try:
            _wait(pool, name, version, count)
        except Error as cause:
            error = type(cause)(
                f"version {version} is stored, but the wait for followers failed: {cause}"
            )
            error.stored_version = version
            raise error from None
    return version


class FollowerCalls:
    """A base of Store."""

    _pool: Pool

    def wait_for_followers(
        self, name: str, count: int, *, version: int | None = None, wait: bool | float | None = None
    ) -> None:
        """Returns once `count` followers, direct or not, have a version of the name or a later one.

        version: by default the current one.
        wait: True, False or a number of seconds. By default the store's timeout, or else 5 minutes.
            Then it raises DeadlineExceededError, which names the followers that lack the version.
        """
        _wait(
            self._pool,
            _arguments.text("name", name),
            _arguments.positive_or_zero("version", version),
            checked_count("count", count),
            None if wait is None else _arguments.wait_ms(wait),
        )
