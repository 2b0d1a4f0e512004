"""A fetched bundle."""

from __future__ import annotations

import math
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import _dtypes, _files, _metadata, _native, _ties, _torch
from ._cuda import GpuMemory, on_host
from ._dlpack import DLPackTensor
from ._dtypes import DType
from ._folders import Folder
from ._infos import BundleInfo, bundle_info, short_name
from ._memory import Array

Key: TypeAlias = str | int
"""A tensor's name or, if it has none, its index."""

_BYTES = np.dtype(np.uint8)


def raise_for_tensor(key: Key, error: Exception) -> NoReturn:
    """Raises an error again, saying which tensor it is about."""
    if isinstance(error, TypeError | BufferError):
        raise TypeError(f"tensor {key!r}: {error}") from error
    if isinstance(error, ValueError):
        raise ValueError(f"tensor {key!r}: {error}") from error
    error.add_note(f"about tensor {key!r}")
    raise error


def unpack_strings(packed: Array, shape: tuple[int, ...]) -> Array:
    strings = np.empty(math.prod(shape), object)
    strings[:] = _native.unpack_strings(packed, strings.size)
    return strings.reshape(shape)


class _Contents:
    """What a bundle has, and where."""

    __slots__ = ("addresses", "fields", "indices", "tensors", "ties")

    def __init__(
        self, fields: _native.BundleInfo, addresses: Sequence[int], chosen: Sequence[str]
    ) -> None:
        self.fields = fields
        self.tensors = fields[5]
        self.addresses = addresses
        self.indices: dict[Key, int] = {
            tensor[0] or (int(chosen[index]) if chosen else index): index
            for index, tensor in enumerate(self.tensors)
        }
        # A fetch that chose its tensors has exactly the names that it asked for.
        self.ties = _ties.in_effect(fields[6], self.indices) if fields[6] and not chosen else []
        if self.ties:
            indices = self.indices | {tie.name: self.indices[tie.tensor] for tie in self.ties}
            self.indices = {key: indices[key] for key in _ties.all_names(self.indices, self.ties)}


