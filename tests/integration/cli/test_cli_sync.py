"""tensorctl sync, between two daemons and through a backup folder."""

import errno
import fcntl
import itertools
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from certificates import make_certificate
from clients import READER, credentials, save_random
from faults import FALLIBLE
from harness import MIB, ROOT, SANITIZED, TENSORCTL, code_blocks, eventually, run
from relay import Relay
from safetensors.numpy import load_file
from wire import (
    INVALID_ARGUMENT,
    STRING,
    Peer,
    blob,
    pack_strings,
    request,
    send,
    tensor,
)

# TensorFlow's numbers for the dtypes, by the size of an element.
DTYPES = {
    1: [4, 6, 10, 11, 12, 24, 25, 26, 27, 28, 29, 30],
    2: [5, 14, 15, 16, 17, 19],
    4: [1, 3, 13, 22],
    8: [2, 8, 9, 23],
    16: [18],
}
NAMES = [
    ".",
    "..",
    "../up",
    "/etc/x",
    "-rf",
    "a b",
    "A",
    "a",
    "%41",
    "é😀",
    "x@1",
    "tensord-backup",
]
NAMES += ["n" * 1023 + end for end in "12"]
FAR = 4_000_000_000_123_456  # An expiry in 2096.


def put(daemon, name, *contents, device="", **fields):
    with Peer(daemon.address) as peer:
        for content in contents:
            peer.ask(send(name, device, blob(content), **fields))


def fill(daemon):
    every = [
        tensor(dtype, [2, 1], tensor_content=b"\1".ljust(2 * size, b"\0"))
        for size, dtypes in DTYPES.items()
        for dtype in dtypes
    ]
    every += [tensor(STRING, [3], tensor_content=pack_strings([b"", b"a\0", b"\xff" * 300]))]
    every += [tensor(1, [0, 3]), tensor(1, [], tensor_content=bytes(4))]
    names = ["", "0", "__metadata__", "../x\n", *(f"t{-i}" for i in range(4, len(every)))]
    entries = {"z": "1", "": "", "tensord.name": "mine", "a\n": "é"}
    metadata = [{"key": key, "value": value} for key, value in entries.items()]
    large = np.random.default_rng(0).bytes(5 * MIB + 3)
    with Peer(daemon.address) as peer:
        peer.ask(send("dtypes", "CPU:1", *every, names=names, metadata=metadata))
        peer.ask(send("unnamed", "", *every))
        peer.ask(send("empty", "", expires=FAR))
        peer.ask(send("large", "SHM:0", blob(b"small"), blob(large), blob(b"")))
    for name in NAMES:
        put(daemon, name, name.encode())
    put(daemon, "kept", b"0", b"1", device="DISK:0", keep=3, ttl_ms=10**9)
    put(daemon, "kept", b"2", b"1", device="SHM:0", keep=4, expires=FAR)


def state(daemon):
    """All that a daemon has, but for the version numbers."""

    def describe(name, version):
        bundle, data = peer.fetch(name, version=version)
        metadata = [(entry.key, entry.value) for entry in bundle.metadata]
        return data, list(bundle.tensors), metadata, bundle.device.split("device:")[1]

    def history(name):
        kept = peer.ask(request(history={"name": name})).bundles
        versions = [describe(name, bundle.version) for bundle in reversed(kept)]
        return versions, kept[0].expires, kept[0].keep

    with Peer(daemon.address) as peer:
        return {name: history(name) for name in daemon.names()}


def contents(daemon, name):
    return [data for data, *_ in state(daemon)[name][0]]


def files(folder="backup"):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.stat().st_ino, path.read_bytes()) for path in paths}


def copied(result):
    return {row["name"]: row["versions_copied"] for row in json.loads(result.stdout)}


@pytest.fixture
def fresh(start):
    numbers = itertools.count()

    def start_one(*flags, **options):
        number = next(numbers)
        folders = f"--shm-dir=shm{number}", f"--state-dir=state{number}"
        return start(*folders, "--cpu-devices=2", "--no-gpu", *flags, **options)

    return start_one


@pytest.fixture
def old(fresh):
    return fresh()


@pytest.fixture
def new(fresh):
    return fresh()


