"""The files of SHM and DISK: their format, restarts, damage and full file systems."""

import json
import os
import resource
import signal
import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import xxhash
from harness import MIB, SANITIZED, TENSORD, eventually, lay_out_sample, run, with_tmpfs
from histories import Version, read_histories
from stored_files import FOLDERS, overwrite
from wire import (
    BOOL,
    DATA,
    DATA_LOSS,
    FLOAT32,
    INVALID_ARGUMENT,
    RESOURCE_EXHAUSTED,
    STRING,
    UINT8,
    Peer,
    Reply,
    blob,
    op,
    request,
    send,
    tensor,
)

on_file_devices = pytest.mark.parametrize("device", ["SHM:0", "DISK:0"])


@pytest.fixture
def daemon(start_with_devices):
    return start_with_devices()


def awkward(name, device):
    """A bundle with all that safetensors cannot say for itself."""
    return send(
        name,
        device,
        blob(b"abc"),
        tensor(FLOAT32, [2], tensor_content=struct.pack("<2f", 1.5, -2)),
        tensor(STRING, [2, 1], tensor_content=b"\2\1hi!"),
        tensor(18, [1], tensor_content=struct.pack("<2d", 3, 4)),
        names=["", "0", "__metadata__", 'q"\n'],
        metadata=[{"key": "format", "value": "pt"}, {"key": "tensord.version", "value": "mine"}],
    )


def assert_is_awkward(bundle, data):
    assert [(t.name, t.dtype, t.shape) for t in bundle.tensors] == [
        ("", UINT8, [3]),
        ("0", FLOAT32, [2]),
        ("__metadata__", STRING, [2, 1]),
        ('q"\n', 18, [1]),
    ]
    assert [(m.key, m.value) for m in bundle.metadata] == [
        ("format", "pt"),
        ("tensord.version", "mine"),
    ]
    assert data == b"abc" + struct.pack("<2f", 1.5, -2) + b"\2\1hi!" + struct.pack("<2d", 3, 4)


@on_file_devices
def test_safetensors_opens_a_bundle_as_it_is(start_with_devices, device):
    daemon = start_with_devices(umask=0o002)
    arrays = {"a": np.arange(3, dtype="u1"), "b": np.ones((2, 3)), "c": np.arange(5, dtype="f2")}
    np.savez("m.npz", **arrays)
    daemon.ctl("send", "m.npz", "--device", device)
    path = Path(daemon.json("stat", "m")["path"])
    assert str(path) in daemon.ctl("stat", "m").stdout.decode()
    np.testing.assert_equal(safetensors.numpy.load_file(path), arrays)
    assert [oct(p.stat().st_mode & 0o777) for p in (path, *path.parents[:2])] == [
        "0o640",
        "0o750",
        "0o700",
    ]
    with Peer(daemon.address) as peer:
        offsets = [info.offset for info in peer.ask(request(map={"name": "m"})).bundle.tensors]
    assert offsets == [4096 + 58, 4096, 4096 + 48]


def test_the_format_is_as_the_manual_specifies(peer):
    content = bytes(range(256)) * 1500
    version = peer.ask(
        send("a b", "DISK:0", blob(b"x"), tensor(FLOAT32, [96000], tensor_content=content))
    ).version
    raw = Path(f"state/disk/a%20b@{version}.safetensors").read_bytes()
    facts = json.loads(raw[8:4096])["__metadata__"]
    stream, block = b"x" + content, 256 * 1024
    assert facts == {
        "tensord.checksum": xxhash.xxh3_64_hexdigest(raw[:45] + b"0" * 16 + raw[61:4096]),
        "tensord.format": "3",
        "tensord.version": f"{version:020}",
        "tensord.expires": "0" * 20,
        "tensord.keep": "0001",
        "tensord.supersedes": "0" * 20,
        "tensord.evictable": "0",
        "tensord.blocks": xxhash.xxh3_64_hexdigest(stream[:block])
        + xxhash.xxh3_64_hexdigest(stream[block:]),
        "tensord.name": "a b",
        "tensord.name.0": "",
        "tensord.name.1": "",
    }
    assert raw[4096:] == content + b"x"


