"""One binary, linked to neither, gives the same results in tensord and in TensorFlow."""

import numpy as np
import pytest
from harness import PLUGINS, SCALE, Daemon, call_op, run

PROBE = PLUGINS / "probe.so"
LOAD = """
import builtins, ctypes, pathlib
for name in "framework", "cc":
    ctypes.CDLL(pathlib.Path(tf.__file__).parent / f"libtensorflow_{name}.so.2", ctypes.RTLD_GLOBAL)
load = tf.load_op_library
builtins.plugged = {"Scale": load(scale).scale, "Probe": load(probe).probe}
ctypes.CDLL(probe).TF_InitKernel()
result = None
"""
CALL = """
try:
    result = [t.numpy() for t in tf.nest.flatten(plugged[op](*inputs, **attrs))]
except tf.errors.OpError as error:
    result = type(error).__name__
"""


@pytest.fixture(scope="module")
def theirs(runtime):
    runtime.theirs.evaluate(LOAD, scale=str(SCALE), probe=str(PROBE))
    return lambda op, inputs, attrs: runtime.theirs.evaluate(
        CALL, op=op, inputs=inputs, attrs=attrs
    )


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daemon = Daemon("--no-gpu", "--plugin", SCALE, "--plugin", PROBE)
    yield daemon
    daemon.stop()


def test_they_are_linked_to_neither():
    assert b"tensor" not in b"".join(
        line for line in run("objdump", "-p", SCALE, PROBE).stdout.splitlines() if b"NEEDED" in line
    )


@pytest.mark.parametrize("attrs", [{}, {"factor": -0.3}])
def test_scale(daemon, theirs, attrs):
    x = np.random.default_rng(1).normal(size=(3, 5)).astype(np.float32)
    np.testing.assert_array_equal(
        call_op(daemon, "Scale", [x], attrs)["y"], *theirs("Scale", [x], attrs), strict=True
    )


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {
            "i": 1 << 40,
            "s": "xyz",
            "shape": [3, 4],
            "ints": [9],
            "reals": [1.5, 2, 3, 4],
            "strings": ["four"],
        },
    ],
)
def test_every_getter_tells_the_same(daemon, theirs, attrs):
    x, more = np.int32([[1, -2], [3, 4]]), [np.int64(1), np.int64(2)]
    ours = call_op(daemon, "Probe", [x, *more], attrs)
    for name, expected in zip(["negated", "told"], theirs("Probe", [x, more], attrs), strict=True):
        np.testing.assert_array_equal(ours[name], expected, strict=True)


def test_failures_have_the_same_codes(daemon, theirs):
    x, more = np.int32([1]), np.int64(1)
    assert theirs("Probe", [x[:0], [more]], {}) == "OutOfRangeError"
    assert "OUT_OF_RANGE" in call_op(daemon, "Probe", [x[:0], more], status=2)
    assert theirs("Probe", [x, [more]], {"refuses": True}) == "FailedPreconditionError"
    assert "FAILED_PRECONDITION" in call_op(daemon, "Probe", [x, more], {"refuses": True}, status=1)