@pytest.fixture(params=["directly", "through a folder"])
def sync(request, old, new):
    """Gives the result of the step that writes to the new daemon."""

    def directly(*flags, status=0):
        return old.ctl("sync", "--to-server", new.address, "--json", *flags, status=status)

    def through_a_folder(*flags, status=0):
        old.ctl("sync", "--to-folder=backup", "--force")
        return new.ctl("sync", "--from-folder=backup", "--json", *flags, status=status)

    return directly if request.param == "directly" else through_a_folder


def test_every_bundle_makes_the_trip_unchanged_and_only_once(old, new, sync):
    fill(old)
    assert copied(sync()) == dict.fromkeys(old.names(), 1) | {"kept": 4}
    assert state(new) == state(old)
    assert contents(new, "kept") == [b"0", b"1", b"2", b"1"] and state(new)["kept"][1] == FAR
    listed, stored = new.json("ls"), files()
    assert {row["status"] for row in json.loads(sync().stdout)} == {"unchanged"}
    assert (new.json("ls"), files()) == (listed, stored)
    assert set(os.listdir()) <= {"backup", "shm0", "shm1", "state0", "state1"}
    assert all(len(path.parts) == 3 for path in stored if path.name != "tensord-backup")


def test_a_restore_writes_in_place_on_a_unix_socket(old, fresh):
    fill(old)
    old.ctl("sync", "--to-folder=backup")
    new = fresh(listen=["unix:socket"])
    new.ctl("sync", "--from-folder=backup")
    assert state(new) == state(old)
    assert "reserve" in {total["op"] for total in new.json("status")["ops"]}


def test_the_first_format_of_backups_restores(old, new):
    fill(old)
    new.ctl("sync", "--from-folder", ROOT / "tests/samples/backup-1")
    assert state(new) == {name: state(old)[name] for name in ("../up", "dtypes", "empty", "kept")}


@pytest.mark.parametrize("prefix", ["a", "é", "..", "n" * 1023 + "1"], ids=lambda p: p[:4])
def test_a_prefix_chooses_the_names(old, new, sync, prefix):
    for name in NAMES:
        put(old, name, b"x")
    sync(prefix)
    assert set(new.names()) == {name for name in NAMES if name.startswith(prefix)}


def test_a_history_that_has_grown_gets_only_its_new_versions(old, new, sync):
    put(old, "a", b"1", keep=4)
    sync()
    put(old, "a", b"2", b"1")
    assert copied(sync()) == {"a": 2}
    put(old, "a", b"3", b"4")
    assert "--force" in sync(status=7).stderr  # The first version would go.
    assert contents(new, "a") == [b"1", b"2", b"1"]
    assert copied(sync("--force")) == {"a": 2}
    assert state(new) == state(old)


@pytest.mark.parametrize(
    ("theirs", "fields"),
    [
        ([b"x"], {"keep": 3}),
        ([b"x", b"1"], {"keep": 3}),
        ([b"1", b"2", b"x"], {"keep": 3}),
        ([b"1", b"2"], {"keep": 9}),
        ([b"1", b"2"], {"keep": 3, "device": "DISK:0"}),
        ([b"1", b"2"], {"keep": 3, "expires": FAR}),
        ([b"1", b"2"], {"keep": 3, "metadata": [{"key": "k"}]}),
    ],
)
def test_only_force_replaces_what_differs_and_no_name_is_removed(old, new, theirs, fields):
    put(old, "a", b"1", b"2", keep=3)
    put(old, "b", b"b")
    put(new, "a", *theirs, **fields)
    put(new, "c", b"c")
    before = state(new)
    new.ctl("sync", "--to-folder=backup")
    stored = files()
    for flag in f"--to-server={new.address}", "--to-folder=backup":
        assert '"a": the destination has' in old.ctl("sync", flag, status=7).stderr
    assert state(new) == before | {"b": state(old)["b"]}
    assert stored.items() < files().items()

    for flag in f"--to-server={new.address}", "--to-folder=backup":
        old.ctl("sync", flag, "--force")
    assert state(new) == state(old) | {"c": before["c"]}
    assert new.ctl("sync", "--from-folder=backup").stdout == b"0 copied (0 B), 3 unchanged\n"
    assert len(list(Path("backup").glob("a@*/*.safetensors"))) == 2


