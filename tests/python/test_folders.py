"""A bundle's files, and the folder that has them and its tensors."""

import base64
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensord
from checks import noise
from harness import TENSORCTL, TIMEOUT, run
from safetensors import safe_open
from safetensors.numpy import load_file

ARRAYS = {"odd": noise("i1", 3), "w": noise("f4", 600, 500), "none": noise("f8", 0, 2)}
FILES = {"config.json": b"{}", "sub/é.model": bytes(range(256)), "empty.md": b""}


def read_all(folder):
    found = (path for path in Path(folder).rglob("*") if path.suffix != ".safetensors")
    return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}


class Saver:
    calls = 0

    def save_pretrained(self, folder):
        self.calls += 1
        Path(folder, "vocab.txt").write_text("a b")


def test_the_ways_to_give_files(store):
    Path("notes").write_bytes(b"\0")
    store.send("m", ARRAYS, files=[Saver(), {"a": "é", "b": Path("notes")}], metadata={"k": "v"})
    bundle = store.fetch("m")
    assert bundle.files == {"vocab.txt": b"a b", "a": "é".encode(), "b": b"\0"}
    assert (list(bundle), bundle.metadata) == (list(ARRAYS), {"format": "pt", "k": "v"})
    for files, expected in (None, bundle.files), ({}, {}), (FILES, FILES):
        store.send("again", bundle, metadata={}, files=files)
        assert store.fetch("again").files == expected
    store.update("again", {}, files={"empty": b"1"})
    assert store.fetch("again").files == FILES | {"empty": b"1"}
    with store.open_draft("draft", {"w": ARRAYS["w"]}, files=FILES) as draft:
        draft.write({"w": ARRAYS["w"]})
    assert store.fetch("draft").files == FILES


def test_a_publisher_packs_its_files_once(store):
    saver = Saver()
    with store.publisher("m", files=saver) as publisher:
        publisher.send(ARRAYS)
        publisher.send(ARRAYS)
    assert (saver.calls, store.fetch("m").files) == (1, {"vocab.txt": b"a b"})


@pytest.mark.parametrize("files", ["folder", Path("folder"), {"a": 1}, {1: b""}, [None]])
def test_other_files_are_refused(store, files):
    with pytest.raises(TypeError, match="files must"):
        store.send("m", ARRAYS["odd"], files=files)


def test_python_and_tensorctl_read_each_others_files(daemon, store):
    store.send("m", ARRAYS, files=FILES | {"adapter_config.json": b"{}"})
    run(TENSORCTL, "-s", daemon.address, "get", "m", "-o", "out/")
    assert read_all("out") == FILES | {"adapter_config.json": b"{}"}
    Path("out/video").write_bytes(bytes(2 << 20))
    with pytest.warns(UserWarning, match="video"):
        store.send("again", Path("out"), metadata={"step": "1"})
    bundle = store.fetch("again")
    assert bundle.files == {"adapter_config.json": b"{}", "config.json": b"{}", "empty.md": b""}
    assert bundle.metadata == {"format": "pt", "step": "1"}
    np.testing.assert_equal(load_file(bundle.folder() / "adapter_model.safetensors"), ARRAYS)
    store.send("again", Path("out"), files={})
    assert store.fetch("again").files == {}
    with pytest.raises(TypeError, match="files="):
        store.send("again", Path("out"), files=FILES)


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_a_folder_lasts_as_long_as_its_bundle(daemon, store, device):
    store.send("m", ARRAYS, files=FILES, device=device, metadata={"k": "v"})
    descriptors = len(os.listdir("/proc/self/fd"))
    bundle = store.fetch("m")
    folder = bundle.folder()
    weights = folder / "model.safetensors"
    assert bundle.folder() == folder and folder.stat().st_mode & 0o077 == 0
    assert weights.samefile(bundle.info.path or ".") == (device == "SHM:0")
    for step in range(3):  # SHM would use the old file again if nobody held it.
        store.send(
            "m", {key: np.full_like(array, step) for key, array in ARRAYS.items()}, files=FILES
        )
    daemon.stop()
    np.testing.assert_equal(load_file(weights), ARRAYS)
    assert read_all(folder) == FILES
    assert safe_open(weights, "numpy").metadata().items() >= {"format": "pt", "k": "v"}.items()
    assert run("cat", weights).stdout == weights.read_bytes()
    del bundle
    assert not folder.exists() and len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_mapped_bundle_is_copied_if_it_is_not_the_daemons_file(store):
    store.send("m", ARRAYS, device="SHM:0")
    store.send("one", ARRAYS["w"], device="SHM:0")
    chosen, replaced = store.fetch("m", "w", mode="in_place"), store.fetch("m")
    rows = store.fetch("one", rows=slice(1, 3), mode="in_place")
    for bundle, expected in (chosen, {"w": ARRAYS["w"]}), (rows, {"0": ARRAYS["w"][1:3]}):
        np.testing.assert_equal(load_file(bundle.folder() / "model.safetensors"), expected)
    store.remove("m")
    np.testing.assert_equal(load_file(replaced.folder() / "model.safetensors"), ARRAYS)


