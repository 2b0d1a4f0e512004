"""The matrix kernels, against TensorFlow's."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from operands import (
    EXACTLY,
    FLOATS,
    NUMBERS,
    each,
    edges,
    f32,
    f64,
    i32,
    narrowed,
    random_shape,
    values,
    whole,
)


def agree_product(runtime, rng, op, dtype, sizes, flips, batches=([], [])):
    rows, depth, columns = sizes
    shapes = [rows, depth][:: -1 if flips[0] else 1], [depth, columns][:: -1 if flips[1] else 1]
    inputs = [whole(rng, [*batches[i], *shapes[i]], dtype) for i in (0, 1)]
    names = ["transpose_a", "transpose_b"] if op == "MatMul" else ["adj_x", "adj_y"]
    runtime.agree(op, inputs, dict(zip(names, flips, strict=True)), **EXACTLY)


FLIPS = list(itertools.product([False, True], repeat=2))


@each({"MatMul BatchMatMulV2": NUMBERS})
def test_products(runtime, rng, op, dtype):
    for flips in FLIPS * 10:
        sizes = rng.choice([0, 1, 1, 1, 2, 3, 9, 9, 33, 33, 40], 3)
        batch = [min(n, 3) for n in random_shape(rng, most=3)] if op != "MatMul" else []
        batches = narrowed(rng, batch), narrowed(rng, batch)
        agree_product(runtime, rng, op, dtype, sizes, flips, batches)
    x = edges(dtype)[:, None]
    runtime.agree(op, [x, x.T], **EXACTLY)


@pytest.mark.parametrize("dtype", [f32, f64, i32])
def test_products_of_many_tiles(runtime, rng, dtype):
    cases = [(1031, 9, 5), (3, 7, 1031), (5, 4099, 3), (1, 4099, 9), (1031, 9, 1), (150, 140, 131)]
    for sizes, flips in itertools.product(cases, FLIPS):
        agree_product(runtime, rng, "BatchMatMulV2", dtype, sizes, flips, ([2], [2]))
    agree_product(runtime, rng, "MatMul", dtype, (150, 140, 131), (False, False))


def test_bad_products(runtime):
    for op, a, b, cause in [
        ("MatMul", [2, 3], [2, 3], "2 by 3"),
        ("MatMul", [0, 3], [2, 0], "0 by 3"),
        ("MatMul", [1, 2, 2], [2, 2], "rank 2"),
        ("BatchMatMulV2", [2], [2, 2], "rank 2 or more"),
        ("BatchMatMulV2", [2, 1, 1], [3, 1, 1], "batch"),
    ]:
        runtime.refuse(op, [np.ones(a, f32), np.ones(b, f32)], match=cause)


def in_a_new_process(source, **environment):
    prelude = """
import ctypes, os, numpy as np, runtime
library = runtime.Library()
x = np.ones((32, 32), np.float32)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    command = [sys.executable, "-B", "-c", prelude + source]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def test_blas_is_loaded_late_and_leaves_no_trace():
    source = """
is_loaded = lambda: "/libopenblas" in open("/proc/self/maps").read()
library.run("AddV2", [x, x])
assert not is_loaded()
library.run("MatMul", [x, x])
assert is_loaded()
assert ctypes.CDLL("libopenblas.so.0").openblas_get_num_threads() == 1
getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
assert getenv(b"OPENBLAS_NUM_THREADS") == b"2"
"""
    result = in_a_new_process(source, OPENBLAS_NUM_THREADS="2")
    assert result.returncode == 0, result.stderr


def test_a_missing_blas_is_named(tmp_path):
    for name in "libopenblas.so.0", "libcblas.so.3", "libblas.so.3":
        (tmp_path / name).touch()
    result = in_a_new_process("library.run('MatMul', [x, x])", LD_LIBRARY_PATH=str(tmp_path))
    assert "code 9" in result.stderr
    assert "install OpenBLAS" in result.stderr


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("full", [False, True])
def test_qr(runtime, rng, dtype, full):
    shapes = [1, 1], [5, 1], [1, 5], [4, 4], [2, 3, 7, 4], [2, 4, 7], [0, 3, 3], [150, 70], [40, 99]
    inputs = [values(rng, shape, dtype) for shape in shapes]
    for x in *inputs, np.eye(3, dtype=dtype), np.zeros((3, 2), dtype):
        runtime.agree("Qr", [x], {"full_matrices": full}, atol=2000 * np.finfo(dtype).eps)
    runtime.refuse("Qr", [np.ones(3, dtype)], match="rank 2 or more")


def test_the_first_batch_matmul_does_not_broadcast(runtime, rng):
    for batch in [], [0], [2, 3]:
        x, y = whole(rng, [*batch, 4, 5], np.float32), whole(rng, [*batch, 6, 5], np.float32)
        runtime.agree("BatchMatMul", [x, y], {"adj_y": True}, **EXACTLY)
    for other in y[0], y[:1]:
        runtime.refuse("BatchMatMul", [x, other], {"adj_y": True}, match="must be alike")


def test_band_part(runtime, rng):
    op = "MatrixBandPart"
    for dtype in [np.float32, np.bool_, np.int64] * 15:
        x = whole(rng, random_shape(rng, 2), dtype)
        runtime.agree(op, [x, *(rng.integers(-1, side + 1) for side in x.shape[-2:])])
    x = np.ones([2, 3], np.float32)
    runtime.refuse(op, [x, 3, 0], match="num_lower is 3")
    runtime.refuse(op, [x, 0, 4], match="num_upper is 4")
    runtime.refuse(op, [x[0], 0, 0], match="rank 2")
