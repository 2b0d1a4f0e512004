"""The files beside a model's weights: sending them, and writing a folder."""

import base64
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, SANITIZED
from safetensors import safe_open
from safetensors.numpy import load_file
from test_model_folders import (
    CONFIG,
    DIFFUSION,
    LOADED,
    RIGHT,
    WRONG,
    lay_out,
    plain_shards,
    stored,
)
from wire import blob, send

MODEL = CONFIG | {"model.safetensors": RIGHT}


def read_all(folder):
    found = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def packed(content):
    return "gzip," + base64.b64encode(gzip.compress(content)).decode()


def put(peer, metadata, content=None):
    entries = [{"key": key, "value": value} for key, value in metadata.items()]
    peer.ask(send("m", "", content or blob(b"\7"), names=["w"], metadata=entries))


def test_a_folder_keeps_its_small_files_apart_from_the_tensors(daemon, peer):
    kept = ["README.md", "a.txt", "é \\=.py", "1_Pooling/config.json", "2_Dense/model.safetensors"]
    kept += ["additional_chat_templates/tools.jinja"]
    dropped = [".env", ".git/config", "optimizer.pt", "training_args.bin", "onnx/config.json"]
    dropped += ["checkpoint-5/config.json", "1_Pooling/2_Deep/a.json", "ema.safetensors"]
    folder = lay_out(CONFIG | plain_shards("model") | {name: name[5:] for name in kept + dropped})
    Path(folder, "spiece.model").write_bytes(np.random.default_rng(0).bytes(2 * MIB))
    os.mkfifo(f"{folder}/pipe")
    names = sorted([*kept, "config.json", "spiece.model"])
    expected = {name: Path(folder, name).read_bytes() for name in names}

    result = daemon.ctl("send", folder, "--name=m")
    assert b"2 tensors and 8 files" in result.stdout and result.stderr == ""
    described = daemon.json("stat", "m")
    assert (sorted(described["files"]), described["size"]) == (names, 2)
    assert b"spiece.model\n" in daemon.ctl("stat", "m").stdout
    entries = {entry.key: entry.value for entry in peer.fetch("m")[0].metadata}
    for name, content in expected.items():
        assert gzip.decompress(base64.b64decode(entries[f"file:{name}"][5:])) == content

    daemon.ctl("get", "m", "-o", "one.safetensors")
    daemon.ctl("send", "one.safetensors")
    daemon.ctl("sync", "--to-folder=backup")
    daemon.ctl("rm", "one")
    daemon.ctl("sync", "--from-folder=backup")
    assert b"2 tensors and 8 files" in daemon.ctl("get", "one", "-o", "out/").stdout
    written = read_all("out")
    assert written.pop("model.safetensors") and written == expected
    assert safe_open("out/model.safetensors", "numpy").metadata() == {"format": "pt"}
    for operand in folder, "one.safetensors":
        assert daemon.json("send", operand, "--no-files")["file_count"] == 0


@pytest.mark.parametrize("case", LOADED)
def test_a_written_folder_has_its_weights_where_the_loader_looks(daemon, case):
    daemon.ctl("send", lay_out(CONFIG | LOADED[case]), "--name=m")
    daemon.ctl("get", "m", "-o", "out/")
    expected = {"configured": "w", "an adapter": "adapter_model"}.get(case, "model")
    expected = DIFFUSION if any(DIFFUSION in name for name in LOADED[case]) else expected
    assert [path.stem for path in Path("out").rglob("*.safetensors")] == [expected]
    assert len(list(Path("out").rglob("*index*"))) == ("configured index" in case)
    daemon.ctl("send", "out")
    assert stored(daemon, "out") == RIGHT


def test_a_folder_that_is_no_models_gives_only_its_tensors(daemon):
    lay_out({"weights.safetensors": RIGHT, "secrets.json": "{}"})
    assert daemon.json("send", "my.model")["file_count"] == 0


def test_what_is_left_out_gets_a_warning(daemon):
    folder = Path(lay_out(MODEL | {"demo.mp4": "x", "a\nb": "", "real.txt": "1"}))
    Path("my.model.key").write_text("secret")
    for name, target in {"out.txt": "../my.model.key", "in.txt": "real.txt", "gone": "no"}.items():
        (folder / name).symlink_to(target)
    warnings = daemon.ctl("send", folder, "--json").stderr.splitlines()
    named = [json.loads(line)["warning"].split('"')[1] for line in warnings]
    assert named == ["a\\x0ab", "demo.mp4", "gone", "out.txt"]
    assert daemon.json("stat", "my.model")["files"] == ["config.json", "in.txt", "real.txt"]


def test_a_key_beside_the_weights_is_not_sent(daemon):
    private = ["API_KEY.txt", "credentials.json", "hf_token.txt", "id_rsa", "prod.env", "tls.pem"]
    public = ["LICENSE", "added_tokens.json", "bpe.codes", "merges.txt", "tokenizer.model.v3"]
    folder = lay_out(MODEL | dict.fromkeys(private + public, "{}"))
    warnings = daemon.ctl("send", folder, "--json").stderr.splitlines()
    assert sorted(json.loads(line)["warning"].split('"')[1] for line in warnings) == private
    assert sorted(daemon.json("stat", "my.model")["files"]) == sorted([*public, "config.json"])


