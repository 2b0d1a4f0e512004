"""The ops that save and restore, called through tensorctl. tests/tensorflow has the real client."""

import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from checkpoint_ops import GRID, inputs, merge, restore, save, strings
from clients import background
from faults import with_faults
from harness import MIB, VECTORS, call_op, eventually, read_until
from wire import Peer, blob, request, send

SAMPLE = VECTORS / "checkpoint" / "sample"
TABLE = np.arange(600, dtype=np.int16).reshape(200, 3)
WORDS = np.array([b"", b"a\0b", b"x" * 130, b"\xff"])


def fetch(daemon, name):
    daemon.ctl("get", name, "-o", "fetched.npz")
    with np.load("fetched.npz") as arrays:
        return dict(arrays)


def assert_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture
def keeper(start):
    return start("--checkpoint-dir=kept", "--memory-limit=32M", "--no-gpu")


def test_parts_are_saved_merged_and_restored(keeper, tmp_path):
    base = strings("kept/run/c_temp/part")[0]
    parts = [
        call_op(keeper, "ShardedFilename", [base, np.int32(i), np.int32(2)])["filename"].item()
        for i in range(2)
    ]
    assert parts[1] == b"kept/run/c_temp/part-00001-of-00002"
    save(keeper, parts[0], {"t 200 3 0,50:-": TABLE[:50], "words": WORDS})
    save(keeper, parts[1], {"t 200 3 50,150:-": TABLE[50:]})
    merge(keeper, parts, f"file://{tmp_path}/kept/run/c")
    assert sorted(os.listdir("kept/run")) == [
        "c.data-00000-of-00002",
        "c.data-00001-of-00002",
        "c.index",
    ]
    wanted = {"t 200 3 40,20:1,2": "int16", "words 4 1,2": "string", "t": "int16"}
    assert_equal(restore(keeper, "kept/run/c", wanted), [TABLE[40:60, 1:], WORDS[1:3], TABLE])


def test_a_folder_that_has_been_removed_is_made_again(keeper):
    os.rmdir("kept")
    restore(keeper, "kept/run/c", {"t": "int16"}, status=3)
    assert not os.path.exists("kept")
    save(keeper, "kept/run/c", {"t": TABLE})
    assert_equal(restore(keeper, "kept/run/c", {"t": "int16"}), [TABLE])


def test_a_dtype_that_tensorflow_lacks_is_not_saved(keeper):
    save(keeper, "kept/c", {"t": TABLE})
    np.savez("where.npz", *inputs("kept/c", ["t"]))
    header = b'{"t": {"dtype": "F8_E8M0", "shape": [1], "data_offsets": [0, 1]}}'
    Path("t.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\x7f")
    keeper.ctl("send", "where.npz", "t.safetensors", "--name=args")
    refusal = keeper.ctl("call", "SaveV2", "--arg=args", "--into=results", status=2)
    assert "TensorFlow has no dtype float8_e8m0fnu" in refusal.stderr
    assert sorted(os.listdir("kept")) == ["c.data-00000-of-00001", "c.index"]
    assert_equal(restore(keeper, "kept/c", {"t": "int16"}), [TABLE])


def test_the_names_of_files_can_be_worked_out(daemon):
    texts = strings("s3://bucket/é", "/s3://", "s3://a\nb")
    matches = call_op(daemon, "StaticRegexFullMatch", [texts], {"pattern": "^s3://.*"})
    assert matches["output"].tolist() == [True, False, False]
    assert "is beyond tensord" in call_op(
        daemon, "StaticRegexFullMatch", [texts], {"pattern": "a|b"}, status=1
    )
    joined = call_op(daemon, "StringJoin", [strings("a", "b"), strings("c")[0]], {"separator": "/"})
    assert joined["output"].tolist() == [b"a/c", b"b/c"]


