"""A quantized tensor of PyTorch as plain parts: its integers, and what gives them their values."""

from __future__ import annotations

from typing import Any

import torch

INTEGERS = {
    torch.qint8: (torch.int8, 1),
    torch.quint8: (torch.uint8, 1),
    torch.qint32: (torch.int32, 1),
    torch.quint4x2: (torch.uint8, 2),
    torch.quint2x4: (torch.uint8, 4),
}
"""For each quantized dtype, the integer that holds it, and how many values share one integer."""


def integers_of(tensor: Any) -> Any:
    """Gives a plain tensor on the same memory. int_repr() would copy, and cut packed rows short."""
    dtype, packed = INTEGERS[tensor.dtype]
    plain, storage = torch.empty(0, dtype=dtype, device=tensor.device), tensor.untyped_storage()
    if packed == 1:
        return plain.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.storage_offset() or not tensor.is_contiguous():
        raise TypeError(f"a view into packed {tensor.dtype} has no clear values; save the whole")
    row = [(length + packed - 1) // packed for length in tensor.shape[-1:]]
    return plain.set_(storage, 0, (*tensor.shape[:-1], *row))


def parameters_of(tensor: Any) -> dict[str, Any]:
    if tensor.qscheme() == torch.per_tensor_affine:
        return {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    return {
        "scales": tensor.q_per_channel_scales(),
        "zero_points": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }


def join(integers: Any, dtype: Any, shape: Any, parameters: dict[str, Any]) -> Any:
    """The parts come from a stored bundle, so they may not fit each other."""
    options = {"dtype": dtype, "device": integers.device}
    if "axis" in parameters:
        scales, zero_points, axis = (parameters[key] for key in ("scales", "zero_points", "axis"))
        if not (axis >= 0 and list(scales.shape) == list(zero_points.shape) == [shape[axis]]):
            raise ValueError("a quantized tensor needs a scale and a zero point for each channel")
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
