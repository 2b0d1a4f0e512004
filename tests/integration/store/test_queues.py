"""Queues in native frames, over gRPC and from tensorctl, and what they outlive."""

import json
import signal
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from faults import with_faults
from followers import await_ready, await_version, put
from harness import MIB, TIMEOUT, DaemonDied, eventually, lay_out_sample
from queues import contents, figures, pop, push
from rpc import Client
from wire import (
    ABORTED,
    DATA_LOSS,
    INVALID_ARGUMENT,
    NOT_FOUND,
    PERMISSION_DENIED,
    RESOURCE_EXHAUSTED,
    UNAVAILABLE,
    Peer,
    blob,
    request,
    send,
)


def test_a_pop_can_confirm_the_last_one_s_items_even_if_it_then_waits(daemon, peer):
    for data in b"a", b"b":
        peer.ask(push(data))
    first, _ = pop(peer)
    second, got = pop(peer, confirm=first)
    assert got == [b"b"]
    peer.write(request(pop={"name": "q", "confirm": second, "wait_ms": -1}))
    with Peer(daemon.address) as other:
        eventually(lambda: figures(other)["q"].waiting_consumers)
        assert (figures(other)["q"].length, figures(other)["q"].confirmed) == (0, 2)
        other.ask(request(confirm=second), ABORTED)


def test_a_lease_counts_only_for_its_own_items_in_its_own_queue(peer):
    for queue in "q", "q", "other":
        peer.ask(push(b"x", queue=queue))
    first, second = pop(peer)[0], pop(peer)[0]
    for wrong in {"lease": second["lease"]}, {"name": "other"}, {"items": second["items"]}:
        for kind in "confirm", "requeue", "renew":
            peer.ask(request(**{kind: first | wrong}), ABORTED, "no longer on this lease")
    peer.ask(request(confirm=first | {"items": []}), INVALID_ARGUMENT)
    assert (figures(peer)["q"].leased, figures(peer)["other"].length) == (2, 1)


@pytest.mark.parametrize("field", ["if_absent", "ttl_ms", "keep", "is_update", "evictable"])
def test_a_push_cannot_have_a_version_s_terms(peer, field):
    peer.ask(send("q", "", blob(b"x"), push={}, **{field: 1}), INVALID_ARGUMENT, "a push cannot")
    assert not figures(peer)


def test_a_producer_that_hangs_up_or_is_stopped_while_it_waits_has_pushed_nothing(start):
    daemon = start("--state-dir=state", "--no-gpu")
    with Peer(daemon.address) as peer, Peer(daemon.address) as staying:
        peer.ask(push(b"a"))
        with Peer(daemon.address) as leaving:
            for producer in leaving, staying:
                producer.write(push(b"b", max_length=1, wait_ms=-1))
            eventually(lambda: figures(peer)["q"].waiting_producers == 2)
        eventually(lambda: figures(peer)["q"].waiting_producers == 1)
        daemon.process.terminate()
        reply = staying.reply()
        assert (reply.code, reply.closing) == (UNAVAILABLE, True)
    daemon.stop()
    assert contents(start("--state-dir=state", "--no-gpu")) == {"q": [b"a"]}


def test_only_so_many_empty_queues_are_remembered(peer):
    peer.ask(push(b"x", queue="kept"))
    for first in range(0, 4097, 241):
        names = [f"{number:04}" for number in range(first, first + 241)]
        peer.write(b"".join(push(b"", queue=name) + request(pop={"name": name}) for name in names))
        confirmations = b""
        for name in names:
            pushed, popped, _ = peer.reply(), peer.reply(), peer.reply()
            fields = {"name": name, "lease": popped.lease.id, "items": [pushed.version]}
            confirmations += request(confirm=fields)
        peer.write(confirmations)
        assert not any([peer.reply().code for _ in names])
    peer.ask(push(b"y", queue="kept"))
    assert next(iter(figures(peer))) == "0001"
    assert pop(peer, "kept")[1] == [b"x"]


