"""One memory under several names. PyTorch's own save and load say what is to come back."""

import io
import pickle
from contextlib import closing

import pytest
import tensord
import tensord.torch
import torch
from harness import TENSORCTL, run
from links import Link
from safetensors.torch import load_file
from torch import nn


def network(seed=0, is_tied=True):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(4096, 128), nn.LayerNorm(128), nn.Linear(128, 4096))
    if is_tied:
        model[2].weight = model[0].weight
    return model


def size_of(model):
    return sum(weight.nbytes for weight in model.parameters())


def memories(state):
    """For each tensor, the place of the first that has its storage."""
    addresses = [tensor.untyped_storage().data_ptr() for tensor in state.values()]
    return [addresses.index(address) for address in addresses]


def through_torch(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def assert_same(found, expected):
    assert list(found) == list(expected)
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def assert_as_from_torch(found, state):
    assert_same(found, state)
    assert memories(found) == memories(through_torch(found)) == memories(through_torch(state))


@pytest.fixture
def link():
    with (
        tensord.serve(no_gpu=True, listen="127.0.0.1:0") as daemon,
        closing(Link(daemon.addresses[1], None)) as link,
    ):
        yield link


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_a_tied_model_is_stored_once_and_comes_back_as_one_memory(store, device):
    model, actor = network(), network(1)
    store.send("m", model.state_dict(), device=device, metadata={"step": "1"})
    info = store.stat("m")
    assert info.nbytes == size_of(model)
    assert (info.ties, info.metadata) == ({"2.weight": "0.weight"}, {"step": "1"})
    bundle = store.fetch("m")
    assert bundle.is_in_place == (device == "SHM:0")
    assert bundle["2.weight"].ctypes.data == bundle["0.weight"].ctypes.data
    store.send("again", bundle, metadata={})
    assert store.stat("again").nbytes == size_of(model)
    others = store.fetch_many(["m"])["m"], next(store.watch("m")), store.take("again")
    for each in bundle, pickle.loads(pickle.dumps(bundle)), *others:
        assert_as_from_torch(each.torch(), model.state_dict())
    actor.load_state_dict(bundle.torch(), assign=True)
    assert actor[0].weight.data_ptr() == actor[2].weight.data_ptr()


def test_only_the_same_view_of_the_same_memory_is_tied(store):
    w = torch.arange(16.0).reshape(4, 4)
    z, nothing = torch.ones(2, dtype=torch.complex64) * 1j, torch.empty(0)
    apart = {"w": w, "equal": w.clone(), "t": w.T, "rows": w[:2], "flat": w.view(16)}
    apart |= {"bits": w.view(torch.int32), "z": z, "conj": z.conj(), "0": nothing, "00": nothing}
    tied = {"same": w.detach(), "t2": w.T, "third": nn.Parameter(w)}
    store.send("m", apart | tied)
    assert store.stat("m").ties == {"same": "w", "t2": "t", "third": "w"}
    assert_same(store.fetch("m").torch(), apart | tied)
    for unnamed in [w, w], {"a": w, "b": w, 2: w}:
        store.send("m", unnamed)
        assert store.stat("m").count == len(unnamed)


def test_each_name_can_be_chosen(store):
    state = network().state_dict()
    store.send("m", state, device="SHM:0")
    assert_same(store.fetch("m", "2.weight").torch(), {"2.weight": state["0.weight"]})
    assert list(store.fetch("m", "0.weight")) == ["0.weight"]
    part = store.fetch("m", boxes={"2.weight": slice(1, 3), "0.weight": slice(3, 5)}).torch()
    assert_same(part, {"2.weight": state["0.weight"][1:3], "0.weight": state["0.weight"][3:5]})


@pytest.mark.parametrize("left_out", [None, "0.weight", "2.weight"])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_tied_model_is_filled_whichever_name_the_sender_kept(store, left_out, order):
    model, actor = network(), network(1)
    state = model.state_dict()
    store.send("m", {name: state[name] for name in order(state) if name != left_out})
    before = store.traffic()
    store.fetch_into("m", actor.state_dict())
    assert (store.traffic() - before).size == size_of(model)
    assert_same(actor.state_dict(), state)


def test_filling_what_is_tied_otherwise_than_the_bundle(store):
    for is_tied in True, False:
        state = network(0, is_tied).state_dict()
        store.send("m", state)
        for listed in dict, lambda tensors: list(tensors.values()):
            actor, expected = network(1, not is_tied), network(2, not is_tied)
            expected.load_state_dict(state)
            store.fetch_into("m", listed(actor.state_dict()))
            assert_same(actor.state_dict(), expected.state_dict())
    store.send("m", {"1.weight": torch.ones(128)})
    with pytest.raises(tensord.NotFoundError, match="0.weight"):
        store.fetch_into("m", network().state_dict())


def test_an_update_changes_all_the_names_of_a_tensor(store):
    store.send("m", network().state_dict())
    for seed, choose in enumerate([nn.Module.named_parameters, nn.Module.state_dict], start=1):
        model = network(seed)
        before = store.traffic()
        store.update("m", dict(choose(model)))
        assert (store.traffic() - before).size == size_of(model)
        assert_as_from_torch(store.fetch("m").torch(), model.state_dict())
    untied = network(3, is_tied=False).state_dict()
    store.update("m", untied)
    torch.testing.assert_close(store.fetch("m").torch(), untied, rtol=0, atol=0)


def test_a_training_state_and_many_sends_keep_their_ties(store):
    model = network()
    tensord.torch.save(store, "run", {"model": model.state_dict(), "step": 1})
    store.send_many({"m": model.state_dict()})
    assert store.stat("run").nbytes == store.stat("m").nbytes == size_of(model)
    loaded = tensord.torch.load(store, "run")["model"]
    assert_same(loaded, model.state_dict())
    assert loaded["0.weight"].data_ptr() == loaded["2.weight"].data_ptr()


def test_changes_travel_once_to_a_tied_reader_and_rightly_to_any(link):
    trainer, tied, untied = network(), network(1), network(2, is_tied=False)
    with torch.no_grad():
        untied[0].weight.copy_(trainer[0].weight)  # One name has a base of use, and one has not.
    with tensord.connect(link.address, encoding="delta") as store:
        publisher, bundle = store.publisher("m"), None
        for most in size_of(trainer) + 10_000, 30_000, 30_000:
            with torch.no_grad():
                trainer[0].weight[::100, 0] += 1 if bundle else 0
            with link.carrying(most=most):
                publisher.send(trainer.state_dict())
            for actor in tied, untied:
                with link.carrying(most=most * (1 if actor is tied or not bundle else 2)):
                    store.fetch_into("m", actor.state_dict())
                assert_same(actor.state_dict(), trainer.state_dict())
            with link.carrying(most=most):
                bundle = store.fetch("m", base=bundle)
            assert_as_from_torch(bundle.torch(), trainer.state_dict())
        assert link.connections == 1  # No block failed its check.

        for state in network(3, is_tied=False).state_dict(), network(4).state_dict():
            publisher.send(state)
            store.fetch_into("m", untied.state_dict())
            bundle = store.fetch("m", base=bundle)
            for found in untied.state_dict(), bundle.torch():
                assert_same(found, state)


def test_a_file_of_chosen_tensors_brings_no_other_name():
    with tensord.serve(no_gpu=True) as daemon, daemon.connect() as store:
        store.send("tied", dict.fromkeys("ab", torch.ones(1)), metadata={"step": "1"})
        store.send("apart", {"a": torch.zeros(1), "b": torch.zeros(1)})
        run(TENSORCTL, "-s", daemon.address, "get", "tied:a", "-o", "a.safetensors")
        run(TENSORCTL, "-s", daemon.address, "send", "a.safetensors", "--name=apart", "--update")
        found = store.fetch("apart")
    assert (found["a"], found["b"], found.metadata) == (1, 0, {"step": "1"})


def test_tensorctl_writes_every_name():
    model = network()
    with tensord.serve(no_gpu=True) as daemon, daemon.connect() as store:
        store.send("m", model.state_dict(), device="SHM:0")
        assert load_file(store.stat("m").path).keys() == dict(model.named_parameters()).keys()
        run(TENSORCTL, "-s", daemon.address, "get", "m", "-o", "m.safetensors")
        network(1).load_state_dict(load_file("m.safetensors"))
        run(TENSORCTL, "-s", daemon.address, "send", "m.safetensors", "--name=again")
        found = store.fetch("again").torch()
    torch.testing.assert_close(found, model.state_dict(), rtol=0, atol=0)
    assert found["0.weight"].data_ptr() == found["2.weight"].data_ptr()