@pytest.mark.parametrize("sample", ["format-1", "format-2", "format-3", "format-4"])
def test_the_stored_sample_of_each_format_opens(start_with_devices, sample):
    lay_out_sample(sample)
    for _ in range(2):
        daemon = start_with_devices()
        with Peer(daemon.address) as peer:
            for name, device in ("on/disk", "DISK:0"), ("on/shm", "SHM:0"), ("on/cpu", "CPU:1"):
                bundle, data = peer.fetch(name)
                assert bundle.device.endswith(device)
                assert_is_awkward(bundle, data)
        daemon.stop()


def test_the_sample_of_format_3_has_its_histories(start_with_devices):
    """Git has made a copy of the link, as a backup may."""
    lay_out_sample("format-3")
    digits, letters = b"0123456789", b"abcdefghij"
    with Peer(start_with_devices().address) as peer:
        assert read_histories(peer) == {
            "one": tuple(Version("DISK:0", data, 3) for data in (digits, letters, digits)),
            "two": (
                Version("CPU:1", digits, 4),
                Version("CPU:1", letters, 4),
                Version("CPU:0", digits, 4),
            ),
        }


def test_a_release_of_format_1_cannot_overlook_a_renamed_bundle(start_with_devices):
    """It passes over a link's name, but refuses a file of a later format."""
    lay_out_sample("format-1")
    with Peer(start_with_devices().address) as peer:
        peer.ask(request(copy={"name": "on/disk", "new_name": "b", "is_move": True}))
        bundle, data = peer.fetch("b")
    assert_is_awkward(bundle, data)
    assert (
        b'"tensord.format":"3"' in Path(f"state/disk/b@{bundle.version}.safetensors").read_bytes()
    )


def test_a_later_format_stops_the_start_and_is_left_alone(daemon, peer):
    peer.ask(send("a", "DISK:0"))
    daemon.stop()
    (path,) = Path("state/disk").glob("*.safetensors")
    raw = path.read_bytes().replace(b'format":"3"', b'format":"4"')
    path.write_bytes(
        raw[:45] + xxhash.xxh3_64_hexdigest(raw[:45] + b"0" * 16 + raw[61:]).encode() + raw[61:]
    )
    assert "needs a newer tensord" in run(TENSORD, *FOLDERS, status=1).stderr
    assert path.exists()


def test_a_clean_restart_keeps_every_device_but_a_later_crash_brings_back_nothing_stale(
    start_with_devices,
):
    daemon = start_with_devices()
    names = {"CPU:1": "é" * 512, "SHM:0": "../" * 300, "DISK:0": ".", "CPU:0": "gone"}
    with Peer(daemon.address) as peer:
        versions = {name: peer.ask(awkward(name, device)).version for device, name in names.items()}
        peer.ask(send("brief", "DISK:0", ttl_ms=1))
        peer.ask(send("lasting", "CPU:0", ttl_ms=10**7))
        expires = peer.fetch("lasting")[0].expires
    for path in Path().rglob("*.safetensors"):
        if not path.name.startswith("brief"):
            assert len(safetensors.deserialize(path.read_bytes())) == 4
    daemon.stop()

    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        for device, name in names.items():
            bundle, data = peer.fetch(name)
            assert (bundle.device.endswith(device), bundle.version) == (True, versions[name])
            assert_is_awkward(bundle, data)
        assert peer.fetch("lasting")[0].expires == expires
        peer.ask(request(remove={"name": "gone"}))
    daemon.stop(signal.SIGKILL)
    assert start_with_devices().names() == [".", "../" * 300]


def test_versions_rise_even_if_the_clock_has_gone_back(start_with_devices):
    Path("state").mkdir()
    Path("state/versions").write_text(f"{2**52:020}\n")
    last = 2**52
    for _ in range(2):
        daemon = start_with_devices()
        with Peer(daemon.address) as peer:
            last, previous = peer.ask(op()).version, last
        assert last > previous
        daemon.stop(signal.SIGKILL)


