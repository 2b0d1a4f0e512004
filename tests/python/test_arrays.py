"""What can be sent, and what it comes back as."""

import array
import collections
import ctypes
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import tensord
from checks import assert_same, noise, peak_allocation
from harness import MIB, TENSORCTL, run

NUMPY = "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"
FLOAT8 = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz")]
ML_DTYPES = [getattr(ml_dtypes, name) for name in ("bfloat16", *FLOAT8)]
NARROW = (
    "float8_e8m0fnu float8_e3m4 float8_e4m3 float6_e2m3fn float6_e3m2fn float4_e2m1fn int2 uint2"
)
ML_DTYPES += [getattr(ml_dtypes, name) for name in ("complex32", *NARROW.split())]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyOldDLPack(OnlyDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def layouts():
    cube = np.arange(60, dtype="f4").reshape(3, 4, 5)
    return {
        "transposed": cube.transpose(2, 0, 1),
        "fortran": np.asfortranarray(cube),
        "sliced": cube[1:, ::2, 1:4],
        "reversed": cube[::-1, :, ::-2],
        "repeated": np.lib.stride_tricks.as_strided(cube, (4, 5), (0, 4)),
        "scalar": cube[2, 3, 4, ...],
        "empty": cube[:, :0],
    }


def ctl(daemon, *arguments):
    run(TENSORCTL, "--server", daemon.address, *arguments)


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_every_dtype_and_shape_comes_back(store, device):
    shapes = (), (0,), (3, 0, 2), (1,), (7, 5, 3)
    sent = [noise(dtype, *shape) for dtype in (*NUMPY, *ML_DTYPES) for shape in shapes]
    sent += [np.arange(-8, 8).astype(ml_dtypes.int4), np.arange(16).astype(ml_dtypes.uint4)]
    store.send("all", sent, device=device)
    bundle = store.fetch("all")
    assert list(bundle) == list(range(len(sent)))
    for index, expected in enumerate(sent):
        assert_same(bundle[index], expected)
        assert bundle.info.tensors[index].dtype == expected.dtype.name


def test_any_byte_but_0_is_true(store):
    mask = np.array([[255, 0], [2, 1]], np.uint8).view(bool)
    sent = [mask, mask.T, mask[0, 0, ...]]
    store.send("a", sent)
    store.publisher("b").send(sent)
    for name in "ab":
        for found, given in zip(store.fetch(name).values(), sent, strict=True):
            assert_same(found, np.array(given.tolist()))
    assert mask.tobytes() == bytes([255, 0, 2, 1])


def test_safetensors_reads_the_small_floats_that_were_sent(store):
    kinds = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
    sent = {key: noise(getattr(ml_dtypes, name), 4, 8) for key, name in kinds.items()}
    store.send("a", sent, device="SHM:0")
    stored = dict(safetensors.deserialize(Path(store.stat("a").path).read_bytes()))
    assert stored == {
        key: {"dtype": key, "shape": [4, 8], "data": value.tobytes()} for key, value in sent.items()
    }


def test_files_from_numpy_come_as_numpy_wrote_them(daemon, store):
    written = {dtype: noise(dtype, 2, 3) for dtype in NUMPY}
    np.savez("a.npz", **written)
    ctl(daemon, "send", "a.npz")
    for key, value in store.fetch("a").items():
        assert_same(value, written.pop(key))
    assert not written


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack, OnlyOldDLPack])
def test_any_layout_sends_its_values(daemon, store, wrap):
    store.send("a", {key: wrap(value) for key, value in layouts().items()})
    ctl(daemon, "get", "a", "-o", "a.npz")
    with np.load("a.npz") as stored:
        for key, value in layouts().items():
            assert_same(stored[key], value)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_big_endian_sends_its_values(store, wrap):
    kinds = "i2", "u4", "f8", "c8"
    values = np.arange(12).reshape(3, 4)
    store.send("a", {kind: wrap(values.astype(f">{kind}").T) for kind in kinds})
    for kind in kinds:
        assert_same(store.fetch("a")[kind], values.astype(kind).T)


def test_odd_arrays_buffers_and_plain_values(store):
    cases = [
        (np.frombuffer(b"\0" + np.arange(3.0).tobytes(), offset=1), np.arange(3.0)),
        (np.array([1, 2], ml_dtypes.bfloat16)[::-1], np.array([2, 1], ml_dtypes.bfloat16)),
        (array.array("h", [1, -2]), np.array([1, -2], "i2")),
        (bytearray(b"ab"), np.array([97, 98], "u1")),
        ((ctypes.c_double * 2)(1, 2), np.array([1.0, 2.0])),
        (np.float16(1.5), np.array(1.5, "f2")),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        ([(1, 2), OnlyDLPack(np.array([3, 4]))], np.array([[1, 2], [3, 4]])),
        ([np.ones(2, ml_dtypes.bfloat16)], np.ones((1, 2), ml_dtypes.bfloat16)),
        (True, np.array(True)),
    ]
    store.send("a", [given for given, _ in cases])
    for actual, (_, expected) in zip(store.fetch("a").values(), cases, strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack])
