"""The arithmetic, reduction and neural-network kernels, against TensorFlow's."""

import contextlib
import itertools
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest
from runtime import UNIMPLEMENTED, Library, Refused

f32, f64, i32, i64 = np.float32, np.float64, np.int32, np.int64
FLOATS = [f32, f64]
NUMBERS = [f32, f64, i32, i64]
INF, NAN = np.inf, np.nan


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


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

# Element by element

BINARY = {
    "Add AddV2 Sub Mul Div FloorDiv FloorMod Pow Maximum Minimum SquaredDifference": NUMBERS,
    "RealDiv DivNoNan": FLOATS,
    "Less LessEqual Greater GreaterEqual": NUMBERS,
    "Equal NotEqual": [*NUMBERS, np.bool_],
    "LogicalAnd LogicalOr": [np.bool_],
}


def agree_binary(runtime, op, x, y):
    if y.dtype.kind == "i" and op in ("Div", "FloorDiv", "FloorMod", "Pow"):
        y = np.where(y < 0 if op == "Pow" else y == 0, y.dtype.type(5), y)
    # Which of two zeros TensorFlow takes for the greater depends on their place in the tensor.
    tolerance = {"Pow": ulps(x.dtype, 4), "Maximum": EXACTLY, "Minimum": EXACTLY}.get(op, {})
    runtime.agree(op, [x, y], **tolerance)


@each(BINARY)
def test_binary(runtime, rng, op, dtype):
    agree_binary(runtime, op, *np.meshgrid(edges(dtype), edges(dtype)))
    for _ in range(12):
        shape = random_shape(rng)
        agree_binary(runtime, op, *(values(rng, narrowed(rng, shape), dtype) for _ in "xy"))


@each({"Sub": [f32, i64], "Less": [f64], "LogicalOr": [np.bool_]})
def test_broadcasts_that_span_many_ranges(runtime, rng, op, dtype):
    for shapes in [
        ([150001], []),
        ([3, 50021], [3, 1]),
        ([50021, 3], [3]),
        ([301, 1, 7], [131, 1]),
        ([211, 1], [1, 733]),
    ]:
        x, y = (values(rng, shape, dtype) for shape in shapes)
        runtime.agree(op, [x, y])
        runtime.agree(op, [y, x])


def test_broadcasting_beyond_tensorflows_five_axes(runtime, rng):
    x, y = values(rng, [2, 1] * 6, i32), values(rng, [1, 3] * 6, i32)
    np.testing.assert_array_equal(runtime.ours.run("Sub", [x, y])[0], x - y, strict=True)


@pytest.mark.parametrize("dtype", [i32, i64])
def test_integers_that_have_no_result(runtime, dtype):
    for op in "Div", "FloorDiv", "FloorMod":
        runtime.refuse(op, [dtype([4, 5]), dtype([2, 0])], match="division by zero")
        runtime.agree(op, [dtype([]), dtype(0)])
    runtime.refuse("Pow", [dtype([1, 2]), dtype([2, -3])], match="negative power -3")


def test_shapes_that_do_not_fit(runtime):
    inputs = [np.ones((2, 3), f32), np.ones(2, f32)]
    for op in "AddV2", "Greater", "Equal", "NotEqual":
        runtime.refuse(op, inputs, match="[2,3]")
    for op in "Equal", "NotEqual":
        runtime.agree(op, inputs, {"incompatible_shape_error": False})
        runtime.agree(op, [f32([1, 2]), f32(2)], {"incompatible_shape_error": False})
    runtime.refuse("AddN", [[f32([1, 2]), f32([1, 2]), f32([1])]], match="input 2")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_add_n(runtime, rng, dtype):
    runtime.agree("AddN", [list(np.meshgrid(edges(dtype), edges(dtype)))])
    for count, shape in [(3, [70001]), *((n, random_shape(rng)) for n in range(1, 12))]:
        runtime.agree("AddN", [[whole(rng, shape, dtype) for _ in range(count)]])


