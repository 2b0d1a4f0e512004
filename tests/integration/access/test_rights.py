"""What prefixes let a peer see and do, wherever it comes from, and across a reload."""

import array
import fcntl
import os
import socket
import ssl
from pathlib import Path

import pytest
from certificates import make_certificate
from definitions import scaling
from harness import MIB, TIMEOUT, eventually, http_get
from rpc import Client, fails
from teams import ADMIN, FLAGS, GUEST, LINES, A, B, Member, reload, write_tokens
from users import BOB, acting_as, needs_root
from wire import (
    DEADLINE_EXCEEDED,
    FAILED_PRECONDITION,
    OK,
    PERMISSION_DENIED,
    RESOURCE_EXHAUSTED,
    STRING,
    UINT8,
    UNAUTHENTICATED,
    Peer,
    blob,
    op,
    request,
    send,
    tensor,
)

NAMES = ["a/1", "a/2", "b/1", "shared/1", "shared/2", "z"]
BYTE = [{"dtype": UINT8, "shape": [1], "size": 1}]
NARROW = {A: "read-write {} name=team-a prefix=a/1"}


@pytest.fixture
def daemon(start, tmpfs):
    write_tokens()
    flags = f"--shm-dir={tmpfs}", "--checkpoint-dir=checkpoints", "--audit-log=audit"
    return start(*FLAGS, *flags, listen=["127.0.0.1:0", "unix:s"])


@pytest.fixture
def admin(daemon):
    with Member(daemon.address, ADMIN) as peer:
        for name in NAMES:
            peer.put(name)
        yield peer


@pytest.fixture
def a(daemon, admin):
    with Member(daemon.addresses[1], A) as peer:
        yield peer


def told(reply):
    return [bundle.name for bundle in reply.bundles]


def test_a_listing_has_only_the_peers_names_on_every_page(a):
    assert a.names() == ["a/1", "a/2", "shared/1", "shared/2"]
    assert (a.names(prefix="s"), a.names(prefix="a/2")) == (["shared/1", "shared/2"], ["a/2"])
    pages = [a.do(list={"limit": 2, "after": after}) for after in ("", "a/1", "a/2", "b/", "t")]
    assert [(told(page), page.more_bundles) for page in pages] == [
        (["a/1", "a/2"], True),
        (["a/2", "shared/1"], True),
        (["shared/1", "shared/2"], False),
        (["shared/1", "shared/2"], False),
        ([], False),
    ]


def test_functions_are_listed_and_called_by_the_same_prefixes(admin, a):
    for name in NAMES:
        admin.do(register_function={"name": name, "function_def": scaling(2)})
    assert [each.name for each in a.do(list_functions={}).signatures] == a.names()
    a.ask(send("a/x", "", tensor(1, [], float_val=[3]), manifest=False))
    a.do(call={"function": "shared/1", "args": [{"name": "a/x"}], "into": "a/y"})
    assert a.fetch("a/y")[1] == array.array("f", [6]).tobytes()


def test_devices_and_status_tell_only_of_the_peers_own(admin, a):
    admin.put("b/large", bytes(1000), device="SHM")
    admin.put("a/small", bytes(10), device="SHM")
    admin.do(report={"followers": [{"life": 2, "error": "cannot store b/1"}]})
    assert [(d.bundle_count, d.size) for d in a.do(devices={}).devices] == [(4, 4), (1, 10)]
    status = a.do(status={}).status
    assert (status.principal, status.followers) == ("team-a", [])
    assert (status.read_prefixes, status.write_prefixes) == (["a/", "shared/"], ["a/"])
    assert len(admin.do(status={}).status.followers) == 1


def test_bench_writes_under_the_peers_prefix(daemon):
    daemon.ctl("bench", "--token-file=a.token", "--size=1K", "--duration=1ms")
    assert '"action":"remove","name":"a/bench-' in Path("audit").read_text()


def test_metrics_need_every_name(daemon):
    for token, expected in (A, 403), (GUEST, 403), (ADMIN, 200):
        headers = {"Authorization": f"Bearer {token}"}
        assert http_get(daemon.address, "/metrics", headers=headers)[0] == expected


def test_a_watch_passes_over_others_changes(admin, a):
    assert told(a.do(watch={"is_prefix": True, "removals": True})) == ["a/1", "a/2", *NAMES[3:5]]
    a.write(request(watch={"resume": True, "wait_ms": -1}))
    admin.put("b/2")
    admin.do(remove={"name": "b/1"})
    admin.do(remove={"name": "a/1"})
    assert told(a.reply()) == ["a/1"]