def test_only_what_is_not_contiguous_is_copied(store, wrap):
    square = np.zeros((1024, 1024), "f4")
    assert peak_allocation(lambda: store.send("a", wrap(square))) < MIB
    assert peak_allocation(lambda: store.send("a", wrap(square.T))) >= square.nbytes


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_strings(store, device):
    sent = {
        "text": "naïve\0",
        "bytes": b"\xff\0\0",
        "list": ["", "a\0", "b" * 300],
        "unicode": np.array([["a", "bc"], ["é", ""]]).T,
        "fixed": np.array([b"a", b"bc"]),
        "variable": np.array(["x", "yz"], np.dtypes.StringDType()),
        "rows": [np.array(["a", "b"]), ["c\0", b"d"]],
        "deep": np.full((1,) * 33, "a"),
        "none": np.empty((0, 2), object),
    }
    store.send("a", sent, device=device)
    bundle = store.fetch("a")
    assert {key: value.tolist() for key, value in bundle.items()} == {
        "text": "naïve\0".encode(),
        "bytes": b"\xff\0\0",
        "list": [b"", b"a\0", b"b" * 300],
        "unicode": [[b"a", "é".encode()], [b"bc", b""]],
        "fixed": [b"a", b"bc"],
        "variable": [b"x", b"yz"],
        "rows": [[b"a", b"b"], [b"c\0", b"d"]],
        "deep": np.full((1,) * 33, b"a").tolist(),
        "none": [],
    }
    assert bundle["none"].shape == (0, 2)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (None, "NoneType is no array"),
        ({"nested": 1}, "dict is no array"),
        (collections.UserDict(nested=1), "UserDict is no array"),
        ([[collections.UserDict(nested=1)]], "UserDict is no array"),
        ([np.ma.masked_equal([1, 2], 2)], "mask"),
        (type("Model", (), {"state_dict": dict})(), "Model is no array; send its state_dict"),
        (["a", 1], "int is no array"),
        ([[1], [2, 3]], "inhomogeneous"),
        ("\ud800", "surrogates"),
        (np.zeros(2, "M8[s]"), "no dtype datetime64"),
        (np.zeros(2, "i4,f4"), "no records"),
        (np.ma.masked_equal([1, 2], 2), "mask"),
    ],
)
def test_what_cannot_be_sent_is_named_and_changes_nothing(store, value, complaint):
    version = store.send("a", 1)
    with pytest.raises((TypeError, ValueError), match=f"tensor 'bad': .*{complaint}"):
        store.send("a", {"good": 1, "bad": value})
    assert store.stat("a").version == version


def test_a_bundle_inside_a_list_is_not_taken_for_its_keys(store):
    store.send("a", [1.5, 2.5])
    with pytest.raises(TypeError, match="tensor 0: Bundle is no array"):
        store.send("b", [store.fetch("a")])


@pytest.mark.parametrize("name", ["a\0b", "a:b", "", "a\nb", "\ud800", "x" * 5000])
def test_a_bad_name_is_a_value_error(store, name):
    with pytest.raises(ValueError):
        store.send(name, 1)
    assert store.list() == []


def test_keys_are_names_or_indices(store):
    with pytest.raises(TypeError, match="key"):
        store.send("a", {5: 1})
    with pytest.raises(ValueError, match="null"):
        store.send("a", {"x\0y": 1})
    store.send("a", {0: 10, "é/x:y": 11, 2: 12})
    assert store.fetch("a").numpy() == {0: 10, "é/x:y": 11, 2: 12}
    assert store.fetch("a", [2, "é/x:y"]).numpy() == {2: 12, "é/x:y": 11}
    assert store.fetch("a", 1).numpy() == {"é/x:y": 11}
    store.send("nothing", {})
    assert len(store.fetch("nothing")) == 0


def test_without_ml_dtypes_small_floats_are_still_passed_on(store, monkeypatch):
    sent = noise(ml_dtypes.bfloat16, 5)
    store.send("a", {"x": sent})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "ml_dtypes", None)
        bundle = store.fetch("a")
        with pytest.raises(ImportError, match="install ml_dtypes"):
            bundle["x"]
        store.send("whole", bundle)
        store.send("lent", bundle.dlpack())
    assert_same(store.fetch("whole")["x"], sent)
    assert_same(store.fetch("lent")["x"], sent)


def test_numpy_takes_our_dlpack(store):
    sent = [noise(dtype, *shape) for dtype in NUMPY for shape in ((), (0, 2), (2, 3))]
    store.send("a", [*sent, "text"])
    bundle = store.fetch("a")
    *lent, text = bundle.dlpack().values()
    for index, tensor in enumerate(lent):
        shared, copied = np.from_dlpack(tensor), np.from_dlpack(tensor, copy=True)
        assert_same(shared, sent[index])
        assert_same(copied, sent[index])
        assert np.shares_memory(shared, bundle[index]) == (shared.size > 0)
        assert not np.shares_memory(copied, bundle[index])
    with pytest.raises(BufferError, match="string"):
        np.from_dlpack(text)


def test_a_bundle_that_does_not_fit_is_refused(store):
    with pytest.raises(tensord.ResourceExhaustedError):
        store.send("a", np.zeros(300 * MIB, "u1"))
    store.send("a", 1)
