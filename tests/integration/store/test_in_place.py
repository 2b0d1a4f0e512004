"""SHM's reuse of files, and senders that fill them in place, in the bare protocol."""

import array
import mmap
import os
import random
import socket
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from encoded import Native, bare, manifest, stepped, weights
from harness import MIB, eventually, http_get
from wire import (
    ABORTED,
    ALREADY_EXISTS,
    BOOL,
    INVALID_ARGUMENT,
    NOT_FOUND,
    OK,
    RESOURCE_EXHAUSTED,
    UINT8,
    Peer,
    blob,
    request,
    send,
)

SIZE = 5 * MIB


@pytest.fixture
def daemon(start, tmpfs):
    listen = "unix:socket", "127.0.0.1:0"
    return start(f"--shm-dir={tmpfs}", "--shm-limit=32M", "--no-gpu", listen=listen)


def gauge(daemon, kind):
    lines = http_get(daemon.addresses[1], "/metrics")[2].splitlines()
    start = f"tensord_device_{kind}_bytes"
    return next(
        float(line.split()[1]) for line in lines if line.startswith(start) and "SHM" in line
    )


def put(peer, name, byte, size=SIZE, **fields):
    peer.ask(send(name, "SHM:0", blob(bytes([byte]) * size), **fields))
    return Path(peer.ask(request(stat={"name": name})).bundle.path)


def make_spare(daemon, peer, name="a"):
    """Returns the inode of a spare that is full of ones."""
    inode = put(peer, name, 1).stat().st_ino
    put(peer, name, 2)
    eventually(lambda: gauge(daemon, "spare") > SIZE)
    return inode


class Loan:
    def __init__(self, peer, name="a", dtype=UINT8, overwrites=False, **fields):
        tensors = [{"dtype": dtype, "shape": [SIZE], "size": SIZE}]
        header = {"name": name, "device": "SHM:0", "tensors": tensors, **fields} if name else fields
        peer.write(request(reserve={"header": header, "overwrites": overwrites}))
        (*_, passed), *_ = peer.socket.recvmsg(1, socket.CMSG_SPACE(8), socket.MSG_PEEK)[1]
        writable, readable = array.array("i", passed)
        self.peer, self.info = peer, peer.reply().reservation
        self.inode, self.start = os.fstat(writable).st_ino, self.info.offsets[0]
        self.memory = mmap.mmap(writable, self.info.size)
        os.close(writable)
        os.close(readable)

    def fill(self, byte):
        self.memory[self.start : self.start + SIZE] = bytes([byte]) * SIZE
        return self

    def commit(self, *expected, closes=True):
        if closes:
            self.memory.close()
        return self.peer.ask(request(commit={"id": self.info.id}), *expected)


def inode_of(peer, name="a"):
    return os.stat(peer.ask(request(stat={"name": name})).bundle.path).st_ino


# Reuse


@pytest.mark.parametrize("size", [SIZE, SIZE - 70_000, SIZE + 70_000])
def test_a_replaced_file_is_reused(daemon, peer, size):
    inode = make_spare(daemon, peer)
    path = put(peer, "a", 3, size)
    assert path.stat().st_ino == inode
    assert peer.fetch("a")[1] == b"\3" * size
    eventually(lambda: gauge(daemon, "used") == path.stat().st_size)
    peer.ask(request(verify={"name": "a"}))


def hold_open(path, stack):
    file = stack.enter_context(path.open("rb"))
    return lambda: os.pread(file.fileno(), 2 * SIZE, 0)


def hold_mapped(path, stack):
    with path.open("rb") as file:
        mapping = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    return lambda: mapping[:]


def hold_linked(path, stack):
    link = path.parent.parent / "mine"
    link.hardlink_to(path)
    return link.read_bytes


@pytest.mark.parametrize("hold", [hold_open, hold_mapped, hold_linked])
def test_a_file_that_someone_has_never_changes(daemon, peer, hold):
    with ExitStack() as stack:
        path = put(peer, "a", 1)
        content, read = path.read_bytes(), hold(path, stack)
        for byte in range(2, 8):
            put(peer, "a", byte)
        peer.ask(request(remove={"name": "a"}))
        put(peer, "b", 9)
        assert read() == content


