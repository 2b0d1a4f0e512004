"""Fetches that give a tensor's own pages to the socket, as they do from its second on."""

import errno
import random
import re
import select
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from cgroups import memory_cgroup
from faults import FALLIBLE, SPLICE, Fault, Plan
from harness import MIB, SANITIZED, TIMEOUT, eventually, http_get
from wire import UINT8, Peer, blob, op, request, send, tensor

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
pytestmark = pytest.mark.skipif(
    not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text(), reason="it needs huge pages"
)

SIZE = 5 * MIB + 123
MARGIN = 2048  # A tensor starts this far into its first huge page.


def content(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


@pytest.fixture(params=["127.0.0.1:0", "unix:socket"])
def daemon(request, start):
    return start("--no-gpu", "--threads=1", listen=[request.param, "127.0.0.1:0"])


def spliced(daemon):
    text = http_get(daemon.addresses[-1], "/metrics")[2]
    return int(re.search(r"(?m)^tensord_spliced_bytes_total (\d+)", text)[1])


def held(peer):
    return peer.ask(request(devices={})).devices[0].held


def fetch_but_for_a_byte(reader, size):
    """It reads from the bare socket, since a buffer would take the last byte too."""

    def read(count):
        data = b""
        while len(data) < count:
            data += reader.socket.recv(count - len(data))
        return data

    reader.write(request(fetch={"name": "a"}))
    read(int.from_bytes(read(5)) + 9)
    return read(size - 1)


def test_a_slow_reader_keeps_its_version_when_the_memory_is_used_again(daemon, peer):
    first = content(0, 4 * MIB - MARGIN)
    peer.ask(send("a", "", blob(first)))
    assert peer.fetch("a")[1] == first
    with Peer(daemon.address) as reader:
        start = fetch_but_for_a_byte(reader, len(first))
        peer.ask(request(remove={"name": "a"}))
        eventually(lambda: daemon.memory_used() - held(peer) < MIB)
        for seed in 1, 2:
            peer.ask(send("a", "", blob(content(seed, len(first)))))
        assert start + reader.read(1) == first
    assert spliced(daemon) > 2 * MIB
    assert peer.fetch("a")[1] == content(2, len(first))


def test_readers_that_take_turns_each_get_their_own(daemon, peer):
    """They share one pipe, and none of their sockets has room for all that it is offered."""
    bundles = {name: [content(name), b"small", content(name * 2, 9 * MIB)] for name in "abc"}
    for name, parts in bundles.items():
        peer.ask(send(name, "", *map(blob, parts)))
        assert peer.fetch(name)[1] == b"".join(parts)
    with Peer(daemon.address) as a, Peer(daemon.address) as b, Peer(daemon.address) as quitter:
        described = [
            reader.ask(request(fetch={"name": name})).bundle
            for reader, name in zip((a, b, quitter), bundles, strict=True)
        ]
        quitter.close()
        assert b.read_data(described[1]) == b"".join(bundles["b"])
        assert a.read_data(described[0]) == b"".join(bundles["a"])
    assert peer.fetch("c", tensors=["2", "0"])[1] == bundles["c"][2] + bundles["c"][0]
    rows = {"begin": 1, "end": 8 * MIB}
    assert peer.fetch("c", tensors=["2"], rows=rows)[1] == bundles["c"][2][1 : 8 * MIB]
    assert spliced(daemon) > 20 * MIB


def leave_unread(address, peer, stack, count):
    """Each reader stops just short of the end of a version of its own, which is then replaced."""
    readers, size = [], 4 * MIB - MARGIN
    for _ in range(count):
        peer.ask(send("a", "CPU:0", blob(bytes(size))))
        peer.fetch("a")
        readers.append(stack.enter_context(Peer(address)))
        fetch_but_for_a_byte(readers[-1], size)
    return readers


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:socket"])
def test_unread_pages_count_even_after_their_connection_has_ended(start, address):
    daemon = start("--no-gpu", "--memory-limit=256M", listen=[address])
    with Peer(daemon.address) as peer:
        with ExitStack() as stack:
            for reader in leave_unread(daemon.address, peer, stack, 20):
                reader.socket.shutdown(socket.SHUT_WR)
            eventually(lambda: daemon.json("status")["connections"] == 2)
            eventually(lambda: held(peer) >= 8 * MIB)
            assert held(peer) <= 32 * MIB
        eventually(lambda: held(peer) == 0)


@pytest.fixture
def cgroup():
    with memory_cgroup() as group:
        yield group.wrapper, group.usage


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")
@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:socket"])
def test_readers_that_stop_cannot_take_the_cgroup_far_past_the_limit(cgroup, start, address):
    wrapper, usage = cgroup
    daemon = start("--no-gpu", "--memory-limit=128M", listen=[address], wrapper=wrapper)
    with Peer(daemon.address) as peer, ExitStack() as stack:
        leave_unread(daemon.address, peer, stack, 100)
        assert int(usage.read_text()) < 128 * MIB


def test_dropped_readers_of_a_unix_socket_leave_ever_less_in_the_kernel(start):
    daemon = start("--no-gpu", "--memory-limit=16M", "--stall-timeout=20ms", listen=["unix:socket"])
    with Peer(daemon.address) as peer:
        peer.ask(op(tensor(UINT8, [MIB], int_val=[1]), op_id=7))

    def left_by_a_reader():
        reader = stack.enter_context(Peer(daemon.address))
        reader.write(request(fetch={"name": "7"}))
        poll = select.poll()
        poll.register(reader.socket, select.POLLRDHUP)
        assert poll.poll(TIMEOUT * 1000)
        return len(reader.socket.recv(MIB, socket.MSG_PEEK))

    with ExitStack() as stack:
        sizes = [left_by_a_reader() for _ in range(40)]
        assert sizes[0] > 128 << 10 and sizes[-1] < 64 << 10
    with ExitStack() as stack:
        eventually(lambda: left_by_a_reader() > 128 << 10 or stack.close())


@pytest.mark.parametrize("errnum, lasts", [(errno.ENOMEM, False), (errno.EPERM, True)])
def test_a_failed_splice_is_copied_and_only_a_forbidden_one_ends_splicing(start, errnum, lasts):
    plan = Plan.create()
    daemon = start("--no-gpu", "--threads=1", program=FALLIBLE / "tensord", env=plan.env)
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "", blob(content(0))))
        peer.fetch("a")
        with plan.failing(Fault(SPLICE, errnum), 1):
            assert peer.fetch("a")[1] == content(0) and plan.call == b"vmsplice"
        before = spliced(daemon)
        assert peer.fetch("a")[1] == content(0)
        assert (spliced(daemon) == before) == lasts
    daemon.stop()
    assert ("splicing failed" in daemon.log) == lasts


@pytest.mark.parametrize("lasts", [False, True], ids=["it is emptied", "it cannot be emptied"])
def test_what_a_failed_splice_leaves_in_the_pipe_reaches_no_peer(start, lasts):
    plan = Plan.create()
    daemon = start("--no-gpu", "--threads=1", program=FALLIBLE / "tensord", env=plan.env)
    with Peer(daemon.address) as first, Peer(daemon.address) as second:
        for name in "ab":
            first.ask(send(name, "", blob(content(name))))
            first.fetch(name)
        with plan.failing(Fault(SPLICE, errno.EIO, lasts=lasts), 2):
            assert first.fetch("a")[1] == content("a") and plan.call == b"splice"
        assert second.fetch("b")[1] == content("b")
        assert (spliced(daemon) == 0) == lasts
