"""Where a follower connects, and what it shows there."""

import signal
import socket
import ssl
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from certificates import make_authority, make_certificate
from clients import READER, credentials, scripted
from followers import (
    SMALL,
    ask,
    await_followers,
    await_ready,
    await_version,
    free_address,
    get,
    noise,
    put,
    state,
    status,
    version_of,
)
from harness import MIB, eventually
from hosts import Host
from wire import (
    DATA,
    INVALID_ARGUMENT,
    MESSAGE,
    PERMISSION_DENIED,
    UINT8,
    UNAUTHENTICATED,
    Peer,
    Reply,
    frame,
    request,
)

TOKEN, AUTHORITY = "--follow-token-file=reader", "--follow-tls-ca=ca.pem"


@pytest.fixture
def guarded(start):
    """An origin that wants TLS and a token. The test itself comes in by a Unix socket."""
    return start(*SMALL, *credentials(), listen=["unix:origin", "tls:127.0.0.1:0"])


def follow_over_tls(start, source, *flags, listen=()):
    return start(
        *SMALL, f"--follow={source.addresses[1]}", *flags, listen=listen or ["127.0.0.1:0"]
    )


def offer_relay(origin, address, life=7):
    """Reports as a follower that advertises the address."""
    follower = {"life": life, "name": address, "offers_relay": True, "is_connected": True}
    ask(origin, report={"followers": [follower]})


def test_a_read_only_token_is_enough_to_follow_and_to_relay_over_tls(start, guarded):
    address = "tls:" + free_address()
    own = "--tls-cert=server.pem", "--tls-key=server.key", "--tokens=tokens"
    flags = TOKEN, AUTHORITY, f"--advertise={address}", *own
    follow_over_tls(start, guarded, *flags, listen=["unix:relay", address])
    eventually(lambda: status(guarded).followers)
    last = follow_over_tls(start, guarded, TOKEN, AUTHORITY)
    await_ready(last)
    version = put(guarded, "m", noise(4 * MIB))
    await_followers(guarded, "m", 2)
    assert get(last, "m") == (version, noise(4 * MIB))
    assert state(last).relay == address


def test_a_client_certificate_is_enough(start):
    flags = *credentials()[:2], "--tls-client-ca=ca.pem"
    origin = start(*SMALL, *flags, listen=["unix:origin", "tls:127.0.0.1:0"])
    make_certificate("client", usage="clientAuth")
    own = "--follow-tls-cert=client.pem", "--follow-tls-key=client.key"
    await_version(follow_over_tls(start, origin, AUTHORITY, *own), "m", put(origin, "m", b"x"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([AUTHORITY], "wants a token"), ([TOKEN, "--follow-tls-ca=other.pem"], "certificate")],
)
def test_a_follower_that_is_not_admitted_or_does_not_trust_says_why(start, guarded, flags, cause):
    make_authority("other")
    put(guarded, "m", b"x")
    follower = follow_over_tls(start, guarded, *flags)
    eventually(lambda: cause in state(follower).error)
    assert not follower.names()


def test_a_stranger_can_make_none_of_a_followers_requests(guarded):
    context = ssl.create_default_context(cafile="ca.pem")
    kinds = {"follow": {"follower": 1}, "report": {}, "relay": {}, "await_followers": {}}
    for kind, fields in kinds.items():
        with Peer(guarded.addresses[1], context) as peer:
            peer.ask(request(**{kind: fields}), UNAUTHENTICATED)


def test_a_referral_to_a_certificate_of_another_authority_is_shown_no_token(start, guarded):
    make_certificate("rogue", authority="other")
    rogue = start(
        *SMALL,
        "--tls-cert=rogue.pem",
        "--tls-key=rogue.key",
        "--tokens=tokens",
        listen=["unix:rogue", "tls:127.0.0.1:0"],
    )
    follower = follow_over_tls(start, guarded, TOKEN, AUTHORITY)
    await_ready(follower)
    offer_relay(guarded, rogue.addresses[1])
    await_version(follower, "m", put(guarded, "m", noise(MIB)))
    assert "certificate" in state(follower).error
    assert not [count for count in status(rogue).ops if count.op == "authenticate"]