def test_a_file_that_another_name_shares_is_not_reused(daemon, peer):
    put(peer, "a", 1)
    peer.ask(request(copy={"name": "a", "new_name": "b"}))
    for byte in range(2, 6):
        put(peer, "a", byte)
    assert peer.fetch("b")[1] == b"\1" * SIZE


def test_spares_give_way_to_a_send(daemon, peer):
    make_spare(daemon, peer)
    put(peer, "b", 3, 26 * MIB)
    assert gauge(daemon, "spare") == 0


def test_an_idle_spare_is_given_back(daemon, peer, tmpfs):
    make_spare(daemon, peer)
    eventually(lambda: len(list(tmpfs.glob("shm/*.*"))) == 1)


def test_a_start_after_a_kill_deletes_the_spares(start, daemon, peer, tmpfs):
    make_spare(daemon, peer)
    daemon.stop(9)
    assert start(f"--shm-dir={tmpfs}").names() == ["a"]
    assert len(list(tmpfs.glob("shm/*.*"))) == 1


def test_nothing_is_left_of_a_removed_name(daemon, peer, tmpfs):
    make_spare(daemon, peer)
    peer.ask(request(remove={"name": "a"}))
    eventually(lambda: not any(np.fromfile(path, "u1").any() for path in tmpfs.glob("shm/*.*")))


def can_collapse(folder):
    with open(folder / "probe", "w+b") as file:
        file.write(bytes(4 * MIB))
        with mmap.mmap(file.fileno(), 4 * MIB) as mapping:
            try:
                mapping.madvise(25)  # MADV_COLLAPSE
            except OSError:
                return False
    return True


def huge_kib():
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("ShmemHugePages"))


def test_a_large_file_has_huge_pages(daemon, peer, tmpfs):
    put(peer, "a", 1)
    found = huge_kib()
    if found < 4096 and not can_collapse(tmpfs):
        pytest.skip("this kernel gives a tmpfs no huge pages")
    assert found >= 4096


