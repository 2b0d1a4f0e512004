"""The daemon's promise to keep one version of a GPU bundle, which lasts as long as a connection."""

from __future__ import annotations

import resource
import threading
import weakref

from . import _native, _scope
from ._errors import ResourceExhaustedError, UnavailableError
from ._pool import Pool

_kept: weakref.WeakSet[Share] = weakref.WeakSet()


class Share:
    """A share takes its connection out of the pool, so that it outlives the store."""

    def __init__(self, pool: Pool, fetch: _native.Fetch) -> None:
        with (lease := pool.lease()) as connection:
            self.fields, self.handle, self.uuid, self.offsets = _native.share(connection, fetch)
            _scope.shield()  # The share lasts only as long as its connection.
            self._holder = lease.move_out()
        self._connection = connection
        self._lock = threading.RLock()

    @classmethod
    def lasting(cls, pool: Pool, fetch: _native.Fetch) -> Share:
        """Gives a share for tensors that the caller may keep for any time and in any number."""
        if len(_kept) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            raise ResourceExhaustedError(
                f"this process has {len(_kept)} GPU bundles in place, whose connections take half"
                " of its limit on open files; free some, fetch a copy, or raise that limit"
            )
        _kept.add(share := cls(pool, fetch))
        # A call that runs out of time hangs up, which would end the share under its tensors.
        _native.set_timeout(share._connection, 0)
        return share

    def confirm(self) -> None:
        """Raises unless the daemon has kept the memory until now.

        Any answer proves that, since the C client never replaces a connection that holds a share.
        """
        try:
            with self._lock:
                _native.status(self._connection)
        except UnavailableError as error:
            raise UnavailableError(
                f"the daemon no longer keeps the GPU memory of bundle {self.fields[0]!r}:"
                " it has stopped, or the connection was lost"
            ) from error

    def close(self) -> None:
        _kept.discard(self)
        self._holder.close()
