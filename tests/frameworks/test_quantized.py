"""PyTorch's quantized tensors and models, through tensord.torch."""

import io
import json

import pytest
import torch
import torch.distributed.checkpoint as dcp
from states import assert_same_state
from tensord.torch import Reader, Writer, load, save
from torch import nn
from torch.ao import quantization

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(deprecated|reduce_range|torch.distributed is disabled)"
)

WORDS = torch.tensor([[0, 3, 9, 1], [7, 7, 2, 5]])


def every_scheme():
    values = torch.rand(3, 5, generator=torch.Generator().manual_seed(0))
    scales, zero_points = torch.tensor([0.1, 0.25, 1 / 3]), torch.tensor([0, 1, 2])
    tensors = {}
    for dtype in torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4:
        for name, part in ("all", values), ("one", values[0, 0]), ("none", values[:0]):
            tensors[f"{dtype} {name}"] = torch.quantize_per_tensor(part, 1 / 7, 1, dtype)
    for dtype in torch.qint8, torch.quint8, torch.qint32:
        by_column = torch.quantize_per_channel(values.T, scales, zero_points, 1, dtype)
        tensors[f"{dtype} by column"] = by_column
        tensors[f"{dtype} view"] = tensors[f"{dtype} all"][1:, 2:].T
    for dtype in torch.quint8, torch.quint4x2, torch.quint2x4:
        by_row = torch.quantize_per_channel(values, scales, zero_points / 4, 0, dtype)
        tensors[f"{dtype} by row"] = by_row
    return tensors


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag, self.table = nn.EmbeddingBag(10, 4), nn.Embedding(10, 4)
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv, self.head = nn.Conv1d(4, 3, 1), nn.Linear(4, 2)

    def forward(self, words):
        features = self.table(words) + self.bag(words)[:, None]
        return self.dequant(self.head(self.conv(self.quant(features))))


def quantized_model(seed):
    torch.manual_seed(seed)
    model = Model().eval()
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model.bag.qconfig = quantization.float_qparams_weight_only_qconfig_4bit
    model.table.qconfig = quantization.float_qparams_weight_only_qconfig
    observed = quantization.prepare(model)
    observed(WORDS)
    return quantization.convert(observed)


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_each_dtype_and_scheme_comes_back_as_from_a_file_of_pytorch(store, device):
    tensors = every_scheme()
    torch.save(tensors, file := io.BytesIO())
    save(store, "a", tensors, device=device)
    expected = torch.load(io.BytesIO(file.getvalue()))
    assert len({tensor.qscheme() for tensor in expected.values()}) == 3
    assert_same_state(load(store, "a", mode="auto"), expected)


def test_other_readers_see_the_integers_and_the_scales(store):
    scales, zero_points = torch.tensor([0.5, 2]), torch.tensor([0, -1])
    weight = torch.quantize_per_channel(torch.ones(2, 1) * 4, scales, zero_points, 0, torch.qint8)
    save(store, "a", {"w": weight})
    stored = {name: array.tolist() for name, array in store.fetch("a").items()}
    assert stored == {"w": [[8], [1]], "w.scales": [0.5, 2], "w.zero_points": [0, -1]}


def test_a_model_gives_the_same_outputs(store):
    trained, fresh = quantized_model(seed=1), quantized_model(seed=2)
    assert not torch.equal(fresh(WORDS), trained(WORDS))
    save(store, "a", trained.state_dict())
    fresh.load_state_dict(load(store, "a"))
    assert torch.equal(fresh(WORDS), trained(WORDS))


def dynamic(layer):
    return quantization.quantize_dynamic(nn.Sequential(layer))


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_a_writer_and_a_reader_take_a_linear_layer(store, device):
    trained, fresh = dynamic(nn.Linear(4, 2)), dynamic(nn.Linear(4, 2))
    dcp.save(trained.state_dict(), storage_writer=Writer(store, "a", device=device))
    dcp.load(state := fresh.state_dict(), storage_reader=Reader(store, "a"))
    fresh.load_state_dict(state)
    assert torch.equal(fresh(WORDS.float()), trained(WORDS.float()))


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_a_writer_and_a_reader_refuse_a_tensor_that_would_lose_its_scale(store, device):
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8)
    state = {"plain": torch.ones(1), "list": [quantized], "step": 3}
    with pytest.raises(dcp.CheckpointException, match=r"tensord\.torch\.save"):
        dcp.save(state, storage_writer=Writer(store, "a", device=device))
    assert "a" not in store

    save(store, "a", state, device=device)
    others = {"plain": torch.zeros(1), "step": 0}
    for target in quantized, torch.zeros(2):
        with pytest.raises(dcp.CheckpointException, match=r"'list\.0' is quantized"):
            dcp.load(others | {"list": [target]}, storage_reader=Reader(store, "a"))
    assert others["plain"] == 0
    dcp.load(others, storage_reader=Reader(store, "a"))
    assert others == {"plain": 1, "step": 3}


def test_a_flat_send_tells_of_save(store):
    with pytest.raises(TypeError, match=r"'w'.*tensord\.torch\.save"):
        store.send("a", {"w": torch.quantize_per_tensor(torch.ones(1), 1, 0, torch.qint8)})


def test_what_would_not_come_back_is_refused_by_its_place(store):
    tensors = every_scheme()
    (freed := tensors["torch.qint8 all"]).untyped_storage().resize_(0)
    for bad, words in [
        (freed, "freed"),
        (tensors["torch.quint4x2 all"][:1], "fill its storage"),
        (tensors["torch.qint8 by column"].flatten(), "for each channel"),
        (nn.Parameter(tensors["torch.quint8 all"], requires_grad=False), "detach"),
        (dynamic(nn.LSTM(4, 2)).state_dict(), "only by pickle"),
    ]:
        with pytest.raises(TypeError, match=rf"state\['w'\].*{words}"):
            save(store, "a", {"w": bad})
    assert freed.untyped_storage().nbytes() == 0


def test_the_stored_format_stays_readable_and_parts_must_fit(store):
    def load_with(integers="i", dtype="qint8", shape=(1, 2), **parameters):
        pairs = [list(pair) for pair in parameters.items()]
        parts = [{"tensor": integers}, {"dtype": dtype}, {"size": shape}, {"dict": pairs}]
        store.send("a", tensors, metadata={"torch.state": json.dumps({"quantized": parts})})
        return load(store, "a").dequantize().tolist()

    tensors = {
        "i": torch.tensor([[3, -5]], dtype=torch.int8),
        "packed": torch.tensor([0x21], dtype=torch.uint8),
        "s": torch.tensor([0.5, 2], dtype=torch.float64),
        "z": torch.tensor([1, 0]),
    }
    whole = {"scale": 0.5, "zero_point": 1}
    channels = {"scales": {"tensor": "s"}, "zero_points": {"tensor": "z"}}
    assert load_with(**whole) == [[1, -3]]
    assert load_with("packed", "quint4x2", **whole) == [[0, 0.5]]
    assert load_with(**channels, axis=1) == [[1, -10]]
    for misfit in (
        channels | {"axis": 0},
        channels | {"axis": -1},
        channels | {"axis": 1, "scales": 0.5},
        whole | {"dtype": "quint8"},
        whole | {"dtype": "float32"},
        whole | {"shape": [3, 2]},
        whole | {"shape": [2**40, 2**20]},
        {"scale": 0.5},
    ):
        with pytest.raises(ValueError, match="does not describe this bundle"):
            load_with(**misfit)