@pytest.mark.parametrize("reconnects", [False, True])
def test_a_watch_whose_rights_grow_misses_nothing(daemon, a, reconnects):
    first = a.do(watch={"is_prefix": True})
    anew = {"is_prefix": True, "life": first.life, "newer_than": first.position}
    going_on = anew if reconnects else {"resume": True}
    daemon.reload()
    assert not a.do(watch=going_on).reset
    reload(daemon, {A: "read-write {} prefix=a/ prefix=b/"})
    reply = a.do(watch=going_on)
    assert (reply.reset, told(reply)) == (True, ["a/1", "a/2", "b/1"])


@pytest.mark.parametrize(
    "waiting",
    [
        {"watch": {"name": "a/new", "wait_ms": -1}},
        {"watch": {"name": "a/n", "is_prefix": True, "wait_ms": -1}},
        {"fetch": {"name": "a/new", "wait_ms": -1}},
        {"take": {"name": "a/new", "wait_ms": -1}},
        {"pop": {"name": "a/new", "wait_ms": -1}},
    ],
    ids=str,
)
def test_a_reload_narrows_a_request_that_waits(daemon, admin, a, waiting):
    a.ask(request(status={}) + request(**waiting))
    reload(daemon, NARROW)
    admin.put("a/new")
    admin.put("a/new", push={})
    assert a.reply().code == PERMISSION_DENIED
    assert a.names() == ["a/1"]


def test_a_reload_narrows_a_grpc_watch(daemon, admin):
    with Client(daemon.address, A) as client:
        watch = client.store.Watch({"name": "a/2"})
        next(watch)
        reload(daemon, NARROW)
        admin.put("a/2")
        with fails(PERMISSION_DENIED):
            next(watch)


def test_a_reload_narrows_what_is_half_written(daemon, admin, a):
    a.do(open_draft={"name": "a/2", "tensors": BYTE, "draft": 5})
    lent = a.do(reserve={"header": {"name": "a/2", "tensors": BYTE, "device": "SHM"}})
    before = admin.do(stat={"name": "a/2"})
    reload(daemon, NARROW)
    a.do(PERMISSION_DENIED, abort_draft={"id": 5})
    a.do(PERMISSION_DENIED, commit={"id": lent.reservation.id})
    assert admin.do(stat={"name": "a/2"}) == before


@pytest.mark.parametrize("device", ["CPU", "SHM"])
def test_a_reload_narrows_a_send_that_is_arriving(daemon, admin, a, device):
    frames = send("a/new", device, blob(bytes(100)))
    a.ask(request(status={}) + frames[:-1])
    reload(daemon, NARROW)
    a.ask(frames[-1:], PERMISSION_DENIED)
    assert admin.names() == NAMES


def run_op(peer, kernel, prefix, code, cause=""):
    texts = [([], prefix), ([1], "t"), ([1], "")]
    args = [tensor(STRING, shape, string_val=[text.encode()]) for shape, text in texts]
    args += [blob(b"new")] if kernel == "SaveV2" else []
    peer.ask(send("a/args", "", *args, manifest=False))
    attrs = [{"name": "dtypes", "value": "[uint8]"}] if kernel == "RestoreV2" else []
    call = {"function": kernel, "args": [{"name": "a/args"}], "attrs": attrs, "into": "a/out"}
    peer.do(code, cause, call=call)


def test_kernels_have_the_rights_of_their_caller(daemon, admin, a):
    for name in "b/1", "shared/1":
        admin.put(name, b"old", names=["t"])
        run_op(a, "SaveV2", f"tensord://{name}", PERMISSION_DENIED, "no right to write")
        assert admin.fetch(name)[1] == b"old"
    run_op(a, "RestoreV2", "tensord://b/1", PERMISSION_DENIED, "no right to read")
    run_op(a, "RestoreV2", "tensord://shared/1", OK)
    assert a.fetch("a/out")[1] == b"old"
    run_op(a, "SaveV2", "tensord://a/saved", OK)
    assert a.fetch("a/saved")[1] == b"new"
    assert '"action":"send","name":"a/saved"' in Path("audit").read_text()

    path = os.path.abspath("checkpoints/model")
    run_op(admin, "SaveV2", path, OK)
    for kernel in "SaveV2", "RestoreV2":
        run_op(a, kernel, path, FAILED_PRECONDITION, "no folder for checkpoints")


