"""What TensorFlow needs beyond DLPack. Nothing here imports it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from . import _dlpack, _dtypes
from ._dtypes import DType
from ._memory import Array


def is_tensor(value: object) -> bool:
    module = sys.modules.get("tensorflow")
    return isinstance(value, (getattr(module, "Tensor", ()), getattr(module, "Variable", ())))


def borrow(value: Any) -> tuple[DType, Array]:
    """Asking for the DLPack of strings, resources or variants would end the process."""
    dtype = _dtypes.named(value.dtype.name)
    tensor = sys.modules["tensorflow"].convert_to_tensor(value)
    if not hasattr(tensor, "numpy"):
        raise TypeError("a symbolic tensor has no values; send it from outside tf.function")
    if dtype is _dtypes.STRING:
        return dtype, np.asarray(tensor.numpy(), object)
    if dtype.dlpack is None:
        return dtype, np.asarray(tensor.numpy())
    return dtype, _dlpack.borrow_or_convert(tensor)[1]
