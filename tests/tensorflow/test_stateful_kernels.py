"""Variables, optimizers and random streams: one TensorFlow client runs each op on its own CPU and
on tensord."""

import itertools
import random
from contextlib import closing
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import Daemon
from operands import COMMON, HALVES, noise
from runtime import INVALID_ARGUMENT, NOT_FOUND, Refused, TensorFlow, as_arrays, assert_same

f32, f64, i32, i64 = np.float32, np.float64, np.int32, np.int64
FAILED_PRECONDITION, INTERNAL = 9, 13
OURS, THEIRS = "/job:worker/device:CPU:0", "/job:localhost/device:CPU:0"

# Without a stream, an op that has no outputs raises its error at once.
CONNECT = """
import os
os.environ["TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"] = "false"
result = tf.config.experimental_connect_to_host(address)
"""


class Client:
    def __init__(self, tensorflow):
        self.tensorflow = tensorflow

    def run(self, device, op, variables, inputs, attrs):
        """Gives the code, the outputs or the message, and the variables afterwards."""
        variables = [each if type(each) is int else np.asarray(each) for each in variables]
        request = device, op, variables, as_arrays(inputs), attrs or {}
        (code, outputs), after = self.tensorflow.ask("run_on_variables", *request)
        return code, outputs, after

    def agree(self, op, variables, inputs, attrs=None, **tolerance):
        ours, theirs = (self.run(side, op, variables, inputs, attrs) for side in (OURS, THEIRS))
        assert (ours[0], theirs[0]) == (0, 0), (ours[1], theirs[1])
        for pair in zip(ours[1] + ours[2], theirs[1] + theirs[2], strict=True):
            assert_same(*pair, **tolerance)

    def refuse(self, op, variables, inputs, match, attrs=None, code=INVALID_ARGUMENT):
        """tensord must refuse, and change nothing. TensorFlow aborts on some of these."""
        actual, message, after = self.run(OURS, op, variables, inputs, attrs)
        assert actual == code and match in message, message
        for pair in zip(after, variables, strict=True):
            assert_same(*map(np.asarray, pair))

    def evaluate(self, device, *lines):
        source = "\n  ".join(["ops = tf.raw_ops\nwith tf.device(device):", *lines])
        return self.tensorflow.evaluate(source, device=device)

    def both(self, *lines):
        """Runs Python on each device, and gives the code of its error or else its `result`."""

        def outcome(device):
            try:
                return self.evaluate(device, "result = None", *lines)
            except Refused as refusal:
                return refusal.code

        return outcome(OURS), outcome(THEIRS)


@pytest.fixture(scope="module")
def client(python, tmp_path_factory):
    daemon = Daemon("--no-gpu")
    try:
        with closing(TensorFlow(python, tmp_path_factory.mktemp("client") / "log")) as tensorflow:
            tensorflow.evaluate(CONNECT, address=daemon.address)
            yield Client(tensorflow)
    finally:
        daemon.stop()


def numbers(rng, shape, dtype):
    """None is zero."""
    return np.asarray(rng.uniform(1, 9, shape) * rng.choice([-1, 1], shape), dtype)


# Variables


@pytest.mark.parametrize("dtype", COMMON)
def test_moving_data(client, dtype):
    rng = random.Random(1)
    table, attrs = noise(rng, dtype, [5, 2, 3]), {"dtype": np.dtype(dtype)}
    client.agree("ReadVariableOp", [table], [], attrs)
    client.agree("VariableShape", [table], [], {"out_type": i64})
    client.agree("DisableCopyOnRead", [table], [])
    client.agree("AssignVariableOp", [table], [noise(rng, dtype, [5, 2, 3])])
    for indices in i32(4), i32([]), i64([[4, 0], [0, 2]]):
        client.agree("ResourceGather", [table], [indices], attrs)
    client.agree("ResourceGather", [table], [i32([[1, 0, 1]] * 5)], attrs | {"batch_dims": 1})
    for indices, shape in (i32(4), [2, 3]), (i64([[4], [1], [4]]), [3, 1, 2, 3]), (i32([0, 2]), []):
        client.agree("ResourceScatterUpdate", [table], [indices, noise(rng, dtype, shape)])


