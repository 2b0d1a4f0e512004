"""tensord.torch.save and load."""

import collections
import io
import json
import math
import pickle
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from checks import output_of
from safetensors.torch import load_file
from states import assert_same_state
from tensord.torch import from_bundle, load, save
from torch import nn

STRUCTURE = "torch.state"
EVERY_KIND = {
    "plain": [None, True, 0, 1.0, -0.0, 2**200, "", "a\0\ud800é", math.inf, -math.inf, math.nan],
    "keys": {1: "int", "1": "str", None: 0, (1, 2.5): 1, b"b": 2, 0.5: 3},
    "empty": [{}, [], (), set(), b"", torch.zeros(0, 3), collections.OrderedDict()],
    "collections": ((1, [2, (3,)]), {4}, frozenset("a"), collections.Counter([5, 5])),
    "looks encoded": {"tensor": "x"},
    "buffers": [b"\0\xff", bytearray(b"ab"), io.BytesIO(b"cd")],
    "torch": [torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 3]), complex(1, -math.inf)],
    "numpy": [np.arange(6, dtype="u4").reshape(2, 3).T, np.float64(0.5), np.array(1), np.True_],
    "only numpy's": np.ones(3, ml_dtypes.int4),
    "tensors": [
        torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T,
        torch.tensor(3.0, requires_grad=True),
        nn.Parameter(torch.ones(2)),
        nn.Parameter(torch.tensor([1]), requires_grad=False),
    ],
    "clashing": {"a.b": torch.tensor(1), "a": {"b": torch.tensor(2)}, "\0" * 2000: torch.tensor(3)},
}


class Job:
    def __init__(self, seed):
        torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
        self.model = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 4])
        self.parts = self.model, self.optimizer, self.scheduler

    def step(self):
        inputs = torch.randn(5, 4) * random.random() + np.random.normal()
        loss = self.model(inputs).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        return loss.item()

    def state(self):
        generators = torch.get_rng_state(), random.getstate(), np.random.get_state()
        return {"parts": [part.state_dict() for part in self.parts], "generators": generators}

    def restore(self, state):
        for part, its in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(its)
        setters = torch.set_rng_state, random.setstate, np.random.set_state
        for setter, its in zip(setters, state["generators"], strict=True):
            setter(its)


def test_a_job_resumes_with_the_same_losses_and_holds_no_file(store):
    job = Job(seed=0)
    for _ in range(3):
        job.step()
    save(store, "run", job.state(), device="SHM:0")
    assert_same_state(load(store, "run"), job.state())
    expected = [job.step() for _ in range(3)]
    other = Job(seed=1)
    other.restore(load(store, "run"))
    assert [other.step() for _ in range(3)] == expected
    assert store.stat("run").path not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("mode", ["copy", "in_place"])
def test_every_kind_comes_back_with_its_type_and_no_pickle(store, mode, monkeypatch):
    save(store, "a", EVERY_KIND, device="SHM:0")
    for name in "load", "loads", "Unpickler":
        monkeypatch.delattr(pickle, name)
    assert_same_state(load(store, "a", mode=mode), EVERY_KIND)


@pytest.mark.parametrize("state", [None, 7, torch.ones(2), [], {"step": 1}], ids=range(5))
def test_a_state_need_not_be_a_dict_or_have_tensors(store, state):
    save(store, "a", state)
    assert_same_state(load(store, "a"), state)


def test_it_is_one_ordinary_version(store):
    model = nn.Linear(2, 3)
    state = {"model": model.state_dict(), "step": 1}
    first = save(store, "a", state, device="SHM:0", keep=2, metadata={"run": "r"})
    bundle = store.fetch("a")
    assert (list(bundle), bundle.metadata) == (["model.weight", "model.bias"], {"run": "r"})
    assert torch.equal(load_file(bundle.info.path)["model.bias"], model.bias)
    store.send("copy", bundle, metadata={"run": "other"})
    save(store, "a", model.state_dict())
    assert_same_state(store.fetch("a").torch(), model.state_dict())
    assert_same_state(load(store, "a", version=first), state)
    assert_same_state(from_bundle(next(store.watch("copy"))), state)
    store.send("sent", model.state_dict())
    assert_same_state(load(store, "sent"), model.state_dict())