def test_paths_stay_inside_the_folder(keeper, daemon):
    assert "start it with --checkpoint-dir" in save(daemon, "kept/c", {"t": TABLE}, status=1)
    shutil.copytree(SAMPLE.parent, "outside")
    os.symlink("../outside", "kept/link")
    before = sorted(os.listdir("outside"))
    save(keeper, "kept/c", {"t": TABLE})
    for prefix in "outside/sample", "kept/../outside/sample", "kept/link/sample", "kept":
        for complaint in [
            save(keeper, prefix, {"t": TABLE}, status=9),
            restore(keeper, prefix, {"step": "int64"}, status=9),
            merge(keeper, [prefix], "kept/d", status=9),
            merge(keeper, ["kept/c"], prefix, status=9),
        ]:
            assert "does not lead into the folder" in complaint
    assert "its own file system" in save(keeper, "gs://bucket/c", {"t": TABLE}, status=1)
    assert "NUL" in save(keeper, "kept/a\0b", {"t": TABLE}, status=2)
    assert "too long" in save(keeper, "kept/" + "x" * 250, {"t": TABLE}, status=2)
    assert sorted(os.listdir("outside")) == before
    assert sorted(os.listdir("kept")) == ["c.data-00000-of-00001", "c.index", "link"]


def test_a_slice_is_restored_within_the_budget(keeper, start):
    large = np.arange(10 * MIB, dtype=np.int32).reshape(-1, 4)
    save(start("--checkpoint-dir=kept", "--no-gpu"), "kept/c", {"t": large})
    assert "memory" in restore(keeper, "kept/c", {"t": "int32"}, status=6)
    column = restore(keeper, "kept/c", {f"t {len(large)} 4 -:2,1": "int32"})
    assert_equal(column, [large[:, 2:3]])


def test_files_are_synced_before_they_get_their_names(start):
    daemon = start("--checkpoint-dir=kept", "--no-gpu", env=with_faults(log="log"))
    save(daemon, "kept/new/c", {"t": TABLE})
    lines = [line.split() for line in Path("log").read_text().splitlines()]
    calls = [f"{call} {Path(path).suffix or Path(path).name}" for call, path in lines]
    assert [call for call in calls if not call.startswith(("reply", "unlink"))] == [
        f"sync {Path.cwd().name}",
        "sync kept",
        *["write .tempstate", "sync .tempstate"] * 2,
        *["rename new", "sync new"] * 2,
    ]


def test_tensorctl_sends_a_checkpoint(daemon):
    for file in SAMPLE.parent.glob("sample.*"):
        shutil.copy(file, file.name.replace("sample", "model.ckpt-7"))
    for operand in "model.ckpt-7", "model.ckpt-7.index":
        daemon.ctl("send", operand)
        arrays = fetch(daemon, "model.ckpt-7")
        assert list(arrays) == ["flags", "grid", "none", "step", "table", "title", "words"]
        assert_equal(arrays.values(), [[1, 0, 1], GRID, arrays["none"], 7, TABLE, b"sample", WORDS])
        daemon.ctl("rm", "model.ckpt-7")
    data = Path("model.ckpt-7.data-00001-of-00002")
    data.write_bytes(b"\xff" + data.read_bytes()[1:])
    assert 'tensor "table"' in daemon.ctl("send", "model.ckpt-7", status=8).stderr
    assert daemon.names() == []


# The bridge


def test_bundles_cross_the_bridge_on_every_device(start_with_devices):
    daemon = start_with_devices()
    for device in "CPU:1", "SHM:0", "DISK:0", "GPU:0":
        tensors = {"t 200 3 9,191:-": TABLE[9:], "words": WORDS, "t 200 3 0,9:-": TABLE[:9]}
        save(daemon, f"tensord://a/b?device={device}", tensors)
        assert daemon.json("stat", "a/b")["device"].endswith(device)
        arrays = fetch(daemon, "a/b")
        assert list(arrays) == ["t", "words"]
        assert_equal(arrays.values(), [TABLE, WORDS])
        wanted = {"1": "string", "t 200 3 5,2:1,1": "int16", "words 4 3,1": "string"}
        assert_equal(restore(daemon, "tensord://a/b", wanted), [WORDS, TABLE[5:7, 1:2], WORDS[3:]])