def test_a_referral_goes_only_where_the_rules_allow(start):
    """The origin is on another host, and so may refer neither to loopback nor to a stranger."""
    with ExitStack() as cleanup:
        host = Host(cleanup)
        host.ip("address add 10.9.0.1/32 dev lo", "address add 10.8.0.1/32 dev lo")
        allow, inside = "--allow=10.9.0.0/16", {"wrapper": host.inside}
        origin = start(*SMALL, allow, listen=["unix:origin", "10.9.0.1:2222"], **inside)
        follower = start(*SMALL, allow, "--follow=10.9.0.1:2222", listen=["unix:near"], **inside)
        eventually(lambda: state(follower).is_ready)
        trap = cleanup.enter_context(host.make(socket.create_server, ("0.0.0.0", 0)))
        port = trap.getsockname()[1]
        cases = {
            f"127.0.0.1:{port}": "referred to an address on this one",
            f"10.8.0.1:{port}": "10.8.0.1 is not on this daemon's --allow list",
            f"tls:10.8.0.1:{port}": "give --follow-tls-ca",
            "unix:near": "Unix socket",
        }
        for seed, (address, cause) in enumerate(cases.items()):
            offer_relay(origin, address)
            await_version(follower, "m", put(origin, "m", noise(MIB, seed)))
            assert cause in state(follower).error
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_a_relay_cannot_pass_off_a_version_of_its_own(start, origin, follow):
    impostor = start(*SMALL)
    follower = follow(origin)
    put(impostor, "m", noise(MIB, 1))
    offer_relay(origin, impostor.address)
    version = put(origin, "m", noise(MIB))
    await_version(follower, "m", version)
    assert get(follower, "m") == (version, noise(MIB))
    assert f"left the relay {impostor.address}" in state(follower).error


def test_a_reload_takes_up_a_new_token_a_new_source_and_the_end_of_following(start, guarded):
    Path("mine").write_text("not-" + READER)
    Path("mine").chmod(0o600)
    settings = Path("follower.conf")
    settings.write_text(
        f"follow = {guarded.addresses[1]}\nfollow-token-file = mine\nfollow-tls-ca = ca.pem\n"
    )
    follower = start(*SMALL, "--config=follower.conf")
    eventually(lambda: "not valid" in state(follower).error)
    settings.write_text(settings.read_text().replace("mine", "reader"))
    follower.reload()
    await_version(follower, "m", put(guarded, "m", b"first"))

    other = start(*SMALL)
    settings.write_text(f"follow = {other.address}\nfollow-device = SHM:0\n")
    follower.process.send_signal(signal.SIGHUP)
    follower.await_log("kept the old settings: --follow-device")
    settings.write_text(f"follow = {other.address}\n")
    follower.reload()
    await_version(follower, "n", put(other, "n", b"second"))
    put(follower, "n", b"own", code=PERMISSION_DENIED, cause=other.address)

    settings.write_text("")
    follower.reload()
    assert put(follower, "n", b"own") > get(other, "n")[0]
    assert follower.names() == ["m", "n"]
    assert "needs a restart" not in follower.log


def test_what_a_follower_reports_stays_text_and_within_limits(origin):
    follower = {"life": 1, "name": "a\x1b[2J\n" + "x" * 9999, "error": "\x07"}
    ask(origin, report={"followers": [follower]})
    (shown,) = status(origin).followers
    assert (shown.name[:12], shown.error) == ("a\\x1b[2J\\x0a", "\\x07")
    assert len(shown.name) < 300
    marks = [{"life": life} for life in range(65)]
    ask(origin, INVALID_ARGUMENT, report={"followers": [{"life": 2, "progress": {"marks": marks}}]})
    ask(origin, INVALID_ARGUMENT, report={})
    ask(origin, INVALID_ARGUMENT, relay={"fetch": {"name": "m"}, "stripes": 17})


@pytest.mark.parametrize(
    "forgery",
    [
        {"expires": 1},
        {"keep": 9},
        {"metadata": [{"key": "forged"}]},
        {"size": 1 << 40, "tensors": [{"dtype": UINT8, "shape": [1 << 40], "size": 1 << 40}]},
        None,
    ],
)
def test_a_relay_can_neither_change_a_description_nor_stall_a_follower(origin, follow, forgery):
    data = noise(MIB)

    def serve(connection):
        with suppress(OSError):
            while b"model" not in connection.recv(4096):
                connection.sendall(frame(MESSAGE, b""))
            while not forgery:
                connection.sendall(frame(MESSAGE, b"") * 1000)
            described = {"name": "model", "version": version_of(origin, "model"), "keep": 1}
            described |= {"size": MIB, "tensors": [{"dtype": UINT8, "shape": [MIB], "size": MIB}]}
            connection.sendall(
                frame(MESSAGE, Reply(bundle=described | forgery)) + frame(DATA, data)
            )
            connection.recv(1)

    follower = follow(origin)
    with scripted(serve) as address:
        offer_relay(origin, address)
        await_version(follower, "model", put(origin, "model", data))
    assert (
        ask(follower, stat={"name": "model"}).bundle == ask(origin, stat={"name": "model"}).bundle
    )


def test_a_full_roster_keeps_nobody_from_following(origin, follow):
    crowd = [{"life": life, "name": str(life), "is_connected": True} for life in range(1, 4097)]
    ask(origin, report={"followers": crowd})
    version = put(origin, "m", b"x")
    assert get(follow(origin), "m") == (version, b"x")
