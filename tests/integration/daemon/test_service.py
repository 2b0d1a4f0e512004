"""Life under a service manager, which these tests play: activation, notification, stops, logs."""

import contextlib
import ctypes
import os
import re
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import MIB, TENSORD, TIMEOUT, DaemonDied, activate, eventually, http_get, read_until
from wire import OK, UNAUTHENTICATED, UNAVAILABLE, Peer, blob, op, request, send

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, ALL_CHILDREN = 17, 0x4206, 0x4207, 0x40000000


@pytest.fixture
def manager(monkeypatch):
    """The socket that gets the daemon's notifications."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        listener.settimeout(TIMEOUT)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + listener.getsockname()[1:].decode())
        yield listener


def hear_until(manager, wanted):
    heard = []
    while wanted not in heard:
        heard += manager.recv(4096).decode().split("\n")
    return " ".join(heard)


def test_it_reports_each_step_of_its_life(manager, start):
    daemon = start("--stop-timeout=1h")
    assert re.match(r"EXTEND_TIMEOUT_USEC=\d+ STATUS=Restoring", hear_until(manager, "READY=1"))
    daemon.reload()
    assert hear_until(manager, "READY=1").startswith("RELOADING=1")
    daemon.stop()
    last = hear_until(manager, "STATUS=Saving the CPU bundles")
    draining, saving = map(int, re.findall(r"EXTEND_TIMEOUT_USEC=(\d+)", last))
    assert last.startswith("STOPPING=1")
    assert draining > 3600e6 > saving


@contextlib.contextmanager
def one_loop_frozen(daemon):
    threads = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    loop = max(int(path.name) for path in threads if (path / "comm").read_text() == "loop\n")
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, loop, None, None) != 0:
        pytest.skip("ptrace is not permitted")
    ptrace(PTRACE_INTERRUPT, loop, None, None)
    os.waitpid(loop, ALL_CHILDREN)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, loop, None, None)


def test_the_watchdog_is_fed_only_while_every_loop_is_alive(manager, start, monkeypatch):
    def is_unfed():
        return not (select.select([manager], [], [], 0.5)[0] and manager.recv(4096))

    monkeypatch.setenv("WATCHDOG_USEC", "400000")
    daemon = start("--threads=2")
    hear_until(manager, "WATCHDOG=1")
    with one_loop_frozen(daemon):
        eventually(is_unfed)
        daemon.await_log("error: an event loop is stuck")
        # The first connection goes to the loop that is alive.
        assert http_get(daemon.address, "/healthz")[::2] == (503, "an event loop is stuck\n")
        assert is_unfed()
    hear_until(manager, "WATCHDOG=1")
    eventually(lambda: http_get(daemon.address, "/healthz")[0] == 200)
    manager.close()


def test_connections_wait_in_an_inherited_socket_through_a_restart(start):
    with socket.create_server("s", family=socket.AF_UNIX) as listener:
        first = activate(start, listener, "--state-dir=state")
        with Peer("unix:s") as peer:
            peer.ask(op(blob(b"kept")))
        first.stop()
        assert first.log.count("listening") == 1
        with Peer("unix:s") as peer:
            peer.write(request(fetch={"name": "7"}))
            activate(start, listener, "--state-dir=state")
            assert peer.read_data(peer.reply().bundle) == b"kept"


def test_an_inherited_socket_is_under_the_same_rules(start):
    Path("tokens").touch(0o600)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        daemon = activate(start, listener, "--tokens=tokens")
    with Peer(daemon.address) as peer:
        peer.ask(op(), UNAUTHENTICATED)
    with socket.create_server(("", 0)) as listener, pytest.raises(DaemonDied, match="other hosts"):
        activate(start, listener)
    with (
        socket.create_server("", family=socket.AF_UNIX) as abstract,
        pytest.raises(DaemonDied, match="ListenStream"),
    ):
        activate(start, abstract)


def begin_stop(daemon):
    daemon.process.send_signal(signal.SIGTERM)
    daemon.await_log("stopping on SIGTERM")


def assert_goodbye(peer):
    reply = peer.reply()
    assert (reply.code, reply.closing) == (UNAVAILABLE, True)
    assert peer.is_closed()


@pytest.mark.parametrize("device", ["CPU:0", "DISK:0"])
def test_a_stop_finishes_what_is_in_flight(start_with_devices, device):
    daemon = start_with_devices("--stop-timeout=10m")
    data = os.urandom(24 * MIB)
    message = send("a", device, blob(data))
    with contextlib.ExitStack() as stack:
        sender, taker, idle, mute = (stack.enter_context(Peer(daemon.address)) for _ in "1234")
        idle.ask(send("b", device, blob(data)))
        taken = taker.ask(request(take={"name": "b"})).bundle
        sender.write(message[: 12 * MIB])
        begin_stop(daemon)
        daemon.process.send_signal(signal.SIGTERM)
        assert_goodbye(idle)
        assert_goodbye(mute)
        sender.ask(message[12 * MIB :])
        assert taker.read_data(taken) == data
        assert_goodbye(sender)
        assert_goodbye(taker)
        assert daemon.process.wait(TIMEOUT) == 0
    with Peer(start_with_devices().address) as peer:
        assert peer.fetch("a")[1] == data


def test_a_stop_tells_a_pipelining_sender_exactly_what_was_placed(start):
    daemon = start("--state-dir=state", "--stop-timeout=10m")
    ops = [op(blob(b"x"), op_id=i) for i in range(200)]
    with Peer(daemon.address) as peer:
        peer.ask(b"".join(ops[:100]) + ops[100][:3])
        begin_stop(daemon)
        peer.write(ops[100][3:] + b"".join(ops[101:]))
        placed = 1
        while not (reply := peer.reply()).closing:
            assert reply.code == OK
            placed += 1
    assert daemon.process.wait(TIMEOUT) == 0
    assert placed > 100
    assert sorted(map(int, start("--state-dir=state").names())) == list(range(placed))


@pytest.mark.parametrize("timeout", ["50ms", "10m"])
def test_the_time_limit_or_an_interrupt_ends_the_wait(start, timeout):
    daemon = start("--stop-timeout", timeout, "--stall-timeout=10m")
    with Peer(daemon.address) as peer:
        peer.ask(op() + op(blob(b"abc"))[:-1])
        begin_stop(daemon)
        if timeout == "10m":
            daemon.process.send_signal(signal.SIGINT)
        daemon.await_log("still busy: 1")
        assert daemon.process.wait(TIMEOUT) == 0


def test_the_journal_gets_priorities():
    ours, theirs = socket.socketpair()
    status = os.fstat(theirs.fileno())
    environment = os.environ | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
    Path("tokens").touch(0o600)
    command = [TENSORD, "--listen=unix:s", "--tokens=tokens"]
    with ours, theirs, subprocess.Popen(command, stderr=theirs, env=environment) as daemon:
        log = read_until(ours, lambda data: b"listening" in data)
        daemon.terminate()
    assert re.fullmatch(rb"<4>.* has no tokens\n<6>listening on unix:s\n", log)
    elsewhere = subprocess.run([TENSORD, "-x"], capture_output=True, env=environment)
    assert elsewhere.stderr.startswith(b"tensord: error: ")


def test_a_noisy_peer_cannot_flood_the_log(start):
    Path("tokens").touch(0o600)
    daemon = start("--tokens=tokens")
    for _ in range(500):
        with Peer(daemon.address) as peer:
            peer.ask(op(), UNAUTHENTICATED)
    daemon.stop()
    left_out = sum(map(int, re.findall(r"left out (\d+) more refusals of strangers", daemon.log)))
    assert daemon.log.count("refused") + left_out == 500
    assert left_out >= 400


def test_1000_senders_at_once_all_finish_with_the_right_bytes(daemon):
    contents = [i.to_bytes(2) * 20_000 for i in range(1000)]
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(Peer(daemon.address)) for _ in contents]
        messages = [op(blob(content), op_id=i) for i, content in enumerate(contents)]
        for half in slice(20_000), slice(20_000, None):
            for peer, message in zip(peers, messages, strict=True):
                peer.write(message[half])
        assert {peer.reply().code for peer in peers} == {OK}
        assert [peers[0].fetch(str(i))[1] for i in range(1000)] == contents
