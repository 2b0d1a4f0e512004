"""The kernels of neural-network layers, against TensorFlow's."""

import numpy as np
import pytest
from operands import (
    EXACTLY,
    FLOATS,
    INF,
    NUMBERS,
    each,
    edges,
    f32,
    f64,
    i32,
    i64,
    random_shape,
    ulps,
    values,
    whole,
)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_bias_add(runtime, rng, dtype):
    for layout, axis in [("NHWC", -1), ("NCHW", 1)] * 8:
        shape = random_shape(rng, 2, 5)
        inputs = [values(rng, shape, dtype), values(rng, shape[axis], dtype)]
        runtime.agree("BiasAdd", inputs, {"data_format": layout})
    for value, bias in ([2], [2]), ([2, 3], [1]), ([2, 3], [1, 3]), ([2, 3], []):
        runtime.refuse("BiasAdd", [np.ones(value, dtype), np.ones(bias, dtype)], match="must have")


@each({"Softmax LogSoftmax": FLOATS})
def test_softmax(runtime, rng, op, dtype):
    tolerance = ulps(dtype, 32) | ({"atol": 8 * np.finfo(dtype).eps} if "Log" in op else {})
    pairs = np.stack(np.meshgrid(edges(dtype), edges(dtype)), -1)
    runtime.agree(op, [pairs], **tolerance)
    for shape in [[70, 1001], *(random_shape(rng, 1) for _ in range(12))]:
        runtime.agree(op, [values(rng, shape, dtype) + 1000], **tolerance)
    runtime.refuse(op, [dtype(1)], match="rank")


@pytest.mark.parametrize("dtype", FLOATS)
def test_cross_entropy(runtime, rng, dtype):
    op = "SoftmaxCrossEntropyWithLogits"
    tolerance = dict.fromkeys(["rtol", "atol"], 64 * np.finfo(dtype).eps)
    for shapes in [[70, 1001]] * 2, [[0, 3]] * 2, ([4, 5], [5]), ([1, 5], [4, 1]), ([3, 1], [3, 1]):
        logits, labels = values(rng, shapes[0], dtype) + 1000, rng.random(shapes[1]).astype(dtype)
        runtime.agree(op, [logits, labels], **tolerance)
    runtime.agree(op, [dtype([[0, -INF], [INF, 0], [0, 1e30]]), dtype([1, 0])], **tolerance)
    runtime.refuse(op, [np.ones([2, 3], dtype), np.ones([2, 2], dtype)], match="broadcast")
    for shape in [3], [1, 2, 3]:
        runtime.refuse(op, [np.ones(shape, dtype)] * 2, match="rank 2")


@pytest.mark.parametrize("dtype", FLOATS)
def test_sparse_cross_entropy(runtime, rng, dtype):
    op = "SparseSoftmaxCrossEntropyWithLogits"
    tolerance = dict.fromkeys(["rtol", "atol"], 64 * np.finfo(dtype).eps)
    for rows, classes, index in (70, 1001, i32), (0, 3, i64), (4, 1, i32), (5, 7, i64):
        logits = values(rng, [rows, classes], dtype) + 1000
        runtime.agree(op, [logits, rng.integers(classes, size=rows, dtype=index)], **tolerance)
    runtime.agree(op, [dtype([[0, -INF]] * 2), i32([0, 1])], **tolerance)
    for shape, labels, cause in [
        ([2, 3], [0, 3], "is 3, which is not in [0, 3)"),
        ([2, 3], [-1, 0], "is -1"),
        ([2, 3], [0], "labels must have shape [2]"),
        ([2, 3], [[0, 0]], "labels must have shape [2]"),
        ([2, 0], [0, 0], "a class"),
        ([2], [0, 0], "rank 2"),
    ]:
        runtime.refuse(op, [np.ones(shape, dtype), i64(labels)], match=cause)


def random_batches(rng):
    """Gives attributes, images, and four positive vectors with a number for each channel."""
    for layout in ["NHWC", "NCHW", "NDHWC", "NCDHW"] * 8:
        shape = random_shape(rng, len(layout), len(layout))
        shape = [3, 37, 29, 31] if len(layout) == 4 and rng.random() < 0.2 else shape
        attrs = {"data_format": layout, "epsilon": rng.choice([1e-2, 0.5])}
        vectors = rng.uniform(0.5, 2, [4, shape[layout.index("C")]]).astype(f32)
        yield attrs, values(rng, shape, f32), list(vectors)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("op", ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
def test_batch_norm(runtime, rng, op, is_training):
    for attrs, x, vectors in random_batches(rng):
        if x.ndim == 5 and op != "FusedBatchNormV3":
            continue
        attrs |= {"is_training": is_training, "exponential_avg_factor": rng.choice([1, 0.25])}
        if is_training and attrs["exponential_avg_factor"] == 1:
            vectors[2:] = f32([]), f32([])
        request = op, [x, *vectors], attrs
        ours, theirs = runtime.ours.run(*request), runtime.theirs.run(*request)
        assert [result.shape for result in ours] == [result.shape for result in theirs]
        for i in range(5 if is_training and x.size else 3):  # TensorFlow leaves the rest unset.
            np.testing.assert_allclose(ours[i], theirs[i], 1e-4, 1e-4)


def test_a_large_mean_costs_the_variance_nothing(runtime, rng):
    x = (rng.normal(0, 1, [1, 1, 4096, 1]) + 1e6).astype(f32)
    results = runtime.ours.run("FusedBatchNormV3", [x, *[f32([1])] * 4])
    np.testing.assert_allclose(results[4], x.astype(f64).var(), 1e-6)


@pytest.mark.parametrize("is_training", [False, True])
def test_batch_norm_gradient(runtime, rng, is_training):
    for attrs, x, vectors in random_batches(rng):
        inputs = [values(rng, x.shape, f32), x, *vectors[:3], f32(0)]
        attrs["is_training"] = is_training
        is_channels_first = attrs["data_format"].startswith("NC")
        if (is_channels_first and not is_training) or (x.ndim == 5 and not x.size):
            continue  # TensorFlow refuses the first, and gives the second a wrong shape.
        runtime.agree("FusedBatchNormGradV3", inputs, attrs, rtol=1e-4, atol=1e-5 * x.size**0.5)


def test_bad_batch_norm(runtime):
    x, vector = np.ones((1, 1, 1, 2), f32), f32([1, 2])
    for op, inputs, names in [
        ("FusedBatchNormV3", [x, *[vector] * 4], "x scale offset mean variance"),
        (
            "FusedBatchNormGradV3",
            [x, x, *[vector] * 4],
            "y_backprop x scale reserve_space_1 reserve_space_2",
        ),
    ]:
        for i, name in enumerate(names.split()):
            bad = [*inputs[:i], f32([1, 2, 3]), *inputs[i + 1 :]]
            runtime.refuse(op, bad, {"is_training": False}, match=f"{name} must")
    inputs = [x, vector, vector, f32([]), f32([])]
    runtime.refuse("FusedBatchNormV3", inputs, {"exponential_avg_factor": 0.5}, match="mean must")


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