@pytest.mark.parametrize("dtype", [f32, f64, i32, i64, *HALVES])
def test_arithmetic(client, rng, dtype):
    for op, shape in itertools.product(["Add", "Sub"], [[], [0], [3, 5], [150001]]):
        inputs = [numbers(rng, shape, dtype)]
        client.agree(f"Assign{op}VariableOp", [numbers(rng, shape, dtype)], inputs)
    table = numbers(rng, [6, 19], dtype)
    for op in "Add", "Sub", "Mul", "Div", "Min", "Max":
        for indices, shape in (i32([5, 0, 5]), [3, 19]), (i64([[1, 1]]), []), (i32([]), [0, 19]):
            inputs = [indices, numbers(rng, shape, dtype)]
            tolerance = {"rtol": 1e-6} if op == "Div" and dtype == f32 else {}
            client.agree(f"ResourceScatter{op}", [table], inputs, **tolerance)


# Outside a function, the client's own check of shapes takes any remote variable for a scalar.
BY_TUPLES = """
def use(device):
    with tf.device(device):
        v = tf.Variable(table)
        function = tf.function(getattr(v, method), autograph=False)
        return function(*map(tf.constant, inputs)).numpy(), v.numpy()
result = zip(*map(use, devices))
"""
TUPLES = [
    (i32([[4, 0, 2], [1, 1, 1]]), [2]),
    (i64([[[3], [0]], [[3], [1]]]), [2, 2, 2, 3]),
    (i32([[2, 1]]), [1, 3]),
    (np.zeros([0, 2], i32), [0, 3]),
]


@pytest.mark.parametrize("dtype", [f32, i64, object, np.float16])
def test_tuples_as_indices(client, rng, dtype):
    def data(shape):
        is_text = dtype is object
        return (
            noise(random.Random(str(shape)), dtype, shape)
            if is_text
            else numbers(rng, shape, dtype)
        )

    table = data([5, 2, 3])
    changes = ["update"] if dtype is object else ["update", "add", "sub", "min", "max"]
    for indices, shape in TUPLES:
        uses = {f"scatter_nd_{change}": [indices, data(shape)] for change in changes}
        for method, inputs in (uses | {"gather_nd": [indices]}).items():
            scope = {"table": table, "method": method, "inputs": inputs, "devices": (OURS, THEIRS)}
            for pair in client.tensorflow.evaluate(BY_TUPLES, **scope):
                assert_same(*pair)


def test_assignments_to_slices(client):
    """Here numpy is the reference."""
    rng = random.Random(1)
    cuts = "1", "-1", ":", "::-1", "1::2", "2:0:-1", "1:2", "1:1", "None"
    for dtype in [np.uint8, f32, np.complex128, object] * 15:
        table = noise(rng, dtype, [3, 4, 300 if rng.random() < 0.2 else 2]).copy()
        parts = rng.choices(cuts, k=rng.randint(0, 3))
        parts.insert(rng.randint(0, len(parts)), "...")
        subscript = ",".join(parts)
        view = eval(f"table[{subscript}]", {"table": table})
        shape = [rng.choice([1, length, length]) for length in view.shape][rng.choice([0, 0, 1]) :]
        value, before = noise(rng, dtype, shape), table.copy()
        view[...] = value
        source = (
            f"with tf.device(device): v = tf.Variable(x); old = v.value(); v[{subscript}].assign(y)"
        )
        source += "\nresult = old.numpy(), v.numpy()"
        old, new = client.tensorflow.evaluate(source, device=OURS, x=before, y=value)
        assert_same(old, before)
        assert_same(new, table)


def test_training_under_a_gradient_tape(client):
    ours, theirs = client.both(
        "w, b = tf.Variable(np.linspace(-1, 1, 12).reshape(4, 3)), tf.Variable(np.ones(3))",
        "with tf.GradientTape() as tape:",
        "  y = tf.nn.relu(tf.nn.bias_add(np.linspace(-2, 2, 8).reshape(2, 4) @ w, b))",
        "  loss = tf.reduce_mean(tf.tanh(tf.transpose(y) * y[:, 0]) / tf.sqrt(tf.sigmoid(b[1])))",
        "result = [each.numpy() for each in tape.gradient(loss, [w, b])]",
    )
    for pair in zip(ours, theirs, strict=True):
        assert_same(*pair, rtol=1e-9)


def test_the_rows_of_one_index_are_added_in_their_order(client, rng):
    table, updates = numbers(rng, [100, 64], f32), numbers(rng, [9000, 64], f32)
    indices = rng.integers(100, size=9000)
    (after,) = client.run(OURS, "ResourceScatterAdd", [table], [indices, updates], {})[2]
    np.add.at(table, indices, updates)
    assert_same(after, table)


