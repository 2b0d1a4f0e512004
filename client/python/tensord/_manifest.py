"""A draft's manifest: each tensor's name, dtype, shape and size, without its data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import _arguments, _dtypes, _native, _sources
from ._bundle import Key, raise_for_tensor
from ._dtypes import DType
from ._infos import TensorInfo


def layouts(manifest: object) -> tuple[_native.Layout, ...]:
    found = []
    for index, (key, value) in enumerate(_sources.entries(manifest)):
        if isinstance(value, TensorInfo) and key == index:
            key = value.name or index
        found.append((_sources.name_of(index, key), *_layout(key, value)))
    return tuple(found)


def _layout(key: Key, value: Any) -> tuple[int, _native.Dims, int]:
    try:
        dtype, shape = _dtype_and_shape(value)
        if dtype is not _dtypes.STRING:
            size = math.prod(shape) * dtype.carrier.itemsize
            return dtype.number, shape, _arguments.whole_number("its size in bytes", size)
        if isinstance(value, TensorInfo):
            return dtype.number, shape, _arguments.whole_number("nbytes", value.nbytes)
        if isinstance(value, tuple):
            raise TypeError("a shape does not give the size of strings; give the strings")
    except Exception as error:
        raise_for_tensor(key, error)
    packed: Any = _sources.view(key, value)[3]
    return dtype.number, shape, len(packed)


def _dtype_and_shape(value: Any) -> tuple[DType, _native.Dims]:
    if isinstance(value, tuple) and len(value) == 2:
        dtype, shape = value
    elif hasattr(value, "dtype") and hasattr(value, "shape"):
        dtype, shape = value.dtype, value.shape
    else:
        raise TypeError(f"{type(value).__name__} is no array, and no pair of a dtype and a shape")
    return dtype_named_by(dtype), tuple(
        _arguments.whole_number("a dimension", dim) for dim in shape
    )


def dtype_named_by(dtype: Any) -> DType:
    """Accepts tensord's name for a dtype, PyTorch's or TensorFlow's dtype, or what numpy does."""
    if isinstance(dtype, str) and dtype in _dtypes.BY_NAME:
        return _dtypes.BY_NAME[dtype]
    if type(dtype).__module__ == "torch":
        return _dtypes.named(str(dtype).removeprefix("torch."))
    if dtype is None:  # numpy would take it for float64.
        raise TypeError("None is no dtype")
    return _dtypes.of_numpy(np.dtype(getattr(dtype, "as_numpy_dtype", dtype)))