class Bundle(Mapping[Key, Array]):
    """One whole version of a bundle: numpy arrays, by name or else by index.

    Every array and tensor taken from it is on the same memory, and keeps that alive by itself.
    """

    def __init__(self, owner: Any, chosen: Sequence[str] = (), is_in_place: bool = False) -> None:
        """`owner` is a _native.Fetched, unless the caller is _at()."""
        self._owner = owner
        self._chosen = chosen
        self.is_in_place = is_in_place
        """Whether the tensors are in the daemon's memory, and were not copied."""
        self._known: _Contents | None = None
        self._info: BundleInfo | None = None

    @classmethod
    def _at(
        cls,
        fields: _native.BundleInfo,
        addresses: Sequence[int],
        owner: object,
        chosen: Sequence[str],
        *,
        is_in_place: bool,
    ) -> Bundle:
        """Gives a bundle on memory that is not the client library's."""
        bundle = cls(owner, chosen, is_in_place)
        bundle._known = _Contents(fields, addresses, chosen)
        return bundle

    @property
    def _contents(self) -> _Contents:
        if self._known is None:  # Building this takes longer than a small fetch does.
            self._known = _Contents(*_native.describe(self._owner), self._chosen)
        return self._known

    @property
    def _fields(self) -> _native.BundleInfo:
        return self._contents.fields

    @property
    def info(self) -> BundleInfo:
        if self._info is None:  # Few callers want the description, and it is slow to build.
            self._info = bundle_info(self._fields)
        return self._info

    @property
    def name(self) -> str:
        return self._fields[0]

    @property
    def version(self) -> int:
        return self._fields[2]

    @property
    def device(self) -> str:
        """The device on which the daemon keeps the bundle, such as "SHM:0"."""
        return short_name(self._fields[1])

    @property
    def metadata(self) -> dict[str, str]:
        return self.info.metadata or {}

    @property
    def files(self) -> dict[str, bytes]:
        """The small files that were sent with the tensors, such as "config.json", by path."""
        return _files.unpack(self._fields[6])

    @property
    def gpu(self) -> int | None:
        """The CUDA device that has the tensors, as this process numbers them; None for the host."""
        return self._owner.gpu.ordinal if isinstance(self._owner, GpuMemory) else None

    def __repr__(self) -> str:
        return (
            f"<tensord.Bundle {self.name!r} version {self.version}: {len(self)} tensors,"
            f" {self.info.nbytes} bytes, from {self.device}>"
        )

    # Mapping's __eq__ would compare arrays, which gives no bool.
    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[object, ...]:
        data = [self._bytes(index) for index in range(len(self._contents.tensors))]
        return _on_arrays, (self._fields, self._chosen, data)

    def __len__(self) -> int:
        return len(self._contents.indices)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._contents.indices)

    def __contains__(self, key: object) -> bool:
        return key in self._contents.indices

    def __getitem__(self, key: Key) -> Array:
        """Copies only strings, which come as objects of bytes, and what is on a GPU."""
        is_searchable = self._known is None and not self._chosen
        if is_searchable and (found := _native.find_tensor(self._owner, key)):
            number, shape, memory = found
            if (carrier := _dtypes.CARRIERS.get(number)) is not None:
                return np.ndarray(shape, carrier, memory)
        index = self._contents.indices[key]
        dtype, shape = self._describe(index)
        if dtype is _dtypes.STRING:
            return unpack_strings(self._bytes(index), shape)
        wanted = dtype.numpy()
        array = on_host(self._owner, self._contents.addresses[index], dtype.carrier, shape)
        return array if wanted is dtype.carrier else array.view(wanted)

    def numpy(self) -> dict[Any, Array]:
        return {key: self[key] for key in self}

    def torch(self) -> dict[Any, Any]:
        """Gives a state dict, on the host or on the GPU, with no copy.

        If a state dict was sent, this has its `_metadata`, with the versions of the modules.
        PyTorch has no strings, so those are numpy arrays.
        """
        tensors: dict[Key, Any] = {}
        if (modules := self._modules()) is not None:
            tensors = OrderedDict()
            vars(tensors)["_metadata"] = OrderedDict(_metadata.decode_modules(modules))
        for key, lent in self.dlpack().items():
            try:
                tensors[key] = self[key] if lent.dtype == "string" else _torch.from_dlpack(lent)
            except Exception as error:
                raise_for_tensor(key, error)
        for _, name, stored in self._contents.ties:
            tensors[name] = tensors[stored][...]  # PyTorch knows a tie by its one storage.
        return tensors

    def dlpack(self) -> dict[Any, DLPackTensor]:
        """Gives tensors for any framework's from_dlpack(), on the host or on the GPU."""
        if isinstance(self._owner, GpuMemory):
            self._owner.confirm()
        return {
            key: DLPackTensor(self._owner, self._contents.addresses[index], *self._describe(index))
            for key, index in self._contents.indices.items()
        }

    def folder(self) -> Path:
        """Gives a folder with the bundle's files and tensors, for from_pretrained() or PEFT.

        It lasts as long as this Bundle object, so keep that in a variable. Other processes of this
        user can read it too. The tensors of a mapped bundle are not copied, unless the daemon has
        dropped that version already or a loader would miss one of its tied names; any others are
        copied into the temporary folder.
        """
        # Of threads that come at once, each may make a folder, but all get the one that is kept.
        folders: dict[int, Folder] = vars(self).setdefault("_folders", {})
        pid = os.getpid()
        return (folders.get(pid) or folders.setdefault(pid, Folder(self))).path

    def _modules(self) -> str | None:
        return _metadata.split(self._fields[6])[1]

    def _structure(self) -> str | None:
        return dict(self._fields[6]).get(_metadata.STRUCTURE)

    def _describe(self, index: int) -> tuple[DType, tuple[int, ...]]:
        _, dtype, shape, _ = self._contents.tensors[index]
        return _dtypes.BY_NAME[dtype], shape

    def _bytes(self, index: int) -> Array:
        """Gives a tensor's bytes on the host, in the form in which they are sent."""
        *_, nbytes = self._contents.tensors[index]
        return on_host(self._owner, self._contents.addresses[index], _BYTES, (nbytes,))

    def _raw(self, key: Key) -> tuple[DType, tuple[int, ...], Array]:
        index = self._contents.indices[key]
        return *self._describe(index), self._bytes(index)


def _on_arrays(fields: _native.BundleInfo, chosen: Sequence[str], data: list[Array]) -> Bundle:
    # A pickle's buffers may lie out of band, in a read-only mapping, where a write would crash.
    data = [array if array.flags.writeable else array.copy() for array in data]
    addresses = [array.ctypes.data for array in data]
    return Bundle._at(fields, addresses, data, chosen, is_in_place=False)
