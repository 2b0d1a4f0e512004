"""The other users of a host: as peers on loopback, and as listeners there."""

import codecs
import os
import re
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from clients import WRITER, background, finish, save_random
from contexts import value
from harness import ROOT, TENSORCTL, TIMEOUT, activate, eventually, http_get, read_until, run
from hosts import Host
from pulls import Listener, Task, pulled, reply_with
from rpc import Client, fails
from users import ALICE, BOB, NOBODY, acting_as, as_user, needs_namespaces, needs_root
from wire import PERMISSION_DENIED, UNAUTHENTICATED, Peer, blob, op

pytestmark = needs_root
DEFAULT = "127.0.0.1", 2222
TCP_REPAIR = 19
codecs.lookup("idna")  # Sockets import it on first use, when it may not be readable.


def peer_of(uid, address, **options):
    with acting_as(uid):
        return Peer(address, **options)


def assert_admitted(uid, address, **options):
    with peer_of(uid, address, **options) as peer:
        peer.ask(op())


def assert_refused(uid, address, cause="", **options):
    with peer_of(uid, address, **options) as peer:
        assert peer.ask(op(), UNAUTHENTICATED, cause or f"another user (uid {uid})").closing


@contextmanager
def paused(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    ("listen", "host", "network"),
    [
        ("127.0.0.1", "127.0.0.1", "127.0.0.0/8"),
        ("127.9.9.9", "127.9.9.9", "127.0.0.0/8"),
        ("[::1]", "[::1]", "::1"),
        ("127.0.0.1", "[::ffff:127.0.0.1]", "127.0.0.0/8"),
        ("[::ffff:127.0.0.1]", "127.0.0.1", "127.0.0.0/8"),
    ],
)
def test_loopback_admits_the_daemon_s_user_and_root_until_told_more(start, listen, host, network):
    if ":" in listen + host and not has_ipv6():
        pytest.skip("there is no IPv6")
    settings = Path("tensord.conf")
    settings.touch()
    daemon = start(f"--config={settings}", listen=[f"{listen}:0"], wrapper=as_user(ALICE))
    address = f"{host}:{daemon.address.rpartition(':')[2]}"
    assert_admitted(ALICE, address)
    assert_admitted(0, address)
    assert_refused(BOB, address, f"--allow {network} to admit every local user")
    daemon.await_log(re.escape(f"another user (uid {BOB}); start it with --tokens"))

    settings.write_text(f"allow = {network}\n")
    daemon.reload()
    with peer_of(BOB, address) as bob, peer_of(ALICE, address) as alice:
        bob.ask(op())
        settings.write_text("")
        daemon.reload()
        bob.ask(op(), UNAUTHENTICATED, f"uid {BOB}")
        alice.ask(op())


def test_every_protocol_refuses_another_user(daemon):
    assert http_get(daemon.address, "/metrics")[0] == 200
    with acting_as(BOB):
        status, _, text = http_get(daemon.address, "/metrics")
        assert status == 401 and f"uid {BOB}" in text
        assert http_get(daemon.address, "/healthz")[0] == 200
        with Client(daemon.address) as client, fails(UNAUTHENTICATED, f"uid {BOB}"):
            client.names()
    assert f"uid {BOB}" in run(*as_user(BOB), *daemon.command("ls"), status=9).stderr


def test_a_socket_from_systemd_refuses_another_user(start):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        daemon = activate(start, listener)
    assert_admitted(0, daemon.address)
    assert_refused(BOB, daemon.address)


def test_a_token_admits_another_user(start):
    Path("tokens").write_text(f"read-write {WRITER}\n")
    Path("writer").write_text(WRITER)
    run(*as_user(BOB), *start("--tokens=tokens").command("ls", "--token-file=writer"))


