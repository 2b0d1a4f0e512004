"""The options of a send, and many sends in flight."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from . import _arguments, _files, _followers, _metadata, _models, _native, _sources
from ._bundle import Bundle
from ._errors import Error
from ._files import Files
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
    files: Files | None
    evictable: bool


class Options(NamedTuple):
    device: str | None
    metadata: _native.Pairs | None
    if_absent: bool
    if_version: int
    ttl_ms: int
    keep: int
    wait_for: int
    files: _native.Pairs | None
    evictable: bool

    def prepare(self, tensors: object) -> tuple[tuple[_native.View, ...], _native.Send]:
        """Gives the views and the options of a send of these tensors."""
        if _models.is_model(tensors):
            saved = _models.save(tensors)
            metadata = tuple((saved.metadata | dict(self.metadata or ())).items())
            files = *saved.files, *(self.files or ())
            return self._replace(metadata=metadata, files=files).prepare(saved.tensors)
        views, ties = _sources.views(tensors)
        return views, self.with_metadata_of(tensors, ties)

    def with_metadata_of(self, tensors: object, ties: Sequence[Tie] = ()) -> _native.Send:
        """Adds the files, the ties, and what a state dict or a fetched bundle brings along.

        `tensors` is None for an update.
        """
        device, entries, if_absent, if_version, ttl_ms, keep, _, files, evictable = self
        if isinstance(tensors, Bundle):
            modules = tensors._modules()
            entries = _arguments.pairs("metadata", tensors.metadata) if entries is None else entries
            if (structure := tensors._structure()) is not None:
                entries = tuple(({_metadata.STRUCTURE: structure} | dict(entries)).items())
            files = _files.entries_of(tensors._fields[6]) if files is None else files
        else:
            modules = _metadata.encode_modules(tensors)
        if files and modules is None and tensors is not None:
            entries = _metadata.FORMAT, *(entries or ())
        if ties or files:
            added = *(tie.entry() for tie in ties), *(files or ())
            entries = tuple(dict((*(entries or ()), *added)).items())
        entries = _metadata.join(entries or (), modules)
        return device, entries, if_absent, if_version, ttl_ms, keep, evictable


def options(
    device: str | None = None,
    metadata: Mapping[str, str] | None = None,
    ttl: float | None = None,
    if_absent: bool = False,
    if_version: int | None = None,
    keep: int | None = None,
    wait_for: int | None = None,
    files: Files | None = None,
    evictable: bool = False,
) -> Options:
    return Options(
        None if device is None else _arguments.text("device", device),
        None if metadata is None else _arguments.pairs("metadata", metadata),
        if_absent,
        0 if if_version is None else _arguments.whole_number("if_version", if_version, least=1),
        _arguments.milliseconds("ttl", ttl),
        0 if keep is None else _arguments.whole_number("keep", keep, least=1),
        _followers.checked_count("wait_for", wait_for),
        None if files is None else _files.pack(files).entries,
        evictable,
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
                _native.post(connection, _arguments.text("name", name), *send.prepare(tensors))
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
