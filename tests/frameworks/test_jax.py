"""JAX's arrays, in both directions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_same, peak_allocation
from harness import MIB

DTYPES = "bool", "int32", "float32", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_each_dtype(store, device):
    sent = {name: jnp.arange(6).reshape(2, 3).T.astype(name) for name in DTYPES}
    store.send("a", sent | {"int4": jnp.arange(-3, 3).astype("int4")}, device=device)
    bundle = store.fetch("a")
    assert bundle["int4"].astype(int).tolist() == [*range(-3, 3)]
    for name, expected in sent.items():
        assert_same(bundle[name], np.asarray(expected))
        assert_same(np.asarray(jnp.from_dlpack(bundle.dlpack()[name])), np.asarray(expected))


def test_no_copy_either_way(store):
    sent = jax.random.normal(jax.random.key(0), (MIB,), "bfloat16")
    assert peak_allocation(lambda: store.send("a", sent, device="SHM:0")) < MIB
    bundle = store.fetch("a")
    fetched = jnp.from_dlpack(bundle.dlpack()[0])
    assert fetched.unsafe_buffer_pointer() == bundle[0].ctypes.data
    del bundle
    assert (fetched == sent).all()