TABLE, ROW = f32([[1, 2], [3, 4], [5, 6]]), f32([[7, 8]])


@pytest.mark.parametrize(
    ("op", "variable", "inputs", "message", "attrs"),
    [
        ("ReadVariableOp", TABLE, [], "", {"dtype": i32}),
        ("AssignVariableOp", TABLE, [f64(TABLE)], "is float32, not float64", {}),
        ("AssignVariableOp", TABLE, [ROW], "but the value has [1,2]", {"validate_shape": True}),
        ("AssignAddVariableOp", TABLE, [ROW], "has shape [3,2], but the value has [1,2]", {}),
        ("AssignSubVariableOp", TABLE, [i32(TABLE)], "is float32, not int32", {}),
        ("ResourceGather", TABLE, [i32([0, 3])], "is 3, which is not in [0, 3)", {"dtype": f32}),
        ("ResourceScatterAdd", TABLE, [i32([0, 3]), TABLE[:2]], "element 1 of indices is 3", {}),
        ("ResourceScatterSub", TABLE, [i64([0, -1]), f32(1)], "element 1 of indices is -1", {}),
        ("ResourceScatterUpdate", TABLE, [i64([0, 2**32]), TABLE[1:]], "is 4294967296", {}),
        ("ResourceScatterUpdate", TABLE, [i32([0]), f64(ROW)], "is float32, not float64", {}),
        ("ResourceScatterAdd", TABLE, [i32([0, 1]), ROW], "its shape is [1,2]", {}),
        ("ResourceScatterAdd", TABLE, [i32([0]), ROW.T], "its shape is [2,1]", {}),
        ("ResourceScatterAdd", f32(1), [i32([0]), f32(1)], "has no rows", {}),
        ("ResourceScatterNdAdd", TABLE, [i32([[0, 1], [1, 2]]), ROW[0]], "has 2 for axis 1", {}),
        ("ResourceScatterNdUpdate", TABLE, [i32([[0, 0, 0]]), f32([1])], "no tuples", {}),
        ("ResourceStridedSliceAssign", TABLE, [*i32([[0], [2], [1]]), TABLE], "not fit", {}),
        ("ResourceScatterDiv", i32([4, 4]), [i32([0, 1]), i32([2, 0])], "division by zero", {}),
    ],
)
def test_bad_input_changes_nothing(client, op, variable, inputs, message, attrs):
    client.refuse(op, [variable], inputs, message, attrs)


def test_a_dtype_without_arithmetic(client):
    small = TABLE.astype(np.int8)
    client.refuse("AssignAddVariableOp", [small], [small], "int8", code=NOT_FOUND)


HANDLE = "h = ops.VarHandleOp(dtype=tf.float32, shape=None, container='{}', shared_name='{}')"
ANONYMOUS = HANDLE.format("", "cd2c89b7-88b7-44c8-ad83-06c2a9158347")
ASSIGN = "ops.AssignVariableOp(resource=h, value=[1.0, 2.0])"
READ = "result = ops.ReadVariableOp(resource=h, dtype=tf.float32).numpy().tolist()"
IS_SET = "result = bool(ops.VarIsInitializedOp(resource=h))"
DESTROY = "ops.DestroyResourceOp(resource=h, ignore_lookup_error=False)"
ADD = "ops.AssignAddVariableOp(resource=h, value=[1.0, 1.0])"
GATHER = "ops.ResourceGather(resource=h, indices=0, dtype=tf.float32)"
DESCEND = "ops.ResourceApplyGradientDescent(var=h, alpha=1.0, delta=[1.0, 1.0])"


def test_the_life_of_a_named_variable(client):
    handle = HANDLE.format("a", "v")
    for _ in "never assigned", "destroyed":
        assert client.both(handle, IS_SET) == (False, False)
        assert client.both(handle, READ) == (FAILED_PRECONDITION,) * 2
        for use in ADD, GATHER, DESTROY:
            assert client.both(handle, use) == (NOT_FOUND,) * 2
        assert client.both(handle, DESCEND) == (NOT_FOUND, INTERNAL)
        assert client.both(handle, "ops.DestroyResourceOp(resource=h)") == (None, None)
        assert client.both(handle, ASSIGN, IS_SET) == (True, True)
        assert client.both(handle, ADD, READ) == ([2, 3], [2, 3])  # By another handle.
        assert client.both(HANDLE.format("b", "v"), IS_SET) == (False, False)
        assert client.both(handle, DESTROY) == (None, None)


