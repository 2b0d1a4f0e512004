"""Transfers and takes of tensorctl over a link that keeps breaking."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from clients import save_random
from harness import MIB, TENSORCTL, TIMEOUT, run
from safetensors.numpy import load_file
from wire import ABORTED, OK, Peer, Reply, Request, blob, header, op, request

SIZE, STRETCH = 24 * MIB, 5 * MIB


@contextmanager
def proxy(daemon, cuts, after_cut=lambda: None):
    """Relays one connection at a time. It drops the data for which `cuts(link, is_up, data)` is
    true, and the connection with it. `link` counts the bytes and the connections."""
    link = SimpleNamespace(moved=0, on_this_connection=0, connections=0)

    def relay(client, peer):
        server = peer.socket
        while ready := select.select([client, server], [], [], TIMEOUT)[0]:
            is_up = ready[0] is client
            if not (data := ready[0].recv(64 << 10)):
                return False
            link.moved += len(data)
            link.on_this_connection += len(data)
            if cuts(link, is_up, data):
                if is_up:
                    peer.hang_up()
                return True
            (server if is_up else client).sendall(data)

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, Peer(daemon.address) as peer:
                    link.connections += 1
                    link.on_this_connection = 0
                    was_cut = relay(client, peer)
                if was_cut:
                    after_cut()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        link.ctl = lambda *words, **options: run(TENSORCTL, "-s", address, *words, **options)
        try:
            yield link
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join(TIMEOUT)


def regularly(link, is_up, data):
    return link.on_this_connection > STRETCH


def once(link, is_up, data):
    return link.connections == 1 and link.on_this_connection > STRETCH


@pytest.mark.parametrize(
    ("file", "device"), [("a.npy", "CPU:0"), ("a.npz", "SHM:0"), ("a.npy", "DISK:0")]
)
def test_a_send_goes_on_from_what_has_arrived(start_with_devices, file, device):
    daemon = start_with_devices()
    array = save_random("a.npy", SIZE)
    np.savez("a.npz", head=array[: 7 * MIB + 1], empty=array[:0], tail=array[7 * MIB + 1 :])
    with proxy(daemon, regularly) as link:
        link.ctl("send", file, "--if-absent", "--device", device)
    with Peer(daemon.address) as peer:
        assert peer.fetch("a")[1] == array.tobytes()
    # A file is written in chunks, and a cut costs the chunk that had not been written.
    assert link.connections >= 5 and link.moved < (1.05 if device == "CPU:0" else 1.6) * SIZE


def test_a_send_goes_on_when_a_lost_connection_delivers_late(daemon, peer):
    """The second connection's data reaches the daemon after the third has been told the offset."""
    late, answers = [], []

    def cuts(link, is_up, data):
        if not is_up:
            answers.append(Reply.FromString(data[5:]))
            if link.connections == 3 and late:
                with Peer(daemon.address) as lost:
                    lost.write(late.pop())
                    lost.hang_up()
        elif link.connections == 2 and answers:
            late.append(data)
            return True
        return once(link, is_up, data)

    array = save_random("a.npy", SIZE)
    with proxy(daemon, cuts) as link:
        link.ctl("send", "a.npy", "--if-absent")
    assert [answer.code for answer in answers] == [OK, OK, ABORTED, OK, OK]
    assert 0 < answers[0].draft.written == answers[1].draft.written < answers[3].draft.written
    assert peer.fetch("a")[1] == array.tobytes()


def test_a_send_whose_reply_is_lost_learns_its_version(daemon, peer):
    save_random("a.npy", STRETCH)
    old = peer.ask(header(name="a") + op()).version
    with proxy(daemon, lambda link, is_up, data: link.connections == 1 and not is_up) as link:
        said = link.ctl("send", "a.npy", "--if-version", old).stdout.decode()
    assert f"version {daemon.json('stat', 'a')['version']}, which replaced {old}" in said
    assert link.connections == 2 and link.moved < 1.01 * STRETCH


def test_a_send_that_gets_no_further_is_given_up(daemon):
    save_random("a.npy", STRETCH)
    with proxy(daemon, lambda link, is_up, data: len(data) > 1000) as link:
        link.ctl("send", "a.npy", "--name=a", "--reconnect=200ms", status=4)
    assert daemon.names() == []