@pytest.mark.parametrize("flag", FOLDERS[:2])
def test_two_daemons_cannot_share_a_folder(daemon, flag):
    assert "in use" in run(TENSORD, flag, FOLDERS[-1], status=1).stderr


def test_a_device_without_its_folder_says_so(start):
    with Peer(start().address) as peer:
        peer.ask(op(device="SHM:0"), INVALID_ARGUMENT, "--shm-dir")
        peer.ask(op(device="disk"), INVALID_ARGUMENT, "--state-dir")


DAMAGE = {
    "header": lambda path: overwrite(path, 200, b"\0"),
    "length": lambda path: overwrite(path, 0, b"\xff" * 8),
    "cut": lambda path: os.truncate(path, 5000),
    "grown": lambda path: os.truncate(path, 10 * MIB),
    "emptied": lambda path: os.truncate(path, 0),
}


@on_file_devices
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("while_running", [False, True])
def test_a_damaged_file_is_reported_and_kept(start_with_devices, device, damage, while_running):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(send("good", device, blob(b"x")))
        peer.ask(send("bad/é", device, blob(bytes(MIB))))
    path = Path(daemon.json("stat", "bad/é")["path"])
    DAMAGE[damage](path)
    evidence = path.read_bytes()
    if while_running:
        with Peer(daemon.address) as peer:
            peer.ask(request(map={"name": "bad/é"}), DATA_LOSS, "damaged")
    for _ in range(2):
        daemon.stop()
        daemon = start_with_devices()
        assert "damaged" in daemon.ctl("get", "bad/é", "-o", "x.npy", status=8).stderr
        report = json.loads(daemon.ctl("verify", "--json", status=8).stdout)
        assert [(row["name"], bool(row["damage"])) for row in report] == [
            ("bad/é", True),
            ("good", False),
        ]

    daemon.ctl("rm", "bad/é")
    daemon.stop()
    assert b"no damage" in start_with_devices().ctl("verify").stdout
    assert [kept.read_bytes() for kept in (path.parent / "damaged").iterdir()] == [evidence]


@pytest.mark.parametrize("first", ["fetch", "take", "verify", "copy"])
def test_a_flipped_bit_on_disk_is_never_served(daemon, peer, first):
    peer.ask(send("a", "DISK:0", blob(bytes(3 * MIB))))
    overwrite(daemon.json("stat", "a")["path"], -1, b"\1")
    assert peer.fetch("a", tensors=["0"], rows={"end": 10})[1] == bytes(10)
    if first in ("fetch", "take"):
        peer.ask(request(**{first: {"name": "a"}}))
        frames = [peer.read_frame() for _ in range(3)]
        assert frames[:2] == [(DATA, bytes(MIB))] * 2
        assert Reply.FromString(frames[2][1]).code == DATA_LOSS
    else:
        fields = {"name": "a", "device": "CPU:0"} if first == "copy" else {"name": "a"}
        peer.ask(request(**{first: fields}), DATA_LOSS, "checksum")
    assert [bundle["damaged"] for bundle in daemon.json("ls")] == [True]
    peer.ask(send("a", "DISK:0", blob(b"again")))
    assert peer.fetch("a")[1] == b"again"
    assert len(list(Path("state/disk/damaged").iterdir())) == 1


@pytest.mark.parametrize("to", ["CPU:0", "DISK:0"])
@pytest.mark.parametrize("dtype, content", [(STRING, b"\1a"), (BOOL, b"\1\0")])
def test_content_that_was_spoilt_on_shm_never_reaches_a_kernel(start, tmpfs, to, dtype, content):
    daemon = start(f"--shm-dir={tmpfs}", "--state-dir=state", "--no-gpu")
    shape = [1] if dtype == STRING else [2]
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "SHM:0", tensor(dtype, shape, tensor_content=content)))
    overwrite(daemon.json("stat", "a")["path"], -2, b"\x7f")
    daemon.ctl("call", "Identity", "--arg", "a", "--into", "b", status=8)
    assert "tensor 0" in daemon.ctl("cp", "a", "b", "--device", to, status=8).stderr
    assert [row["name"] for row in daemon.json("ls")] == ["a"]


