"""Gather and DynamicStitch, which take and place whole rows, against TensorFlow's."""

import random

import numpy as np
import pytest
from operands import COMMON, f32, i32, i64, noise
from runtime import assert_same


@pytest.mark.parametrize("dtype", COMMON)
def test_the_first_gather(runtime, dtype):
    table = noise(random.Random(1), dtype, [5, 2, 3])
    for indices in i32(4), i32([]), i64([[4, 0], [0, 2]]):
        runtime.agree("Gather", [table, indices])
    runtime.refuse("Gather", [table, i32([0, 5])], match="is 5")
    runtime.refuse("Gather", [table[0, 0, 0, ...], i32(0)], match="axis 0")


@pytest.mark.parametrize("dtype", COMMON)
def test_stitching(runtime, dtype):
    rng = random.Random(1)
    for row in [], [3], [2, 0], [2, 4]:
        for indices in [i32([[3, 0], [1, 3]]), i32(2), i32([]), i32([4, 0])], [i32([])]:
            data = [noise(rng, dtype, [*each.shape, *row]) for each in indices]
            runtime.agree("DynamicStitch", [indices, data])


def test_a_row_that_is_not_stitched_is_zero(runtime):
    """TensorFlow leaves it uninitialised."""
    assert_same(runtime.ours.run("DynamicStitch", [[i32([2])], [f32([7])]])[0], f32([0, 0, 7]))


def test_bad_stitches(runtime):
    op, one = "DynamicStitch", i32([0])
    runtime.refuse(op, [[i32([0, -1])], [f32([1, 2])]], match="negative: -1")
    runtime.refuse(op, [[one], [f32([1, 2])]], match="must start with")
    runtime.refuse(op, [[one], [f32(1)]], match="must start with")
    runtime.refuse(op, [[one, one], [f32([1]), np.ones([1, 2], f32)]], match="a row of data 1")
