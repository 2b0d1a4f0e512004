"""`send --wait-for`, and what `status` shows of sources and followers."""

import json
import re
import signal
import struct

import numpy as np
import pytest
from clients import background, finish, save_random, scripted
from harness import MIB, TENSORCTL, eventually, read_until, run
from wire import DEADLINE_EXCEEDED, MESSAGE, Reply, Request, frame

ROOT_LIFE = 2**64 - 1


def requests_on(connection):
    with connection.makefile("rb") as stream:
        while head := stream.read(9):
            yield Request.FromString(stream.read(struct.unpack(">BQ", head)[1]))


def status_output(reply, *flags):
    """What tensorctl prints if the daemon's status is this serialized Reply."""

    def answer(connection):
        for asked in requests_on(connection):
            connection.sendall(frame(MESSAGE, reply if asked.HasField("status") else b""))

    with scripted(answer) as address:
        return run(TENSORCTL, "--server", address, "status", *flags).stdout.decode()


def status_with(**fields):
    return Reply(status={"version": "1", "life": ROOT_LIFE, **fields}).SerializeToString()


def follower(name, life, source_life=ROOT_LIFE, **fields):
    healthy = {"source": "there:1", "is_connected": True, "is_ready": True}
    return {"name": name, "life": life, "source_life": source_life, **healthy, **fields}


def table(output, title):
    (found,) = (part for part in output.split("\n\n") if part.startswith(title))
    return found.splitlines()


def drawn(*followers):
    rows = table(status_output(status_with(followers=followers)), "FOLLOWER")[1:]
    return [re.split(r"  +(?=current|unknown)", row)[0] for row in rows]


def test_the_tree():
    full = {"error": "SHM:0 is full", "error_age_ms": 185_000}
    followers = [
        follower("host10:1", 10, lag_ms=7_300_000, is_connected=False),
        follower("leaf:1", 4, 3, is_ready=False, lag_ms=2500),
        follower("rack-b:1", 5, 2, is_failing=True, lag_ms=200_000, **full),
        follower("host9:1", 2, relay="host10:1"),
        follower("rack-a:1", 3, 2, lag_ms=40),
        follower("last:1", 6, 10, **full),
    ]
    assert table(status_output(status_with(followers=followers)), "FOLLOWER") == [
        "FOLLOWER         STATE      LAG  RELAY     LAST ERROR",
        "├─ host9:1       current    0ms  host10:1  -",
        "│  ├─ rack-a:1   behind    40ms  -         -",
        "│  │  └─ leaf:1  starting    2s  -         -",
        "│  └─ rack-b:1   failing     3m  -         3m ago: SHM:0 is full",
        "└─ host10:1      cut off     2h  -         -",
        "   └─ last:1     current    0ms  -         3m ago: SHM:0 is full",
    ]


def test_cycles_and_gaps_show_each_follower_once():
    assert drawn(
        follower("echo", ROOT_LIFE),
        follower("hen", 1, 2),
        follower("egg", 2, 1),
        follower("itself", 3, 3),
        follower("orphan", 4, 99, source="gone:1"),
    ) == [
        "└─ echo",
        "there:1",
        "└─ egg",
        "   └─ hen",
        "there:1",
        "└─ itself",
        "gone:1",
        "└─ orphan",
    ]


def test_a_follower_of_two_sources_has_its_own_followers_drawn_once():
    both = follower("both", 3, 1), follower("both", 3, 2)
    assert drawn(follower("a", 1), follower("b", 2), *both, follower("leaf", 4, 3)) == [
        "├─ a",
        "│  └─ both",
        "│     └─ leaf",
        "└─ b",
        "   └─ both",
    ]


def test_a_very_deep_tree_stays_narrow():
    depth = 200_000
    chain = [
        {"name": "f", "life": n, "source_life": n - 1 or ROOT_LIFE} for n in range(1, depth + 1)
    ]
    rows = table(status_output(status_with(followers=chain)), "FOLLOWER")[1:]
    assert len(rows) == depth and max(map(len, rows)) < 120
    assert f"└─ (depth {depth}) f " in rows[-1]


def test_texts_cannot_control_the_terminal_or_spoil_the_json():
    text = "a\x1b[2J\n%s@"
    texts = {"source": text, "relay": text, "error": text, "lag_ms": 2**64 - 1}
    odd = [follower(text, 1, **texts), follower(text, 2, 99, **texts)]
    reply = status_with(followers=odd, sources=odd[:1]).replace(b"%s@", b"%s\xff")
    output = status_output(reply)
    assert "\x1b" not in output and output.count(r"a\x1b[2J\x0a%s\xff") == 10
    shown = json.loads(status_output(reply, "--json"))["followers"][0]
    assert {shown[key] for key in ("name", "source", "relay", "error")} == {r"a\x1b[2J\x0a%s\xff"}
    assert shown["lag_ms"] == 2**63 - 1


@pytest.mark.parametrize(("flags", "most"), [([], 300_000), (["--timeout=77s"], 77_000)])
def test_the_wait_names_the_new_version_and_lasts_for_the_timeout(flags, most):
    asked = []

    def answer(connection):
        connection.recv(MIB)
        connection.sendall(frame(MESSAGE, Reply(version=41)))
        asked.append(next(requests_on(connection)).await_followers)
        connection.sendall(frame(MESSAGE, Reply(code=DEADLINE_EXCEEDED, message="in vain")))

    np.save("a.npy", 1)
    with scripted(answer) as address:
        run(TENSORCTL, "-s", address, "send", "a.npy", "-n", "b", "--wait-for=3", *flags, status=5)
    assert (asked[0].name, asked[0].version, asked[0].count) == ("b", 41, 3)
    assert most - 10_000 < asked[0].wait_ms <= most


def follow(start, source):
    daemon = start("--no-gpu", f"--follow={source.address}")
    eventually(lambda: daemon.json("status")["sources"][0]["ready"])
    return daemon


def test_a_send_waits_for_followers_direct_or_not(start, daemon):
    array = save_random("a.npy", MIB)
    middle = follow(start, daemon)
    with background(daemon.command("send", "a.npy", "--wait-for=2")) as sender:
        read_until(sender.stdout, lambda data: data.startswith(b"sent"))
        eventually(lambda: middle.names() == ["a"])
        assert sender.poll() is None
        leaf = start("--no-gpu", f"--follow={middle.address}")
        finish(sender)
    leaf.ctl("get", "a", "-o", "copy.npy")
    assert np.array_equal(np.load("copy.npy"), array)

    top, own = daemon.json("status"), middle.json("status")
    assert {(each["life"], each["source_life"]) for each in top["followers"]} == {
        (own["life"], top["life"]),
        (leaf.json("status")["life"], own["life"]),
    }
    (source,) = own["sources"]
    assert (source["source"], source["connected"], source["error"]) == (daemon.address, True, None)
    assert table(middle.ctl("status").stdout.decode(), "SOURCE")[1].startswith(daemon.address)


def test_at_the_deadline_the_version_is_stored_and_the_laggard_is_named(start, daemon):
    np.save("a.npy", 1)
    laggard = follow(start, daemon)
    (name,) = (each["name"] for each in daemon.json("status")["followers"])
    laggard.process.send_signal(signal.SIGSTOP)
    try:
        result = daemon.ctl("send", "a.npy", "--wait-for=1", "--timeout=1s", "--json", status=5)
    finally:
        laggard.process.send_signal(signal.SIGCONT)
    version = daemon.json("stat", "a")["version"]
    assert json.loads(result.stdout)["version"] == version
    complaint = json.loads(result.stderr)["error"]
    assert f"version {version} is stored" in complaint and name in complaint
