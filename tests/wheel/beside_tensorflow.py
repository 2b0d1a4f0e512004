"""Runs in TensorFlow's environment. Its arguments are modules, in the order to import them."""

import importlib
import sys

for module in sys.argv[1:]:
    importlib.import_module(module)

import numpy as np  # noqa: E402
import tensord  # noqa: E402
import tensorflow as tf  # noqa: E402
from certificates import make_certificate  # noqa: E402
from checks import assert_same, peak_allocation  # noqa: E402
from harness import MIB  # noqa: E402


def check_dtypes(store):
    narrow = "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int2", "uint2"
    for name in "bool", "int32", "float16", "complex64", *narrow:
        expected = np.arange(6).reshape(2, 3).astype(tf.as_dtype(name).as_numpy_dtype)
        store.send("a", tf.constant(expected))
        assert_same(store.fetch("a")[0], expected)
    store.send("a", [tf.constant([b"a", b"\xff\0"]), tf.constant("x\0"), tf.constant(-3, tf.qint8)])
    bundle = store.fetch("a")
    assert [array.tolist() for array in bundle.values()] == [[b"a", b"\xff\0"], b"x\0", -3]
    assert bundle.info.tensors[2].dtype == "qint8"
    assert tf.constant(bundle[0]).numpy().tolist() == [b"a", b"\xff\0"]


def check_refusals(store):
    for bad in tf.Variable(1).handle, tf.ragged.constant([[1], [2, 3]]):
        np.testing.assert_raises(TypeError, store.send, "a", bad)
    traced = tf.function(lambda x: store.send("a", x), autograph=False)
    np.testing.assert_raises_regex(TypeError, "symbolic", traced, tf.ones(1))


def check_no_copy(store):
    for sent in tf.ones(MIB, tf.bfloat16), tf.Variable(tf.ones(MIB)):
        assert peak_allocation(lambda sent=sent: store.send("a", sent)) < MIB
        assert_same(store.fetch("a")[0], sent.numpy())


def check_unaligned_dlpack(store):
    store.send("a", [np.ones(3, "f4"), np.arange(100, dtype="f4")], device="SHM:0")
    bundle = store.fetch("a")
    assert bundle[1].ctypes.data % 64
    for key, lent in bundle.dlpack().items():
        tensor = tf.experimental.dlpack.from_dlpack(lent.__dlpack__())
        assert_same((tensor + tensor).numpy(), 2 * bundle[key])


def check_a_function(store):
    x = tf.range(4.0)
    function = tf.function(lambda x: x * x + 1, autograph=False).get_concrete_function(x)
    store.register_function(function.function_def, "f")
    store.send("x", x)
    store.call("f", "x", into="y")
    assert_same(*store.fetch("y").values(), function(x).numpy())


# Over TLS, since TensorFlow exports BoringSSL under OpenSSL's names.
make_certificate("server")
TLS = {"tls_cert": "server.pem", "tls_key": "server.key", "listen": "tls:127.0.0.1:0"}
with (
    tensord.serve(no_gpu=True, allow="127.0.0.1/32", **TLS) as daemon,
    tensord.connect(daemon.addresses[1], tls_ca="ca.pem") as store,
):
    for check in check_dtypes, check_refusals, check_no_copy, check_unaligned_dlpack:
        check(store)
    check_a_function(store)
