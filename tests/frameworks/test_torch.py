"""PyTorch's tensors, in both directions."""

import gc
import io
import re
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from checks import assert_same, noise
from harness import MIB, ROOT, run
from safetensors.torch import load_file
from torch import nn

PLAIN = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64"
SMALL = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
DTYPES = [*PLAIN.split(), "complex128", *SMALL.split()]


def assert_equal(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tolist() == expected.tolist()


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Flatten(), nn.Linear(20, 3))
    return model.to(memory_format=torch.channels_last).eval()


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
@pytest.mark.parametrize("name", DTYPES)
def test_each_dtype_has_the_same_values_in_numpy(store, name, device):
    values = np.array([[0, 1, 2], [3, 6, 12]])
    tensor = torch.tensor(values).to(getattr(torch, name))
    array = values.astype(getattr(ml_dtypes, name, name))
    views = {"whole": ..., "column": (..., 1), "scalar": (1, 2, ...), "empty": slice(0)}
    store.send("torch", {key: tensor[view] for key, view in views.items()}, device=device)
    store.send("numpy", {key: array[view] for key, view in views.items()}, device=device)
    arrays, tensors = store.fetch("torch"), store.fetch("numpy").torch()
    for key, view in views.items():
        assert_same(arrays[key], array[view])
        assert_equal(tensors[key], tensor[view])


def test_safetensors_loads_a_state_dict_that_was_sent(store):
    state = network(0).to(torch.bfloat16).state_dict()
    store.send("a", state, device="SHM:0")
    torch.testing.assert_close(load_file(store.stat("a").path), dict(state), rtol=0, atol=0)


def test_views_gradients_and_lazy_tensors_send_their_values(store):
    x = torch.arange(12.0).reshape(3, 4)
    z = torch.complex(x, x + 1)
    cases = [
        (x.T, x.numpy().T),
        (x[1:, ::2], x.numpy()[1:, ::2]),
        (x[0].expand(2, 4), x.numpy()[[0, 0]]),
        (nn.Parameter(x), x.numpy()),
        (nn.Parameter(x).T * 2, x.numpy().T * 2),
        (z.conj(), z.numpy().conj()),
        (z.conj().imag, -z.numpy().imag),
        (x.to_sparse(), x.numpy()),
        ([nn.Parameter(x), x], np.stack([x.numpy()] * 2)),
        ([x.bfloat16()], x.numpy()[None].astype(ml_dtypes.bfloat16)),
    ]
    store.send("a", [tensor for tensor, _ in cases])
    for actual, (_, expected) in zip(store.fetch("a").values(), cases, strict=True):
        assert_same(actual, expected)


def on_shrunk_storage():
    tensor = torch.zeros(MIB)[8:]
    tensor.untyped_storage().resize_(tensor.nbytes)
    return tensor


@pytest.mark.filterwarnings("ignore")
def test_what_cannot_cross_is_named(store):
    for bad, complaint in [
        (torch.zeros(2, device="meta"), "meta"),
        (torch.quantize_per_tensor(torch.zeros(2), 0.1, 0, torch.qint8), "scale"),
        (torch.zeros(2, dtype=torch.uint3), "uint3"),
        (torch.nested.nested_tensor([torch.zeros(2), torch.zeros(3)]), "nested"),
        (on_shrunk_storage(), "shrunk"),
        (nn.ParameterDict({"w": torch.zeros(2)}), "ParameterDict"),
    ]:
        with pytest.raises(TypeError, match=f"tensor 'bad': .*{complaint}"):
            store.send("a", {"bad": bad})
    with pytest.raises(RuntimeError, match="about tensor 'bad'"):
        torch.vmap(lambda row: store.send("a", {"bad": row}))(torch.zeros(2, 2))
    store.send("a", {"codes": np.ones(2, ml_dtypes.float6_e2m3fn)})
    with pytest.raises(TypeError, match="tensor 'codes': PyTorch has no float6_e2m3fn"):
        store.fetch("a").torch()