def test_a_full_daemon_refuses_pushes_and_can_be_emptied(start):
    daemon = start("--memory-limit=16M", "--no-gpu")
    with Peer(daemon.address) as peer:
        for _ in range(16):
            peer.write(push(bytes(MIB)))
            reply = peer.reply()
        assert reply.code == RESOURCE_EXHAUSTED
        peer.ask(request(confirm=pop(peer, count=16)[0]))
        peer.ask(push(bytes(MIB)))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_each_item_has_the_promise_of_its_device(start_with_devices, how):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(send("q", "DISK:0", blob(b"a bundle")))
        for device in "DISK:0", "SHM:0", "DISK:0", "CPU:1", "SHM:0", "DISK:0":
            peer.ask(push(device.encode(), device))
        peer.ask(push(b"removed", "DISK:0", "gone"))
        peer.ask(request(remove_queue={"name": "gone"}))
        peer.ask(request(confirm=pop(peer, count=2)[0]))
        pop(peer)
        daemon.stop(how)
    daemon = start_with_devices()
    kept = [b"DISK:0", *[b"CPU:1"] * (how == signal.SIGTERM), b"SHM:0", b"DISK:0"]
    assert contents(daemon) == {"q": kept}
    with Peer(daemon.address) as peer:
        assert peer.fetch("q")[1] == b"a bundle"
        assert figures(peer)["q"].device.endswith("DISK:0")


def test_a_confirmed_item_does_not_come_back_from_the_snapshot(start_with_devices):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(push(b"a"))
    daemon.stop()
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(request(confirm=pop(peer)[0]))
    daemon.stop(signal.SIGKILL)
    assert contents(start_with_devices()) == {}


def test_a_kill_at_each_step_keeps_what_was_acknowledged(start):
    def story(peer):
        yield [], [b"a"]
        peer.ask(push(b"a", "DISK:0"))
        yield [b"a"], [b"a", b"b"], [b"b"]
        peer.ask(push(b"b", max_length=1, drops_oldest=True))
        yield [b"b"], []
        peer.ask(request(confirm=pop(peer)[0]))
        yield ([],)

    for step in range(1, 100):
        flags, allowed = (f"--state-dir=state-{step}", "--no-gpu"), ()
        try:
            daemon = start(*flags, env=with_faults(at=step))
        except DaemonDied:
            continue
        try:
            with Peer(daemon.address) as peer:
                for allowed in story(peer):  # noqa: B007
                    pass
        except (ConnectionError, EOFError):
            pass
        daemon.stop(signal.SIGKILL)
        after = start(*flags)
        assert contents(after).get("q", []) in allowed
        after.stop()
        if allowed == ([],):
            assert step > 8
            return
    raise AssertionError("the story never ended")


def test_a_damaged_item_is_set_aside_and_holds_up_no_other(start_with_devices):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        peer.ask(send("q", "DISK:0", blob(b"a bundle")))
        ids = [peer.ask(push(data, "DISK:0")).version for data in (b"a", b"b", b"c")]
    daemon.stop()
    head, tail, _ = (Path(f"state/disk/q@{id}.item.safetensors") for id in ids)
    head.write_bytes(b"nonsense")
    tail.write_bytes(tail.read_bytes()[:-1] + b"X")
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        assert len(peer.ask(request(pop={"name": "q", "count": 2})).lease.deliveries) == 2
        while not (reply := peer.reply()).code:
            pass
        assert reply.code == DATA_LOSS
        assert (pop(peer, count=2)[1], peer.fetch("q")[1]) == ([b"c"], b"a bundle")
    daemon.stop()
    assert len(list(Path("state/disk/damaged").iterdir())) == daemon.log.count("is damaged") == 2
    assert contents(start_with_devices()) == {"q": [b"c"]}


def test_the_sample_of_format_4_has_its_queue_and_its_marks(start_with_devices):
    lay_out_sample("format-4")
    daemon = start_with_devices()
    assert contents(daemon) == {"a/queue": [b"DISK:0", b"CPU:1", b"SHM:0"]}
    with Peer(daemon.address) as peer:
        marked = [each.name for each in peer.ask(request(list={})).bundles if each.evictable]
    assert marked == ["cache/cpu", "cache/disk"]


def test_a_follower_has_queues_of_its_own(daemon, peer, start):
    follower = start(f"--follow={daemon.address}", "--no-gpu")
    await_ready(follower)
    peer.ask(push(b"origin's"))
    with Peer(follower.address) as other:
        other.ask(push(b"follower's"))
    await_version(follower, "q", put(daemon, "q", b"a bundle"))
    assert (contents(daemon), contents(follower)) == ({"q": [b"origin's"]}, {"q": [b"follower's"]})


