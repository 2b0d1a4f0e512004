"""A bundle's files, such as a model's configuration and tokenizer.

Each is an entry of the bundle's metadata. docs/protocol.md defines it.
"""

from __future__ import annotations

import base64
import os
import re
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from . import _native

_KEY_PREFIX = "file:"
_VALUE_PREFIX = "gzip,"
_TENSORS = "tensors"
_GZIP = 16 + zlib.MAX_WBITS
_MAX_SIZE = 256 << 20  # Of all of a bundle's files, unpacked.
_PART = re.compile(r"(?!\.)[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


class Saver(Protocol):
    """A configuration, a tokenizer or a processor of Hugging Face's libraries."""

    def save_pretrained(self, folder: str, /) -> object: ...


class Packed(NamedTuple):
    """Files that have been made into entries already."""

    entries: _native.Pairs


Source: TypeAlias = Mapping[str, bytes | str | os.PathLike[str]] | Saver
Files: TypeAlias = Source | Sequence[Source] | Packed
"""Contents by path, where a pathlib.Path is read; an object that saves its files; or a list."""


def is_entry(key: str, value: str) -> bool:
    return key.startswith(_KEY_PREFIX) and (value == _TENSORS or value.startswith(_VALUE_PREFIX))


def entries_of(metadata: _native.Pairs) -> _native.Pairs:
    return tuple(entry for entry in metadata if is_entry(*entry))


def _checked(path: str) -> str:
    """Such a path cannot lead out of a folder."""
    are_plain = all(_PART.fullmatch(part) and len(part.encode()) <= 255 for part in path.split("/"))
    if are_plain and len(path.encode()) <= 1024:
        return path
    raise ValueError(
        f"the file {path!r} must have a relative path, with no part that is empty, starts with a"
        " dot, is too long or cannot be printed"
    )


def read_folder(folder: str) -> dict[str, Path]:
    """Gives the files that are not hidden, by their paths inside the folder."""
    found = {str(path.relative_to(folder)): path for path in sorted(Path(folder).rglob("*"))}
    return {name: path for name, path in found.items() if path.is_file() and "/." not in f"/{name}"}


def _contents(source: Any) -> dict[str, bytes]:
    if isinstance(source, list | tuple):
        return {path: data for item in source for path, data in _contents(item).items()}
    if hasattr(source, "save_pretrained"):
        with tempfile.TemporaryDirectory() as folder:
            source.save_pretrained(folder)
            return _contents(read_folder(folder))
    if not isinstance(source, Mapping):
        raise TypeError(
            "files must be a dict from paths to contents, an object with save_pretrained(), or a"
            f" list of those, but has {type(source).__name__}"
        )
    return {path: _content(path, value) for path, value in source.items()}


def _content(path: object, value: object) -> bytes:
    if not (isinstance(path, str) and isinstance(value, bytes | str | os.PathLike)):
        raise TypeError(
            f"files must map str to bytes, str or Path, but has {path!r}: {type(value)}"
        )
    if isinstance(value, os.PathLike):
        return Path(value).read_bytes()
    return value.encode() if isinstance(value, str) else value


def pack(files: Files) -> Packed:
    if isinstance(files, Packed):
        return files
    contents = _contents(files)
    if sum(map(len, contents.values())) > _MAX_SIZE:
        raise ValueError(f"the files have more than {_MAX_SIZE >> 20} MiB")
    return Packed(tuple(_entry(path, content) for path, content in contents.items()))


def _entry(path: str, content: bytes) -> tuple[str, str]:
    text = base64.b64encode(zlib.compress(content, wbits=_GZIP)).decode()
    return _KEY_PREFIX + _checked(path), _VALUE_PREFIX + text


def entry_for_tensors(path: str) -> tuple[str, str]:
    return _KEY_PREFIX + _checked(path), _TENSORS


def unpack(metadata: _native.Pairs) -> dict[str, bytes]:
    files, room = {}, _MAX_SIZE
    for key, value in entries_of(metadata):
        if value != _TENSORS:
            path = _checked(key.removeprefix(_KEY_PREFIX))
            files[path] = _unpack_one(path, value.removeprefix(_VALUE_PREFIX), room)
            room -= len(files[path])
    return files


def _unpack_one(path: str, text: str, room: int) -> bytes:
    stream = zlib.decompressobj(_GZIP)
    try:
        content = stream.decompress(base64.b64decode(text, validate=True), room + 1)
    except (ValueError, zlib.error) as error:
        raise ValueError(f"the bundle's file {path!r} is damaged: {error}") from None
    if len(content) > room:
        raise ValueError(f"the bundle's files have more than {_MAX_SIZE >> 20} MiB")
    if not stream.eof or stream.unused_data:
        raise ValueError(f"the bundle's file {path!r} is not one whole gzip stream")
    return content


def path_for_tensors(metadata: _native.Pairs) -> str:
    """Where no entry says which file has the tensors, it is the one that a loader looks for."""
    entries = {key.removeprefix(_KEY_PREFIX): value for key, value in entries_of(metadata)}
    usual = "adapter_model" if "adapter_config.json" in entries else "model"
    path = [f"{usual}.safetensors", *(path for path in entries if entries[path] == _TENSORS)][-1]
    if entries.get(path, _TENSORS) != _TENSORS:
        raise ValueError(f"the bundle has a file {path!r}, but the tensors need that name")
    return _checked(path)
