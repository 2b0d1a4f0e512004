"""Files go in through tensorctl and come back, as numpy, safetensors and protobuf read them."""

import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from harness import MIB, SANITIZED, VECTORS, load_vectors, run
from wire import STRING, UINT8, TensorProto, blob, field, header, op, tensor

FILES = load_vectors("files/manifest.jsonl")


def random_array(shape, dtype):
    count = int(np.prod(shape))
    return np.random.default_rng(1).integers(0, 100, count).astype(dtype).reshape(shape)


@pytest.mark.parametrize("vector", FILES, ids=lambda vector: vector["file"])
def test_vector_files(daemon, vector):
    # The extension must not matter.
    Path("x.bin").write_bytes((VECTORS / "files" / vector["file"]).read_bytes())
    if not vector["ok"]:
        assert vector["cause"] in daemon.ctl("send", "x.bin", status=2).stderr
        assert daemon.names() == []
        return
    assert daemon.json("send", "x.bin")["tensor_count"] == len(vector["tensors"])
    for expected in vector["tensors"]:
        output = daemon.ctl("get", f"x:{expected['name'] or 0}", "-o", "-", "--format", "pb").stdout
        proto = TensorProto.FromString(output)
        strings = [bytes.fromhex(text) for text in expected.get("strings_hex", [])]
        assert proto.dtype == expected["dtype"]
        assert [dim.size for dim in proto.tensor_shape.dim] == expected["shape"]
        assert proto.tensor_content == bytes.fromhex(expected.get("content_hex", ""))
        assert proto.string_val == strings


@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "S2"],
)
def test_npy_comes_back_as_numpy_writes_it(daemon, dtype):
    for shape in [(), (1,), (2, 0, 3), (3, 40)]:
        array = random_array(shape, dtype)
        np.save("in.npy", array)
        daemon.ctl("send", "in.npy")
        daemon.ctl("get", "in", "-o", "out.NPY")
        np.testing.assert_array_equal(np.load("out.NPY"), array, strict=dtype != "S2")


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3000, 2500), "<f4"),
        ((3, 700_001), ">i2"),
        ((700_001, 3), "u1"),
        ((70, 31, 5, 90, 4), ">c16"),
        ((50, 1, 60), ">U3"),
    ],
)
def test_fortran_order_and_byte_order_through_a_pipe(daemon, shape, dtype):
    array = np.asfortranarray(random_array(shape, dtype))
    np.save("in.npy", array)
    daemon.ctl("send", "-", "--name", "a", input=Path("in.npy").read_bytes())
    fetched = np.load(io.BytesIO(daemon.ctl("get", "a", "-o", "-").stdout))
    assert np.array_equal(fetched, array.astype("S3") if "U" in dtype else array)


@pytest.mark.parametrize(
    "name", [v["file"] for v in FILES if v["ok"] and v["file"].endswith("tensors")]
)
def test_safetensors_comes_back_the_same(daemon, name):
    path = VECTORS / "files" / name
    daemon.ctl("send", "-", "--name", "m", input=path.read_bytes())
    daemon.ctl("get", "m", "-o", "m.safetensors")
    expected = dict(safetensors.deserialize(path.read_bytes()))
    for output in Path("m.safetensors").read_bytes(), daemon.ctl("get", "m", "-o", "-").stdout:
        assert dict(safetensors.deserialize(output)) == expected
    with (
        safetensors.safe_open(path, "numpy") as original,
        safetensors.safe_open("m.safetensors", "numpy") as fetched,
    ):
        assert fetched.metadata() == original.metadata()


def test_several_files_make_one_bundle_whose_tensors_come_back_aligned(daemon):
    arrays = {"a": random_array((3,), "u1"), "b.x": random_array((2,), "f8")}
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    daemon.ctl("send", "a.npy", "b.x.npy")
    daemon.ctl("get", "a", "-o", "out.safetensors")
    np.testing.assert_equal(safetensors.numpy.load_file("out.safetensors"), arrays)
    output = Path("out.safetensors").read_bytes()
    (size,) = struct.unpack_from("<Q", output)
    assert (size + json.loads(output[8 : 8 + size])["b.x"]["data_offsets"][0]) % 8 == 0


