"""Turning what the caller sends into views: a dtype, a shape and row-major, little-endian bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from . import _dlpack, _dtypes, _native, _tensorflow, _ties, _torch
from ._bundle import Bundle, Key, raise_for_tensor
from ._dtypes import DType
from ._memory import Array

_PLAIN = bool, int, float, complex, str, bytes, np.generic


def entries(tensors: object) -> list[tuple[Key, Any]]:
    """A mapping has names. A list or a tuple has a tensor in each item; all else is one tensor."""
    if isinstance(tensors, Mapping):
        return list(tensors.items())
    return list(enumerate(tensors)) if isinstance(tensors, list | tuple) else [(0, tensors)]


def views(tensors: object) -> tuple[tuple[_native.View, ...], list[_ties.Tie]]:
    """Gives a view of each tensor, and the ties for its further names."""
    if isinstance(tensors, np.ndarray):  # The commonest case skips the slow checks for a mapping.
        return (view(0, tensors),), []
    if isinstance(tensors, Bundle):
        ties = tensors._contents.ties
        tied = {tie.name for tie in ties}
        return bundle_views(tensors, [key for key in tensors if key not in tied]), ties
    given = entries(tensors)
    keys = [name_of(index, key) or index for index, (key, _) in enumerate(given)]
    ties = _ties.among(keys, (_torch.memory_of(value) for _, value in given))
    tied = {tie.name for tie in ties}
    pairs = zip(keys, given, strict=True)
    return tuple(view(key, value) for key, (_, value) in pairs if key not in tied), ties


def bundle_views(bundle: Bundle, keys: Iterable[Key]) -> tuple[_native.View, ...]:
    """The raw bytes keep the dtypes that numpy lacks. Unnamed tensors get new indices."""
    raw = ((key if isinstance(key, str) else None, *bundle._raw(key)) for key in keys)
    return tuple((name, dtype.number, shape, data) for name, dtype, shape, data in raw)


def name_of(index: int, key: object) -> str | None:
    """Gives the name of a new bundle's tensor, or None if its key is its index."""
    name = key if isinstance(key, str) else None
    if not name and key != index:
        raise TypeError(f"a tensor's key must be a name, or its own index {index}, but is {key!r}")
    return name


def view(key: Key, value: object) -> _native.View:
    name = key if isinstance(key, str) else None
    # The commonest tensor can be sent as it is.
    if (
        type(value) is np.ndarray
        and value.flags.c_contiguous
        and (number := _dtypes.NUMBERS.get(value.dtype))
    ):
        return name, number, value.shape, value
    try:
        dtype, array = _borrow(value)
        if dtype is _dtypes.STRING:
            strings = tuple(map(_encode, array.ravel()))
            return name, dtype.number, array.shape, _native.pack_strings(strings)
    except Exception as error:
        raise_for_tensor(key, error)
    if not (array.flags.c_contiguous and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if dtype is _dtypes.BOOL and array.view(np.uint8).max(initial=0) > 1:
        array = np.asarray(array.view(np.uint8) != 0)
    return name, dtype.number, array.shape, array


def _encode(string: object) -> bytes:
    if isinstance(string, str):
        return string.encode()
    if isinstance(string, bytes):
        return string
    raise TypeError(f"{type(string).__name__} is no array, number, str or bytes")


def _borrow(value: Any) -> tuple[DType, Array]:
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask; send filled(), or both parts")
    elif _torch.is_tensor(value):
        return _torch.borrow(value)
    elif _tensorflow.is_tensor(value):
        return _tensorflow.borrow(value)
    elif hasattr(value, "__dlpack__"):
        return _dlpack.borrow_or_convert(value)
    elif isinstance(value, list | tuple):
        value = _of_plain_items(value)
    elif isinstance(value, os.PathLike):
        raise TypeError("a path is no array; give it alone, to Store.send() or Store.update()")
    elif hasattr(value, "state_dict"):
        raise TypeError(f"{type(value).__name__} is no array; send its state_dict()")
    elif hasattr(value, "keys") and not hasattr(value, "__array__"):
        # numpy would make an array of the mapping's keys.
        raise TypeError(f"{type(value).__name__} is no array; send one flat dict of arrays")
    array = np.asarray(value)
    if array.dtype.kind in "SU" and not isinstance(value, np.ndarray):
        array = np.asarray(value, object)  # Those dtypes drop the NULs that end a string.
    return _dtypes.of_numpy(array.dtype), array


def _of_plain_items(value: Any) -> Any:
    """Gives what numpy can stack. An array inside a list meets the same rules as one outside."""
    if not isinstance(value, list | tuple):
        dtype, array = _borrow(value)
        return array if array.dtype != dtype.carrier else array.view(dtype.numpy())
    if all(issubclass(kind, _PLAIN) for kind in set(map(type, value))):
        return value
    return [item if isinstance(item, _PLAIN) else _of_plain_items(item) for item in value]