def test_a_missing_device_needs_a_fallback(old, start):
    plain = start("--no-gpu")
    put(old, "a", b"1", device="DISK:0", keep=2)
    put(plain, "a", b"mine")
    command = "sync", "--to-server", plain.address, "--force"
    assert 'no device "DISK:0"' in old.ctl(*command, status=2).stderr
    assert 'no device "SHM"' in old.ctl(*command, "--fallback-device=SHM", status=2).stderr
    assert contents(plain, "a") == [b"mine"]
    for count in 1, 0:
        assert copied(old.ctl(*command, "--fallback-device=/cpu:0", "--json")) == {"a": count}
    assert contents(plain, "a") == [b"1"]


def test_a_bundle_that_expired_in_the_backup_is_not_restored(old, new):
    put(old, "a", b"1", expires=FAR)
    old.ctl("sync", "--to-folder=backup")
    (index,) = Path("backup").glob("*/history.json")
    index.write_text(index.read_text().replace(str(FAR), "1"))
    put(new, "a", b"mine")
    assert b"1 expired" in new.ctl("sync", "--from-folder=backup", "--force").stdout
    assert contents(new, "a") == [b"mine"]


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_cache_stays_evictable(old, new, is_direct):
    put(old, "cache", b"1", evictable=True)
    put(old, "model", b"2")
    old.ctl("sync", f"--to-server={new.address}" if is_direct else "--to-folder=backup")
    if not is_direct:
        new.ctl("sync", "--from-folder=backup")
    assert [each["name"] for each in new.json("ls") if each.get("evictable")] == ["cache"]


def test_a_permanent_version_does_not_evict_its_own_history(old, start, tmpfs):
    small = start(f"--shm-dir={tmpfs}", "--shm-limit=10M", "--no-gpu")
    put(old, "a", bytes(6 * MIB), device="SHM:0", keep=2, evictable=True)
    put(old, "a", b"1" * (6 * MIB))
    result = old.ctl("sync", f"--to-server={small.address}", status=6)
    assert "RESOURCE_EXHAUSTED" in result.stderr and small.names() == ["a"]


