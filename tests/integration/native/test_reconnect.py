"""What tensorctl tries again when its connection is lost, and what it must not."""

import json
import select
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from clients import background, finish, save_random, scripted
from harness import MIB, TENSORCTL, TIMEOUT, eventually, growing_times, read_until, run
from wire import (
    DEADLINE_EXCEEDED,
    MESSAGE,
    UNAVAILABLE,
    Peer,
    Reply,
    Request,
    blob,
    frame,
    header,
    op,
    request,
)

ALL = float("inf")
LARGE = 24 * MIB  # More than the sockets on its way can hold.


def relay(daemon, up=ALL, down=ALL):
    """Passes bytes on, and cuts the connection when more than that many come in one direction.

    The client sees a cut of its upload only after the daemon has. Otherwise the daemon might read
    those bytes after the next connection's, and the client would need one connection more.
    """

    def handle(client):
        with Peer(daemon.address) as peer:
            left = {client: up, peer.socket: down}
            while ready := select.select(list(left), [], [], TIMEOUT)[0]:
                source = ready[0]
                data = source.recv(MIB)
                sink = peer.socket if source is client else client
                sink.sendall(data[: min(len(data), left[source])])
                left[source] -= len(data)
                if left[client] < 0:
                    peer.hang_up()
                if not data or left[source] < 0:
                    return

    return handle


def dismiss(client):
    client.recv(MIB)
    client.sendall(frame(MESSAGE, Reply(code=UNAVAILABLE, message="stopping", closing=True)))


def ctl(address, *arguments, **options):
    return run(TENSORCTL, "--server", address, *arguments, **options)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_send_that_was_cut_short_is_sent_again(daemon, peer, name):
    array = save_random("a.npy", LARGE)
    np.savez("a.npz", head=array[:100], tail=array[100:])
    with scripted(relay(daemon, up=MIB), relay(daemon, up=2 * MIB), relay(daemon)) as address:
        ctl(address, "send", name, "--if-absent")
    assert peer.fetch("a")[1] == array.tobytes()


def test_a_pipe_is_not_read_again(daemon):
    save_random("a.npy", LARGE)
    with scripted(relay(daemon, up=MIB)) as address:
        result = ctl(address, "send", "-", "-n", "a", input=Path("a.npy").read_bytes(), status=4)
    assert "nothing was placed" in result.stderr
    assert daemon.names() == []


CHANGES = [
    (["send", "b.npy", "--name=b"], ["a", "b"]),
    (["rm", "a"], []),
    (["cp", "a", "b"], ["a", "b"]),
    (["mv", "a", "b"], ["b"]),
]


@pytest.mark.parametrize(("command", "names"), CHANGES)
def test_a_change_whose_reply_is_lost_is_not_made_twice(daemon, peer, command, names):
    save_random("b.npy", 10)
    peer.ask(header(name="a") + op())
    with scripted(relay(daemon, down=0)) as address:
        assert "the outcome is unknown" in ctl(address, *command, status=10).stderr
    assert daemon.names() == names


@pytest.mark.parametrize(("command", "names"), CHANGES)
def test_a_change_that_the_daemon_turned_away_is_made_once(daemon, peer, command, names):
    save_random("b.npy", 10)
    peer.ask(header(name="a") + op())
    with scripted(dismiss, relay(daemon)) as address:
        ctl(address, *command)
    assert daemon.names() == names


def test_a_take_that_is_cut_short_loses_nothing(daemon, peer):
    peer.ask(header(name="a") + op(blob(bytes(64 * MIB))))
    with Peer(daemon.address) as taker:
        taker.ask(request(take={"name": "a"}))
    assert (
        len(peer.read_data(peer.ask(request(take={"name": "a", "wait_ms": -1})).bundle)) == 64 * MIB
    )
    assert daemon.names() == []


@pytest.mark.parametrize("command", [["ls"], ["stat", "a"], ["devices"], ["status"]])
def test_a_read_whose_reply_is_lost_is_asked_again(daemon, peer, command):
    peer.ask(header(name="a") + op())
    with scripted(relay(daemon, down=0), relay(daemon)) as address:
        assert b"CPU:0" in ctl(address, *command).stdout


def test_a_get_goes_on_after_each_cut(daemon, peer):
    array = save_random("sent.npy", 8 * MIB)
    peer.ask(header(name="a") + op(blob(array.tobytes())))
    with scripted(*(relay(daemon, down=size) for size in (3 * MIB, MIB, 2 * MIB, ALL))) as address:
        ctl(address, "get", "a", "-o", "a.npy")
    assert np.array_equal(np.load("a.npy"), array)


def test_a_wait_goes_on_for_the_time_that_is_left():
    waits = []

    def note_and_hang_up(client):
        waits.append(Request.FromString(client.recv(MIB)[9:]).fetch.wait_ms)

    def refuse(client):
        note_and_hang_up(client)
        client.sendall(frame(MESSAGE, Reply(code=DEADLINE_EXCEEDED, message="in vain")))

    with scripted(note_and_hang_up, refuse) as address:
        ctl(address, "get", "a", "-o", "a.npy", "--wait", "--timeout=100s", status=5)
    assert 100_000 >= waits[0] > waits[1] > 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_watch_outlasts_a_restart(start, how):
    def start_and_send(name):
        daemon = start("--shm-dir=shm", "--no-gpu", listen=["unix:socket"])
        return daemon, daemon.json("send", "a.npy", "--name", name, "--device=SHM:0")["version"]

    save_random("a.npy", 10)
    daemon, first = start_and_send("w1")
    watch = daemon.command("watch", "w", "--prefix", "--json", "--count=2", "--reconnect=2m")
    with background(watch) as watcher:
        shown = read_until(watcher.stdout, lambda data: b"\n" in data)
        daemon.stop(how)
        _, second = start_and_send("w2")
        shown += watcher.communicate(timeout=TIMEOUT)[0]
    assert [json.loads(line)["version"] for line in shown.splitlines()] == [first, second]


def test_the_first_connection_is_retried_only_if_asked(start):
    assert "is tensord running" in ctl("unix:socket", "ls", "--reconnect=1h", status=4).stderr
    waiting = [TENSORCTL, "--server=unix:socket", "ls", "--wait-for-daemon"]
    assert "is tensord running" in run(*waiting, "--timeout=200ms", status=4).stderr
    with background([*waiting, "--reconnect=2m"]) as client:
        state = Path(f"/proc/{client.pid}/stat")
        eventually(lambda: state.read_text().split()[2] in "SZ")  # It has tried, and sleeps.
        start("--no-gpu", listen=["unix:socket"])
        finish(client)


def hang_up_on_each_attempt(*arguments):
    """Returns how often tensorctl connected, and its complaint."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with background([TENSORCTL, "-s", address, *arguments]) as client:
            attempts = 0
            while select.select([listener, client.stderr], [], [], TIMEOUT)[0] == [listener]:
                listener.accept()[0].close()
                attempts += 1
            return attempts, finish(client, status=4)


def test_a_peer_that_always_hangs_up_is_given_up():
    for patience in growing_times(300):
        attempts, complaint = hang_up_on_each_attempt("ls", f"--reconnect={patience}ms")
        assert attempts <= patience / 25  # Even the shortest pauses leave time for no more.
        if attempts >= 2 and "lost" in complaint:
            break