@pytest.mark.parametrize(
    ("entries", "data", "cause"),
    [
        ({"a": ("F32", [2], 0, 4)}, 4, "takes 8 bytes"),
        ({"a": ("F3", [8], 0, 3)}, 3, '"F3" is not supported'),
        ({"a": ("F4", [], 0, 1)}, 1, "does not pack into exactly 1 bytes"),
        ({"a": ("F4", [4], 0, 4)}, 4, "does not pack"),
        ({"a": ("F6_E2M3", [2], 0, 2)}, 2, "does not pack"),
        ({"a": ("U8", [2], 0, 2), "b": ("U8", [2], 1, 3)}, 3, "overlaps"),
        ({"a": ("U8", [2], 1, 3)}, 3, "gap"),
        ({"a": ("U8", [2], 0, 2)}, 5, "3 stray bytes"),
        ({"a": ("U8", [-2], 0, 2)}, 2, "negative"),
    ],
)
def test_bad_safetensors_is_refused_as_its_library_refuses_it(daemon, entries, data, cause):
    text = json.dumps(
        {k: {"dtype": t, "shape": s, "data_offsets": o} for k, (t, s, *o) in entries.items()}
    )
    content = struct.pack("<Q", len(text)) + text.encode() + bytes(data)
    Path("bad").write_bytes(content)
    assert cause in daemon.ctl("send", "bad", status=2).stderr
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(content)


@pytest.mark.parametrize(
    ("frames", "output", "cause"),
    [
        (op(tensor(STRING, [1], string_val=[b"a\0"])), "x.npy", "NUL"),
        (op(tensor(14, [1])), "x.npy", "no dtype bfloat16; use .safetensors"),
        (op(tensor(63, [1])), "x.pb", "no dtype float8_e8m0fnu; use .safetensors"),
        (op(blob(b"1"), blob(b"2")), "x.pb", "one tensor, not 2"),
        (op(tensor(UINT8, [1] * 65)), "x.npy", "rank 65"),
        (op(blob(b"1")), "x.txt", "names no format"),
    ],
    ids=["nul", "bfloat16", "scale", "two", "rank", "extension"],
)
def test_what_a_format_cannot_hold_is_refused(daemon, peer, frames, output, cause):
    peer.ask(frames)
    assert cause in daemon.ctl("get", "7", "-o", output, status=2).stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_comes_back_as_numpy_reads_it(daemon, save):
    arrays = {
        "big": random_array((700, 1000), "f4"),
        "größe/x.npy": np.asfortranarray(random_array((30, 50), ">i2")),
        "s": np.array([b"a", b"bcd"]),
        "none": np.zeros((0, 2)),
    }
    save("m.npz", **arrays)
    daemon.ctl("send", "-", "--name", "m", input=Path("m.npz").read_bytes())
    daemon.ctl("get", "m", "-o", "out.npz")
    daemon.ctl("send", "out.npz")
    piped = daemon.ctl("get", "out", "-o", "/dev/stdout", "-f", "npz").stdout
    assert piped == Path("out.npz").read_bytes()
    np.testing.assert_equal(dict(np.load("out.npz")), arrays)


def test_npz_names_tensors_that_have_none(daemon, peer):
    peer.ask(op(blob(b"a"), blob(b"b"), blob(b"c")))
    peer.ask(op(op_id=8))
    for operands, names in (
        (["7"], ["arr_0", "arr_1", "arr_2"]),
        (["7:2", "7:0"], ["2", "0"]),
        (["8"], []),
    ):
        daemon.ctl("get", *operands, "-o", "x.npz")
        assert list(np.load("x.npz")) == names


def named(*names, **fields):
    tensors = [{"name": name} for name in names]
    return header(tensors=tensors, **fields) + op(*(blob(bytes([n])) for n in range(len(names))))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        *(
            ([name], "leads out of the archive")
            for name in ["../../up", "a/../../b", "/etc/x", "..\\up", "\\x", "C:\\x", "C:/x"]
        ),
        (["a", "a.npy"], 'two tensors as "a.npy"'),
        (["a.npy", "a"], 'two tensors as "a.npy"'),
        (["", "arr_0"], 'two tensors as "arr_0"'),
        (["", "arr_0.npy"], 'two tensors as "arr_0.npy"'),
    ],
)
def test_names_that_npz_cannot_hold_are_refused_before_a_take(daemon, peer, names, cause):
    peer.ask(named(*names))
    assert cause in daemon.ctl("get", "7", "--take", "-o", "x.npz", status=2).stderr
    assert list(Path().iterdir()) == []
    daemon.ctl("get", "7", "-o", "x.safetensors")
    assert list(safetensors.numpy.load_file("x.safetensors")) == [name or "0" for name in names]