def written_bytes(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/io").read_text().split()[3])


def test_a_delta_writes_only_its_changes_to_a_reused_file(daemon, start):
    other = start()
    versions = [weights(SIZE)]
    for seed in range(5):
        versions.append(stepped(versions[-1], seed))
    Native.send(daemon.address, manifest(versions[0], device="SHM:0"), bare(versions[0]))
    base = 0
    for index, version in enumerate(versions):
        sent = Native.send(other.address, manifest(version), bare(version)).reply.version
        delta = Native.fetch(other.address, encoding="ENCODING_DELTA", base_version=base).data
        base, before = sent, written_bytes(daemon)
        assert Native.send(daemon.address, manifest(version), delta).code == OK
        assert index < 2 or written_bytes(daemon) - before < SIZE / 50
        assert b"".join(body for _, body in Native.fetch(daemon.address).data) == version.tobytes()
        eventually(lambda: gauge(daemon, "spare") > SIZE)


# Filling in place


def test_the_file_that_a_sender_fills_is_the_one_that_is_published(daemon, peer):
    loan = Loan(peer, metadata=[{"key": "step", "value": "7"}])
    peer.ask(request(stat={"name": "a"}), NOT_FOUND)
    version = loan.fill(5).commit().version
    bundle, data = peer.fetch("a")
    assert (bundle.version, bundle.metadata[0].value, data) == (version, "7", b"\5" * SIZE)
    assert inode_of(peer) == loan.inode
    loan.commit(NOT_FOUND, "no reservation")


def test_a_sender_that_keeps_its_mapping_cannot_change_what_is_published(daemon, peer):
    loan = Loan(peer).fill(5)
    loan.commit(closes=False)
    loan.fill(6)
    assert peer.fetch("a")[1] == b"\5" * SIZE
    eventually(lambda: gauge(daemon, "held") > SIZE)
    loan.memory.close()
    eventually(lambda: gauge(daemon, "held") == 0)


@pytest.mark.parametrize(("name", "overwrites"), [("a", False), ("a", True), ("b", True)])
def test_no_old_contents_show(daemon, peer, name, overwrites):
    make_spare(daemon, peer)
    if overwrites:
        peer.ask(request(remove={"name": "a"}))
        eventually(lambda: gauge(daemon, "used") == 0)
    spare = gauge(daemon, "spare")
    assert not any(Loan(peer, name, overwrites=overwrites).memory[:])
    assert overwrites or gauge(daemon, "spare") < spare


def test_a_sender_that_dies_leaves_nothing(daemon, tmpfs):
    with Peer(daemon.address) as sender:
        Loan(sender).fill(5).memory.close()
    eventually(lambda: gauge(daemon, "used") == 0)
    assert daemon.names() == list(tmpfs.glob("shm/*.*")) == []


def test_a_sender_that_stalls_gives_way(daemon, peer, tmpfs):
    with Peer(daemon.address) as sender:
        loan = Loan(sender, overwrites=True).fill(5)
        put(peer, "b", 3, 30 * MIB)
        assert sender.is_closed()
    assert not any(loan.memory[:])


def test_a_bad_commit_changes_nothing(daemon, peer):
    Loan(peer, dtype=BOOL).fill(2).commit(INVALID_ARGUMENT, "bool")
    resized = Loan(peer)
    resized.memory.resize(SIZE // 2)
    resized.commit(INVALID_ARGUMENT, "resized")
    late = Loan(peer, if_absent=True).fill(3)
    put(peer, "a", 1)
    late.commit(ALREADY_EXISTS)
    cancelled = Loan(peer)
    peer.ask(request(cancel={"id": cancelled.info.id}))
    cancelled.commit(NOT_FOUND)
    assert peer.fetch("a")[1] == b"\1" * SIZE
    eventually(lambda: gauge(daemon, "used") < SIZE + MIB)


def test_what_cannot_be_lent_is_declined_or_refused(daemon, peer):
    def reserve(asker, device, size=SIZE, code=OK, **fields):
        tensors = [{"dtype": UINT8, "shape": [size], "size": size}]
        header = {"name": "a", "device": device, "tensors": tensors, **fields}
        assert not asker.ask(request(reserve={"header": header}), code).HasField("reservation")

    reserve(peer, "CPU:0")
    reserve(peer, "SHM:0", 33 * MIB, RESOURCE_EXHAUSTED)
    reserve(peer, "SHM:0", code=INVALID_ARGUMENT, draft=random.getrandbits(60) + 1)
    peer.ask(request(reserve={}), INVALID_ARGUMENT)
    with Peer(daemon.addresses[1]) as over_tcp:
        reserve(over_tcp, "SHM:0")
    assert gauge(daemon, "used") == 0


def open_two_rows(peer, **fields):
    tensors = [{"dtype": UINT8, "shape": [2, SIZE], "size": 2 * SIZE}]
    header = {"name": "a", "device": "SHM:0", "tensors": tensors, **fields}
    return peer.ask(request(open_draft=header)).draft.id


def borrow_row(peer, draft, row):
    box = {"tensor": "0", "begin": [row], "end": [row + 1]}
    return Loan(peer, None, overwrites=True, draft=draft, part=row + 1, boxes=[box])


def test_several_senders_fill_the_file_that_is_published(daemon, peer):
    draft = open_two_rows(peer)
    with Peer(daemon.address) as other:
        first, second = borrow_row(peer, draft, 0).fill(1), borrow_row(other, draft, 1).fill(2)
        assert first.info.strides == [SIZE, 1]
        assert second.commit().draft.covered == SIZE and daemon.names() == []
        assert first.commit().version
    assert peer.fetch("a")[1] == b"\1" * SIZE + b"\2" * SIZE
    assert inode_of(peer) == first.inode == second.inode


def test_an_early_sender_that_keeps_its_mapping_cannot_change_what_is_published(peer):
    draft = open_two_rows(peer)
    (first := borrow_row(peer, draft, 0).fill(1)).commit(closes=False)
    borrow_row(peer, draft, 1).fill(2).commit()
    first.fill(3)
    assert peer.fetch("a")[1] == b"\1" * SIZE + b"\2" * SIZE


def test_a_draft_ends_once_a_sender_that_has_died_has_had_its_lease(daemon, peer):
    draft = open_two_rows(peer, lease_ms=500)
    with Peer(daemon.address) as dying:
        borrow_row(dying, draft, 0).memory.close()
        borrow_row(peer, draft, 1).fill(2).commit()
    peer.ask(request(stat_draft={"id": draft, "wait_ms": -1}), ABORTED)
    eventually(lambda: gauge(daemon, "used") == 0)
