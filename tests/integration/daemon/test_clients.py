"""The list of clients, dropping one, and the largest prefixes, in native frames and over gRPC."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import MIB, eventually, http_get
from rpc import Client, Feed, code_of, fails, grpc, manifest
from teams import ADMIN, FLAGS, A, B, Member, reload, write_tokens
from wire import (
    ABORTED,
    DATA,
    INVALID_ARGUMENT,
    NOT_FOUND,
    OK,
    PERMISSION_DENIED,
    UINT8,
    Peer,
    blob,
    frame_header,
    header,
    request,
    send,
)

SIZE = 32 * MIB  # More than the sockets can hold.
LARGE = [{"dtype": UINT8, "shape": [SIZE], "size": SIZE}]


@pytest.fixture
def daemon(start, tmpfs):
    write_tokens()
    return start(
        *FLAGS, f"--shm-dir={tmpfs}", "--state-dir=state", listen=["127.0.0.1:0", "unix:s"]
    )


@pytest.fixture
def join(daemon):
    """Connects a peer that has a token and a name of its own."""
    with ExitStack() as stack:

        def join_as(token, name, address=daemon.address):
            peer = stack.enter_context(Member(address, token))
            peer.do(authenticate={"token": token, "client_name": name})
            return peer

        yield join_as


@pytest.fixture
def admin(join):
    return join(ADMIN, "admin")


def listed(viewer, **fields):
    page = viewer.do(clients=fields).clients
    return [*page.clients, *(listed(viewer, **fields | {"after": page.next}) if page.next else [])]


def find(viewer, name, condition=lambda client: True):
    """Waits until the client of this name meets the condition."""
    found = []

    def look():
        found[:] = [c for c in listed(viewer) if c.name == name and condition(c)]
        return found

    eventually(look)
    return found[0]


def doing(**fields):
    return lambda client: any(
        all(getattr(activity, key) == value for key, value in fields.items())
        for activity in client.activities
    )


def begin_upload(peer, name, **fields):
    peer.write(header(name=name, tensors=LARGE, **fields) + frame_header(DATA, SIZE) + bytes(MIB))


def used(viewer, device="CPU:0"):
    return next(d.used for d in viewer.do(devices={}).devices if d.name.endswith(device))


def test_a_client_is_known_by_its_place_its_name_and_its_token(daemon, join, admin):
    remote, local = join(A, "über\x1b[2J"), join(B, "local", daemon.addresses[1])
    client = find(admin, "über\x1b[2J")
    assert client.address == "{}:{}".format(*remote.socket.getsockname())
    assert (client.token_name, client.protocol, client.has_tls) == ("team-a", "native", False)
    assert (client.has_uid, client.uid, client.pid) == (True, os.getuid(), 0)
    assert not client.activities and not client.is_self and find(admin, "admin").is_self

    before = find(admin, "local")
    assert (before.address, before.uid, before.pid) == ("", os.getuid(), os.getpid())
    sent = send("b/x", "", blob(bytes(5000)))
    local.ask(sent)
    assert find(admin, "local").bytes_received == before.bytes_received + len(sent)
    local.close()
    eventually(lambda: "local" not in [client.name for client in listed(admin)])


@pytest.mark.parametrize("name", ["x" * 129, "a\0b", "x" * 20000], ids=len)
def test_a_bad_name_is_refused(admin, name):
    admin.do(INVALID_ARGUMENT, "name", authenticate={"token": ADMIN, "client_name": name})
    assert [client.name for client in listed(admin)] == ["admin"]


def test_a_stalled_upload_shows_whose_it_is_and_can_be_dropped(daemon, join, admin):
    uploader = join(A, "trainer")
    begin_upload(uploader, "a/model", draft=5, part=6)
    client = find(admin, "trainer", doing(state="stalled", done=MIB))
    (upload,) = client.activities
    assert (upload.op, upload.name, upload.size) == ("send", "a/model", SIZE)
    assert client.held == upload.held == SIZE and upload.age_ms >= 2000
    assert client.token_name == "team-a" and used(admin) >= SIZE
    assert [c.name for c in listed(admin, active_within_ms=1) if not c.is_self] == ["trainer"]

    admin.do(drop_client={"id": client.id})
    assert "drop this one" in uploader.reply().message and uploader.is_closed()
    eventually(lambda: used(admin) < MIB)
    admin.do(ABORTED, "its client was dropped", stat_draft={"id": 5})
    admin.do(NOT_FOUND, drop_client={"id": client.id})
    daemon.await_log("dropped 127.0.0.1:.*another client asked")
    page = http_get(daemon.address, "/metrics", headers={"Authorization": f"Bearer {ADMIN}"})[2]
    assert 'dropped_total{reason="request"} 1\n' in page


def test_a_client_that_has_gone_is_listed_while_its_draft_waits(join, admin):
    uploader = join(A, "crashed")
    begin_upload(uploader, "a/model", draft=5, part=6, lease_ms=600_000)
    find(admin, "crashed", doing(done=MIB))
    uploader.close()
    client = find(admin, "crashed", lambda client: client.is_gone)
    assert doing(state="holding", name="a/model", done=MIB, size=SIZE, held=SIZE)(client)
    assert client.token_name == "team-a"
    admin.do(drop_client={"id": client.id})
    assert [client.name for client in listed(admin)] == ["admin"]
    eventually(lambda: used(admin) < MIB)
    admin.do(NOT_FOUND, drop_client={"id": client.id})


def test_a_drop_is_audited(start):
    write_tokens()
    daemon = start(*FLAGS, "--audit-log=audit")
    with Member(daemon.address, A) as dropped, Member(daemon.address, ADMIN) as admin:
        (number,) = (client.id for client in listed(admin) if not client.is_self)
        admin.do(drop_client={"id": number})
        whom = f"client {number}: 127.0.0.1:{dropped.socket.getsockname()[1]}"
    daemon.stop()
    (line,) = Path("audit").read_text().splitlines()
    assert "drop_client" in line and whom in line


def test_dropping_a_client_aborts_the_draft_that_it_fills_in_place(daemon, join, admin):
    admin.do(open_draft={"name": "a/model", "device": "SHM:0", "tensors": LARGE, "draft": 5})
    rank = join(A, "rank", daemon.addresses[1])
    part = {"draft": 5, "part": 6, "boxes": [{"tensor": "0"}]}
    assert rank.do(reserve={"header": part, "overwrites": True}).reservation.id
    admin.do(drop_client={"id": find(admin, "rank").id})
    admin.do(ABORTED, "its client was dropped", stat_draft={"id": 5})


def test_a_client_cannot_drop_itself_or_nobody(admin):
    admin.do(INVALID_ARGUMENT, "this very connection", drop_client={"id": find(admin, "admin").id})
    for number in 0, 2**64 - 1:
        admin.do(NOT_FOUND, drop_client={"id": number})
    assert not admin.do(clients={"after": 2**64 - 2}).clients.next


@pytest.mark.parametrize("device", ["CPU:0", "DISK:0"])
def test_a_reader_holds_a_version_only_once_that_is_replaced(join, admin, device):
    version = admin.put("a/model", bytes(SIZE), device=device)
    reader = join(A, "actor")
    bundle = reader.do(fetch={"name": "a/model"}).bundle
    client = find(admin, "actor", doing(op="fetch", name="a/model", version=version, size=SIZE))
    assert client.activities[0].done < SIZE and client.held < SIZE and not client.last_version
    admin.put("a/model")
    find(admin, "actor", lambda client: client.held >= SIZE)
    reader.read_data(bundle)
    client = find(admin, "actor", lambda client: not client.activities)
    assert (client.last_name, client.last_version, client.held) == ("a/model", version, 0)
    reader.do(stat={"name": "a/model"})
    assert find(admin, "actor").last_version == version


def test_waits_and_reservations_show_their_names(daemon, join, admin):
    join(A, "waiter").write(request(fetch={"name": "a/next", "wait_ms": -1}))
    watcher = join(A, "watcher")
    watcher.do(watch={"name": "a/runs/", "is_prefix": True})
    watcher.write(request(watch={"resume": True, "wait_ms": -1}))
    filler = join(A, "filler", daemon.addresses[1])
    filler.do(reserve={"header": {"name": "a/shm", "device": "SHM:0", "tensors": LARGE}})
    find(admin, "waiter", doing(op="fetch", state="waiting", name="a/next"))
    find(admin, "watcher", doing(op="watch", state="waiting", name="a/runs/"))
    find(admin, "filler", doing(op="reserve", state="holding", name="a/shm", held=SIZE))
    # The call that lists is on a worker, which the loop must not disturb.
    assert doing(op="clients", state="working")(find(admin, "admin"))


def test_a_consumer_holds_its_leased_items(join, admin):
    for size in 100, 20:
        admin.put("a/queue", bytes(size), push={})
    consumer = join(A, "consumer")
    lease = consumer.do(pop={"name": "a/queue", "count": 2}).lease
    items = []
    for _ in range(2):
        items.append(consumer.reply().bundle)
        consumer.read_data(items[-1])
    client = find(admin, "consumer", lambda client: client.activity_count == 1)
    assert doing(op="pop", state="holding", held=120)(client) and client.last_name == "a/queue"
    consumer.do(confirm={"name": "a/queue", "lease": lease.id, "items": [items[0].version]})
    assert find(admin, "consumer").held == 20


def test_grpc(daemon, admin):
    version = admin.put("a/small")
    options = {"metadata": [("authorization", f"Bearer {A}"), ("tensord-client-name", "go-1")]}
    with Client(daemon.address, ADMIN) as boss, Client(daemon.address) as worker:
        list(worker.store.Fetch({"name": "a/small"}, **options))
        watches = [worker.store.Watch({"name": f"a/{i}"}, **options) for i in range(9)]
        with Feed(manifest("a/model", SIZE), {"data": bytes(MIB)}) as feed:
            upload = worker.store.Upload.future(feed, **options)
            find(admin, "go-1", lambda c: doing(done=MIB)(c) and c.activity_count == 10)
            (client,) = (c for c in boss.store.Clients({}).clients.clients if c.name == "go-1")
            assert (client.protocol, client.token_name, client.held) == ("grpc", "team-a", SIZE)
            assert (client.last_name, client.last_version) == ("a/small", version)
            assert [a.op for a in client.activities] == ["send"] + ["watch"] * 7
            assert client.activities[0].name == "a/model"
            boss.store.DropClient({"id": client.id})
            assert all(code_of(call) != 0 for call in (upload, *watches))
        eventually(lambda: used(admin) < MIB)
        assert [p.prefix for p in boss.store.Prefixes({}).prefixes.largest] == ["a/"]
        with fails(INVALID_ARGUMENT, "a client's name"):
            boss.store.Status(
                {}, metadata=[options["metadata"][0], ("tensord-client-name", "x" * 129)]
            )


def test_many_clients_come_in_pages(daemon, admin):
    with ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(Member(daemon.addresses[1], B))
        stack.enter_context(Peer(daemon.address))  # A stranger is no client.
        assert len(admin.do(clients={}).clients.clients) == 256
        ids = [client.id for client in listed(admin)]
        assert len(ids) == len(set(ids)) == 601
        assert len(daemon.json("clients", "--token-file=admin.token")) == 601
        with Member(daemon.address, A) as other:
            page = other.do(clients={}).clients
            assert len(page.clients) == 1 and not page.next


def test_a_team_sees_only_itself_and_drops_nobody(daemon, join, admin):
    admin.put("b/secret")
    begin_upload(join(B, "theirs"), "b/model")
    ours = join(B, "ours")
    ours.fetch("b/secret")
    ours.do(authenticate={"token": A, "client_name": "ours"})
    viewer = join(A, "viewer")
    theirs = find(admin, "theirs", doing(name="b/model"))
    assert find(admin, "ours").last_name == "b/secret"
    assert sorted(client.name for client in listed(viewer)) == ["ours", "viewer"]
    assert "b/" not in str(listed(viewer)) and not find(viewer, "ours").last_version
    for number in theirs.id, find(viewer, "ours").id, 99999:
        viewer.do(PERMISSION_DENIED, drop_client={"id": number})

    # Rights that a reload has taken away hide what was begun under them.
    begin_upload(ours, "a/model")
    find(viewer, "ours", doing(name="a/model"))
    reload(daemon, {A: "read-write {} name=team-a prefix=c/"})
    assert "a/model" not in str(listed(viewer)) and find(viewer, "ours").held == 0


def test_one_grpc_connection_that_serves_two_teams_tells_neither_of_the_other(daemon, join, admin):
    def as_team(token):
        return {
            "metadata": [("authorization", f"Bearer {token}"), ("tensord-client-name", "proxy")]
        }

    with Client(daemon.address) as proxy:
        calls = [proxy.store.Watch({"name": "shared/of-b"}, **as_team(B))]
        find(admin, "proxy", doing(name="shared/of-b"))
        calls.append(proxy.store.Watch({"name": "a/x"}, **as_team(A)))
        client = find(join(A, "viewer"), "proxy", doing(name="a/x"))
        assert client.activity_count == 1 and find(admin, "proxy").activity_count == 2


def test_listing_and_dropping_beside_workers_and_through_a_stop(daemon, admin):
    """Under ThreadSanitizer this shows that a loop never reads a call that a worker has."""
    data = bytes(range(256)) * 8192

    def over_frames(name):
        with Member(daemon.address, A) as peer:
            peer.put(name, data, device="DISK:0")
            assert peer.fetch(name)[1] == data

    def over_grpc(name):
        with Client(daemon.address, A) as client:
            client.send(name, blob(data), device="DISK:0")
            assert client.fetch(name)[1] == data

    def look(_):
        with Member(daemon.address, ADMIN) as viewer:
            listed(viewer)

    def repeat(work):
        while daemon.process.returncode is None:
            try:
                work(f"a/{work.__name__}")
            except (OSError, EOFError, grpc.RpcError):
                pass
            except AssertionError as error:
                assert re.search("drop this one|is stopping", str(error))

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(repeat, work) for work in (over_frames, over_grpc, look)]
        try:
            busy = doing(op="send", state="working")
            for protocol in ["native", "grpc"] * 3:
                client = find(admin, "", lambda c, p=protocol: c.protocol == p and busy(c))
                admin.write(request(drop_client={"id": client.id}))
                assert admin.reply().code in (OK, NOT_FOUND)
        finally:
            daemon.stop()
        for run in runs:
            run.result()


def largest(viewer, **fields):
    found = viewer.do(prefixes=fields).prefixes
    return [(p.prefix, p.bundle_count, p.size) for p in (*found.largest, found.total)]


def test_the_largest_prefixes(join, admin):
    admin.write(b"".join(send(f"a/run/{i}", "", blob(b"12")) for i in range(700)))
    assert not any(admin.reply().code for _ in range(700))
    for name, size in {"a": 50, "a-b": 7, "a/top": 90, "a0": 7, "b/x": 3000, "shared/x": 5}.items():
        admin.put(name, bytes(size))
    for _ in range(3):
        admin.put("kept", bytes(100), keep=2)
    groups = [("b/", 1, 3000), ("a/", 701, 1490), ("kept", 1, 200), ("a", 1, 50), ("a-b", 1, 7)]
    total = ("", 707, 4759)
    assert largest(admin) == [*groups, ("a0", 1, 7), ("shared/", 1, 5), total]
    assert largest(admin, limit=2) == [*groups[:2], total]
    assert largest(admin, prefix="a/") == [("a/run/", 700, 1400), ("a/top", 1, 90), groups[1]]
    assert largest(admin, prefix="none") == [("none", 0, 0)]
    admin.do(INVALID_ARGUMENT, "at most 1024", prefixes={"prefix": "x" * 1025})

    team = join(A, "team")
    assert largest(team) == [groups[1], ("shared/", 1, 5), ("", 702, 1495)]
    team.do(PERMISSION_DENIED, prefixes={"prefix": "b/"})
