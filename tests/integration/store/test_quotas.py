"""What a quota counts, and what gives way to a send that would pass it."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIB, eventually
from teams import ADMIN, LINES, A, B, Member, reload, write_tokens
from wire import ALREADY_EXISTS, OK, RESOURCE_EXHAUSTED, UINT8, blob, header, op, send

DATA = bytes(MIB)
REFUSAL = RESOURCE_EXHAUSTED, 'would pass the quota of 3.5 MiB for "team-a"'
LIMITED = {A: LINES[A] + " prefix=7 quota=3584K"}


@pytest.fixture
def launch(start_with_devices):
    def launch_one():
        write_tokens()
        daemon = start_with_devices("--tokens=tokens", "--memory-limit=20M")
        reload(daemon, LIMITED)
        return daemon

    return launch_one


@pytest.fixture
def daemon(launch):
    return launch()


@pytest.fixture
def a(daemon):
    with Member(daemon.address, A) as peer:
        yield peer


def put(peer, name, *outcome, device="", data=DATA, **fields):
    return peer.ask(send(name, device, blob(data), **fields), *outcome)


def used(peer):
    return peer.do(status={}).status.quota_used


def manifest(size):
    return [{"dtype": UINT8, "shape": [size], "size": size}]


def test_versions_and_items_count_on_every_device_and_after_a_restart(launch, daemon, a):
    put(a, "a/model", device="DISK:0", keep=2)
    put(a, "a/model", device="CPU:1")
    put(a, "a/queue", device="SHM:0", push={})
    before = used(a)
    assert 3 * MIB < before - 2 * 4096 < 3 * (MIB + 400)
    put(a, "a/new", *REFUSAL)
    put(a, "a/tiny", *REFUSAL, device="GPU:0", data=b"1")
    daemon.stop(signal.SIGTERM)
    with Member(launch().address, A) as again:
        assert used(again) == before
        again.do(remove={"name": "a/model"})
        again.do(remove_queue={"name": "a/queue"})
        assert used(again) == 0


@pytest.mark.parametrize("device", ["SHM:0", "DISK:0"])
def test_a_small_bundle_counts_for_no_less_than_its_file(a, device):
    put(a, "a/tiny", device=device, data=b"1")
    assert used(a) >= os.path.getsize(a.do(stat={"name": "a/tiny"}).bundle.path)


def test_descriptions_count(a):
    metadata = [{"key": "notes", "value": "x" * 2 * MIB}]
    a.ask(send("a/1", "", metadata=metadata))
    a.ask(send("a/2", "", metadata=metadata), *REFUSAL)


@pytest.mark.parametrize("kind", ["draft", "manifest", "bare"])
def test_a_send_in_flight_counts_across_a_reload(daemon, a, kind):
    large = blob(bytes(3 * MIB))
    with Member(daemon.address, A) as other:
        if kind == "draft":
            draft = other.do(open_draft={"name": "a/1", "tensors": manifest(3 * MIB)}).draft.id
        else:
            other.write((op(large) if kind == "bare" else send("a/1", "", large))[:1000])
        eventually(lambda: used(a) >= 3 * MIB)
        reload(daemon, LIMITED)
        assert "by sends in flight" in put(a, "a/2", *REFUSAL).message
    if kind == "draft":
        a.do(abort_draft={"id": draft})
    eventually(lambda: used(a) == 0)


def test_a_send_is_refused_before_its_data(a):
    put(a, "a/1")
    a.ask(header(name="a/2", tensors=manifest(3 * MIB)), *REFUSAL)


def test_what_is_replaced_is_deducted_even_above_a_lowered_limit(daemon, a):
    for _ in range(2):
        put(a, "a/model", data=DATA * 3)
    put(a, "a/model", *REFUSAL, keep=2)
    a.do(copy={"name": "a/model", "new_name": "a/moved", "is_move": True})
    reload(daemon, {A: LINES[A] + " quota=1M"})
    put(a, "a/moved", data=DATA * 2)
    put(a, "a/moved", RESOURCE_EXHAUSTED, data=DATA * 3)


def test_senders_cannot_pass_it_together(daemon, a):
    def try_one(number):
        with Member(daemon.address, A) as own:
            own.write(send(f"a/{number}", "DISK:0", blob(DATA), manifest=number % 2 == 0))
            return own.reply().code

    with ThreadPoolExecutor(8) as threads:
        codes = list(threads.map(try_one, range(16)))
    assert set(codes) <= {OK, RESOURCE_EXHAUSTED}
    assert codes.count(OK) == len(a.names()) <= 3


def test_only_the_teams_own_evictable_bundles_give_way_to_its_quota(daemon, a):
    with Member(daemon.address, B) as b, Member(daemon.address, ADMIN) as admin:
        put(b, "b/cache", data=DATA * 11, evictable=True)
        put(a, "a/kept")
        put(a, "a/old", device="DISK:0", evictable=True)
        put(a, "a/recent", evictable=True)
        for mib in 3, 10:
            put(a, "a/large", *REFUSAL, data=DATA * mib)
            put(a, "a/large", RESOURCE_EXHAUSTED, data=DATA * mib, manifest=False)
        put(a, "a/kept", ALREADY_EXISTS, data=DATA * 2, if_absent=True)
        assert admin.names() == ["a/kept", "a/old", "a/recent", "b/cache"]
        put(a, "a/new")
        assert admin.names() == ["a/kept", "a/new", "a/recent", "b/cache"]
        put(a, "a/queue", push={}, manifest=False)
        assert admin.names() == ["a/kept", "a/new", "b/cache"]
