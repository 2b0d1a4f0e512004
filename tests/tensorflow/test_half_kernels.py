"""float16 and bfloat16 in the kernels that compute, against TensorFlow's."""

import contextlib

import ml_dtypes
import numpy as np
import pytest
from operands import EXACTLY, HALVES, f32, i32, i64, whole
from runtime import RESOURCE_EXHAUSTED, Library, Refused, assert_same

pytestmark = pytest.mark.parametrize("dtype", HALVES)


def normal_numbers(dtype):
    """Every value of the dtype but the subnormal ones, which TensorFlow may take for zero."""
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        size = np.abs(every.astype(f32))
        return every[~((size > 0) & (size < ml_dtypes.finfo(dtype).tiny))]


def within(dtype, count, scale=0):
    info = ml_dtypes.finfo(dtype)
    return {"rtol": count * float(info.eps), "atol": scale * float(info.eps) + float(info.tiny)}


def test_one_rounding_gives_tensorflows_bits(runtime, rng, dtype):
    x = normal_numbers(dtype)
    y = rng.permutation(x)
    for op in "Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum":
        runtime.agree(op, [x, y], **within(dtype, 0))
    for op in "Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual":
        runtime.agree(op, [x[::97, None], x[::89]])
    for op in "Neg", "Abs", "Square", "Floor", "Ceil", "Round", "IsFinite", "IsInf", "IsNan":
        runtime.agree(op, [x], **within(dtype, 0))
    runtime.refuse("Sub", [x[:3], y[:2]], match="[3] and [2]")


def test_elementwise(runtime, rng, dtype):
    x, y = (rng.uniform(0.25, 3, [7, 33]).astype(dtype) for _ in "xy")
    unary = (
        "Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tanh Sigmoid Erf Erfc Sign Relu Relu6"
    )
    for op in unary.split():
        runtime.agree(op, [x], **within(dtype, 2))
    binary = (
        "DivNoNan FloorMod Pow SquaredDifference ReluGrad TanhGrad SigmoidGrad SqrtGrad RsqrtGrad"
    )
    for op in binary.split():
        runtime.agree(op, [x, y], **within(dtype, 2, 2))
    runtime.agree("AddN", [[x, y, x]], **within(dtype, 1))
    runtime.agree("AddN", [[x]])
    runtime.agree("Mul", [x[:0], y[0]])


def test_floor_div_does_not_round_the_quotient_first(runtime, dtype):
    """In both dtypes 0.3 is a little more, so the quotient is just under 10."""
    x, y = np.array([[3, -3, 7], [0.3, 0.3, 2]], dtype)
    assert_same(runtime.ours.run("FloorDiv", [x, y])[0], np.array([9, -10, 3], dtype))


def test_an_infinity_is_below_the_least_finite_value(runtime, dtype):
    x = np.array([-np.inf, ml_dtypes.finfo(dtype).min], dtype)
    for op, values in ("ArgMax", x), ("ArgMin", -x):
        assert runtime.ours.run(op, [values, i32(0)])[0] == 1


def test_sums_of_small_integers_are_exact(runtime, rng, dtype):
    def some(*shape):
        return whole(rng, shape, f32).astype(dtype)

    window = {"strides": [1] * 4, "padding": "SAME"}
    for op, inputs, attrs in [
        *((op, [some(3, 4, 2), i32([0, 2])], {}) for op in ("Sum", "Max", "Min")),
        *((op, [some(3, 2), i32(1)], {}) for op in ("Mean", "Prod", "Cumsum", "ArgMax", "ArgMin")),
        ("Sum", [some(3, 1), i32(1)], {}),
        ("L2Loss", [some(5)], {}),
        ("MatMul", [some(9, 7), some(11, 7)], {"transpose_b": True}),
        ("BatchMatMulV2", [some(2, 3, 4), some(4, 5)], {}),
        ("Einsum", [[some(2, 3, 4), some(4, 5, 2)]], {"equation": "abc,cda->adb"}),
        ("BiasAdd", [some(2, 3), some(3)], {}),
        ("BiasAddGrad", [some(5, 3)], {}),
        ("UnsortedSegmentSum", [some(4, 3), i64([2, 0, 2, 1]), i32(3)], {}),
        ("ScatterNd", [i32([[1], [1]]), some(2, 3), i32([2, 3])], {}),
        ("TensorScatterSub", [some(2, 3), i32([[1], [1]]), some(2, 3)], {}),
        ("Conv2D", [some(1, 4, 4, 2), some(2, 2, 2, 3)], window),
        ("DepthwiseConv2dNative", [some(1, 4, 4, 2), some(2, 2, 2, 3)], window),
        *(
            (op, [some(1, 4, 4, 2)], window | {"ksize": [1, 2, 2, 1]})
            for op in ("MaxPool", "AvgPool")
        ),
    ]:
        runtime.agree(op, inputs, attrs, **EXACTLY)


def test_rows_of_logits(runtime, rng, dtype):
    logits, labels = (rng.uniform(0, 1, [5, 7]).astype(dtype) for _ in "xy")
    for op, inputs in {
        "Softmax": [logits],
        "LogSoftmax": [logits],
        "SoftmaxCrossEntropyWithLogits": [logits, labels],
        "SparseSoftmaxCrossEntropyWithLogits": [logits, rng.integers(7, size=5)],
    }.items():
        runtime.agree(op, inputs, **within(dtype, 4, 1))


def test_batch_norm_keeps_its_statistics_in_float32(runtime, rng, dtype):
    x, dy = (rng.normal(0, 1, [2, 3, 4, 5]).astype(dtype) for _ in "xy")
    vectors = list(rng.uniform(1, 2, [4, 5]).astype(f32))
    results = runtime.agree("FusedBatchNormV2", [x, *vectors], **within(dtype, 1, 1))
    assert [result.dtype for result in results] == [dtype, *[f32] * 4]
    inputs = [dy, x, vectors[0], *results[3:], f32(0)]
    runtime.agree("FusedBatchNormGradV3", inputs, **within(dtype, 1, 1))


def test_a_long_sum_is_rounded_once(runtime, dtype):
    """A sum that was kept in the dtype would stop growing at 256 or at 2048."""
    ones = np.ones(8192, dtype)
    assert_same(runtime.ours.run("Sum", [ones, i32(0)])[0], np.asarray(8192, dtype))
    assert runtime.ours.run("MatMul", [ones[None], ones[:, None]])[0].item() == 8192


def test_the_float32_copies_are_under_the_budget(dtype):
    x = np.ones(1 << 22, dtype)
    with (
        contextlib.closing(Library(budget=x.nbytes * 3 // 2)) as library,
        pytest.raises(Refused, match="a float32 copy") as refusal,
    ):
        library.run("Neg", [x])
    assert refusal.value.code == RESOURCE_EXHAUSTED
