"""The reductions, and the kernels that undo a broadcast or a gather, against TensorFlow's."""

import itertools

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
    i64,
    narrowed,
    random_shape,
    ulps,
    whole,
)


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
    for op, axis in itertools.product(["Sum", "ArgMax", "ArgMin", "Cumsum"], [3, -4, 1 << 30]):
        runtime.refuse(op, [x, i32(axis)], match=str(axis))
    runtime.refuse("Mean", [f32(1), i32([0])])
    runtime.refuse("Max", [x, i32([2, -1])], match="twice")
    runtime.refuse("Cumsum", [x, i32([0])], match="axis must be a scalar")
    runtime.refuse("ArgMax", [x, i32(1)], match="empty")
    runtime.refuse("ArgMax", [x, i32([0])], match="dimension")


@each({"ArgMax ArgMin": [*NUMBERS, np.bool_]})
def test_the_place_of_an_extreme(runtime, rng, op, dtype):
    runtime.agree(op, [np.stack(np.meshgrid(edges(dtype), edges(dtype))), i32(0)])
    for output_type in [i32, i64, *([np.int16, np.uint16] if op == "ArgMax" else [])] * 6:
        shape = random_shape(rng, 1, 5)
        axis = rng.integers(-len(shape), len(shape))
        shape[axis] += 1
        inputs = [whole(rng, shape, dtype), rng.choice([i32, i64])(axis)]
        runtime.agree(op, inputs, {"output_type": output_type})


@each({"Cumsum Cumprod": NUMBERS})
def test_scan(runtime, rng, op, dtype):
    for shape in [*(random_shape(rng, 1) for _ in range(30)), *[(3, 67, 1031)] * 4]:
        axis = rng.choice([i32, i64])(rng.integers(-len(shape), len(shape)))
        x = whole(rng, shape, dtype)
        if op == "Cumprod" and dtype in FLOATS:
            x = np.asarray(rng.choice([-1, 1, 2, 0.5], shape, p=[0.4, 0.4, 0.1, 0.1]), dtype)
        attrs = {"exclusive": rng.random() < 0.5, "reverse": rng.random() < 0.5}
        runtime.agree(op, [x, axis], attrs, **EXACTLY)
    runtime.agree(op, [np.stack(np.meshgrid(edges(dtype), edges(dtype))), i32(0)], **EXACTLY)


@pytest.mark.parametrize("dtype", FLOATS)
def test_l2_loss(runtime, rng, dtype):
    for shape in [[150001], *(random_shape(rng) for _ in range(10))]:
        runtime.agree("L2Loss", [whole(rng, shape, dtype)])