@pytest.mark.parametrize("place", ["clone", "models--a--b/snapshots/0123abcd"])
def test_a_link_brings_no_private_file(daemon, place):
    lay_out({"key": "secret", "blobs/ab/abcd": "shared"}, ".home")
    folder = Path(lay_out(MODEL | {".git/config": "secret"}, f".home/{place}"))
    links = {"a.txt": folder / ".git/config", "1_Git": folder / ".git", "b.txt": ".home/key"}
    for name, target in (links | {"vocab.txt": ".home/blobs/ab/abcd"}).items():
        (folder / name).symlink_to(os.path.relpath(target, folder))
    assert "hidden file" in daemon.ctl("send", folder, "--name=m").stderr
    expected = ["config.json"] if place == "clone" else ["config.json", "vocab.txt"]
    assert daemon.json("stat", "m")["files"] == expected


@pytest.mark.skipif(SANITIZED, reason="packing that much is slow under a sanitizer")
def test_the_limit_on_files(start):
    daemon = start("--state-dir=state", "--no-gpu")
    path = Path(lay_out(MODEL), "tokenizer.json")
    content = np.random.default_rng(0).bytes(11 * MIB)  # It takes 14.7 MiB in base64.
    path.write_bytes(content)
    daemon.ctl("send", "my.model", "--device=DISK:0")
    daemon.ctl("get", "my.model", "-o", "out/")
    assert Path("out/tokenizer.json").read_bytes() == content
    for size in 12 * MIB, 257 * MIB:
        path.write_bytes(content + content[:MIB])
        os.truncate(path, size)
        complaint = daemon.ctl("send", "my.model", status=2).stderr
        assert "tokenizer.json" in complaint and "--no-files" in complaint


@pytest.mark.parametrize(
    ("repository", "name"), [("org--my-model.v2", "org/my-model.v2"), ("gpt2", "gpt2")]
)
def test_a_snapshot_is_named_after_its_model(daemon, repository, name):
    root = Path(f"hub/models--{repository}")
    lay_out({"1": "{}", "2": RIGHT}, root / "blobs")
    for folder in root / "snapshots/0123abcd", root / "snapshots/0123abcd/unet":
        folder.mkdir(parents=True)
        for link, target in ("config.json", "1"), ("model.safetensors", "2"):
            (folder / link).symlink_to(os.path.relpath(root / "blobs" / target, folder))
        assert daemon.json("send", folder)["file_count"] == 1
    assert daemon.names() == [name, "unet"]


def test_send_adds_metadata(daemon):
    daemon.ctl("send", lay_out(MODEL), "--metadata=format=np", "--metadata", "a==b")
    assert daemon.json("stat", "my.model")["metadata"] == {"format": "np", "a": "=b"}
    assert "KEY=VALUE" in daemon.ctl("send", "my.model", "--metadata=a", status=2).stderr


def test_a_folder_that_exists_keeps_its_other_files_and_no_link_is_followed(daemon, peer):
    lay_out({"notes.txt": "mine", "config.json": "old"}, "out")
    lay_out({"blob": "theirs"}, "elsewhere")
    Path("out/model.safetensors").symlink_to("../elsewhere/blob")
    put(peer, {"file:config.json": packed(b"new"), "step": "1", "file:x": "no file"})
    assert daemon.ctl("get", "m", "-o", "out", "--take").stderr == "" and daemon.names() == []
    assert load_file("out/model.safetensors")["w"] == [7]
    metadata = safe_open("out/model.safetensors", "numpy").metadata()
    assert metadata == {"step": "1", "file:x": "no file", "format": "pt"}
    assert [read_all("out")[name] for name in ("notes.txt", "config.json")] == [b"mine", b"new"]

    Path("out/sub").symlink_to("../elsewhere")
    put(peer, {"file:sub/blob": packed(b"new")})
    assert "cannot use the folder" in daemon.ctl("get", "m", "-o", "out/", status=None).stderr
    assert read_all("elsewhere") == {"blob": b"theirs"}


def test_weights_that_a_loader_would_prefer_get_a_warning(daemon):
    daemon.ctl("send", lay_out(CONFIG | {f"{DIFFUSION}.safetensors": RIGHT}))
    lay_out(plain_shards(DIFFUSION, WRONG), "out")
    assert "index.json" in daemon.ctl("get", "my.model", "-o", "out/").stderr


PATHS = ["../up", "/abs", "a/../../up", ".git/hooks/x", "a//b", "a/", "", "a\x1b", "n" * 256]
BAD = [({f"file:{path}": "tensors"}, "must be relative") for path in PATHS]
BAD += [
    ({"file:../up": packed(b"")}, "must be relative"),
    ({"file:a": "gzip,*"}, "not base64"),
    ({"file:a": packed(b"abc" * 9)[:-8]}, "whole gzip"),
    ({"file:a": "gzip," + base64.b64encode(gzip.compress(b"a") * 2).decode()}, "whole gzip"),
    ({"file:model.safetensors": packed(b"")}, "tensors need that name"),
]


@pytest.mark.parametrize(("metadata", "cause"), BAD)
def test_a_bad_file_is_refused_before_anything_is_written(daemon, peer, metadata, cause):
    put(peer, {"file:config.json": packed(b"{}")} | metadata)
    assert cause in daemon.ctl("get", "m", "-o", "out/", "--take", status=2).stderr
    assert (os.listdir(), daemon.names()) == ([], ["m"])


def test_what_a_folder_cannot_hold_is_refused(daemon, peer):
    put(peer, dict.fromkeys((f"file:{i}" for i in range(257)), packed(bytes(MIB))))
    assert "256.0 MiB" in daemon.ctl("get", "m", "-o", "out/", status=2).stderr
    assert "only safetensors" in daemon.ctl("get", "m", "-o", "out/", "-f", "npz", status=2).stderr
    assert os.listdir() == []
