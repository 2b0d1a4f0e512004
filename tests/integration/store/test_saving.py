"""The CPU bundles over a restart: all of them or none, and never a loss in silence."""

import itertools
import re
import shutil
import signal
import struct
import time
from pathlib import Path

import pytest
import xxhash
from faults import refereed, with_faults
from harness import MIB, TENSORD, DaemonDied, lay_out_sample, run, with_tmpfs
from stored_files import FOLDERS, overwrite
from wire import DATA_LOSS, RESOURCE_EXHAUSTED, STRING, Peer, blob, op, request, send, tensor

SNAPSHOT = Path("state/cpu.snapshot")
LOST = "ended without saving its CPU bundles"


def fill(daemon, **contents):
    with Peer(daemon.address) as peer:
        for name, content in contents.items():
            peer.ask(send(name, "CPU:0", blob(content)))
    return daemon


def contents(daemon):
    with Peer(daemon.address) as peer:
        listed = peer.ask(request(list={})).bundles
        return {b.name: DATA_LOSS if b.is_damaged else peer.fetch(b.name)[1] for b in listed}


@pytest.fixture
def restart(start):
    return lambda *flags, **options: start("--state-dir=state", "--no-gpu", *flags, **options)


def test_the_format_is_as_the_manual_specifies(restart):
    daemon = restart("--cpu-devices=2")
    with Peer(daemon.address) as peer:
        metadata = [{"key": "k", "value": "v"}]
        version = peer.ask(send("a", "CPU:1", blob(b"xyz"), names=["t"], metadata=metadata)).version
    daemon.stop()
    described = struct.pack("<4Q4I", 112, 120, version, 0, 1, 0, 1, 1)
    described += struct.pack("<HHI3Qq", 4, 0, 1, 136, 3, xxhash.xxh3_64_intdigest(b"xyz"), 3)
    described += b"a\0t\0k\0v\0"

    def checked(data):
        return struct.pack("<Q", xxhash.xxh3_64_intdigest(data)) + data

    header = checked(struct.pack("<2Q", 4, 1))
    assert SNAPSHOT.read_bytes() == header + struct.pack("<Q", 24) + checked(
        described
    ) + b"xyz" + bytes(5)
    assert SNAPSHOT.stat().st_mode & 0o777 == 0o600

    overwrite(SNAPSHOT, 0, checked(struct.pack("<2Q", 5, 1)))
    assert "needs a newer tensord" in run(TENSORD, *FOLDERS, status=1).stderr


def test_small_bundles_take_little_more_than_their_data(restart):
    daemon, count = restart(), 20_000
    with Peer(daemon.address) as peer:
        for first in range(0, count, 500):
            peer.write(b"".join(op(blob(bytes(1024)), op_id=first + i) for i in range(500)))
            assert {peer.reply().code for _ in range(500)} == {0}
    daemon.stop()
    assert sum(path.stat().st_blocks for path in Path("state").iterdir()) * 512 < count * 1200
    assert len(restart().names()) == count


def test_a_kill_at_each_step_of_a_stop_keeps_all_or_tells_of_the_loss(restart):
    kept, outcomes = {"a": bytes(MIB), "b": b"b", "c": bytes(MIB)}, set()
    for step in itertools.count(1):
        shutil.rmtree("state", ignore_errors=True)
        try:
            daemon = restart(env=with_faults(at=step))
            fill(daemon, **kept)
        except DaemonDied:
            continue
        except (ConnectionError, EOFError):
            daemon.stop(signal.SIGKILL)
            continue
        daemon.process.terminate()
        daemon.process.communicate()
        after = restart()
        found = contents(after)
        after.stop()
        assert (found, LOST in after.log) in [(kept, False), ({}, True)]
        outcomes.add(bool(found))
        if daemon.process.returncode == 0:
            break
    assert outcomes == {False, True}


@pytest.mark.parametrize("sample", ["format-1", "format-2", "format-3"])
def test_a_kill_at_each_step_of_a_start_loses_nothing(start_with_devices, sample):
    for step in itertools.count(1):
        for folder in "shm", "state":
            shutil.rmtree(folder, ignore_errors=True)
        lay_out_sample(sample)
        try:
            start_with_devices(env=with_faults(at=step)).stop(signal.SIGKILL)
            is_through = True
        except DaemonDied:
            is_through = False
        daemon = start_with_devices()
        assert "on/cpu" in daemon.names() and LOST not in daemon.log
        daemon.stop()
        if is_through:
            break
    assert step > 5 and not list(Path("state").glob("cpu-*/*.safetensors"))