def test_a_peer_that_has_stopped_writing_or_is_bound_to_the_device_is_still_known(daemon):
    with paused(daemon):
        peers = {uid: peer_of(uid, daemon.address) for uid in (0, BOB)}
        for peer in peers.values():
            peer.write(op())
            peer.socket.shutdown(socket.SHUT_WR)
            peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    with peers[0], peers[BOB]:
        assert peers[0].reply().version
        assert f"uid {BOB}" in peers[BOB].reply().message


def test_a_peer_that_has_closed_is_not_taken_for_root(daemon):
    """The kernel reports uid 0 for what is left of its socket."""
    with paused(daemon), peer_of(BOB, daemon.address) as peer:
        peer.write(op(blob(b"planted")))
        port = peer.socket.getsockname()[1]
        peer.close()
        eventually(lambda: run("ss", "-Htn", "state", "fin-wait-2", f"sport = {port}").stdout)
    daemon.await_log("refused .*closed too soon")
    assert daemon.names() == []


def test_a_peer_that_is_gone_is_not_taken_for_a_listener_on_its_port(daemon):
    # A socket that is bound before it connects shares its port with no other.
    with paused(daemon), peer_of(BOB, daemon.address, source="127.0.0.1") as peer:
        peer.write(op(blob(b"planted")))
        address = peer.socket.getsockname()
        try:  # Its end then vanishes without a word, as it would a minute after a close.
            peer.socket.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
        except PermissionError:
            pytest.skip("it needs CAP_NET_ADMIN")
        peer.close()
        listener = socket.create_server(address)
    with listener:
        daemon.await_log("refused .*closed too soon")
    assert daemon.names() == []


@needs_namespaces
def test_users_that_a_namespace_does_not_map_are_not_taken_for_each_other(start):
    """Each of them shows there as the user nobody, and so does this daemon."""
    daemon = start(wrapper=["unshare", f"--map-user={NOBODY}"])
    assert_refused(BOB, daemon.address, "user namespace")
    daemon = start(wrapper=["unshare", "--map-root-user"])
    assert_admitted(0, daemon.address)
    assert_refused(BOB, daemon.address, "user namespace")


def test_a_daemon_that_runs_as_nobody_admits_nobody_s_peers(start):
    if Path("/proc/self/uid_map").read_text().split()[2] != str(2**32 - 1):
        pytest.skip("the tests run in a user namespace")
    assert_admitted(NOBODY, start(wrapper=as_user(NOBODY)).address)


WITHOUT_NETLINK = """
import ctypes, errno, os, socket, struct, sys
LOAD, IF_EQUAL, RETURN, FAIL, ALLOW, SOCKET = 0x20, 0x15, 6, 0x50000, 0x7FFF0000, 41
steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 3, SOCKET), (LOAD, 0, 0, 16)]
steps += [(IF_EQUAL, 0, 1, socket.AF_NETLINK), (RETURN, 0, 0, FAIL | errno.EAFNOSUPPORT)]
steps += [(RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
PR_SET_SECCOMP, FILTER = 22, 2
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(PR_SET_SECCOMP, FILTER, program, 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def without_netlink():
    """The start of a command that runs as under systemd's RestrictAddressFamilies."""
    if os.uname().machine != "x86_64":
        pytest.skip("the filter is for x86-64")
    return ["setpriv", "--no-new-privs", sys.executable, "-I", "-S", "-c", WITHOUT_NETLINK]


def test_where_the_user_cannot_be_learnt_everyone_is_refused(start, without_netlink):
    daemon = start(wrapper=without_netlink)
    assert_refused(0, daemon.address, "(sock_diag: Address family not supported by protocol); ")
    assert_admitted(BOB, start("--allow=127.0.0.0/8", wrapper=without_netlink).address)
    unit = (ROOT / "systemd/tensord.service").read_text()
    assert re.search("^RestrictAddressFamilies=.*AF_NETLINK", unit, re.MULTILINE)


