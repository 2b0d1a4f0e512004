"""Waiting, watching, and tensorctl's flags for live bundles."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from harness import BUILD, MIB, TIMEOUT, eventually, growing_times, read_until, run
from wire import (
    CANCELLED,
    DEADLINE_EXCEEDED,
    FAILED_PRECONDITION,
    INVALID_ARGUMENT,
    Peer,
    blob,
    op,
    request,
    send,
    tensor,
)


@pytest.fixture
def daemon(start_with_devices, request):
    return start_with_devices("--threads=2", getattr(request, "param", "--stall-timeout=30s"))


def watched(peer, **fields):
    return [(bundle.name, bundle.version) for bundle in peer.ask(request(watch=fields)).bundles]


def test_many_wait_for_a_name_to_exist_and_then_to_pass_a_version(daemon, peer):
    with ExitStack() as stack:
        waiters = [stack.enter_context(Peer(daemon.address)) for _ in range(50)]
        version = 0
        for device in "CPU:0", "DISK:0":
            for waiter in waiters:
                waiter.write(request(fetch={"name": "a", "newer_than": version, "wait_ms": -1}))
            peer.ask(send("ab", device, blob(b"other")))
            version = peer.ask(send("a", device, blob(device.encode()))).version
            for waiter in waiters:
                bundle = waiter.reply().bundle
                assert (bundle.version, waiter.read_data(bundle)) == (version, device.encode())


@pytest.mark.parametrize("daemon", ["--stall-timeout=300ms"], indirect=True)
def test_a_wait_outlasts_the_stall_timeout_and_ends_at_its_deadline(peer):
    version = peer.ask(op()).version
    peer.ask(request(stat={"name": "7", "newer_than": version}), FAILED_PRECONDITION, "not above")
    # The request behind it must wait its turn.
    waiting = request(stat={"name": "7", "newer_than": version, "wait_ms": 700})
    peer.ask(waiting + op(), DEADLINE_EXCEEDED, "0.7 s")
    assert peer.reply().version > version
    peer.ask(request(stat={"name": "a:b", "wait_ms": -1}), INVALID_ARGUMENT, "colon")


def test_a_taker_that_has_gone_takes_nothing(daemon, peer):
    with Peer(daemon.address) as taker:
        taker.write(request(take={"name": "7", "wait_ms": -1}))
        taker.socket.shutdown(socket.SHUT_WR)
        assert taker.reply().code == CANCELLED
    peer.ask(op())
    peer.ask(request(take={"name": "7", "tensors": ["0"]}), INVALID_ARGUMENT, "whole bundle")
    assert daemon.names() == ["7"]


def test_a_take_is_not_carried_out_for_a_peer_that_left_while_it_was_queued(daemon, peer):
    peer.ask(send("a", "DISK:0", blob(b"x")))
    with Peer(daemon.address) as taker:
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        taker.write(request(take={"name": "a"}))
        taker.socket.shutdown(socket.SHUT_WR)
        daemon.process.send_signal(signal.SIGCONT)
        assert taker.reply().bundle.name == "a"
        assert taker.reply().code == CANCELLED
    assert daemon.names() == ["a"]


def test_a_stop_ends_the_waits(daemon, peer):
    peer.ask(request(devices={}) + request(watch={"name": "a", "wait_ms": -1}))
    daemon.stop()
    assert peer.reply().closing
    assert peer.is_closed()


def test_a_slow_watcher_skips_to_the_latest_and_holds_no_old_version(daemon, peer):
    first = peer.ask(send("m/z", "CPU:0")).version
    with Peer(daemon.address) as watcher:
        watcher.ask(request(watch={"resume": True}), FAILED_PRECONDITION)
        assert watched(watcher, name="m/", is_prefix=True) == [("m/z", first)]
        latest = {}
        for name in ["m/c", "m/b", "m/gone", "other", "m/a"] * 20:
            latest[name] = peer.ask(send(name, "CPU:0", blob(bytes(MIB)))).version
        peer.ask(request(remove={"name": "m/gone"}))
        assert daemon.memory_used() < 6 * MIB
        assert watched(watcher, resume=True) == [(n, latest[n]) for n in ("m/c", "m/b", "m/a")]
        assert watched(watcher, resume=True) == []
        assert watched(watcher, name="m/", is_prefix=True, newer_than=latest["m/b"]) == [
            ("m/a", latest["m/a"])
        ]
        assert watched(watcher, name="m/") == []


def test_a_busy_name_does_not_starve_the_rest_of_a_watch(daemon, peer):
    peer.write(b"".join(op(op_id=i) for i in range(1000, 2000)))
    assert {peer.reply().code for _ in range(1000)} == {0}
    with Peer(daemon.address) as watcher:
        seen = dict(watched(watcher, is_prefix=True))
        for _ in range(4):
            for i in range(1000, 1300):
                peer.ask(op(op_id=i))
            seen |= watched(watcher, resume=True)
    assert {str(i) for i in range(1300, 2000)} <= set(seen)


def test_tensorctl_watch(daemon, peer):
    versions = [peer.ask(op(op_id=10)).version]
    command = daemon.command("watch", "1", "--prefix", "--json", "--count", 3)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for op_id in 11, 10, None:
            line = read_until(process.stdout, lambda data: data.endswith(b"\n"))
            assert json.loads(line)["version"] == versions[-1]
            if op_id:
                versions.append(peer.ask(op(op_id=2) + op(op_id=op_id)) and peer.reply().version)
        assert process.wait(TIMEOUT) == 0
    for timeout in growing_times(50):
        watch = daemon.ctl("watch", "11", f"--timeout={timeout}ms", status=None)
        if watch.stdout:
            break
    assert watch.returncode == 5 and watch.stdout.startswith(b"11  CPU:0")


def test_tensorctl_waits_slices_and_takes(daemon, peer):
    array = np.arange(12).reshape(6, 2)
    np.save("a.npy", array)
    daemon.ctl("get", "a", "--wait", "--timeout=50ms", "-o", "b.npy", status=5)
    version = daemon.json("send", "a.npy", "--if-absent", "--ttl=1h")["version"]
    assert b"Expires:  20" in daemon.ctl("stat", "a").stdout
    daemon.ctl("send", "a.npy", "--if-absent", status=7)
    daemon.ctl("send", "a.npy", "--if-version", version + 1, status=7)
    command = daemon.command("get", "a", "--newer-than", version, "--rows=4:", "-o", "b.npy")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        np.save("a.npy", -array)
        daemon.ctl("send", "a.npy", "--if-version", version, "--device=shm")
        assert process.wait(TIMEOUT) == 0
    assert np.array_equal(np.load("b.npy"), -array[4:])
    daemon.ctl("get", "a", "--rows=4:9", "-o", "b.npy", status=2)
    daemon.ctl("get", "a", "--take", "-o", "b.npy")
    assert (np.array_equal(np.load("b.npy"), -array), daemon.names()) == (True, [])


def test_tensorctl_takes_nothing_that_it_cannot_write(daemon, peer):
    peer.ask(op(tensor(14, [2])))
    daemon.ctl("get", "7", "--take", "-o", "x.npy", status=2)
    daemon.ctl("get", "7", "--take", "-o", "missing/x.safetensors", status=3)
    peer.ask(op(blob(bytes(MIB))))
    limited = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh"]
    run(*limited, *daemon.command("get", "7", "--take", "-o", "x.npy"), status=6)
    assert daemon.names() == ["7"]


def test_tensorctl_lists_in_pages(daemon, peer):
    for op_id in range(10, 25):
        peer.ask(op(op_id=op_id))
    page = daemon.json("ls", "1", "--after", "16", "--limit", 2)
    assert [bundle["name"] for bundle in page] == ["17", "18"]


def test_the_weight_publishing_example(start, tmpfs):
    daemon = start(f"--shm-dir={tmpfs}", "--no-gpu")
    environment = os.environ | {"TENSORD_ADDR": daemon.address}
    program = BUILD / "examples" / "weights"
    actors = [
        subprocess.Popen([program, "actor", "30"], stdout=subprocess.PIPE, env=environment)
        for _ in range(3)
    ]
    run(program, "trainer", 30, env=environment)
    for actor in actors:
        lines = actor.communicate(timeout=TIMEOUT)[0].decode().splitlines()
        assert actor.returncode == 0
        steps = [int(line.split()[1][:-1]) for line in lines]
        assert lines == [f"step {step}: mean of the diagonal {step}" for step in sorted(set(steps))]
        assert steps[-1] == 30
    eventually(lambda: len(list(tmpfs.rglob("*.safetensors"))) == 1)
