"""The daemon's dtypes, and what numpy and DLPack call them."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native

_ONLY_IN_ML_DTYPES = re.compile(r"bfloat16|complex32|float[468]_.*|u?int[24]")
_ONLY_IN_TORCH = re.compile(r"bits.*|float4_e2m1fn_x2")

# DLPack's code, bits and lanes, for the dtypes that numpy lacks. It would pack those of fewer than
# 8 bits, so it cannot carry them.
_DLPACK_TYPES = {
    "bfloat16": (4, 16, 1),
    "complex32": (5, 32, 1),
    "float8_e3m4": (7, 8, 1),
    "float8_e4m3": (8, 8, 1),
    "float8_e4m3b11fnuz": (9, 8, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e4m3fnuz": (11, 8, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e5m2fnuz": (13, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "float4_e2m1fn_x2": (17, 4, 2),
}
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
"""For the dtypes that numpy has, by their kinds."""


@dataclass(frozen=True, slots=True)
class DType:
    name: str
    number: int
    plain_name: str
    """The name or, for a quantized dtype, the name of its integer."""
    carrier: np.dtype[Any]
    """The dtype itself if plain numpy has it, or else unsigned integers of its size."""
    dlpack: _native.DLPackType | None
    is_in_ml_dtypes: bool = False

    def numpy(self) -> np.dtype[Any]:
        """Gives the carrier for a dtype that only PyTorch has."""
        if not self.is_in_ml_dtypes:
            return self.carrier
        try:
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        except (ImportError, AttributeError):
            raise ImportError(
                f"numpy has no {self.name}: install ml_dtypes or upgrade it, or use torch() or"
                " dlpack()"
            ) from None
        return np.dtype(scalar)

    def fits(self, array: DType) -> bool:
        """Whether an array of that dtype is a place for a tensor of this one."""
        if self.plain_name == array.plain_name:
            return True  # This comes first because numpy takes microseconds to name a dtype.
        return not self.is_in_ml_dtypes and array.name == self.carrier.name


def _describe(name: str, number: int, size: int) -> DType:
    if name == "string":
        return DType(name, number, name, np.dtype(object), None)
    if _ONLY_IN_TORCH.fullmatch(name):
        return DType(name, number, name, np.dtype(f"u{size}"), _DLPACK_TYPES.get(name))
    if _ONLY_IN_ML_DTYPES.fullmatch(name):
        return DType(name, number, name, np.dtype(f"u{size}"), _DLPACK_TYPES.get(name), True)
    carrier = np.dtype(name.removeprefix("q"))
    return DType(name, number, carrier.name, carrier, (_DLPACK_CODES[carrier.kind], 8 * size, 1))


BY_NAME = {name: _describe(name, *facts) for name, facts in _native.dtypes().items()}
BY_DLPACK = {
    dtype.dlpack: dtype
    for dtype in BY_NAME.values()
    if dtype.dlpack and dtype.name == dtype.plain_name
}
CARRIERS = {
    dtype.number: dtype.carrier for dtype in BY_NAME.values() if dtype.name == dtype.carrier.name
}
"""The dtypes that plain numpy has, by their numbers."""
NUMBERS = {carrier: number for number, carrier in CARRIERS.items() if carrier.kind != "b"}
"""The dtypes whose arrays are sent as they are. A true bool may first have to become 1."""
BOOL = BY_NAME["bool"]
STRING = BY_NAME["string"]


def named(name: str) -> DType:
    if name not in BY_NAME:
        raise TypeError(f"tensord has no dtype {name}")
    return BY_NAME[name]


@functools.lru_cache(maxsize=256)
def of_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OSUT":
        return STRING
    if dtype.names is None:
        return named(dtype.name)
    # TensorFlow's quantized dtypes are records of one field, such as [("qint8", "i1")].
    quantized = BY_NAME.get(dtype.names[0])
    if quantized and dtype == np.dtype([(f"q{quantized.plain_name}", quantized.carrier)]):
        return quantized
    raise TypeError(f"tensord has no records, such as {dtype}; send each field as a tensor")
