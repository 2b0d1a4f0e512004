"""The caller's arrays, as places for a fetch to fill."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import _dtypes, _native, _torch
from ._bundle import Key, raise_for_tensor, unpack_strings
from ._infos import TensorInfo
from ._memory import Array

_SAMPLE_SIZE = 64


class Target:
    """A numpy array, a PyTorch tensor or a writable buffer."""

    def __init__(self, key: Key, value: Any) -> None:
        self.key = key
        self._tensor: Any = value if _torch.is_tensor(value) else None
        self._array: Array | None = None  # The target's memory, if that is on the host.
        self._copy: Array | None = None
        try:
            if self._tensor is None:
                self._array = _writable_array(value)
                self._dtype, self._shape = _dtypes.of_numpy(self._array.dtype), self._array.shape
                return
            self._dtype, self._shape = _torch.dtype_of(value), tuple(value.shape)
            _torch.check_fillable(value)
            if _torch.is_plain(value) and value.is_contiguous():
                self._array = _torch.borrow(value)[1]
        except Exception as error:
            raise_for_tensor(key, error)

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.carrier.itemsize

    @property
    def is_of_strings(self) -> bool:
        return self._dtype is _dtypes.STRING

    @property
    def place(self) -> Array | None:
        """The target's contents in the form in which they travel, if the host has them so."""
        array = self._array
        is_plain = array is not None and array.flags.c_contiguous and array.dtype.isnative
        return array if is_plain and not self.is_of_strings else self._copy

    def memory(self) -> Hashable | None:
        """Gives the same key for targets that are tied."""
        return _torch.memory_of(self._tensor)

    def copy_to_host(self) -> None:
        if self._array is None:
            # Either the tensor is not plain and borrow() copies it, or it is not contiguous.
            self._copy = np.asarray(_torch.borrow(self._tensor)[1], order="C")
        else:
            self._copy = self._array.astype(self._array.dtype.newbyteorder("="), order="C")

    def as_base(self) -> _native.View:
        """A target with no place is an empty tensor, so that the others keep their indices."""
        name, place = self.key if isinstance(self.key, str) else None, self.place
        if place is None:
            return name, self._dtype.number, (0,), b""
        return name, self._dtype.number, self._shape, place

    def identity(self) -> tuple[Key, int, int, bytes]:
        """New arrays often get the addresses of old ones, so this has a sample of the data too."""
        address = self._tensor.data_ptr() if self._array is None else self._array.ctypes.data
        sample = b"" if (place := self.place) is None else place.ravel()[:_SAMPLE_SIZE].tobytes()
        return self.key, address, self.nbytes, sample

    def check(self, tensor: TensorInfo) -> None:
        stored = _dtypes.BY_NAME[tensor.dtype]
        if not stored.fits(self._dtype) or tensor.shape != self._shape:
            raise ValueError(
                f"tensor {self.key!r} is {tensor.dtype}{list(tensor.shape)}, but the array for it"
                f" is {self._dtype.name}{list(self._shape)}"
            )

    def mark_changed(self) -> None:
        if self._tensor is not None:
            _torch.mark_changed(self._tensor)

    def fill(self, tensor: TensorInfo, read: Callable[[Array], None]) -> None:
        array = self._array
        self.mark_changed()
        if array is not None and self._dtype is _dtypes.STRING:
            read(packed := np.empty(tensor.nbytes, np.uint8))
            array[...] = unpack_strings(packed, self._shape)
        elif array is not None and array is self.place:
            read(array)
        elif array is not None:
            read(staged := self._stage(array.dtype.newbyteorder("=")))
            array[...] = staged
        else:
            read(staged := self._stage(self._dtype.carrier))
            _torch.assign(self._tensor, staged, self._dtype)

    def _stage(self, dtype: np.dtype[Any]) -> Array:
        return np.empty(self._shape, dtype) if self._copy is None else self._copy


def _writable_array(value: Any) -> Array:
    try:
        array = np.asarray(value if isinstance(value, np.ndarray) else memoryview(value))
    except TypeError:
        raise TypeError(f"cannot write into {type(value).__name__}") from None
    if not array.flags.writeable:
        raise TypeError("the array is read-only")
    if array.dtype.kind in "SUT":
        raise TypeError(f"strings need an array of dtype object, not {array.dtype}")
    return array