def test_a_distributed_tensor_is_not_taken_for_the_whole(store):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        half = DTensor.from_local(torch.zeros(2), init_device_mesh("cpu", (2,)), [Shard(0)])
        with pytest.raises(TypeError, match="full_tensor"):
            store.send("a", half)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_what_was_fetched_can_be_saved(store, device):
    sent = {"none": torch.zeros(0, dtype=torch.int32), "some": torch.ones(2)}
    store.send("a", sent, device=device)
    torch.save(store.fetch("a").torch(), file := io.BytesIO())
    torch.testing.assert_close(torch.load(io.BytesIO(file.getvalue())), sent)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_contiguous_tensor_is_sent_and_filled_with_no_copy(store, name):
    tensor = torch.zeros(MIB).to(getattr(torch, name)).requires_grad_()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        store.send("a", tensor)
        store.fetch_into("a", tensor)
        control = torch.empty(1000, dtype=torch.uint8)
    assert max(event.cpu_memory_usage for event in profile.events()) == control.nbytes


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_tensors_are_on_the_bundles_memory(store, device):
    store.send("a", [noise("f4", 3), noise("f4", 9), noise("u1", 3), noise("?", 3)], device=device)
    bundle = store.fetch("a")
    addresses = [array.ctypes.data for array in bundle.values()]
    assert [tensor.data_ptr() for tensor in bundle.torch().values()] == addresses
    assert [torch.from_dlpack(x).data_ptr() for x in bundle.dlpack().values()] == addresses


def test_training_on_mapped_weights_changes_nothing_stored(store):
    original, model, images = network(0), network(1), torch.rand(2, 3, 4, 4)
    store.send("policy", original.state_dict(), device="SHM:0")
    model.load_state_dict(store.fetch("policy").torch(), assign=True)
    store.move("policy", "kept")
    gc.collect()
    torch.testing.assert_close(model(images), original(images))

    model.load_state_dict(store.fetch("kept").torch(), assign=True)
    model.train()(images).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert not torch.equal(model[3].weight, original[3].weight)
    stored = store.fetch("kept").torch()
    torch.testing.assert_close(stored, dict(original.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("keep_vars", [False, True])
def test_filling_a_models_own_tensors(store, keep_vars):
    source, model = network(0), network(1)
    store.send("policy", source.state_dict())
    store.fetch_into("policy", model.state_dict(keep_vars=keep_vars))
    torch.testing.assert_close(model.state_dict(), source.state_dict(), rtol=0, atol=0)


def test_autograd_notices_a_fill_between_the_two_passes(store):
    model = nn.Linear(2, 1)
    loss = model(torch.ones(1, 2, requires_grad=True)).sum()
    store.send("policy", nn.Linear(2, 1).state_dict())
    store.fetch_into("policy", model.state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        frozen = nn.Linear(2, 1).state_dict()
    store.fetch_into("policy", frozen)
    torch.testing.assert_close(frozen, model.state_dict(), rtol=0, atol=0)


def test_nothing_is_filled_if_one_tensor_cannot_be(store):
    shrunk = on_shrunk_storage()
    store.send("a", [torch.ones(2), torch.ones(len(shrunk))])
    for bad, complaint in [
        (shrunk, "shrunk"),
        (torch.zeros(1).expand(len(shrunk)), "expanded"),
        (torch.zeros(len(shrunk)).to_sparse(), "sparse"),
    ]:
        with pytest.raises(TypeError, match=f"tensor 1: .*{complaint}"):
            store.fetch_into("a", [first := torch.zeros(2), bad])
        assert not first.any()


class Rows(torch.utils.data.Dataset):
    def __init__(self, store):
        self.store = store

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return self.store.fetch("table", rows=slice(index, index + 1)).torch()[0][0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loaders_workers_share_a_store(store):
    table = torch.rand(20, 3)
    store.send("table", table, device="SHM:0")
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert_equal(torch.cat(list(torch.utils.data.DataLoader(Rows(store), 5, **options))), table)


def test_the_example_of_a_trainer_and_its_actors():
    """It downloads ResNet-18."""
    printed = run(sys.executable, ROOT / "examples/actors.py", 2, 3).stdout.decode()
    losses = re.findall(r"loss (\S+); the outputs of 2 actors are equal", printed)
    assert len(set(losses)) == 3