def test_a_copy_names_each_dtype_as_the_daemon_does(store):
    dtypes = [*"?bhiqBHIQefdF", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    dtypes += [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
    store.send("m", {f"t{i}": np.ones(3, dtype) for i, dtype in enumerate(dtypes)}, device="SHM:0")
    found = []
    for mode in "copy", "in_place":
        bundle = store.fetch("m", mode=mode)
        content = (bundle.folder() / "model.safetensors").read_bytes()
        end = 8 + int.from_bytes(content[:8], "little")
        found.append((json.loads(content[8:end]) | {"__metadata__": None}, content[end:]))
    assert found[0] == found[1]
    store.send("m", {"text": "a"})
    with pytest.raises(TypeError, match="'text': what loads safetensors has no string"):
        store.fetch("m").folder()


def test_a_forked_child_leaves_the_folder_and_an_exit_removes_it(daemon, store):
    store.send("m", ARRAYS, device="SHM:0")
    program = f"""if True:
        import os, sys, tensord
        bundle = tensord.connect({daemon.address!r}).fetch("m")
        folder = bundle.folder()
        if os.fork() == 0:
            sys.exit(bundle.folder() == folder)
        assert os.wait()[1] == 0 and (folder / "model.safetensors").exists()
    """
    os.mkdir("tmp")
    settings = os.environ | {"TMPDIR": os.path.abspath("tmp")}
    subprocess.run([sys.executable, "-c", program], env=settings, check=True, timeout=TIMEOUT)
    assert os.listdir("tmp") == []


def packed(content):
    return "gzip," + base64.b64encode(content).decode()


@pytest.mark.parametrize("path", ["../up", "/abs", ".env", "a//b", "", "a\n", "n" * 256])
def test_a_path_that_could_lead_elsewhere_is_refused(store, path):
    with pytest.raises(ValueError, match="relative path"):
        store.send("m", ARRAYS, files={path: b""})
    for value in "tensors", packed(gzip.compress(b"")):
        store.send("m", ARRAYS["odd"], metadata={f"file:{path}": value})
        with pytest.raises(ValueError, match="relative path"):
            store.fetch("m").folder()


def test_damaged_files_are_refused(store):
    whole = gzip.compress(bytes(1 << 20))
    for metadata, cause in [
        ({"file:a": "gzip,*"}, "damaged"),
        ({"file:a": packed(whole[:-4])}, "whole gzip"),
        ({"file:a": packed(whole + whole)}, "whole gzip"),
        ({"file:model.safetensors": packed(whole)}, "tensors need that name"),
        ({f"file:{i}": packed(whole) for i in range(257)}, "256 MiB"),
    ]:
        store.send("m", ARRAYS["odd"], metadata=metadata)
        with pytest.raises(ValueError, match=cause):
            store.fetch("m").folder()


def test_a_follower_has_the_files_and_the_ties():
    large = np.random.default_rng(0).bytes(10 << 20)
    with (
        tensord.serve(no_gpu=True) as origin,
        tensord.serve(no_gpu=True, follow=origin.address) as follower,
        origin.connect() as sender,
        follower.connect() as reader,
    ):
        tie = {"tied:head": "3 w"}
        sender.send("m", ARRAYS, device="SHM:0", files={"a.model": large}, metadata=tie)
        bundle = reader.fetch("m", wait=TIMEOUT)
        assert read_all(bundle.folder()) == {"a.model": large}
        assert bundle.is_in_place
        for found in bundle.numpy(), load_file(bundle.folder() / "model.safetensors"):
            np.testing.assert_equal(found, ARRAYS | {"head": ARRAYS["w"]})
