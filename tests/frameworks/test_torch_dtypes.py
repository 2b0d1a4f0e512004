"""Every dtype that torch.save() takes, as bits. test_quantized.py has the quantized ones."""

import io
from pathlib import Path

import numpy as np
import pytest
import tensord.torch
import torch
from checks import noise
from harness import TENSORCTL, run
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def tensor_of(dtype):
    raw = noise("?" if dtype == torch.bool else "u1", 3, 4 * dtype.itemsize).view("u1")
    return torch.from_numpy(raw).view(dtype)


def is_savable(dtype):
    try:
        torch.save(tensor_of(dtype), io.BytesIO())
    except KeyError:
        return False
    return True


def all_tensors():
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    plain = (dtype for dtype in dtypes if not str(dtype).startswith("torch.q"))
    return {str(dtype): tensor_of(dtype) for dtype in sorted(filter(is_savable, plain), key=str)}


def bits(tensors):
    def of(tensor):
        integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32}.get(tensor.itemsize)
        return tensor.view(integers or tensor.dtype).numpy().tobytes()

    return {key: (tensor.dtype, tensor.shape, of(tensor)) for key, tensor in tensors.items()}


def blank(tensor):
    return torch.zeros(4, 3 * tensor.itemsize, dtype=torch.uint8).view(tensor.dtype).t()


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_each_comes_back(store, device):
    whole = all_tensors()
    assert {"torch.float4_e2m1fn_x2", "torch.complex32", "torch.bits16"} < set(whole)
    for view in ..., (..., 1), (1, 2, ...), slice(0):
        sent = {key: tensor[view] for key, tensor in whole.items()}
        store.send("a", sent, device=device)
        assert bits(store.fetch("a").torch()) == bits(sent)

    tensord.torch.save(store, "a", whole, device=device)
    assert bits(tensord.torch.load(store, "a")) == bits(whole)
    targets = {key: blank(tensor) for key, tensor in whole.items()}
    store.fetch_into("a", targets)
    assert bits(targets) == bits(whole)


def test_numpy_gets_the_bytes_of_pairs_and_dlpack_their_lanes(store):
    pairs = tensor_of(torch.float4_e2m1fn_x2)
    store.send("a", {"w": pairs})
    raw = pairs.view(torch.uint8).numpy()
    np.testing.assert_array_equal(store.fetch("a")["w"], raw, strict=True)
    store.fetch_into("a", {"w": (target := np.zeros_like(raw))})
    np.testing.assert_array_equal(target, raw)
    assert bits({"w": torch.from_dlpack(store.fetch("a").dlpack()["w"])}) == bits({"w": pairs})


def test_a_microscaling_model_is_the_same_in_every_file():
    model = {"w": tensor_of(torch.float4_e2m1fn_x2), "s": tensor_of(torch.float8_e8m0fnu)}
    save_file(model, "in.safetensors")
    with tensord.serve(no_gpu=True) as daemon, daemon.connect() as store:
        store.send("a", Path("in.safetensors"), device="SHM:0")
        run(TENSORCTL, "--server", daemon.address, "get", "a", "-o", "out.safetensors")
        copy = store.fetch("a", mode="copy")
        assert bits(copy.torch()) == bits(model)
        for path in "out.safetensors", store.stat("a").path, copy.folder() / "model.safetensors":
            assert bits(load_file(path)) == bits(model)