def test_a_write_is_a_send_and_a_read_is_a_fetch(daemon, peer):
    def counts():
        return {(o.op, o.code): o.count for o in peer.ask(request(status={})).status.ops}

    save(daemon, "tensord://what??if_absent", {"t": TABLE})
    with background(daemon.command("watch", "what?", "--count=2", "--json")) as watcher:
        first = json.loads(read_until(watcher.stdout, lambda data: b"\n" in data))["version"]
        save(daemon, f"tensord://what??if_version={first}", {"t": GRID})
        second = json.loads(watcher.stdout.readline())["version"]
    assert second > first
    wanted = {"tensord.version": "int64", "t": "float32"}
    assert_equal(restore(daemon, f"tensord://what??if_version={second}", wanted), [second, GRID])

    assert "version" in restore(daemon, f"tensord://what??if_version={first}", wanted, status=1)
    assert "version" in save(daemon, f"tensord://what??if_version={first}", {"t": GRID}, status=1)
    save(daemon, "tensord://what??if_absent", {"t": GRID}, status=7)
    restore(daemon, "tensord://absent", wanted, status=3)
    assert counts().items() >= {("send", 6): 1, ("send", 10): 1, ("fetch", 5): 1}.items()
    save(daemon, "tensord://what??ttl=1ms", {"t": GRID})
    eventually(lambda: "what?" not in daemon.names())


def test_what_cannot_cross_is_refused(start):
    daemon = start("--shm-dir=shm", "--shm-limit=1M", "--no-gpu")
    save(daemon, "tensord://b", {"t": TABLE})
    for prefix, tensors, status, cause in [
        ("", {"t": TABLE}, 2, "name is empty"),
        ("b:t", {"t": TABLE}, 2, "has a colon"),
        ("b?devise=SHM:0", {"t": TABLE}, 2, "a write takes device="),
        ("b?device=TPU:0", {"t": TABLE}, 2, "unknown device"),
        ("b?ttl=0", {"t": TABLE}, 2, "at least 1ms"),
        ("b?if_absent&if_version=1", {"t": TABLE}, 2, "both absent and"),
        ("b?device=SHM:0", {"t": np.zeros(MIB)}, 6, "SHM:0"),
        ("b", {"t 400 3 0,200:-": TABLE}, 2, "must be whole in a bundle"),
        ("b", {"t 400 3 0,200:-": TABLE, "t 401 3 200,200:-": TABLE}, 2, "slices differ"),
        ("b", {"t 400 3 0,100:-": TABLE}, 2, "but its slice is [0:100,0:3]"),
        ("b", {"t": TABLE, "t 200 3 -:-": TABLE}, 2, '"t"'),
        ("b_temp/part-00000-of-00001", {"t": TABLE}, 1, "tf.train.Checkpoint needs files"),
    ]:
        assert cause in save(daemon, f"tensord://{prefix}", tensors, status)
    for prefix, wanted, status, cause in [
        ("b", {"u": "int16"}, 3, 'has no tensor "u"'),
        ("b", {"t": "int32"}, 2, "it is int16, not int32"),
        ("b", {"t 600 0,1": "int16"}, 2, "its shape is [200,3]"),
        ("b", {"tensord.version": "int32"}, 2, "int64 scalar"),
        ("b?device=CPU:0", {"t": "int16"}, 2, "a read takes only"),
    ]:
        assert cause in restore(daemon, f"tensord://{prefix}", wanted, status)
    assert "cannot be merged" in merge(daemon, ["tensord://b"], "tensord://c", status=1)
    assert_equal(fetch(daemon, "b").values(), [TABLE])


def test_a_read_sees_one_version(start_with_devices):
    daemon = start_with_devices()
    names = [f"t{i}" for i in range(8)]
    np.savez("read.npz", *inputs("tensord://b", names))
    daemon.ctl("send", "read.npz")
    flags = ["--arg=read", f"--attr=dtypes=[{','.join(['uint8'] * len(names))}]", "--into=seen"]

    def write(peer, number):
        device = "SHM:0" if number % 2 else "CPU:0"
        tensors = [blob(bytes([number % 256]) * 50000)] * len(names)
        peer.ask(send("b", device, *tensors, names=names))

    def read():
        for _ in range(15):
            daemon.ctl("call", "RestoreV2", *flags)
            assert np.ptp(list(fetch(daemon, "seen").values())) == 0

    with Peer(daemon.address) as peer, ThreadPoolExecutor(1) as pool:
        write(peer, 0)
        reading = pool.submit(read)
        for number in itertools.takewhile(lambda _: not reading.done(), itertools.count(1)):
            write(peer, number)
        reading.result()
