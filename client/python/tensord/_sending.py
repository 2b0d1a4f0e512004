"""The options of a send, and many sends in flight."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping

from . import _arguments, _native, _sources
from ._errors import Error
from ._pool import Pool

WINDOW = 64


def options(
    device: str | None,
    metadata: Mapping[str, str] | None,
    ttl: float | None,
    if_absent: bool,
    if_version: int | None,
) -> _native.Send:
    return (
        None if device is None else _arguments.text("device", device),
        _arguments.pairs("metadata", metadata),
        if_absent,
        _arguments.condition(if_version),
        _arguments.milliseconds("ttl", ttl),
    )


def pipeline(pool: Pool, bundles: Iterable[tuple[str, object]], send: _native.Send) -> list[int]:
    versions: list[int] = []
    posted: deque[str] = deque()
    failures: list[Error] = []

    def collect_until(left: int) -> None:
        while len(posted) > left:
            name = posted.popleft()
            try:
                versions.append(_native.collect(connection))
            except Error as error:
                error.add_note(f"while sending {name!r}")
                failures.append(error)

    with pool.lease() as connection:
        try:
            for name, tensors in bundles:
                views = _sources.views(tensors)
                _native.post(connection, _arguments.text("name", name), views, send)
                posted.append(name)
                collect_until(WINDOW - 1)
                if failures:
                    break
        except Exception:
            # What was posted came first, and so do its failures. Ctrl-C does not wait for those.
            collect_until(0)
            if not failures:
                raise
        collect_until(0)
        if failures:
            raise failures[0]
    return versions
