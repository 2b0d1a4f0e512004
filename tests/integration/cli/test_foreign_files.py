"""A file that tensorctl does not read is named for what it is, with the way to convert it."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import TENSORCTL, run
from safetensors.numpy import save, save_file
from wire import field

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n".encode()
GRAPH = field(1, field(1, b"scope/" * 30) + field(2, b"Placeholder"))
ONNX_GRAPH = field(7, field(1, field(1, b"x") + field(2, b"y") + field(4, b"Relu")))
WEIGHTS = {"w": np.ones(1)}


def archive(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "{}")
    return content.getvalue()


def tar(layout):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", format=layout) as file:
        file.addfile(tarfile.TarInfo("model/weights"))
    return content.getvalue()


FILES = {
    "pointer": (POINTER, "Git LFS pointer", "git lfs pull"),
    "page": (b"<html><body>403", "web page", "download"),
    "page after blank lines": (b"\n\n\r\n <!DOCTYPE html>", "web page", "download"),
    "gzip": (gzip.compress(save(WEIGHTS)), "gzip", "zcat"),
    "xz": (lzma.compress(save(WEIGHTS)), "with xz", "xzcat"),
    "bzip2": (bz2.compress(save(WEIGHTS)), "bzip2", "bzcat"),
    "tar": (tar(tarfile.PAX_FORMAT), "tar archive", "tar -xf"),
    "gnu tar": (tar(tarfile.GNU_FORMAT), "tar archive", "tar -xf"),
    "pickle": (pickle.dumps(WEIGHTS), "pickle", "save_file"),
    "old torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", "torch.load"),
    "torch": (archive("m/version", "m/data.pkl"), "PyTorch", "torch.load"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(16), "GGUF", "GGUFReader"),
    "onnx": (b"\x08\x08" + field(2, b"pytorch") + ONNX_GRAPH, "ONNX model", "to_array"),
    "onnx, no producer": (b"\x08\x0a" + ONNX_GRAPH, "ONNX model", "to_array"),
    "onnx, empty producer": (b"\x08\x07" + field(2, b"") + ONNX_GRAPH, "ONNX model", "to_array"),
    "onnx scalar": (b"\x10\x01" + field(9, bytes(4)), "ONNX tensor", "to_array"),
    "onnx tensor": (b"\x08\x14\x10\x01" + field(9, bytes(80)), "ONNX tensor", "to_array"),
    "onnx image": (b"\x08\1\x08\3\x08\1\x08\1\x10\1" + field(9, bytes(12)), "ONNX tensor", "save"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(8), "HDF5", "h5py"),
    "hdf5, user block": (b"MATLAB 7.3".ljust(512) + b"\x89HDF\r\n\x1a\n", "HDF5", "h5py"),
    "matlab": (b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM", "MATLAB", "loadmat"),
    "keras": (archive("metadata.json", "model.weights.h5"), ".keras", "get_weights"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(8), "TensorFlow Lite", "get_tensor"),
    "graph": (GRAPH, "GraphDef", "tensorctl import"),
    "meta": (field(1, field(2, field(1, field(1, b"Add")))), "MetaGraphDef", ".index"),
    "saved model": (b"\x08\1" + field(2, field(1, bytes(9000))), "SavedModel", "folder"),
    "fingerprint": (
        (b"\x08%b\x10%b\x18%b" % ((b"\xff" * 9 + b"\1",) * 3)),
        "fingerprint",
        "folder",
    ),
    "text": (b'node {\n  name: "x"', ".pbtxt", "as_text=False"),
    "list": (b'model_checkpoint_path: "ckpt-7"\n', "checkpoints", ".index"),
}


@pytest.mark.parametrize("kind", FILES)
def test_send_names_it_before_it_connects(kind):
    content, *words = FILES[kind]
    Path("file").write_bytes(content)
    for operands in ["file"], ["-", "--name=a"]:
        result = run(TENSORCTL, "send", *operands, "--server=unix:none", input=content, status=2)
        assert all(word in result.stderr for word in words), result.stderr


def test_every_command_names_a_pointer(daemon):
    save_file(WEIGHTS, "a.safetensors")
    daemon.ctl("send", "a.safetensors")
    daemon.ctl("sync", "--to-folder", "backup/")
    Path("model").mkdir()
    stored = next(Path("backup").rglob("*.safetensors"))
    for path in "pointer", "model/model.safetensors.index.json", stored:
        Path(path).write_bytes(POINTER)
    daemon.ctl("rm", "a")
    for command in (
        ["import", "pointer", "--as=f", "--output=y"],
        ["register", "pointer"],
        ["diff", "a", "pointer"],
        ["get", "a", "-o", "-", "--base=pointer"],
        ["send", "model"],
        ["sync", "--from-folder", "backup/"],
    ):
        result = daemon.ctl(*command, status=None)
        assert result.returncode and "git lfs pull" in result.stderr + result.stdout.decode(), (
            command
        )


def test_a_pointer_beside_the_weights_gets_a_warning(daemon):
    Path("m").mkdir()
    save_file(WEIGHTS, "m/model.safetensors")
    Path("m/tokenizer.model").write_bytes(POINTER)
    assert '"tokenizer.model" is a Git LFS pointer' in daemon.ctl("send", "m").stderr


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (["register"], "graph"),
        *(
            (["import", "--as=f", "--output=y"], k)
            for k in ("onnx", "saved model", "keras", "torch")
        ),
    ],
)
def test_a_definition_of_another_kind_is_named(daemon, command, kind):
    content, name, _ = FILES[kind]
    Path("-").mkdir()  # The operand still means standard input.
    assert name in daemon.ctl(*command, "-", input=content, status=2).stderr


@pytest.mark.parametrize("command", [["register"], ["import", "--as=f", "--output=y"]])
def test_tensors_in_place_of_a_definition_are_named(daemon, command):
    np.save("a.npy", WEIGHTS["w"])
    save_file(WEIGHTS, "a.safetensors")
    for path in Path("a.npy"), Path("a.safetensors"):
        said = daemon.ctl(*command, "-", input=path.read_bytes(), status=2).stderr
        assert f"a {path.suffix} file" in said and "tensorctl send" in said


def test_import_names_a_saved_models_folder(daemon):
    Path("m").mkdir()
    command = "import", "m", "--as=f", "--output=y"
    assert "is a folder" in daemon.ctl(*command, status=2).stderr
    Path("m/saved_model.pb").write_bytes(FILES["saved model"][0])
    assert "convert_variables_to_constants_v2" in daemon.ctl(*command, status=2).stderr


def test_a_folder_is_refused_by_the_model_that_it_has(daemon):
    Path("m").mkdir()
    Path("m/card.html").write_bytes(FILES["page"][0])
    Path("m/q4.gguf").write_bytes(FILES["gguf"][0])
    assert '"q4.gguf" is a GGUF file' in daemon.ctl("send", "m", status=2).stderr


def test_a_header_whose_length_starts_as_a_signature_does_is_safetensors(daemon):
    entry = b'{"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}'
    for start in b"\x1f\x8b", b"<!", b"\x80\2\1":
        text = entry.ljust(int.from_bytes(start, "little"))
        daemon.ctl("send", "-", "--name=a", input=start.ljust(8, b"\0") + text + b"x")


def test_a_tensor_proto_that_starts_as_a_signature_does_is_a_tensor(daemon):
    scalar_string = b"\x08\x07" + field(2, b"") + field(8, b"text")
    values_first = b"\x08\x03" + field(7, b"\n\1\n") + field(2, field(2, b"\x08\3"))
    for content, values in (scalar_string, ["text"]), (values_first, [10, 1, 10]):
        daemon.ctl("send", "-", "--name=a", input=content)
        assert daemon.json("stat", "a", "--values")["tensors"][0]["values"] == values
    assert (
        "ONNX" not in daemon.ctl("send", "-", "-n", "a", input=scalar_string[:-1], status=2).stderr
    )


def test_a_word_where_an_archive_has_its_signature_is_data(daemon):
    content = field(8, b" " * 253 + b"mustard") + b"\x08\x07" + field(2, b"")
    assert content.index(b"ustar") == 257
    daemon.ctl("send", "-", "--name=a", input=content)
    assert daemon.json("stat", "a")["tensors"][0]["dtype"] == "string"


def test_an_index_and_a_configuration_may_start_with_a_byte_order_mark(daemon):
    Path("m").mkdir()
    save_file(WEIGHTS, "m/shard.safetensors")
    index = "my.safetensors.index.json"
    Path("m", index).write_text(json.dumps({"weight_map": {"w": "shard.safetensors"}}), "utf-8-sig")
    Path("m/config.json").write_text(json.dumps({"transformers_weights": index}), "utf-8-sig")
    for path in "m", f"m/{index}":
        assert daemon.json("send", path)["tensor_count"] == 1