def test_tied_weights_are_stored_once_and_come_back_as_one_memory(store):
    weight = nn.Parameter(torch.ones(3, 2))
    state = {"in": weight, "out": [weight.detach()], "equal": weight.detach().clone()}
    save(store, "a", state)
    loaded = load(store, "a")
    assert_same_state(loaded, state)
    assert store.stat("a").nbytes == 2 * weight.nbytes
    assert loaded["in"].untyped_storage() is loaded["out"][0].untyped_storage()


def test_what_would_not_come_back_is_refused_by_its_place(store):
    for bad, words in [
        (nn.ReLU(), "ReLU could be loaded only by pickle"),
        (collections.namedtuple("Point", "x")(1), "Point"),
        (collections.defaultdict(list), "defaultdict"),
        (np.array(["a"]), "tolist"),
        (np.ma.array([1]), "MaskedArray"),
        (torch.eye(2).to_sparse(), "dense"),
        (torch.empty(1, device="meta"), "meta"),
    ]:
        with pytest.raises(TypeError, match=rf"state\['a'\]\[1\]: .*{words}"):
            save(store, "a", {"a": [torch.ones(1), bad]})
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="contains itself"):
        save(store, "a", endless)
    assert "a" not in store


def test_the_stored_format_stays_readable(store):
    structure = """{"dict": [[0, {"tuple": [{"tensor": "t"}, {"float": "inf"}, {"dtype": "int8"}]}],
        ["m", {"state_dict": [[["w", {"parameter": ["t", true]}]], {"": {"version": 1}}]}],
        ["n", [{"array": "t"}, {"scalar": "s"}, {"bytes": "s"}, {"counter": [[2, 1]]}]]]}"""
    t, s = torch.tensor([1.5]), np.uint8(65)
    store.send("a", {"t": t, "s": s}, metadata={STRUCTURE: structure})
    module = collections.OrderedDict(w=nn.Parameter(t))
    module._metadata = collections.OrderedDict({"": {"version": 1}})
    others = [t.numpy(), s, b"A", collections.Counter([2])]
    assert_same_state(load(store, "a"), {0: (t, math.inf, torch.int8), "m": module, "n": others})


def test_any_damage_to_the_structure_gives_a_state_or_one_error(store):
    save(store, "a", EVERY_KIND)
    bundle = store.fetch("a")
    structure, chance, refused = bundle._structure(), random.Random(0), 0
    junk = [None, -1, 10**400, "load", [], [[]], {}, {"dict": 1}, {"a": 1}, {"tensor": "absent"}]

    def damaged(node):
        if chance.random() < 0.01:
            return chance.choice(junk)
        if isinstance(node, dict):
            return {key: damaged(value) for key, value in node.items()}
        return list(map(damaged, node)) if isinstance(node, list) else node

    texts = [json.dumps(damaged(json.loads(structure))) for _ in range(500)]
    for text in "{", "[" * 100_000, *texts:
        store.update("a", {}, metadata={STRUCTURE: text})
        try:
            load(store, "a")
        except ValueError as error:
            assert STRUCTURE in str(error)
            refused += 1
    assert 100 < refused < 500


def test_strings_come_beside_the_tensors(store):
    store.send("a", {"w": torch.ones(2), "prompt": "hello", "words": ["a", "b"]})
    state = store.fetch("a").torch()
    assert torch.equal(state["w"], torch.ones(2))
    assert (state["prompt"].item(), state["words"].tolist()) == (b"hello", [b"a", b"b"])


def test_pytorch_is_imported_only_when_it_is_asked_for():
    text = "print('torch' in sys.modules, tensord.torch.save.__name__, 'torch' in sys.modules)"
    assert output_of(text) == "False save True"