def test_every_request_on_a_queue_needs_the_right_to_its_name(start):
    tokens = Path("tokens")
    tokens.write_text(f"read-write {'r' * 16}\nread-write {'a' * 16} name=a prefix=a/\n")
    tokens.chmod(0o600)
    daemon = start("--tokens=tokens", "--no-gpu")
    with Peer(daemon.address) as root, Peer(daemon.address) as team:
        root.ask(request(authenticate={"token": "r" * 16}))
        team.ask(request(authenticate={"token": "a" * 16}))
        root.ask(push(b"x"))
        lease, _ = pop(root)
        team.ask(push(b"x"), PERMISSION_DENIED)
        for kind in "pop", "remove_queue":
            team.ask(request(**{kind: {"name": "q"}}), PERMISSION_DENIED)
        for kind in "confirm", "requeue", "renew":
            team.ask(request(**{kind: lease}), PERMISSION_DENIED)
        team.ask(push(b"y", queue="a/q"))
        team.ask(request(confirm=pop(team, "a/q")[0]))
        assert (list(figures(team)), list(figures(root))) == (["a/q"], ["a/q", "q"])


def test_over_grpc_a_pop_s_call_holds_its_items(daemon, peer):
    def begin_pop(count):
        call = client.store.Pop({"name": "q", "count": count, "wait_ms": -1})
        lease = next(call).lease
        replies = [(next(call).bundle.version, next(call).data) for _ in lease.deliveries]
        ids, data = zip(*replies, strict=True)
        return call, {"name": "q", "lease": lease.id, "items": ids}, data

    with Client(daemon.address) as client:
        bound = {"max_length": 2, "wait_ms": -1}
        for data in b"a", b"b":
            client.send("q", blob(data), push=bound)
        manifest = [{"dtype": 4, "shape": [1], "size": 1}]
        upload = [{"header": {"name": "q", "tensors": manifest, "push": bound}}, {"data": b"c"}]
        waiting = client.store.Upload.future(iter(upload))
        eventually(lambda: figures(peer)["q"].waiting_producers)
        begin_pop(1)[0].cancel()
        eventually(lambda: figures(peer)["q"].returned)
        call, lease, data = begin_pop(2)
        assert data == (b"a", b"b")
        client.store.Confirm(lease)
        assert (list(call), call.code()) == ([], grpc.StatusCode.OK)
        assert waiting.result().version > lease["items"][1]
        assert [queue.length for queue in client.store.ListQueues({}).queues] == [1]
        client.store.RemoveQueue({"name": "q"})
    peer.ask(request(pop={"name": "q"}), NOT_FOUND)


def test_tensorctl_moves_files_through_a_queue(daemon, peer):
    for number in range(4):
        np.save(f"{number}.npy", np.arange(number + 1))
    lines = daemon.ctl("push", "q", "0.npy", "1.npy", "2.npy", "--json").stdout.splitlines()
    ids = [json.loads(line)["id"] for line in lines]
    assert (
        "full"
        in daemon.ctl("push", "q", "3.npy", "--max-length=3", "--timeout=0.2s", status=5).stderr
    )
    with subprocess.Popen(daemon.command("push", "-q", "q", "3.npy", "--max-length=3")) as waiting:
        eventually(lambda: figures(peer)["q"].waiting_producers)
        row = daemon.ctl("queues").stdout.decode().splitlines()[1]
        assert row.split() == ["q", "CPU:0", "3", "48", "B", "0", "1/0", "3", "0", "0", "0"]
        assert "stays in its queue" in daemon.ctl("pop", "q", "-o", "no/a.npy", status=3).stderr
        assert daemon.json("pop", "q", "-o", "a.npy")["deliveries"] == 2
        assert waiting.wait(TIMEOUT) == 0
    assert np.load("a.npy").tolist() == [0]
    daemon.ctl("pop", "q", "--count=2", "-o", "out/")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        f"{id}.safetensors" for id in ids[1:]
    ]
    assert daemon.ctl("pop", "q", "-o", "-").stdout == Path("3.npy").read_bytes()
    daemon.ctl("pop", "q", "-o", "b.npy", status=3)
    assert daemon.json("rm-queue", "q") == ["q"]
    assert daemon.json("queues") == []
