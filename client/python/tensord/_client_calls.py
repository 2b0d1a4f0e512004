"""Seeing who uses the daemon, and what takes its room."""

from __future__ import annotations

from dataclasses import dataclass

from . import _arguments, _native
from ._pool import Pool

_MOST_PREFIXES = 256


@dataclass(frozen=True, slots=True)
class Activity:
    """A client's request that is under way, or room that an earlier one has left with it."""

    op: str
    """Such as "send" or "fetch"."""
    state: str
    """One of "moving", "stalled", "working", "waiting" and "holding"."""
    name: str | None
    """The name or the prefix that it is about."""
    version: int | None
    """The version that is being read."""
    done: int
    """The bytes that it has moved, of `nbytes`."""
    nbytes: int | None
    held: int
    """The bytes of room that it keeps from being freed, on any device."""
    age: float
    """The seconds for which it has been under way, or else stalled."""


@dataclass(frozen=True, slots=True)
class ClientInfo:
    """One connection to the daemon. A store has one for each of its calls that run at once."""

    id: int
    address: str | None
    """HOST:PORT; None on a Unix socket."""
    uid: int | None
    """Known on a Unix socket and on loopback."""
    pid: int | None
    """Known on a Unix socket."""
    name: str | None
    """What it calls itself, which proves nothing."""
    token_name: str | None
    """The name of its token or its certificate."""
    protocol: str | None
    """One of "native", "grpc" and "http"; None until it has said something."""
    has_tls: bool
    is_self: bool
    """Whether it is the connection that asked."""
    is_gone: bool
    """Whether it has hung up, and left a draft that waits for a writer."""
    age: float
    """The seconds since it connected."""
    quiet: float
    """The seconds since it last moved a byte."""
    bytes_received: int
    """From the client to the daemon."""
    bytes_sent: int
    last_name: str | None
    """With `last_version`, the last version that it has received."""
    last_version: int | None
    held: int
    """By all of its activities."""
    activity_count: int
    activities: tuple[Activity, ...]
    """Up to 8 of them, those that hold the most first."""


@dataclass(frozen=True, slots=True)
class PrefixInfo:
    """The names that start with a prefix, or one name that has no further slash."""

    prefix: str
    bundle_count: int
    nbytes: int
    """Of the data of their current and kept versions."""


class ClientCalls:
    """A base of Store."""

    _pool: Pool

    def clients(self) -> list[ClientInfo]:
        """Lists the daemon's connections. A token with prefixes sees only its own."""
        return [
            ClientInfo(*fields, tuple(Activity(*activity) for activity in activities))
            for fields, activities in self._pool.call(_native.clients)
        ]

    def drop_client(self, id: int) -> None:
        """Closes a client's connection, and aborts its drafts. The client may connect again."""
        self._pool.call(_native.drop_client, _arguments.whole_number("id", id))

    def prefixes(self, prefix: str = "", *, limit: int = 32) -> list[PrefixInfo]:
        """Gives the largest groups of the names that start with `prefix`, largest first.

        A group's names are the same up to the next slash. The daemon walks all of those names.
        """
        limit = _arguments.whole_number("limit", limit, most=_MOST_PREFIXES)
        found = self._pool.call(_native.prefixes, _arguments.text("prefix", prefix), limit)
        return [PrefixInfo(*fields) for fields in found[:limit]]
