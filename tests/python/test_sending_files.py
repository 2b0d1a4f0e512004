"""Sending a file by its path."""

import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensord
from checks import assert_same, noise
from harness import TIMEOUT
from safetensors.numpy import save_file

W, B = noise("f4", 300, 400), noise("i2", 7)


@pytest.fixture
def model():
    save_file({"w": W, "b": B}, "model.safetensors", metadata={"format": "np"})
    return Path("model.safetensors")


def test_a_path_sends_the_file_with_the_options(store, model):
    version = store.send("m", model, device="SHM:0", ttl=1000, keep=2, if_absent=True)
    bundle = store.fetch("m")
    assert_same(bundle["w"], W)
    assert (bundle.version, bundle.device, bundle.metadata) == (version, "SHM:0", {"format": "np"})
    assert (bundle.info.keep, bool(bundle.info.expires)) == (2, True)
    assert store.traffic().size == W.nbytes + B.nbytes
    with pytest.raises(tensord.AlreadyExistsError):
        store.send("m", model, if_absent=True)
    with pytest.raises(tensord.AbortedError):
        store.send("m", model, if_version=version + 1)


def test_other_formats_a_sharded_folder_and_an_update(store):
    Path("sharded").mkdir()
    save_file({"w": W}, "sharded/1.safetensors")
    save_file({"b": B}, "sharded/2.safetensors")
    index = {"weight_map": {"w": "1.safetensors", "b": "2.safetensors"}}
    Path("sharded/model.safetensors.index.json").write_text(json.dumps(index))
    store.send("m", Path("sharded"))
    np.savez("head.npz", b=B + 1)
    store.update("m", Path("head.npz"))
    np.testing.assert_equal(store.fetch("m")["b"], B + 1)
    assert_same(store.fetch("m")["w"], W)


@pytest.mark.parametrize("text", ["-", "--help", "a b\n=é"])
def test_no_file_or_bundle_is_taken_for_a_flag(store, model, text):
    name = text.replace("\n", "")
    store.send(name, model.rename(text))
    assert [info.name for info in store.list()] == [name]


def test_a_bad_file_or_name_is_refused(store, model):
    Path("notes.npy").write_text("These are no tensors.")
    for name, path, kind, words in [
        ("m", Path("absent.npy"), tensord.NotFoundError, "absent.npy"),
        ("m", Path("notes.npy"), tensord.InvalidArgumentError, "notes.npy"),
        ("", model, tensord.InvalidArgumentError, "name"),
        ("m", {"w": model}, TypeError, "give it alone"),
    ]:
        with pytest.raises(kind, match=words):
            store.send(name, path)
    assert store.list() == []


def test_a_str_stays_a_string_and_warns_if_it_looks_like_a_file(store, model):
    with pytest.warns(UserWarning, match=r"Path\('model.safetensors'\)") as caught:
        store.send("m", str(model))
    assert [warning.filename for warning in caught] == [__file__]
    assert store.fetch("m")[0] == b"model.safetensors"
    with warnings.catch_warnings(action="error"):
        store.send("m", [str(model)])
        assert store.fetch("m")[0] == b"model.safetensors"
        store.send("m", "a prompt")


def test_a_close_ends_the_send_and_its_process(store):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(store.send, "m", Path("pipe"))
        with open("pipe", "wb", buffering=0) as pipe:
            store.close()
            assert isinstance(sending.exception(TIMEOUT), tensord.UnknownOutcomeError)
            with pytest.raises(BrokenPipeError):
                pipe.write(b"x")