def test_the_life_of_an_anonymous_variable(client):
    assert client.both(ANONYMOUS, ASSIGN, ANONYMOUS, IS_SET) == (False, False)
    assert client.both(ANONYMOUS, ASSIGN, DESTROY, READ) == ([1, 2], [1, 2])
    assert client.both(ANONYMOUS, ASSIGN, ASSIGN.replace("[1.0, 2.0]", "5.0"), READ) == (5, 5)
    for use in READ, ADD, GATHER, DESCEND:
        with pytest.raises(Refused, match="is uninitialized") as refusal:
            client.evaluate(OURS, ANONYMOUS, use)
        assert refusal.value.code == FAILED_PRECONDITION


@pytest.mark.parametrize(
    "change",
    [
        "v.assign_add(x)",
        "v.assign_sub(before)",
        "v.scatter_add(tf.IndexedSlices(x, tf.constant([1, 1])))",
        "ops.ResourceApplyGradientDescent(var=v.handle, alpha=2.0, delta=x)",
    ],
)
def test_what_was_read_or_assigned_stays_as_it_was(client, change):
    ours, theirs = client.both(
        "x = tf.constant([1.0, 2.0]) + 0; v = tf.Variable(x)",
        f"before = v.value(); {change}; between = v.value(); {change}",
        "result = [each.numpy().tolist() for each in (x, before, between, v.value())]",
    )
    assert ours == theirs and ours[:2] == [[1, 2]] * 2 and ours[1] != ours[2] != ours[3]


