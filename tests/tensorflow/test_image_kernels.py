"""The kernels that resize images or move their blocks, against TensorFlow's."""

import random

import numpy as np
import pytest
from operands import COMMON, HALVES, INF, NUMBERS, f32, i32, i64, noise

PIXELS = [*NUMBERS, *HALVES, np.uint8, np.int16]
MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@pytest.mark.parametrize("dtype", PIXELS)
@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_resizing(runtime, rng, op, dtype):
    tolerance = {"rtol": 1e-6, "atol": 1e-5} if op == "ResizeBilinear" else {}
    for attrs in MODES * 6:
        shape = [rng.choice([0, 1, 2, 2]), *rng.integers(1, 12, 2), rng.choice([1, 3, 19])]
        images = rng.uniform(0, 100, shape).astype(dtype)
        runtime.agree(op, [images, i32(rng.integers(1, 24, 2))], attrs, **tolerance)
    images = rng.uniform(0, 100, [2, 91, 67, 3]).astype(dtype)
    runtime.agree(op, [images, i32([150, 131])], **tolerance)
    runtime.agree(op, [images, i32([91, 67])])


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
def test_bad_resizing(runtime, op):
    image = np.full([1, 2, 2, 1], INF, f32)
    runtime.agree(op, [image, i32([2, 2])])
    for shape in [2, 2, 1], [1, 0, 2, 1], [1, 2, 2, 0]:
        runtime.refuse(op, [np.ones(shape, f32), i32([2, 2])], match="images must")
    for size in [2], [2, 0], [-1, 2], [[2, 2]]:
        runtime.refuse(op, [image, i32(size)], match="size must")
    runtime.refuse(op, [image, i32([3, 3])], MODES[1] | MODES[2], match="cannot go with")


@pytest.mark.parametrize("dtype", COMMON)
def test_blocks_and_depth(runtime, dtype):
    rng = random.Random(1)
    for side in [2, 3] * 6:
        batch, down, across, depth = rng.choices([0, 1, 2, 5], [1, 9, 9, 9], k=4)
        attrs = {"block_size": side}
        spread = noise(rng, dtype, [batch, down * side, across * side, depth])
        (deep,) = runtime.agree("SpaceToDepth", [spread], attrs)
        runtime.agree("DepthToSpace", [deep], attrs)


@pytest.mark.parametrize("op", ["SpaceToDepth", "DepthToSpace"])
def test_bad_blocks_and_depth(runtime, op):
    image = np.ones([1, 4, 6, 8], f32)
    runtime.refuse(op, [image], {"block_size": 4}, match="do not divide")
    runtime.refuse(op, [image], {"block_size": 1}, match="block_size")
    runtime.refuse(op, [image], {"block_size": 2**32}, match="block_size")
    runtime.refuse(op, [image[0]], {"block_size": 2}, match="rank 4")
    runtime.refuse(op, [image], {"block_size": 2, "data_format": "NCHW"}, match="NHWC")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, f32, i64])
def test_blocks_and_the_batch(runtime, dtype):
    rng = random.Random(1)
    for _ in range(40):
        block = rng.choices([1, 2, 3], k=rng.randint(0, 3))
        sides = rng.choices([0, 1, 2, 5, 6], [1, 9, 9, 9, 9], k=len(block))
        before = rng.choices([0, 0, 1, 4], k=len(block))
        after = [-(n + pad) % side for n, pad, side in zip(sides, before, block, strict=True)]
        index = rng.choice([i32, i64])
        margins = [index(block), np.array([before, after], index).T]
        plain = noise(rng, dtype, [rng.choice([1, 2]), *sides, *[3] * rng.randint(0, 2)])
        (batched,) = runtime.agree("SpaceToBatchND", [plain, *margins])
        runtime.agree("BatchToSpaceND", [batched, *margins])


@pytest.mark.parametrize("op", ["SpaceToBatchND", "BatchToSpaceND"])
def test_bad_blocks_and_the_batch(runtime, op):
    x = np.ones([2, 4, 1], f32)
    for block, margins, cause in [
        ([3], [[0, 0]], "do not divide"),
        ([0], [[0, 0]], "must be positive"),
        ([-2], [[0, 0]], "must be positive"),
        ([2], [[-2, 0]], "negative"),
        ([2], [0, 0], "shape [1,2]"),
        ([[2]], [[0, 0]], "vector"),
        ([1, 1, 1], [[0, 0]] * 3, "3 more axes"),
    ]:
        runtime.refuse(op, [x, i32(block), i32(margins)], match=cause)
    if op == "BatchToSpaceND":
        runtime.refuse(op, [x, i32([2]), i32([[5, 4]])], match="crops take 9")
