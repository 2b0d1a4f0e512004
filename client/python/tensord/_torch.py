"""What PyTorch needs beyond DLPack. Only `from_dlpack` imports it."""

from __future__ import annotations

import sys
from collections.abc import Hashable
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
        raise TypeError(
            "a quantized tensor would lose its scale; give its state dict to tensord.torch.save(),"
            " or send int_repr() or dequantize()"
        )
    if tensor.is_nested:
        raise TypeError("a nested tensor has no one shape; send unbind() or to_padded_tensor()")
    if hasattr(tensor, "full_tensor"):
        raise TypeError("a DTensor is spread over processes; use full_tensor() or to_local()")
    return _dtypes.named(str(tensor.dtype).removeprefix("torch."))


def memory_of(value: Any) -> Hashable | None:
    """Gives the same key for tensors that are the same view of the same memory, or else None."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return None
    try:
        layout = value.dtype, value.shape, value.stride(), value.is_conj(), value.is_neg()
        address = value.data_ptr()
    except RuntimeError:  # It has no one block of memory, as when it is sparse or nested.
        return None
    return (value.device, address, layout) if address and value.numel() else None


def is_plain(tensor: Any) -> bool:
    """Whether the tensor's values are simply in the host's memory."""
    is_lazy = tensor.is_conj() or tensor.is_neg()
    return tensor.is_cpu and _is_strided(tensor) and not is_lazy


def _is_strided(tensor: Any) -> bool:
    return bool(tensor.layout == sys.modules["torch"].strided)


def check_storage(tensor: Any) -> None:
    """FSDP and offloading shrink a storage under its tensors, whose DLPack does not show that."""
    if not (tensor.is_cpu or tensor.is_cuda) or not _is_strided(tensor) or tensor.numel() == 0:
        return
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((length - 1) * stride for length, stride in axes)
    if (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise TypeError("its storage has been freed or shrunk")


def check_fillable(tensor: Any) -> None:
    if not _is_strided(tensor):
        raise TypeError(f"cannot write into a tensor whose layout is {tensor.layout}")
    check_storage(tensor)
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.numel() and any(length > 1 and stride == 0 for length, stride in axes):
        raise TypeError("cannot write into an expanded tensor, whose elements share memory")


def mark_changed(tensor: Any) -> None:
    """Counts a fill as an in-place op, so a backward pass that needs the old values is refused."""
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def borrow(tensor: Any) -> tuple[DType, Array]:
    """Copies only a tensor that is not plain."""
    dtype = dtype_of(tensor)
    tensor = tensor.detach()
    check_storage(tensor)
    if not _is_strided(tensor):
        tensor = tensor.cpu().to_dense()
    return dtype, _dlpack.borrow(_as_stand_in(tensor.resolve_conj().resolve_neg(), dtype).cpu())[
        1
    ].view(dtype.carrier)


def _stand_in(dtype: DType) -> DType | None:
    """Gives integers of the same size for a dtype that some release cannot export or copy."""
    if dtype.carrier.itemsize == 1:
        return _dtypes.BY_NAME["uint8"]
    return _dtypes.BY_NAME["int16"] if dtype.name == "bits16" else None


def _as_stand_in(tensor: Any, dtype: DType) -> Any:
    stand_in = _stand_in(dtype)
    return tensor.view(getattr(sys.modules["torch"], stand_in.name)) if stand_in else tensor


def from_dlpack(lent: _dlpack.DLPackTensor) -> Any:
    import torch

    dtype = _dtypes.BY_NAME[lent.dtype]
    wanted = getattr(torch, dtype.plain_name, None)
    if wanted is None:
        raise TypeError(f"PyTorch has no {dtype.name}")
    tensor = torch.from_dlpack(lent._as(_stand_in(dtype) or dtype).__dlpack__(copy=False))
    if 0 in lent.shape:
        # An empty tensor has the next one's address, and torch.save() refuses two dtypes there.
        return torch.empty_like(tensor, dtype=wanted)
    return tensor if tensor.dtype == wanted else tensor.view(wanted)


def assign(tensor: Any, array: Array, dtype: DType) -> None:
    source = from_dlpack(_dlpack.of_array(array, _stand_in(dtype) or dtype))
    _as_stand_in(tensor.detach(), dtype).copy_(source)