def test_the_daemon_calls_another_user_s_listener_only_if_it_is_allowed(start):
    with acting_as(BOB):
        listener = Listener()
    with listener:
        with (
            Task(start().address, worker=listener.address) as task,
            fails(PERMISSION_DENIED, f"another user (uid {BOB}); add --allow 127.0.0.0/8"),
        ):
            task.pull().result()
        with listener.socket.accept()[0] as called:
            assert called.recv(1) == b""
        with Task(start("--allow=127.0.0.0/8").address, worker=listener.address) as task:
            pull = task.pull()
            callee = listener.accept()
            callee.answer(callee.call(), reply_with(value(1)))
            assert pulled(pull) == value(1)


# A client that is given no address. The default port is used only inside a network namespace.


@pytest.fixture
def host():
    if Path("/run/tensord/tensord.sock").exists():
        pytest.skip("a client here would prefer the system service")
    with ExitStack() as cleanup:
        yield Host(cleanup)


def listen_as(uid, host):
    def listen():
        with acting_as(uid):
            return socket.create_server(DEFAULT)

    listener = host.make(listen)
    listener.settimeout(TIMEOUT)
    return listener


def assert_heard_nothing(listener):
    with listener.accept()[0] as connection:
        assert connection.recv(1) == b""


@pytest.mark.parametrize("uid", [0, ALICE])
def test_a_client_shows_nothing_to_another_user_s_listener(host, uid):
    Path("writer").write_text(WRITER)
    save_random("a.npy", 10)
    send = *host.inside, *as_user(uid), TENSORCTL, "send", "a.npy", "--token-file=writer"
    with listen_as(BOB, host) as listener:
        complaint = run(*send, "--wait-for-daemon", status=9).stderr
        assert f"another user (uid {BOB})" in complaint and "TENSORD_ADDR=" in complaint
        assert_heard_nothing(listener)


def test_a_client_talks_to_its_own_user_and_root_or_to_the_address_that_it_is_given(host, start):
    def ls(uid, *flags, **options):
        run(*host.inside, *as_user(uid), TENSORCTL, "ls", *flags, **options)

    flags = "--allow=127.0.0.0/8", "--no-gpu"
    daemon = start(*flags, listen=[], inherited=1, wrapper=[*host.inside, *as_user(ALICE)])
    ls(ALICE)
    ls(BOB, status=9)
    ls(BOB, "--server", daemon.address)
    ls(BOB, env=os.environ | {"TENSORD_ADDR": daemon.address})
    daemon.stop()
    start(*flags, listen=[], inherited=1, wrapper=host.inside)
    ls(BOB)


def test_a_client_need_not_wait_for_root_s_listener_to_accept(host):
    """It is so when systemd holds the port, and the daemon has yet to start."""

    def has_unread_input():
        return re.match(rb"ESTAB +[1-9]", run(*host.inside, "ss", "-Htn", "sport = 2222").stdout)

    with listen_as(0, host), background([*host.inside, *as_user(ALICE), TENSORCTL, "ls"]) as ls:
        eventually(lambda: ls.poll() is not None or has_unread_input())
        assert ls.poll() is None


def test_a_client_that_cannot_learn_the_user_shows_nothing(host, without_netlink):
    with listen_as(0, host) as listener:
        complaint = run(*host.inside, *without_netlink, TENSORCTL, "ls", status=9).stderr
        assert "an unknown user (sock_diag" in complaint
        assert_heard_nothing(listener)


def test_a_client_checks_again_when_it_reconnects(host, start):
    daemon = start("--no-gpu", listen=[], inherited=1, wrapper=host.inside)
    save_random("a.npy", 10)
    run(*host.tensorctl("send", "a.npy"))
    with background(host.tensorctl("watch", "a")) as watcher:
        read_until(watcher.stdout, lambda data: b"\n" in data)
        daemon.stop()
        with listen_as(BOB, host) as listener:
            assert f"uid {BOB}" in finish(watcher, status=9)
            assert_heard_nothing(listener)