@on_file_devices
def test_a_real_full_file_system(start, device):
    unit = 3 * MIB // 8  # SHM would allocate the huge pages of larger bundles ahead.
    flags = "--shm-dir=small/a", "--state-dir=small/b", "--shm-limit=1G", "--disk-limit=1G"
    daemon = start(*flags, wrapper=with_tmpfs("small", "3m"))
    with Peer(daemon.address) as peer, Peer(daemon.address) as slow:
        # There is room when this one begins, but not when its data comes.
        late = send("a", device, blob(b"2" * 5 * unit))
        slow.write(late[:1000])
        eventually(lambda: any(d["used"] > 5 * unit for d in daemon.json("devices")))
        peer.ask(send("a", device, blob(b"1" * 5 * unit)))
        slow.ask(late[1000:], RESOURCE_EXHAUSTED, "No space")
        peer.ask(late, RESOURCE_EXHAUSTED, "is full")
        assert peer.fetch("a")[1] == b"1" * 5 * unit
        peer.ask(send("b", device, blob(bytes(2 * unit))))


@on_file_devices
@pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")
def test_a_bundle_streams_through_less_memory_than_it_has(start_with_devices, device):
    daemon = start_with_devices("--memory-limit=8M")
    array = np.arange(16 * MIB)
    np.save("a.npy", array)
    daemon.ctl("send", "a.npy", "--device", device)
    daemon.ctl("get", "a", "-o", "b.npy")
    assert np.array_equal(np.load("b.npy"), array)
    assert daemon.status_kib("VmHWM") < 16 * 1024


def test_a_backup_that_is_put_back_takes_over_from_its_damaged_twin(start_with_devices):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "DISK:0", blob(b"abc")))
    path = Path(daemon.json("stat", "a")["path"])
    backup = path.read_bytes()
    (path.parent / "folder@5.safetensors").mkdir()
    for count in 1, 2:
        overwrite(path, -1, b"x")
        daemon.ctl("verify", status=8)
        daemon.stop()
        path.write_bytes(backup)
        daemon = start_with_devices()
        daemon.ctl("verify", "a")
        assert len(list(path.parent.glob("damaged/*.old"))) == count


def test_a_damaged_file_that_cannot_be_set_aside_stays_removed(start_with_devices):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "DISK:0", blob(b"abc")))
    overwrite(daemon.json("stat", "a")["path"], -1, b"x")
    Path("state/disk/damaged").rmdir()
    daemon.ctl("verify", status=8)
    daemon.ctl("rm", "a")
    daemon.stop(signal.SIGKILL)
    assert start_with_devices().names() == []
    assert len(list(Path("state/disk").glob("*.old"))) == 1


@pytest.mark.parametrize("spare", [0, 1])
def test_a_take_that_is_short_of_descriptors_loses_nothing(daemon, peer, spare):
    peer.ask(send("a", "DISK:0", blob(b"abc")))
    pid = daemon.process.pid
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    free = [number for number in range(max(taken) + 3) if number not in taken]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (free[spare], limits[1]))
    peer.ask(request(take={"name": "a"}))
    kind, body = peer.read_frame()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    if not spare:
        assert Reply.FromString(body).code == RESOURCE_EXHAUSTED
        kind, body = DATA, peer.fetch("a")[1]
    assert (kind, body) == (DATA, b"abc")


def test_many_unread_fetches_leave_room_for_the_rest(start_with_devices):
    daemon = start_with_devices("--memory-limit=16M")
    with Peer(daemon.address) as peer, ExitStack() as stack:
        peer.ask(send("a", "SHM:0", blob(bytes(16 * MIB))))
        for _ in range(80):
            stack.enter_context(Peer(daemon.address)).ask(request(fetch={"name": "a"}))
        peer.ask(send("a", "SHM:0", blob(b"x" * 2 * MIB)))
        assert peer.fetch("a")[1] == b"x" * 2 * MIB
