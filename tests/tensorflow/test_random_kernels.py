"""A seed gives TensorFlow's values. The ops that have state are in test_stateful_kernels.py."""

import ml_dtypes
import numpy as np
import pytest
from runtime import UNIMPLEMENTED, Refused

i32, i64, u32, u64 = np.int32, np.int64, np.uint32, np.uint64
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
SHAPES = [i32([]), i32([0, 3]), i64([1]), i32([3, 5]), i64([2, 35001])]
SEEDS = [i32([0, 0]), i32([1, 2]), i32([-1, -(2**31)]), i64([2**63 - 1, -(2**40)])]
# The second counter carries into its high half, and the third wraps.
KEYED = [
    [u64([7]), u64([1, 2]), i32(1)],
    [u64([2**64 - 1]), u64([2**64 - 3, 5]), i32(3)],
    [u64([2**32]), u64([2**64 - 1] * 2), i32(1)],
]


def tolerance(op, dtype):
    """Normal values come from sines and logarithms, whose last bit depends on the library."""
    return {} if "Uniform" in op else {"rtol": 2 * float(ml_dtypes.finfo(dtype).eps)}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", ["RandomUniform", "RandomNormal", "TruncatedNormal"])
def test_floats(runtime, kind, dtype):
    for shape in SHAPES:
        for seed in SEEDS:
            inputs = [shape, seed]
            runtime.agree(f"Stateless{kind}", inputs, {"dtype": dtype}, **tolerance(kind, dtype))
        for keyed in KEYED:
            inputs = [shape, *keyed]
            runtime.agree(f"Stateless{kind}V2", inputs, {"dtype": dtype}, **tolerance(kind, dtype))


@pytest.mark.parametrize("dtype", [i32, i64, u32, u64])
def test_integers(runtime, dtype):
    for shape in SHAPES:
        runtime.agree("StatelessRandomUniformFullInt", [shape, SEEDS[1]], {"dtype": dtype})
        runtime.agree("StatelessRandomUniformFullIntV2", [shape, *KEYED[1]], {"dtype": dtype})


@pytest.mark.parametrize("dtype", [i32, i64])
def test_bounded_integers(runtime, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for shape in SHAPES:
        for bounds in dtype([[0, 1], [-3, 10], [least, most], [most - 5, most]]):
            runtime.agree("StatelessRandomUniformIntV2", [shape, *KEYED[1], *bounds])
            runtime.agree("StatelessRandomUniformInt", [shape, SEEDS[3], *bounds])
    for bounds in dtype([[4, 4], [most, least]]):
        inputs = [i32([2]), *KEYED[0], *bounds]
        runtime.refuse("StatelessRandomUniformIntV2", inputs, match="must be less than maxval")


def test_keys_and_counters(runtime):
    for seed in SEEDS:
        runtime.agree("StatelessRandomGetKeyCounter", [seed])
        runtime.agree("StatelessRandomGetKeyCounterAlg", [seed])
    runtime.agree("StatelessRandomGetAlg", [])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("StatelessRandomGetKeyCounter", [i32([1])], "seed must be"),
        ("StatelessRandomNormal", [i32([2]), i32([[1, 2]])], "seed must be"),
        ("StatelessRandomNormal", [i32([-1]), SEEDS[0]], "-1"),
        ("StatelessRandomNormal", [i32([[2]]), SEEDS[0]], "shape must be a vector"),
        ("StatelessRandomNormal", [i64([2**40, 2**40]), SEEDS[0]], ""),
        ("StatelessRandomUniformV2", [i32([2]), u64([]), u64([1, 2]), i32(1)], "key and counter"),
        ("StatelessRandomUniformV2", [i32([2]), u64([1]), u64([1]), i32(1)], "key and counter"),
        ("StatelessRandomUniformV2", [i32([2]), u64([1]), u64([1, 2]), i32(9)], "alg must be"),
        ("StatelessRandomUniformInt", [i32([2]), SEEDS[0], i32([0]), i32(5)], "must be a scalar"),
    ],
)
def test_bad_input(runtime, op, inputs, message):
    runtime.refuse(op, inputs, match=message)


def test_threefry_is_unimplemented(runtime):
    with pytest.raises(Refused) as refusal:
        runtime.ours.run("StatelessRandomUniformV2", [i32([2]), u64([1]), u64([1, 2]), i32(2)])
    assert refusal.value.code == UNIMPLEMENTED