@pytest.mark.parametrize("flags", [[], ["--take"]])
def test_a_get_goes_on_from_where_it_was(daemon, flags):
    array = save_random("a.npy", SIZE)
    daemon.ctl("send", "a.npy")
    with proxy(daemon, regularly) as link:
        link.ctl("get", "a", "-o", "got.npy", *flags)
    assert np.array_equal(np.load("got.npy"), array)
    assert link.connections >= 5 and link.moved < 1.05 * SIZE
    assert daemon.names() == ([] if flags else ["a"])


def test_a_get_of_boxes_goes_on_inside_one(daemon):
    arrays = dict(zip("ab", save_random("all.npy", SIZE).reshape(2, 96, 128, -1), strict=True))
    np.savez("m.npz", **arrays)
    daemon.ctl("send", "m.npz")
    with proxy(daemon, regularly) as link:
        link.ctl("get", "m:b", "m:a", "--box=1:,:127,3:1000", "-o", "got.safetensors")
    expected = {name: array[1:, :127, 3:1000] for name, array in arrays.items()}
    np.testing.assert_equal(load_file("got.safetensors"), expected)
    assert link.connections >= 4


@pytest.mark.parametrize(
    ("keep", "output", "expected"), [(2, "got.npy", "old"), (1, "got.npy", "new"), (1, "-", None)]
)
def test_a_get_whose_version_is_replaced_never_mixes_two(daemon, keep, output, expected):
    save_random("old.npy", 2 * STRETCH, seed=1)
    save_random("new.npy", 2 * STRETCH, seed=2)
    daemon.ctl("send", "old.npy", "--name=a", "--keep", keep)
    with proxy(daemon, once, lambda: daemon.ctl("send", "new.npy", "--name=a")) as link:
        link.ctl("get", "a", "-o", output, status=0 if expected else 7)
    assert not expected or np.array_equal(np.load(output), np.load(f"{expected}.npy"))


def test_a_take_that_gives_up_leaves_the_bundle(daemon):
    array = save_random("a.npy", 2 * STRETCH)
    daemon.ctl("send", "a.npy")
    with proxy(daemon, once) as link:
        link.ctl("get", "a", "--take", "-o", "got.npy", "--reconnect=0", status=4)
    assert not Path("got.npy").exists()
    daemon.ctl("get", "a", "--take", "--wait", "-o", "got.npy")
    assert np.array_equal(np.load("got.npy"), array)


def at_the_confirmation(loses_reply):
    """Cuts the first connection at its `remove`, or at the reply to that."""
    seen = []

    def cuts(link, is_up, data):
        if is_up and Request.FromString(data[9:]).HasField("remove"):
            seen.append(data)
        return link.connections == 1 and seen and is_up != loses_reply

    return cuts


@pytest.mark.parametrize("loses_reply", [False, True])
def test_a_take_whose_confirmation_is_cut_still_succeeds(daemon, peer, loses_reply):
    peer.ask(op(blob(b"job")))
    with proxy(daemon, at_the_confirmation(loses_reply)) as link:
        link.ctl("get", "7", "--take", "-o", "got.npy")
    assert np.load("got.npy").tobytes() == b"job"
    assert link.connections == 2 and daemon.names() == []


def test_two_takers_never_both_succeed(daemon, peer):
    def take_as_a_rival():
        taken.append(peer.read_data(peer.ask(request(take={"name": "7", "wait_ms": -1})).bundle))

    taken = []
    peer.ask(op(blob(b"job")))
    with proxy(daemon, at_the_confirmation(False), take_as_a_rival) as link:
        result = link.ctl("get", "7", "--take", "-o", "got.npy", status=10)
    assert taken == [b"job"] and "the take was not confirmed" in result.stderr


def test_a_watch_misses_nothing_across_cuts(daemon, peer):
    names = [f"w{number:04}" for number in range(1500)]
    peer.write(b"".join(header(name=name) + op() for name in names))
    assert not any(peer.reply().code for _ in names)
    with proxy(daemon, lambda link, is_up, data: link.on_this_connection > 40_000) as link:
        lines = link.ctl("watch", "w", "--prefix", "--count", len(names)).stdout.splitlines()
    assert [line.split()[0].decode() for line in lines] == names
    assert link.connections > 1