def test_a_send_can_name_the_time_of_its_expiry(daemon, peer):
    peer.ask(send("a", "", blob(b"x"), expires=FAR, ttl_ms=1), INVALID_ARGUMENT, "not both")
    peer.ask(send("a", "", blob(b"x"), expires=time.time_ns() // 1000 + 20_000))
    eventually(lambda: daemon.names() == [])


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "data": lambda file, index: flip(file, -1),
    "header": lambda file, index: flip(file, 200),
    "short": lambda file, index: os.truncate(file, file.stat().st_size - 1),
    "missing": lambda file, index: file.unlink(),
    "index": lambda file, index: index.write_text("{"),
    "another's index": lambda file, index: shutil.copy(*Path("backup").glob("b@*/*.json"), index),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_backup_replaces_nothing_and_can_be_mended(old, new, damage):
    put(old, "a", b"first", b"second", keep=3)
    put(old, "b", b"b")
    put(new, "a", b"mine")
    old.ctl("sync", "--to-folder=backup")
    (index,) = Path("backup").glob("a@*/history.json")
    file = index.with_name(json.loads(index.read_text())["versions"][1]["content"] + ".safetensors")
    assert load_file(file)["0"].tobytes() == b"second"
    DAMAGES[damage](file, index)

    assert '"a' in new.ctl("sync", "--from-folder=backup", "--force", status=8).stderr
    assert (contents(new, "a"), contents(new, "b")) == ([b"mine"], [b"b"])
    new.ctl("rm", "a")
    new.ctl("sync", "--from-folder=backup", status=8)
    assert "a" not in new.names() or contents(new, "a") == [b"first"]

    old.ctl("sync", "--to-folder=backup", "--check", *["--force"] * ("index" in damage))
    new.ctl("sync", "--from-folder=backup")
    assert state(new) == state(old)


def test_a_damaged_source_leaves_its_backup_alone(old):
    put(old, "a", b"good", device="DISK:0")
    old.ctl("sync", "--to-folder=backup")
    stored = files()
    put(old, "a", b"evil")
    flip(Path(old.json("stat", "a", "--no-digest")["path"]), -1)
    assert "is damaged" in old.ctl("sync", "--to-folder=backup", "--force", status=8).stderr
    assert files() == stored


@pytest.mark.parametrize("errnum", [0, errno.ENOSPC], ids=["killed", "full"])
def test_a_backup_has_the_old_history_or_the_new_wherever_it_stops(old, new, errnum):
    put(old, "a", b"1", b"2", keep=2)
    old.ctl("sync", "--to-folder=first")
    before = state(old)
    put(old, "a", b"3", b"4")
    seen = []
    for point in itertools.count(1):
        shutil.rmtree("backup", ignore_errors=True)
        shutil.copytree("first", "backup")
        faults = os.environ | {"FAULT_AT": str(point), "FAULT_ERRNO": str(errnum)}
        command = "-s", old.address, "sync", "--to-folder=backup", "--force", "--quiet"
        status = run(FALLIBLE / "tensorctl", *command, env=faults, status=None).returncode
        new.ctl("sync", "--from-folder=backup", "--force")
        seen.append([before, state(old)].index(state(new)))
        old.ctl("sync", "--to-folder=backup", "--force")
        assert len(files()) == 4
        if status == 0:
            break
        assert status == (6 if errnum else -signal.SIGKILL)
    assert seen == sorted(seen) and seen.count(0) > 5 and seen.count(1) > 2


def test_a_backup_syncs_its_files_before_the_index_that_names_them(old):
    put(old, "a", b"1")
    command = FALLIBLE / "tensorctl", "-s", old.address, "sync", "--to-folder=backup"
    run(*command, env=os.environ | {"FAULT_LOG": "log"})
    calls = [line.split(" ", 1) for line in Path("log").read_text().splitlines()]
    root = Path("backup").resolve()
    (subfolder,) = root.glob("a@*")
    synced = [Path(path) for call, path in calls if call == "sync"]
    kinds = ["file" if path.parent == subfolder else path for path in synced]
    assert kinds == [root, root.parent, "file", subfolder, subfolder, root, "file", subfolder]


@pytest.mark.parametrize("side", ["source", "destination"])
def test_an_interrupted_sync_goes_on(old, new, side):
    put(old, "a", *(bytes([i]) * 5 * MIB for i in range(3)), keep=3)
    relay = Relay(lambda: (old if side == "source" else new).address)
    ends = (relay.address, new.address) if side == "source" else (old.address, relay.address)
    command = TENSORCTL, "sync", "-s", ends[0], "--to-server", ends[1], "--json"
    relay.cut_after(7 * MIB)
    result = run(*command, "--reconnect=0", status=None)
    # The outcome of a send is unknown if the sockets' buffers took the rest of it.
    assert result.returncode in (4, 10) and f"the {side}" in result.stderr
    assert len(contents(new, "a")) == 1
    relay.cut_after(7 * MIB)
    assert copied(run(*command)) == {"a": 2}
    relay.close()
    assert relay.cuts == 2 and state(new) == state(old)


def test_a_busy_source_gives_whole_versions_in_order(old, new):
    done = threading.Event()

    def write():
        for step in itertools.takewhile(lambda _: not done.wait(0.002), itertools.count(3)):
            put(old, "a", step.to_bytes(4) * 1000)

    put(old, "a", *(step.to_bytes(4) * 1000 for step in range(3)), keep=3)
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(10):
            result = old.ctl("sync", "--to-server", new.address, "--force", status=None)
            if result.returncode:
                assert "changes faster" in result.stderr
                continue
            first = int.from_bytes(contents(new, "a")[0][:4])
            assert contents(new, "a") == [(first + i).to_bytes(4) * 1000 for i in range(3)]
    finally:
        done.set()
        writer.join()
    old.ctl("sync", "--to-server", new.address, "--force")
    assert state(new) == state(old)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs far more address space")
def test_data_streams(old, new):
    save_random("a.npy", 96 * MIB)
    old.ctl("send", "a.npy")
    limit = "prlimit", f"--data={24 * MIB}"
    run(*limit, *old.command("sync", "--to-server", new.address))
    run(*limit, *new.command("sync", "--to-folder=backup"))
    old.ctl("rm", "a")
    run(*limit, *old.command("sync", "--from-folder=backup"))
    old.ctl("diff", "a", "a.npy", "--check")


def test_each_daemon_has_its_own_credentials(fresh):
    old = fresh(*credentials(), listen=["tls:127.0.0.1:0"])
    make_certificate("second", "DNS:second.test", authority="other")
    make_certificate("client", authority="other", usage="clientAuth")
    Path("token").write_text("another-0123456789abcdef")
    Path("more").write_text(f"read-write another-0123456789abcdef\nread-write {READER}\n")
    os.chmod("more", 0o600)
    keys = "--tls-cert=second.pem", "--tls-key=second.key"
    new = fresh(*keys, "--tokens=more", listen=["tls:127.0.0.1:0"])
    certified = fresh(*keys, "--tls-client-ca=other.pem", listen=["tls:127.0.0.1:0"])
    save_random("a.npy", 10)
    old.ctl("send", "a.npy", "--tls-ca=ca.pem", "--token-file=writer")

    def sync(daemon, *flags, status=0):
        ours = os.environ | {"TENSORD_TOKEN_FILE": "reader", "TENSORD_TLS_CA": "ca.pem"}
        return old.ctl(
            "sync", "--json", "--to-server", daemon.address, *flags, env=ours, status=status
        )

    trust = "--to-tls-ca=other.pem", "--to-tls-server-name=second.test"
    assert "the destination" in sync(new, "--to-token-file=token", status=9).stderr
    sync(new, *trust, status=9)  # The source's token would have been admitted.
    assert copied(sync(new, *trust, "--to-token-file=token")) == {"a": 1}
    identity = "--to-tls-cert=client.pem", "--to-tls-key=client.key"
    assert copied(sync(certified, *trust, *identity)) == {"a": 1}


def test_mistakes_are_refused(old):
    def complaint(*flags, status=2):
        return old.ctl("sync", *flags, status=status).stderr

    put(old, "a", b"1")
    assert "give one of" in complaint()
    assert "give one of" in complaint("--to-server=")
    assert "give one of" in complaint("--to-folder=a", "--from-folder=b")
    assert "only for --to-server" in complaint("--to-folder=a", "--to-token-file=t")
    assert "not for --to-folder" in complaint("--to-folder=a", "--fallback-device=CPU:0")
    assert "only for --to-folder" in complaint("--from-folder=a", "--check")
    assert "same daemon" in complaint("--to-server", old.address.replace("127.0.0.1", "localhost"))
    assert "is no backup" in complaint("--from-folder=.")
    assert "cannot open" in complaint("--from-folder=nowhere", status=3)
    old.ctl("sync", "--to-folder=backup")
    assert Path("backup").stat().st_mode & 0o077 == 0
    with open("backup/tensord-backup") as marker:
        fcntl.flock(marker, fcntl.LOCK_SH)
        assert "another sync" in complaint("--to-folder=backup", status=7)
    (index,) = Path("backup").glob("*/history.json")
    index.write_text(index.read_text().replace('"format": 1', '"format": 2'))
    for flag in "--from-folder=backup", "--to-folder=backup":
        assert "newer tensorctl" in complaint(flag, "--force", status=1)


def test_the_guide(old, fresh):
    second = fresh(*credentials("DNS:localhost"), listen=["tls:127.0.0.1:0", "127.0.0.1:0"])
    address = second.address.replace("127.0.0.1", "localhost")
    script = "".join(code_blocks("guides/backup.md")).replace("tls:new.example.com:2222", address)
    Path("examples").symlink_to(ROOT / "examples")
    shutil.copy("writer", "new.token")
    settings = {"PATH": f"{TENSORCTL.parent}:{os.environ['PATH']}", "TENSORD_ADDR": old.address}
    run("sh", "-ec", script, env=os.environ | settings)
    kept = run(TENSORCTL, "-s", second.addresses[1], "--token-file=reader", "history", "policy")
    assert len(kept.stdout.splitlines()) - 1 == len(old.json("history", "policy")) == 2


@pytest.mark.parametrize("count", [1, 2])
def test_force_costs_a_full_daemon_nothing(old, start, count):
    full = start("--no-gpu", "--memory-limit=4M")
    put(full, "a", b"1", b"2", b"3", keep=9)
    put(old, "a", *[bytes(8 * MIB)] * count, keep=9)
    result = old.ctl("sync", "--to-server", full.address, "--force", status=None)
    assert "memory limit" in result.stderr
    assert sorted(contents(full, "a")) == [b"1", b"2", b"3"]


def test_force_replaces_a_history_with_a_lone_version(old, new):
    put(old, "a", b"x", keep=9)
    put(new, "a", b"1", b"2", keep=9)
    old.ctl("sync", "--to-server", new.address, "--force")
    assert state(new) == state(old)


def test_a_prefix_that_the_backup_lacks_is_an_error(old):
    put(old, "a", b"1")
    old.ctl("sync", "--to-folder=backup")
    assert "no name that starts" in old.ctl("sync", "b", "--from-folder=backup", status=3).stderr
