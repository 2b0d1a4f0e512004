"""What PyTorch needs beyond DLPack. Only `from_dlpack` imports it."""

from __future__ import annotations

import sys
from typing import Any

from . import _dlpack, _dtypes
from ._dtypes import DType
from ._memory import Array


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_of(tensor: Any) -> DType:
    if tensor.is_meta:
        raise TypeError("a tensor on the meta device has no memory")
    if tensor.is_quantized:
        raise TypeError("a quantized tensor would lose its scale; send int_repr() or dequantize()")
    return _dtypes.named(str(tensor.dtype).removeprefix("torch."))


def is_plain(tensor: Any) -> bool:
    """Whether its values are simply in the host's memory."""
    is_lazy = tensor.is_conj() or tensor.is_neg()
    return tensor.is_cpu and tensor.layout == sys.modules["torch"].strided and not is_lazy


def borrow(tensor: Any) -> tuple[DType, Array]:
    """Copies only a tensor that is not plain."""
    dtype = dtype_of(tensor)
    tensor = tensor.detach()
    if not is_plain(tensor):
        tensor = tensor.cpu().to_dense().resolve_conj().resolve_neg()
    # Older releases have no float8 in their DLPack.
    if dtype.carrier.itemsize == 1:
        tensor = tensor.view(sys.modules["torch"].uint8)
    return dtype, _dlpack.borrow(tensor)[1]


def from_dlpack(lent: _dlpack.DLPackTensor) -> Any:
    import torch

    dtype = _dtypes.BY_NAME[lent.dtype]
    wanted = getattr(torch, dtype.plain_name, None)
    if wanted is None or dtype.dlpack is None:
        raise TypeError(f"PyTorch has no {dtype.name}")
    if dtype.carrier.itemsize == 1:
        lent = lent._as(_dtypes.BY_NAME["uint8"])
    tensor = torch.from_dlpack(lent.__dlpack__(copy=False))
    return tensor if tensor.dtype == wanted else tensor.view(wanted)


def assign(tensor: Any, array: Array, dtype: DType) -> None:
    tensor.detach().copy_(from_dlpack(_dlpack.of_array(array, dtype)))
