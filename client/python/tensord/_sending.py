"""The options of a send, and many sends in flight."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from . import _arguments, _followers, _metadata, _native, _sources
from ._bundle import Bundle
from ._errors import Error
from ._pool import Pool
from ._ties import Tie

MAX_IN_FLIGHT = 64


class SendOptions(TypedDict, total=False):
    """The keywords of Store.send()."""

    device: str | None
    metadata: Mapping[str, str] | None
    ttl: float | None
    if_absent: bool
    if_version: int | None
    keep: int | None
    wait_for: int | None


class Options(NamedTuple):
    device: str | None
    metadata: _native.Pairs | None
    if_absent: bool
    if_version: int
    ttl_ms: int
    keep: int
    wait_for: int

    def with_metadata_of(self, tensors: object, ties: Sequence[Tie] = ()) -> _native.Send:
        """Adds the ties, and the metadata that a state dict or a fetched bundle brings along."""
        device, entries, if_absent, if_version, ttl_ms, keep, _ = self
        if type(tensors) is Bundle:
            modules = tensors._modules()
            entries = _arguments.pairs("metadata", tensors.metadata) if entries is None else entries
            if (structure := tensors._structure()) is not None:
                entries = tuple(({_metadata.STRUCTURE: structure} | dict(entries)).items())
        else:
            modules = _metadata.encode_modules(tensors)
        if ties:
            entries = tuple((dict(entries or ()) | dict(tie.entry() for tie in ties)).items())
        return device, _metadata.join(entries or (), modules), if_absent, if_version, ttl_ms, keep


def options(
    device: str | None = None,
    metadata: Mapping[str, str] | None = None,
    ttl: float | None = None,
    if_absent: bool = False,
    if_version: int | None = None,
    keep: int | None = None,
    wait_for: int | None = None,
) -> Options:
    return Options(
        None if device is None else _arguments.text("device", device),
        None if metadata is None else _arguments.pairs("metadata", metadata),
        if_absent,
        0 if if_version is None else _arguments.whole_number("if_version", if_version, least=1),
        _arguments.milliseconds("ttl", ttl),
        0 if keep is None else _arguments.whole_number("keep", keep, least=1),
        _followers.checked_count("wait_for", wait_for),
    )


PLAIN = options().with_metadata_of(None)


def pipeline(pool: Pool, bundles: Iterable[tuple[str, object]], send: Options) -> list[int]:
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
                views, ties = _sources.views(tensors)
                options = send.with_metadata_of(tensors, ties)
                _native.post(connection, _arguments.text("name", name), views, options)
                posted.append(name)
                collect_until(MAX_IN_FLIGHT - 1)
                if failures:
                    break
        except Exception:
            # A posted send came first, so its failure is the one to raise. Ctrl-C does not wait.
            collect_until(0)
            if not failures:
                raise
        collect_until(0)
        if failures:
            raise failures[0]
    return versions
