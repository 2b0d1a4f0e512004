"""The ways to name a TensorFlow checkpoint, and the forms that its index may have."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoint_ops import GRID, restore, save
from harness import VECTORS
from safetensors.numpy import save_file
from tables import compress, compress_index, masked_crc32c
from wire import varint

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 900\n"


@pytest.fixture
def sample():
    """What TensorFlow wrote, in the place of a SavedModel's variables."""
    Path("export/variables").mkdir(parents=True)
    for path in (VECTORS / "checkpoint").glob("sample.*"):
        shutil.copyfile(path, f"export/variables/variables{path.suffix}")
    return "export/variables/variables"


def digest_of(daemon, *paths):
    daemon.ctl("send", *paths, "--name=a")
    return daemon.json("stat", "a")["digest"]


def test_each_of_its_paths_stands_for_all_of_it(daemon, sample):
    expected = digest_of(daemon, sample)
    files = sorted(Path("export/variables").iterdir())
    for paths in ["export"], ["export/variables/"], [files[1]], files:
        assert digest_of(daemon, *paths) == expected
    assert [daemon.json("send", path)["name"] for path in ("export", files[0])] == [
        "export",
        "variables",
    ]


def test_weights_for_from_pretrained_come_before_variables(daemon, sample):
    save_file({"w": GRID}, "export/model.safetensors")
    assert daemon.json("send", "export")["tensor_count"] == 1


def test_an_index_may_be_compressed(daemon, sample):
    expected, size = digest_of(daemon, sample), Path(f"{sample}.index").stat().st_size
    compress_index(f"{sample}.index")
    assert Path(f"{sample}.index").stat().st_size < size
    assert digest_of(daemon, sample) == expected


def test_the_daemon_restores_from_a_compressed_index(start):
    daemon = start("--checkpoint-dir=kept", "--no-gpu")
    save(daemon, "kept/c", {"grid": GRID})
    compress_index("kept/c.index")
    np.testing.assert_equal(restore(daemon, "kept/c", {"grid": "float32"}), [GRID])


@pytest.mark.parametrize(
    ("compressor", "compression", "cause"),
    [
        (lambda block: compress(block)[:-1], 1, "malformed"),
        (lambda _: varint(2**32 - 1) + b"\0x", 1, "malformed"),
        (lambda _: compress(b""), 1, "malformed"),
        (bytes, 2, "unknown compression 2"),
    ],
    ids=["cut", "false length", "empty", "unknown"],
)
def test_a_bad_block_is_refused(daemon, sample, compressor, compression, cause):
    compress_index(f"{sample}.index", compressor, compression)
    assert cause in daemon.ctl("send", sample, status=None).stderr
    assert daemon.names() == []


def test_any_byte_but_0_is_true(start):
    daemon = start("--checkpoint-dir=kept", "--no-gpu")
    save(daemon, "kept/c", {"mask": np.array([True, False])})
    Path("kept/c.data-00000-of-00001").write_bytes(b"\xff\0")
    old, new = masked_crc32c(b"\1\0"), masked_crc32c(b"\xff\0")
    compress_index("kept/c.index", lambda block: block.replace(old, new), 0)
    assert restore(daemon, "kept/c", {"mask": "bool"})[0].tobytes() == b"\1\0"
    daemon.ctl("send", "kept/c")
    assert daemon.json("stat", "c", "--values")["tensors"][0]["values"] == [True, False]


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00002"])
def test_a_git_lfs_pointer_is_named(daemon, sample, suffix):
    Path(sample + suffix).write_text(POINTER)
    assert "git lfs pull" in daemon.ctl("send", "export", status=None).stderr
    assert daemon.names() == []