def test_every_way_to_make_a_bundle_keeps_to_the_quota(daemon, admin, a):
    large = bytes(600 << 10)
    admin.put("shared/large", large, names=["t"])
    a.put("a/large", large, keep=2)
    reload(daemon, {A: LINES[A] + " prefix=7 quota=1M"})
    manifest = [{"dtype": UINT8, "shape": [len(large)], "size": len(large)}]
    version = a.do(stat={"name": "a/large"}).bundle.version
    texts = [([], b"tensord://a/new"), ([1], b"t"), ([1], b"")]
    a.ask(
        send("a/args", "", *(tensor(STRING, s, string_val=[t]) for s, t in texts), manifest=False)
    )
    args = [{"name": "a/args"}, {"name": "shared/large"}]
    for frames in [
        send("a/new", "", blob(large)),
        send("a/new", "SHM", blob(large)),
        send("a/new", "", blob(large), push={}),
        op(blob(large)),
        request(open_draft={"name": "a/new", "tensors": manifest}),
        request(reserve={"header": {"name": "a/new", "tensors": manifest, "device": "SHM"}}),
        request(copy={"name": "shared/large", "new_name": "a/new"}),
        request(rollback={"name": "a/large", "version": version}),
        request(call={"function": "Identity", "args": args[1:], "into": "a/new"}),
        request(call={"function": "SaveV2", "args": args, "into": "a/out"}),
    ]:
        a.ask(frames, RESOURCE_EXHAUSTED, 'quota of 1.0 MiB for "team-a"')
    status = a.do(status={}).status
    assert len(large) <= status.quota_used < status.quota == 1 << 20
    reload(daemon, {A: LINES[A] + " quota=2M"})
    a.put("a/new", large)


# Where a peer comes from


def test_a_token_with_options_binds_a_peer_that_would_be_trusted(start):
    write_tokens({"plain-0123456789abcdef": "read-only {}"})
    daemon = start(*FLAGS, "--allow=127.0.0.1", listen=["127.0.0.1:0", "unix:s"])
    for address in daemon.addresses:
        with Member(address, A) as bound, Member(address, "plain-0123456789abcdef") as plain:
            bound.put("b/1", code=PERMISSION_DENIED)
            plain.put("b/1")
    with Member(daemon.addresses[1], A) as peer:
        reload(daemon, dict.fromkeys([A, B, GUEST]))
        peer.do(UNAUTHENTICATED, "not valid", list={})


@needs_root
def test_a_socket_that_is_open_to_all_wants_other_users_tokens(start, tmpfs):
    write_tokens()
    tmpfs.parent.chmod(0o755)
    daemon = start(*FLAGS, "--socket-mode=666", listen=[f"unix:{tmpfs}"])
    with acting_as(BOB), Peer(daemon.address) as stranger, Member(daemon.address, B) as member:
        stranger.ask(request(list={}), UNAUTHENTICATED, "wants a token")
        member.put("b/1")
    assert daemon.names() == ["b/1"]


def test_a_map_passes_a_descriptor_that_can_only_read(admin, a):
    admin.put("shared/m", b"weights", device="SHM")
    a.write(request(map={"name": "shared/m"}))
    _, ((_, _, passed),), _, _ = a.socket.recvmsg(1, socket.CMSG_SPACE(8), socket.MSG_PEEK)
    (descriptor,) = array.array("i", passed)
    with open(descriptor, "rb") as file:
        assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        assert file.read()[a.reply().bundle.tensors[0].offset :] == b"weights"


@pytest.mark.parametrize("is_move", [False, True])
def test_a_copys_file_has_no_name_that_its_readers_may_not_read(admin, is_move):
    def file_of(name, version=0):
        return Path(admin.do(stat={"name": name, "version": version}).bundle.path)

    for _ in range(2):
        admin.put("b/first", device="SHM", keep=2)
    inode = file_of("b/first").stat().st_ino
    admin.do(copy={"name": "b/first", "new_name": "b/second", "is_move": is_move})
    assert file_of("b/second").stat().st_ino == inode
    assert b"b/first" in file_of("b/second").read_bytes()
    admin.do(copy={"name": "b/second", "new_name": "shared/m", "is_move": is_move})
    versions = admin.do(history={"name": "shared/m"}).bundles
    assert len(versions) == 1 + is_move
    assert not any(b"b/first" in file_of("shared/m", v.version).read_bytes() for v in versions)


