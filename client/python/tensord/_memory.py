"""numpy arrays on memory that something else owns."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

ALIGNMENT = 64


class _Loan:
    """An array keeps this as its base, and so keeps the owner."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def array_at(
    owner: object,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] = (),
) -> Array:
    """`strides` are in elements; none means row-major."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"version": 3, "data": (address, False), "typestr": dtype.str, "shape": shape}
    if strides:
        interface["strides"] = tuple(stride * dtype.itemsize for stride in strides)
    return np.asarray(_Loan(owner, interface))


def aligned_copy(array: Array) -> Array:
    room = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
