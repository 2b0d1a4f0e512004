"""The kernels that work element by element, against TensorFlow's."""

import contextlib

import numpy as np
import pytest
from operands import (
    EXACTLY,
    FLOATS,
    INF,
    NAN,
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
    values,
    whole,
)
from runtime import Library, Refused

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
        "Floor Ceil Round IsFinite IsInf IsNan": FLOATS,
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


@each({"Erf Erfc": FLOATS})
def test_the_error_functions(runtime, rng, op, dtype):
    # TensorFlow's Erf of a huge float64 is NaN.
    for x in np.clip(edges(dtype), -1e9, 1e9), values(rng, [1001], dtype):
        runtime.agree(op, [x], **ulps(dtype, 64))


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


@each({"ReluGrad TanhGrad SigmoidGrad SqrtGrad RsqrtGrad": FLOATS})
def test_elementwise_gradients(runtime, rng, op, dtype):
    for shape in [], [0], [3, 37]:
        x, y = (np.asarray(rng.uniform(-0.9, 0.9, shape), dtype) for _ in range(2))
        runtime.agree(op, [x, y], rtol=16 * np.finfo(dtype).eps)
    runtime.refuse(op, [x, y[0]], match="one shape")
    special = np.array([0, -0.0, 2, -2, INF, -INF, NAN], dtype)
    runtime.agree(op, list(np.meshgrid(special, special)), **ulps(dtype, 16))
