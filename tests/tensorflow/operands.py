"""Dtypes, random operands and tolerances for the tests of the kernels."""

import math

import ml_dtypes
import numpy as np
import pytest

f32, f64, i32, i64 = np.float32, np.float64, np.int32, np.int64
FLOATS = [f32, f64]
HALVES = [np.float16, ml_dtypes.bfloat16]
NUMBERS = [f32, f64, i32, i64]
# TensorFlow has every one of the kernels that move data for these dtypes, which are of every size.
COMMON = [np.bool_, np.uint8, np.float16, np.float32, np.int32, np.int64, np.complex128, object]
INF, NAN = np.inf, np.nan


def each(table):
    """Parametrizes a test over ops and their dtypes."""
    cases = [(op, dtype) for ops, dtypes in table.items() for op in ops.split() for dtype in dtypes]
    return pytest.mark.parametrize(("op", "dtype"), cases)


def edges(dtype):
    """Subnormal numbers are left out, since TensorFlow takes them for zero."""
    if dtype == np.bool_:
        return np.array([False, True])
    if dtype in FLOATS:
        sizes = [0, 1e-9, 0.5, 1, 2, 3, 6, 7.25, 20, 1e9, np.finfo(dtype).max / 1e10, INF]
        return np.array([*sizes, *np.negative(sizes), NAN], dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([least, least + 1, -7, -2, -1, 0, 1, 2, 3, 7, 31, 46341, most - 1, most], dtype)


def values(rng, shape, dtype):
    if dtype in FLOATS:
        return np.asarray(rng.normal(0, 3, shape), dtype)
    return np.asarray(rng.integers(*((0, 2) if dtype == np.bool_ else (-9, 10)), shape), dtype)


def noise(rng, dtype, shape):
    """Any bit patterns, or strings whose lengths take one byte or two."""
    dtype, count = np.dtype(dtype), math.prod(shape)
    if dtype.kind == "O":
        texts = [rng.randbytes(rng.choice([0, 1, 3, 127, 128])) for _ in range(count)]
        return np.array(texts, object).reshape(shape)
    data = np.frombuffer(rng.randbytes(count * dtype.itemsize), np.uint8)
    mask = 1 if dtype.kind == "b" else 15 if dtype.name.endswith("int4") else 255
    return (data & mask).view(dtype).reshape(shape)


def whole(rng, shape, dtype):
    """Small integers, whose sums of products are exact in any order."""
    return np.asarray(rng.integers(-4, 5, shape), dtype)


def random_shape(rng, least=0, most=4):
    rank = rng.integers(least, most + 1)
    return rng.choice([0, 1, 2, 3, 5, 17], rank, p=[0.04, 0.2, 0.26, 0.2, 0.2, 0.1]).tolist()


def narrowed(rng, shape):
    """One that broadcasts to it."""
    return [n if rng.random() < 0.6 else 1 for n in shape[rng.choice([0, 0, 0, 1, 2]) :]]


def ulps(dtype, count):
    if dtype not in FLOATS:
        return {}
    return {"rtol": count * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}


EXACTLY = {"atol": 1e-300}  # But for the sign of zero.