def test_odd_names_that_npz_can_hold_come_back(daemon, peer):
    names = ["..", "a..b/.c", "a/..", "a//b", "y:0", "b", "b.npy.npy", ".npy", "B"]
    peer.ask(named(*names))
    daemon.ctl("get", "7", "-o", "x.npz")
    assert {k: v.item() for k, v in np.load("x.npz").items()} == {k: n for n, k in enumerate(names)}


STEP = [{"key": "step", "value": "5"}]


def test_standard_output_gets_a_format_that_holds_the_metadata(daemon, peer):
    peer.ask(named("", metadata=STEP))
    Path("out").write_bytes(daemon.ctl("get", "7", "-o", "-").stdout)
    with safetensors.safe_open("out", "numpy") as file:
        assert file.metadata() == {"step": "5"}
    bare = daemon.ctl("get", "7", "-o", "-", "--no-metadata")
    assert (np.load(io.BytesIO(bare.stdout)).tolist(), bare.stderr) == ([0], "")


@pytest.mark.parametrize("output", ["x.npy", "x.npz", "x.pb"])
def test_metadata_is_never_dropped_in_silence(daemon, peer, output):
    peer.ask(named("", metadata=STEP))
    assert "--no-metadata" in daemon.ctl("get", "7", "--take", "-o", output, status=2).stderr
    assert "metadata was left out" in daemon.ctl("get", "7", "-o", output).stderr
    assert (
        "left out" in json.loads(daemon.ctl("get", "7", "-o", output, "--json").stderr)["warning"]
    )
    assert daemon.ctl("get", "7", "--take", "--no-metadata", "-o", output).stderr == ""
    assert daemon.names() == []


def test_a_damaged_npz_member_is_refused(daemon):
    np.savez("m.npz", a=np.zeros(100_000))
    damaged = bytearray(Path("m.npz").read_bytes())
    damaged[500_000] = 1
    assert "CRC" in daemon.ctl("send", "-", "-n", "m", input=damaged, status=2).stderr
    assert daemon.names() == []


def test_other_protobuf_files_are_not_read_as_zeros(daemon):
    for content in b"\x08\x01" + field(2, field(5, b"serve")), op(blob(b"abc"), op_id=1)[5:]:
        result = daemon.ctl("send", "-", "-n", "m", input=content, status=2)
        assert "does not belong" in result.stderr


def test_files_that_disagree_on_metadata_lose_none(daemon):
    for name, step in ("a", "1"), ("b", "2"):
        metadata = {"format": "pt", "step": step}
        safetensors.numpy.save_file({name: np.zeros(1)}, f"{name}.safetensors", metadata)
    daemon.ctl("send", "a.safetensors", "b.safetensors")
    assert daemon.json("stat", "a")["metadata"] == {"format": "pt", "step": "1", "b/step": "2"}


def test_files_of_one_name_that_disagree_on_metadata_lose_none(daemon):
    for name, step in zip("abcd", "1232", strict=True):
        Path(name).mkdir()
        path = f"{name}/model.safetensors"
        safetensors.numpy.save_file({name: np.zeros(1)}, path, {"step": step})
    daemon.ctl("send", *"abcd")
    expected = {"step": "1", "model/step": "2", "model/model/step": "3"}
    assert daemon.json("stat", "a")["metadata"] == expected


def test_a_pipe_that_ends_early_stores_nothing(daemon):
    np.save("a.npy", np.zeros(MIB))
    cut = Path("a.npy").read_bytes()[:-1]
    assert "truncated" in daemon.ctl("send", "-", "-n", "a", input=cut, status=2).stderr
    assert daemon.names() == []


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs address space of its own")
@pytest.mark.parametrize("order", "CF")
def test_files_stream_through_less_memory_than_they_have(daemon, order):
    array = np.asarray(random_array((6000, 5000), "f4"), order=order)
    np.save("a.npy", array)
    limited = ["sh", "-c", 'ulimit -v 49152 && exec "$@"', "sh"]
    run(*limited, *daemon.command("send", "a.npy"))
    for name in "a.pb", "a.safetensors":
        run(*limited, *daemon.command("get", "a", "-o", name))
        run(*limited, *daemon.command("send", name, "--name=a"))
    run(*limited, *daemon.command("stat", "a", "--values"))
    run(*limited, *daemon.command("get", "a", "-o", "b.npy"))
    assert np.array_equal(np.load("b.npy"), array)


def test_a_send_above_4_gib_uses_the_long_frame(daemon):
    np.lib.format.open_memmap("sparse.npy", "w+", "u1", (2**32 + 5,))
    message = daemon.ctl("send", "sparse.npy", status=6).stderr
    assert "4.0 GiB more would pass the memory limit" in message