def test_the_snapshot_stays_until_the_first_change(restart):
    fill(restart(), a=b"1", b=b"2").stop()
    restart().stop(signal.SIGKILL)
    daemon = restart()
    assert contents(daemon) == {"a": b"1", "b": b"2"}
    daemon.ctl("rm", "b")
    daemon.stop(signal.SIGKILL)
    daemon = restart()
    assert contents(daemon) == {} and LOST in daemon.log
    daemon.stop()
    assert LOST not in restart().log


def test_a_stop_names_what_it_cannot_save(start, start_with_devices):
    daemon = fill(start("--no-gpu"), a=b"1", b=b"2", c=b"3", d=b"4")
    daemon.stop()
    assert re.search(r'lost.*--state-dir: 4 bundles of 4 B \("a", "b", "c", ...\)', daemon.log)
    daemon = fill(start_with_devices(), safe=b"1")
    with Peer(daemon.address) as peer:
        peer.ask(send("weights", "GPU:0", blob(b"x")))
    daemon.stop()
    assert re.search(r'lost.*GPU.*: 1 bundle of 1 B \("weights"\)', daemon.log)


def test_disk_and_the_save_cannot_take_each_others_room(start):
    daemon = start("--state-dir=small/state", "--no-gpu", wrapper=with_tmpfs("small", "16m"))
    large = blob(bytes(10 * MIB))
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "CPU:0", large))
        peer.ask(send("b", "DISK:0", large), RESOURCE_EXHAUSTED, "is full")
        peer.ask(request(remove={"name": "a"}))
        peer.ask(send("b", "DISK:0", large))
        peer.ask(send("a", "CPU:0", large), RESOURCE_EXHAUSTED, "for saving the CPU bundles")
        peer.ask(send("a", "CPU:0", blob(bytes(5 * MIB))))
        with pytest.raises(AssertionError, match="is full"):
            for number in range(16):
                peer.ask(send(f"filler {number}", "DISK:0", blob(bytes(MIB // 8))))
    daemon.stop()
    assert "saving the CPU bundles: 5" in daemon.log


def test_disk_cannot_take_the_room_that_copies_need_after_a_restart(start):
    """A snapshot holds shared data once, and so leaves free some room that the next needs."""
    Path("seed").mkdir(0o700)
    daemon = fill(start("--state-dir=seed", "--no-gpu"), a=bytes(5 * MIB))
    daemon.ctl("cp", "a", "b")
    daemon.stop()
    wrapper = [*with_tmpfs("small", "16m"), "sh", "-c", 'cp seed/cpu.* small && exec "$@"', "sh"]
    daemon = start("--state-dir=small", "--no-gpu", wrapper=wrapper)
    with Peer(daemon.address) as peer:
        for _ in range(2):
            peer.ask(send("c", "DISK:0", blob(bytes(8 * MIB))), RESOURCE_EXHAUSTED, "for saving")
        peer.ask(send("c", "DISK:0", blob(bytes(4 * MIB))))
        peer.ask(send("b", "CPU:0", blob(b"b" * (5 * MIB))))
    daemon.stop()


def test_a_send_waits_for_the_room_of_a_file_that_is_being_deleted(start):
    wrapper = with_tmpfs("small", "16m")
    with refereed(lambda call: time.sleep(0.2 if call == "unlink" else 0)) as options:
        daemon = start("--state-dir=small", "--no-gpu", wrapper=wrapper, **options)
    with Peer(daemon.address) as peer:
        upload = send("a", "DISK:0", blob(bytes(12 * MIB)), draft=7, part=8)
        with Peer(daemon.address) as lost:
            lost.write(upload[:-1])
            lost.hang_up()
        assert peer.ask(request(stat_draft={"id": 7, "part": 8})).draft.written > 8 * MIB
        peer.ask(send("b", "CPU:0", blob(bytes(8 * MIB))), RESOURCE_EXHAUSTED, "for saving")
        peer.ask(request(abort_draft={"id": 7}))
        peer.ask(send("b", "CPU:0", blob(bytes(8 * MIB))))


def test_a_slow_sender_leaves_the_save_its_time(restart):
    """A container's runtime kills the daemon 10 seconds after it asked it to stop."""
    daemon = fill(restart(), a=b"kept")
    with Peer(daemon.address) as slow:
        slow.ask(op(op_id=1))
        slow.write(op(blob(bytes(MIB)))[:100])
        daemon.stop()
    (seconds,) = re.findall(r"requests in flight get ([\d.]+) s", daemon.log)
    assert float(seconds) <= 5 and "still busy: 1" in daemon.log
    assert contents(restart())["a"] == b"kept"


def test_a_start_that_fails_loses_no_saved_bundle(start_with_devices):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "CPU:1", blob(bytes(20 * MIB))))
    daemon.stop()
    assert "--memory-limit" in run(TENSORD, *FOLDERS, "--memory-limit=4M", status=1).stderr
    assert "--cpu-devices" in run(TENSORD, *FOLDERS, "--cpu-devices=1", status=1).stderr
    run(TENSORD, *FOLDERS, "--listen=unix:missing/socket", status=1)
    assert start_with_devices().names() == ["a"]


def test_a_daemon_that_is_full_saves_and_restores_all(restart):
    daemon = restart("--memory-limit=2M")
    with Peer(daemon.address) as peer:
        peer.write(b"".join(op(blob(bytes(2000)), op_id=i) for i in range(1500)))
        assert {peer.reply().code for _ in range(1500)} == {0, RESOURCE_EXHAUSTED}
    names = daemon.names()
    daemon.stop()
    assert restart("--memory-limit=2M").names() == names


def test_copies_share_their_data_after_a_restart_too(restart):
    content = bytes(range(256)) * (80 << 10)
    daemon = fill(restart("--memory-limit=32M"), a=content)
    for name in "bcd":
        daemon.ctl("cp", "a", name)
    daemon.stop()
    assert SNAPSHOT.stat().st_size < 21 * MIB
    assert contents(restart("--memory-limit=32M")) == dict.fromkeys("abcd", content)


@pytest.mark.parametrize(
    "spoilt, left",
    [
        (b"second", {"a": b"first", "b": DATA_LOSS, "c": b"third"}),
        (b"b\0\0", {"a": b"first", "c": b"third"}),
        (b"\4" + bytes(7) + b"\3", {"a": b"first", "b": b"second", "c": b"third"}),
    ],
    ids=["data", "description", "header"],
)
def test_damage_costs_only_the_bundle_that_it_hits(restart, spoilt, left):
    fill(restart(), a=b"first", b=b"second", c=b"third").stop()
    overwrite(SNAPSHOT, SNAPSHOT.read_bytes().rindex(spoilt), b"?")
    evidence = SNAPSHOT.read_bytes()
    daemon = restart()
    assert contents(daemon) == left and "is damaged" in daemon.log
    fill(daemon, d=b"later").stop()
    assert contents(restart()) == left | {"d": b"later"}
    assert [path.read_bytes() for path in Path("state/cpu-0/damaged").iterdir()] == [evidence]


def test_a_snapshot_that_is_cut_short_gives_what_it_has(restart):
    fill(restart(), a=b"first", b=bytes(MIB), c=b"third").stop()
    SNAPSHOT.write_bytes(SNAPSHOT.read_bytes()[: MIB // 2])
    daemon = restart()
    assert contents(daemon) == {"a": b"first", "b": DATA_LOSS}
    assert "names are unreadable" in daemon.log


def test_a_bundle_of_format_1_with_bad_content_under_good_checksums_is_kept(start, tmpfs):
    flags = f"--shm-dir={tmpfs}", "--state-dir=state", "--no-gpu"
    daemon = start(*flags)
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "DISK:0", tensor(STRING, [1], tensor_content=b"\1a")))
    path = Path(daemon.json("stat", "a")["path"])
    daemon.stop()
    sound, spoilt = (xxhash.xxh3_64_hexdigest(data).encode() for data in (b"\1a", b"\x7fa"))
    head = bytearray(path.read_bytes()[:-2].replace(sound, spoilt))
    head[45:61] = xxhash.xxh3_64_hexdigest(head[:45] + b"0" * 16 + head[61:]).encode()
    path.write_bytes(head + b"\x7fa")
    Path("state/cpu-0").mkdir()
    path.rename(Path("state/cpu-0", path.name))
    start(*flags).ctl("stat", "a", status=8)
    assert [kept.name for kept in Path("state/cpu-0/damaged").iterdir()] == [path.name]