@pytest.mark.parametrize(
    "body",
    [
        "v.assign(-g * 0.1 + v * 0.9)",
        "v.assign_add((g - v) * 0.1); v.assign_sub(g * 0.5 / (tf.sqrt(tf.square(v)) + 2.0))",
        "x = v * 3.0; v.assign_add(g); v.assign_add(x + v)",  # x is of the old value.
        "x = v * 3.0; v.scatter_update(tf.IndexedSlices(g[:1], [5])); v.assign(x - v)",
        "v.assign(tf.cond(g[0, 0] > 9, lambda: v * 2.0 + g, lambda: v * g - g[0]))",
        "[v.assign(v * 0.5 + g) for _ in range(3)]; v.assign(sum([v * g] * 11, g))",
    ],
)
def test_chains_of_arithmetic_on_a_large_variable(client, body):
    ours, theirs = client.both(
        "g = tf.random.stateless_uniform([301, 257], [1, 2]); v = tf.Variable(g * g)",
        f"def step(): {body}",
        "step = tf.function(step, autograph=False); step(); step(); result = v.value().numpy()",
    )
    assert_same(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_large_half_variable_is_rounded_after_each_op(client, dtype):
    ours, theirs = client.both(
        f"g = tf.cast(tf.random.stateless_uniform([301, 257], [1, 2], 1, 2), '{dtype}')",
        "v = tf.Variable(g * g)",
        "def step(): v.assign(v * g + g); v.assign_sub(-g * g)",
        "run = step if 'localhost' in device else tf.function(step, autograph=False)",
        "run(); result = v.value().numpy()",
    )
    assert_same(ours, theirs)


# Optimizers

# How many variables, the scalars before the gradient and after it, and an option.
ADAM = [0.81, 0.998, 0.01, 0.9, 0.999, 1e-3]
DENSE = {
    "GradientDescent": (1, [0.1], [], None),
    "Adam": (3, ADAM, [], "use_nesterov"),
    "AdamWithAmsgrad": (4, ADAM, [], None),
    "AdaMax": (3, [ADAM[0], *ADAM[2:]], [], None),
}
SPARSE = {
    "Momentum": (2, [0.1], [0.9], "use_nesterov"),
    "KerasMomentum": (2, [0.1], [0.9], "use_nesterov"),
    "Adagrad": (2, [0.1], [], "update_slots"),
    "AdagradV2": (2, [0.1, 0.01], [], "update_slots"),
    "Adadelta": (3, [0.1, 0.95, 0.01], [], None),
    "RMSProp": (3, [0.1, 0.9, 0.5, 0.01], [], None),
    "CenteredRMSProp": (4, [0.1, 0.9, 0.5, 0.01], [], None),
    "Ftrl": (3, [], [0.1, 2, 0.3, -0.5], "multiply_linear_by_lr"),
    "FtrlV2": (3, [], [0.5, 2, 0.3, 0.2, -0.7], "multiply_linear_by_lr"),
}
RULES = DENSE | SPARSE


def step(rng, rule, dtype, shape, indices=None):
    """The op, its variables and its other inputs. The later slots are larger, as squares are."""
    count, before, after, _ = RULES[rule]
    slots = [np.asarray(rng.uniform(1, 2, shape) * 4**i, dtype) for i in range(count - 1)]
    sparse = [] if indices is None else [indices]
    gradient = numbers(rng, [len(indices), *shape[1:]] if sparse else shape, dtype)
    gradient *= dtype(0.5)
    inputs = [*map(dtype, before), gradient, *sparse, *map(dtype, after)]
    op = f"Resource{'Sparse' if sparse else ''}Apply{rule}"
    return op, [numbers(rng, shape, dtype), *slots], inputs


def agree_with_each_option(client, rule, op, variables, inputs):
    error = 200 * np.finfo(variables[0].dtype).eps
    option = RULES[rule][3]
    for attrs in [{option: False}, {option: True}] if option else [{}]:
        client.agree(op, variables, inputs, attrs, rtol=error, atol=error)


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("rule", RULES)
def test_dense_step(client, rng, rule, dtype):
    for shape in [], [0, 2], [3, 7], [70001]:
        agree_with_each_option(client, rule, *step(rng, rule, dtype, shape))


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("rule", SPARSE)
def test_sparse_step(client, rng, rule, dtype):
    many = rng.permutation(3000)[:2100]
    for shape, indices in ([4], i32([3, 0])), ([4, 2], i32([])), ([5, 3, 7], i64([4, 1, 4])):
        agree_with_each_option(client, rule, *step(rng, rule, dtype, shape, indices))
    agree_with_each_option(client, rule, *step(rng, rule, dtype, [3000, 65], many))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rule", RULES)
def test_a_half_step_is_the_float32_step_rounded_once(client, rng, rule, dtype):
    def widened(arrays):
        return [each.astype(f32) if each.dtype == dtype else each for each in arrays]

    eps = float(ml_dtypes.finfo(dtype).eps)
    for indices in [i32([4, 1]), None][rule in DENSE :]:
        op, variables, inputs = step(rng, rule, dtype, [65, 1031], indices)
        ours = client.run(OURS, op, variables, inputs, {})[2]
        singles = client.run(THEIRS, op, widened(variables), widened(inputs), {})[2]
        for after, single in zip(ours, singles, strict=True):
            assert_same(after, single.astype(dtype), rtol=eps, atol=1e-4)
    # TensorFlow's own half step rounds every term, which costs Ftrl's differences all their bits.
    # It has no AdaMax for bfloat16.
    if "Ftrl" not in rule and (rule, dtype) != ("AdaMax", ml_dtypes.bfloat16):
        client.agree(op, variables, inputs, rtol=16 * eps, atol=16 * eps)


@pytest.mark.parametrize("rule", ["Momentum", "KerasMomentum", "AdagradV2"])
def test_a_variable_that_is_its_own_slot_ends_as_the_slot_would(client, rng, rule):
    for indices in None, i32([2, 0]):
        op, (variable, slot), inputs = step(rng, rule, f32, [3, 21], indices)
        code, _, (after, _) = client.run(OURS, op, [slot, 0], inputs, {})
        assert code == 0
        assert_same(after, client.run(THEIRS, op, [variable, slot], inputs, {})[2][1], rtol=1e-6)


@pytest.mark.parametrize("rule", RULES)
def test_a_bad_step_changes_nothing(client, rng, rule):
    at = len(RULES[rule][1])  # The gradient's place.
    for indices in [None, i32([0, 2])][: 1 + (rule in SPARSE)]:
        op, variables, inputs = step(rng, rule, f32, [3, 2], indices)

        def changed(index, value, inputs=inputs):
            return [*inputs[:index], value, *inputs[index + 1 :]]

        client.refuse(op, variables, changed(at, inputs[at][1:]), "gradient")
        client.refuse(op, variables, changed(at, inputs[at][:, 1:]), "gradient")
        client.refuse(op, [*variables[:-1], f64(variables[-1])], inputs, "is float64, not float32")
        if len(variables) > 1:
            client.refuse(op, [*variables[:-1], variables[-1].T], inputs, "but its slot")
        if indices is not None:
            client.refuse(op, variables, changed(at + 1, i32([0, 3])), "element 1 of indices is 3")


@pytest.mark.parametrize("rule", ["Ftrl", "FtrlV2"])
def test_sparse_ftrl_does_not_hide_a_gradient_that_is_not_finite(client, rng, rule):
    for shape in [4], [4, 20]:
        op, variables, inputs = step(rng, rule, f32, shape, i32([3, 0, 1]))
        inputs[0].T[...] = np.nan, np.inf, -np.inf
        agree_with_each_option(client, rule, op, variables, inputs)


def test_ftrl_checks_its_scalars(client, rng):
    op, variables, inputs = step(rng, "FtrlV2", f32, [2], i32([1]))
    for index, value in enumerate(f32([0, -1, np.nan, -1, 0.5]), 2):
        spoilt = [*inputs[:index], value, *inputs[index + 1 :]]
        client.refuse(op, variables, spoilt, "but must")
        assert client.run(THEIRS, op, variables, spoilt, {})[0] == INVALID_ARGUMENT


# Whole models

TRAIN = """
import runpy
program = runpy.run_path(path)
result = [program["train"](device, package, program[model], policy) for device in devices]
"""


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize(
    ("model", "policy"),
    [
        ("attention", "mixed_bfloat16"),
        ("dense", "mixed_float16"),
        ("dense", "bfloat16"),
        ("dense", "float16"),
    ],
)
def test_keras_trains_in_half_precision_under_the_remote_device(client, package, model, policy):
    path = str(Path(__file__).with_name("remote_keras.py"))
    (ours, devices), (theirs, _) = client.tensorflow.evaluate(
        TRAIN, path=path, package=package, model=model, policy=policy, devices=(OURS, THEIRS)
    )
    assert devices == {"/job:worker/replica:0/task:0/device:CPU:0"}
    assert theirs[-1]["loss"] < 0.9 * theirs[0]["loss"]
    rounding = float(ml_dtypes.finfo(np.dtype(policy.removeprefix("mixed_"))).eps)
    losses = [[logs["loss"] for logs in side] for side in (ours, theirs)]
    np.testing.assert_allclose(*losses, rtol=0, atol=rounding)
    assert ours[-1].get("auc") == pytest.approx(theirs[-1].get("auc"), abs=0.02)


# Random streams


@pytest.mark.parametrize(
    "draw",
    [
        "ops.RandomUniform(shape=[n], dtype=tf.float32, seed=1, seed2=2)",
        "ops.RandomUniform(shape=[n], dtype=tf.float16, seed=-(2**40))",
        "ops.RandomStandardNormal(shape=[n], dtype=tf.float32, seed2=3)",
        "ops.RandomStandardNormal(shape=[n], dtype=tf.float64, seed=4)",
        "ops.TruncatedNormal(shape=[n], dtype=tf.float32, seed=5, seed2=6)",
        "ops.TruncatedNormal(shape=[n], dtype=tf.float64, seed=5, seed2=6)",
        "ops.RandomUniformInt(shape=[n], minval=-3, maxval=1000, seed=7)",
        "generator.normal([n])",
        "generator.truncated_normal([n], dtype=tf.float64)",
        "generator.uniform([n], 0, 2**40, tf.int64)",
    ],
)
def test_each_call_continues_a_seeded_stream(client, draw):
    ours, theirs = client.both(
        "generator = tf.random.Generator.from_state([2**63 - 9, 2, 3], 'philox')",
        f"result = [{draw}.numpy() for n in (5, 5, 0, 70001, 2)]",
    )
    assert ours[0].tolist() != ours[1].tolist()
    for pair in zip(ours, theirs, strict=True):
        assert_same(*pair, rtol=1e-6)


def test_an_unseeded_stream_never_repeats(client, runtime):
    draws = client.evaluate(OURS, "result = [tf.random.normal([8]).numpy() for _ in range(2)]")
    for _ in range(2):
        draws += runtime.ours.run("RandomStandardNormal", [i32([8])], {"dtype": f32})
    assert len({draw.tobytes() for draw in draws}) == 4