@pytest.mark.parametrize("is_copy", [False, True])
def test_pages_that_a_reader_has_relayed_go_to_no_other_name(admin, is_copy):
    def put(name, byte):
        admin.put(name, byte * MIB, device="SHM")
        return os.stat(admin.do(stat={"name": name}).bundle.path).st_ino

    inode = put("shared/m", b"p")
    if is_copy:
        admin.do(copy={"name": "shared/m", "new_name": "b/m"})
    path = Path(admin.do(stat={"name": "shared/m"}).bundle.path)
    outlet, inlet = os.pipe()
    with open(outlet, "rb", 0) as relayed, open(inlet, "wb"):
        with path.open("rb") as file:
            os.sendfile(inlet, file.fileno(), 8192, 4)
        admin.do(remove={"name": "shared/m"})
        # A name still reuses its own files, so there has been time to reuse this one.
        seen = [put("b/m", b"s")]
        eventually(lambda: seen.append(put("b/m", b"s")) or seen[-1] in seen[:-1])
        assert inode not in seen and b"s" not in relayed.read(4)


def test_a_certificate_has_the_rights_of_its_subjects_line(start):
    make_certificate("server")
    for name in "worker one", "other":
        make_certificate(name, usage="clientAuth")
    write_tokens({"subject": 'read-write subject="CN=worker one" name=worker prefix=w/'})
    keys = "--tls-cert=server.pem", "--tls-key=server.key", "--tls-client-ca=ca.pem"
    daemon = start(*FLAGS, *keys)

    def connect(certificate, token=""):
        context = ssl.create_default_context(cafile="ca.pem")
        context.load_cert_chain(f"{certificate}.pem", f"{certificate}.key")
        return Member(daemon.address, token, tls=context)

    with connect("worker one") as worker, connect("other", GUEST) as guest:
        worker.put("w/1")
        worker.put("a/1", code=PERMISSION_DENIED)
        guest.put("shared/1", code=PERMISSION_DENIED)
        with pytest.raises(AssertionError, match="has the certificate's subject"):
            connect("other")
        # To remove the last subject must not admit every certificate.
        reload(daemon, {})
        worker.do(UNAUTHENTICATED, "subject", list={})


# Followers


def follow(start, daemon, *flags):
    return start("--no-gpu", f"--follow={daemon.address}", "--follow-token-file=a.token", *flags)


def test_a_follower_gets_the_prefixes_that_it_may_read_and_no_others(start, daemon, admin):
    follower = follow(start, daemon, "--follow-prefix=a/", "--follow-prefix=shared/1")
    admin.do(await_followers={"name": "shared/1", "count": 1, "wait_ms": TIMEOUT * 1000})
    assert follower.names() == ["a/1", "a/2", "shared/1"]
    greedy = follow(start, daemon)
    daemon.await_log("refused team-a's follow .* each --follow-prefix must lie within")
    assert greedy.names() == []


def test_a_peers_claims_as_a_follower_count_only_for_its_own_names(daemon, admin, a):
    def report(peer, life, **fields):
        marks = [{"life": peer.do(status={}).status.life, "position": 1 << 63}]
        follower = {"life": life, "is_connected": True, "progress": {"marks": marks}, **fields}
        peer.do(report={"followers": [follower]})

    def referrals(peer, life):
        return peer.do(follow={"follower": life, "prefixes": ["shared/"]}).source.referrals

    report(a, 1, name="relay-of-a:1", offers_relay=True)
    admin.do(await_followers={"name": "a/1", "count": 1})
    admin.do(DEADLINE_EXCEEDED, "0 of 1", await_followers={"name": "b/1", "count": 1})
    report(a, 2, name="a:2")
    report(admin, 3, name="admin:3")
    assert (referrals(a, 2), referrals(admin, 3)) == (["relay-of-a:1"], [])


# Health


def test_a_probe_needs_no_token_and_learns_nothing_else(start, daemon):
    assert http_get(daemon.address, "/healthz")[::2] == (200, "ok\n")
    with Client(daemon.address) as stranger:
        assert stranger.health.Check({"service": "no such"}).status == 1
    with Client(daemon.address) as stranger, fails(UNAUTHENTICATED):
        next(stranger.health.Watch({}))

    refused = follow(start, daemon, "--tokens=tokens")

    def readiness(token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return http_get(refused.address, "/readyz", headers=headers)[::2]

    assert readiness() == readiness(A) == (503, "unavailable\n")
    assert daemon.address in readiness(ADMIN)[1]
    assert readiness("wrong")[0] == 401
    refused.stop()
    assert refused.log.count("refused 127.0.0.1") == 1
