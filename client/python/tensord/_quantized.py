"""A quantized tensor of PyTorch as plain parts: its integers, and what gives them their values."""

from __future__ import annotations

import math
from typing import Any

import torch

from . import _torch

_INTEGERS = {
    torch.qint8: (torch.int8, 1),
    torch.quint8: (torch.uint8, 1),
    torch.qint32: (torch.int32, 1),
    torch.quint4x2: (torch.uint8, 2),
    torch.quint2x4: (torch.uint8, 4),
}
"""For each quantized dtype, the integer that holds it, and how many values share one integer."""


def integers_of(tensor: Any) -> Any:
    """Gives a plain tensor on the same memory, which is flat if the values are packed."""
    dtype, packed = _INTEGERS[tensor.dtype]
    whole = torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())
    if packed == 1:
        _torch.check_storage(tensor)
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    # Some of PyTorch's kernels start each row at a new byte, so int_repr() may give too few.
    *rows, width = tensor.shape or (1,)
    size = math.prod(rows) * ((width + packed - 1) // packed)
    if len(whole) != size or tensor.storage_offset() or not tensor.is_contiguous():
        raise TypeError(f"a tensor of {tensor.dtype} must be contiguous, and fill its storage")
    return whole


def parameters_of(tensor: Any) -> dict[str, Any]:
    if tensor.qscheme() == torch.per_tensor_affine:
        return {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    _check_channels(tensor.shape, scales, zero_points, axis := tensor.q_per_channel_axis())
    return {"scales": scales, "zero_points": zero_points, "axis": axis}


def _check_channels(shape: Any, scales: Any, zero_points: Any, axis: int) -> None:
    if not (0 <= axis < len(shape) and scales.shape == zero_points.shape == (shape[axis],)):
        raise TypeError("a quantized tensor needs one scale and one zero point for each channel")


def join(integers: Any, dtype: Any, shape: Any, parameters: dict[str, Any]) -> Any:
    """The parts come from a stored bundle, so they may not fit each other."""
    options = {"dtype": dtype, "device": integers.device}
    if "axis" in parameters:
        scales, zero_points, axis = (parameters[key] for key in ("scales", "zero_points", "axis"))
        _check_channels(shape, scales, zero_points, axis)
        tensor = torch._empty_per_channel_affine_quantized(
            shape, scales=scales.clone(), zero_points=zero_points.clone(), axis=axis, **options
        )
    else:
        scale, zero_point = parameters["scale"], parameters["zero_point"]
        tensor = torch._empty_affine_quantized(shape, scale=scale, zero_point=zero_point, **options)
    place = integers_of(tensor)
    if (place.dtype, place.shape) != (integers.dtype, integers.shape):
        raise ValueError(f"{integers.dtype}{list(integers.shape)} cannot hold {dtype}{list(shape)}")
    place.copy_(integers)
    return tensor