@each(
    {
        "Neg Abs Square Relu Relu6 Sign": NUMBERS,
        "Floor Ceil Round": FLOATS,
        "Sqrt": [f64],
        "LogicalNot": [np.bool_],
    }
)
def test_exact_unary(runtime, rng, op, dtype):
    runtime.agree(op, [np.tile(edges(dtype), 16)])  # A multiple of TensorFlow's vectors.
    for shape in [[70001], *(random_shape(rng) for _ in range(6))]:
        runtime.agree(op, [values(rng, shape, dtype)])


ELEMENTARY = {
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Exp": np.exp,
    "Log": np.log,
    "Reciprocal": lambda x: 1 / x,
    "Log1p": np.log1p,
    "Expm1": np.expm1,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@each({" ".join(ELEMENTARY): FLOATS})
def test_elementary(runtime, rng, op, dtype):
    runtime.agree(op, [edges(dtype)], **ulps(dtype, 8))
    if op != "Sigmoid":
        runtime.agree(op, [dtype([0.0, -0.0])])
    for shape in [[70001], *(random_shape(rng) for _ in range(4))]:
        runtime.agree(op, [values(rng, shape, dtype)], **ulps(dtype, 8))


@pytest.mark.parametrize("op", ELEMENTARY)
def test_elementary_over_all_of_float32(runtime, op):
    x = np.arange(0, 1 << 32, 4099).astype(np.uint32).view(f32)
    with np.errstate(all="ignore"):
        expected = ELEMENTARY[op](x.astype(f64)).astype(f32)
        np.testing.assert_allclose(runtime.ours.run(op, [x])[0], expected, **ulps(f32, 3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_composition_of_unary_ops(runtime, rng, dtype):
    x = values(rng, [70001], dtype)
    (y,) = runtime.ours.run("_UnaryOpsComposition", [x], {"op_names": ["Abs", "Sqrt", "Neg"]})
    np.testing.assert_array_equal(y, -np.sqrt(np.abs(x)), strict=True)
    for names in ["Abs", "Selu"], ["LogicalNot"], ["_UnaryOpsComposition"]:
        with pytest.raises(Refused, match=f'no element-wise op "{names[-1]}"'):
            runtime.ours.run("_UnaryOpsComposition", [x], {"op_names": names})
    for names in [], ["Neg"] * 257:
        with pytest.raises(Refused, match="1 to 256 ops"):
            runtime.ours.run("_UnaryOpsComposition", [x], {"op_names": names})


CHAIN = """
def chain(x, row):
    y = tf.nn.bias_add(row - tf.tanh(x) * x, row)
    y = tf.raw_ops.FusedBatchNormV3(
        x=y, scale=row, offset=row, mean=row, variance=row * row, epsilon=1.0, is_training=False
    ).y
    return tf.raw_ops.Softmax(logits=tf.add_n([x, tf.nn.relu(y), x]))

function = tf.function(chain, autograph=False).get_concrete_function(*map(tf.constant, inputs))
definition = function.function_def
result = definition.signature.name, definition.SerializeToString(), chain(*inputs).numpy()
"""


def test_a_chain_of_kernels_has_room_for_one_tensor_only(runtime, rng):
    inputs = [values(rng, [8, 32, 64, 128], f32), values(rng, [128], f32) / 4]
    name, function, expected = runtime.theirs.evaluate(CHAIN, inputs=inputs)
    with contextlib.closing(Library(budget=inputs[0].nbytes * 7 // 4)) as library:
        np.testing.assert_allclose(library.run(name, inputs, {}, [function])[0], expected, 1e-4)


# Reductions


@each({"Sum Mean Prod Max Min": NUMBERS})
def test_reduction(runtime, rng, op, dtype):
    tolerance = ulps(dtype, 64) if op in ("Mean", "Prod") else EXACTLY
    for _ in range(25):
        shape = random_shape(rng, most=5)
        axes = rng.permutation(len(shape))[: rng.integers(len(shape) + 1)]
        axes = (axes - len(shape) * rng.integers(2, size=len(axes))).astype(rng.choice([i32, i64]))
        x = whole(rng, shape, dtype)
        if op == "Prod" and dtype in FLOATS:
            x = np.asarray(rng.choice([-1, 1, 1, 1.03125, 0.96875], shape), dtype)
        runtime.agree(op, [x, axes], {"keep_dims": rng.random() < 0.5}, **tolerance)
    pairs = np.stack(np.meshgrid(edges(dtype), edges(dtype)))
    runtime.agree(op, [pairs, i32(0)], **tolerance)
    runtime.agree(op, [pairs.T, i32(-1)], **tolerance)
    for axis in 0, 1:
        runtime.agree(op, [np.ones((0, 3), dtype), i32(axis)])


@pytest.mark.parametrize("op", ["Any", "All"])
def test_logical_reduction(runtime, rng, op):
    for shape in [*(random_shape(rng, most=5) for _ in range(60)), *[(3, 67, 1031)] * 12]:
        axes = rng.permutation(len(shape))[: rng.integers(len(shape) + 1)]
        terms = np.prod([shape[axis] for axis in axes])
        is_rare = np.asarray(rng.random(shape) * terms < 0.7)  # So about half the results have one.
        axes = (axes - len(shape) * rng.integers(2, size=len(axes))).astype(rng.choice([i32, i64]))
        x = np.asarray(is_rare == (op == "Any"))
        runtime.agree(op, [x, axes], {"keep_dims": rng.random() < 0.5})
    for axis in 0, 1:
        runtime.agree(op, [np.ones((0, 3), bool), i32(axis)])
    runtime.refuse(op, [np.ones(3, bool), i32(1)], match="axis 1")


@pytest.mark.parametrize("dtype", [i32, i64])
def test_unique(runtime, rng, dtype):
    runtime.agree("Unique", [np.tile(edges(dtype), 3)], {"out_idx": i64})
    for count, spread in (0, 1), (1, 1), (64, 1), (64, 2**30), (70001, 20000):
        runtime.agree("Unique", [rng.integers(-spread, spread, count, dtype)])
    runtime.refuse("Unique", [np.ones((2, 2), dtype)], match="must be a vector")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_unsorted_segment_sum(runtime, rng, dtype):
    op = "UnsortedSegmentSum"
    for _ in range(30):
        shape, count = random_shape(rng), rng.choice([i32, i64])(rng.integers(5))
        ids = rng.integers(-1, count, shape[: rng.integers(len(shape) + 1)], rng.choice([i32, i64]))
        runtime.agree(op, [whole(rng, shape, dtype), ids, count])
    x = np.ones((2, 3), dtype)
    runtime.refuse(op, [x, i32([0, 2]), i32(2)], match="is 2, but there are 2 segments")
    runtime.refuse(op, [x, i32([0, 0, 0]), i32(2)], match="must start with")
    runtime.refuse(op, [x, i32([0, 0]), i32(-1)], match="must not be negative")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("full", [False, True])
def test_qr(runtime, rng, dtype, full):
    shapes = [1, 1], [5, 1], [1, 5], [4, 4], [2, 3, 7, 4], [2, 4, 7], [0, 3, 3], [150, 70], [40, 99]
    inputs = [values(rng, shape, dtype) for shape in shapes]
    for x in *inputs, np.eye(3, dtype=dtype), np.zeros((3, 2), dtype):
        runtime.agree("Qr", [x], {"full_matrices": full}, atol=2000 * np.finfo(dtype).eps)
    runtime.refuse("Qr", [np.ones(3, dtype)], match="rank 2 or more")


@each({"Sum Max": [f32, i64]})
def test_reductions_longer_than_their_lanes(runtime, rng, op, dtype):
    x = np.asarray(rng.integers(-999, 999, (3, 67, 1031)), dtype)
    for axes in [0], [1], [2], [0, 2], [0, 1], [1, 2], [0, 1, 2]:
        runtime.agree(op, [x, i32(axes)], **EXACTLY)


@pytest.mark.parametrize("op", ["Sum", "Mean", "Prod"])
def test_millions_of_floats_lose_nothing(runtime, rng, op):
    x = (1 + rng.normal(0, 1e-4, (1 << 20, 4))).astype(f32)
    for axes in (0,), (0, 1):
        expected = getattr(np, op.lower())(x, axes, f64)
        np.testing.assert_allclose(runtime.ours.run(op, [x, i32(axes)])[0], expected, 1e-7)


@each({"ReluGrad TanhGrad SigmoidGrad SqrtGrad RsqrtGrad": FLOATS})
def test_elementwise_gradients(runtime, rng, op, dtype):
    for shape in [], [0], [3, 37]:
        x, y = (np.asarray(rng.uniform(-0.9, 0.9, shape), dtype) for _ in range(2))
        runtime.agree(op, [x, y], rtol=16 * np.finfo(dtype).eps)
    runtime.refuse(op, [x, y[0]], match="one shape")
    special = np.array([0, -0.0, 2, -2, INF, -INF, NAN], dtype)
    runtime.agree(op, list(np.meshgrid(special, special)), **ulps(dtype, 16))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_sums_into_places(runtime, rng, dtype):
    for shape in [5, 3], [2, 3, 4], [2, 0, 2, 3]:
        for layout in "NHWC", "NCHW":
            runtime.agree("BiasAddGrad", [whole(rng, shape, dtype)], {"data_format": layout})
    runtime.refuse("BiasAddGrad", [whole(rng, [3], dtype)], match="rank 2")
    table = whole(rng, [3, 2, 4], dtype)
    for indices, shape in (i32([[2], [0], [2]]), [3, 2, 4]), (i64([[[1, 1, 3]] * 2]), [1, 2]):
        updates = whole(rng, shape, dtype)
        runtime.agree("ScatterNd", [indices, updates, np.array(table.shape, indices.dtype)])
        for op in "TensorScatterAdd", "TensorScatterSub":
            runtime.agree(op, [table, indices, updates])
    runtime.refuse("ScatterNd", [i32([[3]]), dtype([1]), i32([3])], match="has 3 for axis 0")
    runtime.refuse("TensorScatterAdd", [table, i32([[0], [1]]), table], match="pick shape [2,2,4]")


@pytest.mark.parametrize("dtype", [i32, i64])
def test_the_offsets_of_a_concatenation(runtime, dtype):
    op = "ConcatOffset"
    for axis in range(-3, 3):
        shapes = np.array([[2, 3, 4]] * 4, dtype)
        shapes[:, axis] = 5, 0, 1, 7
        runtime.agree(op, [i32(axis), list(shapes)])
    runtime.refuse(op, [i32(3), list(shapes)], match="axis 3")
    runtime.refuse(op, [i32(0), list(shapes)], match="[2,3,5] and [2,3,0] cannot be joined")
    runtime.refuse(op, [i32(0), [shapes[0], shapes[0, :2]]], match="cannot be joined")
    runtime.refuse(op, [i32(0), [shapes, shapes]], match="vector")


def test_the_axes_that_gradients_need(runtime, rng):
    for _ in range(200):
        shape = random_shape(rng)
        runtime.agree("BroadcastGradientArgs", [i32(narrowed(rng, shape)) for _ in range(2)])
    runtime.refuse("BroadcastGradientArgs", [i64([2, 3]), i64([-2])], match="[2,3]")
    for length in 0, 1, 300:
        runtime.agree("InvertPermutation", [rng.permutation(length)])
    runtime.refuse("InvertPermutation", [i32([1, 1])], match="1 twice")
    runtime.refuse("InvertPermutation", [i32([0, 2])], match="is 2")


def test_bad_axes(runtime):
    x = np.ones((2, 0, 3), f32)
    for op, axis in itertools.product(["Sum", "ArgMax"], [3, -4, 1 << 30]):
        runtime.refuse(op, [x, i32(axis)], match=str(axis))
    runtime.refuse("Mean", [f32(1), i32([0])])
    runtime.refuse("Max", [x, i32([2, -1])], match="twice")
    runtime.refuse("ArgMax", [x, i32(1)], match="empty")
    runtime.refuse("ArgMax", [x, i32([0])], match="dimension")


@pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_])
def test_arg_max(runtime, rng, dtype):
    runtime.agree("ArgMax", [np.stack(np.meshgrid(edges(dtype), edges(dtype))), i32(0)])
    for output_type in [i32, i64, np.int16, np.uint16] * 6:
        shape = random_shape(rng, 1, 5)
        axis = rng.integers(-len(shape), len(shape))
        shape[axis] += 1
        inputs = [whole(rng, shape, dtype), rng.choice([i32, i64])(axis)]
        runtime.agree("ArgMax", inputs, {"output_type": output_type})


# Matrix products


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


# Layers


@pytest.mark.parametrize("dtype", NUMBERS)
def test_bias_add(runtime, rng, dtype):
    for layout, axis in [("NHWC", -1), ("NCHW", 1)] * 8:
        shape = random_shape(rng, 2, 5)
        inputs = [values(rng, shape, dtype), values(rng, shape[axis], dtype)]
        runtime.agree("BiasAdd", inputs, {"data_format": layout})
    for value, bias in ([2], [2]), ([2, 3], [1]), ([2, 3], [1, 3]), ([2, 3], []):
        runtime.refuse("BiasAdd", [np.ones(value, dtype), np.ones(bias, dtype)], match="must have")


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(runtime, rng, dtype):
    pairs = np.stack(np.meshgrid(edges(dtype), edges(dtype)), -1)
    runtime.agree("Softmax", [pairs], **ulps(dtype, 8))
    for shape in [[70, 1001], *(random_shape(rng, 1) for _ in range(12))]:
        runtime.agree("Softmax", [values(rng, shape, dtype) + 1000], **ulps(dtype, 32))
    runtime.refuse("Softmax", [dtype(1)], match="rank")


def test_batch_norm(runtime, rng):
    for layout in ["NHWC", "NCHW", "NDHWC", "NCDHW"] * 6:
        shape = random_shape(rng, len(layout), len(layout))
        shape = [3, 37, 29, 31] if len(layout) == 4 and rng.random() < 0.3 else shape
        channels = shape[layout.index("C")]
        inputs = [values(rng, size, f32) for size in [shape, *[channels] * 4]]
        inputs[4] = abs(inputs[4])
        attrs = {"is_training": False, "data_format": layout, "epsilon": rng.choice([1e-3, 0.5])}
        request = "FusedBatchNormV3", inputs, attrs
        ours, theirs = runtime.ours.run(*request), runtime.theirs.run(*request)
        assert [result.shape for result in ours] == [result.shape for result in theirs]
        for i in range(3):  # TensorFlow leaves the rest uninitialised.
            np.testing.assert_allclose(ours[i], theirs[i], 1e-5, 1e-5)


def test_bad_batch_norm(runtime):
    inputs = [np.ones((1, 1, 1, 2), f32), *[f32([1, 2])] * 4]
    for i, name in enumerate(["x", "scale", "offset", "mean", "variance"]):
        bad = [*inputs[:i], f32([1, 2, 3]), *inputs[i + 1 :]]
        runtime.refuse("FusedBatchNormV3", bad, {"is_training": False}, match=f"{name} must")
    with pytest.raises(Refused, match="is_training") as refusal:
        runtime.ours.run("FusedBatchNormV3", inputs)
    assert refusal.value.code == UNIMPLEMENTED


def spatial(rng, most):
    return [1, *rng.integers(1, most + 1, 2).tolist(), 1]


def random_padding(rng, limits, kinds=("SAME", "VALID", "EXPLICIT")):
    attrs = {"padding": str(rng.choice(kinds))}
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *rng.integers(np.repeat(limits, 2)).tolist(), 0, 0]
    return attrs


def random_image(rng, channels, dtype):
    batch = rng.choice([0, 1, 2], p=[0.05, 0.5, 0.45])
    return whole(rng, [batch, *rng.integers(1, 12, 2), channels], dtype)


def assert_mostly_accepted(results):
    assert sum(result is not None and result[0].size > 0 for result in results) > len(results) / 2


@pytest.mark.parametrize("dtype", [f32, f64, i32])
def test_conv_2d(runtime, rng, dtype):
    results = []
    for _ in range(80):
        groups, inputs, outputs = rng.choice([1, 1, 1, 2, 3]), *rng.choice([1, 2, 3, 9], 2)
        image = random_image(rng, groups * inputs, dtype)
        weights = whole(rng, [*rng.integers(1, 4, 2), inputs, groups * outputs], dtype)
        attrs = {"strides": spatial(rng, 3), "dilations": spatial(rng, 2)}
        attrs |= random_padding(rng, [4, 4])
        results.append(runtime.check("Conv2D", [image, weights], attrs, **EXACTLY))
    assert_mostly_accepted(results)
    attrs = {"strides": [1] * 4, "padding": "SAME"}
    for shapes in [
        ([2, 23, 19, 3], [3, 3, 3, 5]),  # Many tiles down,
        ([1, 4, 4, 2], [2, 2, 2, 1031]),  # across,
        ([1, 4, 5, 499], [3, 3, 499, 2]),  # and deep.
        ([2, 9, 9, 12], [1, 1, 4, 9]),
        ([1, 2, 2, 0], [1, 1, 1, 2]),
        ([1, 2, 2, 1], [1, 1, 1, 0]),
    ]:
        runtime.agree("Conv2D", [whole(rng, shape, dtype) for shape in shapes], attrs, **EXACTLY)


@pytest.mark.parametrize("dtype", FLOATS)
def test_depthwise(runtime, rng, dtype):
    op, results = "DepthwiseConv2dNative", []
    for _ in range(60):
        channels, stride = rng.choice([1, 2, 3, 19]), int(rng.integers(1, 4))
        weights = whole(rng, [*rng.integers(1, 5, 2), channels, rng.choice([1, 1, 2, 9])], dtype)
        attrs = {"strides": [1, stride, stride, 1], **random_padding(rng, [4, 4])}
        inputs = [random_image(rng, channels, dtype), weights]
        results.append(runtime.check(op, inputs, attrs, **EXACTLY))
    assert_mostly_accepted(results)
    attrs = {"strides": [1] * 4, "padding": "SAME"}
    inputs = [whole(rng, [2, 41, 43, 16], dtype), whole(rng, [3, 3, 16, 1], dtype)]
    runtime.agree(op, inputs, attrs, **EXACTLY)
    runtime.agree(op, [np.ones((1, 2, 2, 1), dtype), np.full((2, 2, 1, 1), INF, dtype)], attrs)


def test_depthwise_with_dilations_is_a_convolution_in_groups(runtime, rng):
    """TensorFlow's own kernel has neither these nor unequal strides."""
    for _ in range(20):
        image, weights = whole(rng, [2, 9, 11, 3], f32), whole(rng, [3, 2, 3, 2], f32)
        attrs = {"strides": spatial(rng, 3), "dilations": spatial(rng, 3)}
        attrs |= random_padding(rng, [4, 4])
        expected = runtime.theirs.run("Conv2D", [image, weights.reshape(3, 2, 1, 6)], attrs)
        ours = runtime.ours.run("DepthwiseConv2dNative", [image, weights], attrs)
        np.testing.assert_array_equal(ours[0], expected[0], strict=True)


@each({"MaxPool": NUMBERS, "AvgPool": FLOATS})
def test_pooling(runtime, rng, op, dtype):
    results = []
    kinds = ["SAME", "VALID", "EXPLICIT"][: 3 if op == "MaxPool" else 2]
    for _ in range(50):
        attrs = {"ksize": spatial(rng, 4), "strides": spatial(rng, 3)}
        attrs |= random_padding(rng, attrs["ksize"][1:3], kinds)
        image = random_image(rng, rng.choice([1, 3, 19]), dtype)
        results.append(runtime.check(op, [image], attrs, **ulps(dtype, 1)))
    assert_mostly_accepted(results)
    attrs = {"ksize": [1, 1, 2, 1], "strides": [1] * 4, "padding": "VALID"}
    numbers = edges(dtype)[edges(dtype) == edges(dtype)]  # TensorFlow may or may not skip a NaN.
    pairs = np.stack(np.meshgrid(numbers, numbers), 1)[None]
    runtime.agree(op, [pairs], attrs, **EXACTLY)
    attrs = {"ksize": [1, 999, 999, 1], "strides": [1] * 4, "padding": "SAME"}
    runtime.agree(op, [whole(rng, [2, 9, 9, 16], dtype)], attrs, **ulps(dtype, 1))


def test_max_pool_over_channels(runtime, rng):
    image = values(rng, [2, 3, 5, 12], f32)
    for size, stride in (2, 2), (3, 3), (12, 12), (1, 2), (5, 5), (2, 1):
        attrs = {"ksize": [1, 1, 1, size], "strides": [1, 1, 1, stride], "padding": "VALID"}
        is_refused = runtime.check("MaxPool", [image], attrs) is None
        assert is_refused == ((size, stride) in [(5, 5), (2, 1)])
    attrs = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}
    runtime.agree("MaxPool", [f32([[[[1, -INF, -INF, -INF, -INF, 2]]]])], attrs)


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"])
def test_bad_windows(runtime, op):
    def refuse(cause, image=(1, 4, 4, 2), window=(2, 2, 2, 2), **changes):
        inputs, attrs = [np.ones(image, f32)], {"strides": [1] * 4, "padding": "VALID"}
        if "Pool" in op:
            attrs["ksize"] = [1, *window[:2], 1]
        else:
            inputs.append(np.ones(window, f32))
        runtime.refuse(op, inputs, attrs | changes, match=cause)

    def explicit(*paddings):
        return {"padding": "EXPLICIT", "explicit_paddings": list(paddings)}

    refuse("rank 4", image=(4, 4, 2))
    refuse("height is 9", window=(9, 2, 2, 2))
    refuse("strides", strides=[1] * 5)
    refuse("strides", strides=[1, 0, 0, 1])
    refuse("strides", strides=[1, -1, -1, 1])
    refuse("NHWC", data_format="NCHW")
    refuse("padding", padding="FULL")
    if op != "AvgPool":
        refuse("8 numbers", **explicit(1, 1))
        refuse("-1", **explicit(0, 0, -1, 0, 0, 0, 0, 0))
        refuse("cannot be padded", **explicit(1, 0, 0, 0, 0, 0, 0, 0))
    if "Pool" in op:
        refuse("ksize", ksize=[1, 0, 1, 1])
        refuse("batch", ksize=[2, 1, 1, 1])
        refuse("channels", ksize=[1, 2, 2, 2])
    else:
        refuse("rank 4", window=(2, 2, 2))
        refuse("channels", window=(2, 2, 3, 2))
    if op == "MaxPool":
        refuse("less than the window", **explicit(0, 0, 2, 0, 0, 0, 0, 0))
    if op == "Conv2D":
        refuse("batch", strides=[2, 1, 1, 1])
        refuse("dilations", dilations=[1, 0, 1, 1])
        refuse("groups", window=(2, 2, 1, 3))
        refuse("empty", window=(0, 2, 2, 2))
