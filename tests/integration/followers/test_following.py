"""One follower of one origin."""

import numpy as np
import pytest
from encoded import stepped, weights
from followers import (
    SMALL,
    ask,
    await_followers,
    await_ready,
    await_version,
    changed,
    get,
    is_ready,
    metric,
    noise,
    put,
    state,
    status,
    version_of,
)
from harness import MIB, TENSORD, eventually, http_get, run
from wire import (
    BOOL,
    DEADLINE_EXCEEDED,
    FAILED_PRECONDITION,
    NOT_FOUND,
    PERMISSION_DENIED,
    STRING,
    Peer,
    blob,
    header,
    op,
    request,
    send,
    tensor,
)


def everything(daemon, name):
    with Peer(daemon.address) as peer:
        bundle, data = peer.fetch(name)
    for field in "path", "stored_size":
        bundle.ClearField(field)
    return bundle, data


@pytest.mark.parametrize("device", ["CPU:1", "SHM:0", "DISK:0", "GPU:0"])
def test_a_copy_is_the_same_in_every_way_and_on_the_same_device(start_with_devices, device):
    origin = start_with_devices()
    tensors = [
        blob(noise(3 * MIB + 5)),
        tensor(STRING, [2], string_val=[b"", noise(MIB + 1)]),
        tensor(BOOL, [3], bool_val=[True, False, True]),
        blob(b""),
        *(blob(bytes([i % 256]) * 7) for i in range(300)),
    ]
    names = ["", *(f"t{i}" for i in range(1, len(tensors)))]
    metadata = [{"key": f"k{i}", "value": "é" * 300} for i in range(200)]
    fields = {"names": names, "manifest": False, "metadata": metadata, "keep": 3, "ttl_ms": 10**8}
    with Peer(origin.address) as peer:
        peer.ask(send("before", device, *tensors, **fields))
        flags = f"--follow={origin.address}", "--shm-dir=shm2", "--state-dir=state2"
        follower = start_with_devices(*flags)
        await_ready(follower)
        assert everything(follower, "before") == everything(origin, "before")
        peer.ask(send("after", device, *tensors, **fields))
        peer.ask(send("small", device, blob(b"abc")))
        version = peer.ask(send("empty", device)).version
    await_version(follower, "empty", version)
    for name in "after", "small", "empty":
        assert everything(follower, name) == everything(origin, name)


def test_the_device_is_the_origins_or_else_the_first_or_the_chosen_one(start, follow, tmpfs):
    origin = start(*SMALL, "--state-dir=state")
    put(origin, "m", noise(MIB), "DISK:0")
    plain = follow(origin)
    chosen = follow(origin, f"--shm-dir={tmpfs}", "--follow-device=SHM:0")
    further = follow(plain, "--state-dir=further")
    devices = [ask(each, stat={"name": "m"}).bundle.device for each in (plain, chosen, further)]
    assert [device.split("/device:")[1] for device in devices] == ["CPU:0", "SHM:0", "DISK:0"]


def test_history_rollback_moves_removals_and_expiry_follow(origin, follow):
    follower = follow(origin)

    def history(daemon, name):
        return [bundle.version for bundle in ask(daemon, history={"name": name}).bundles]

    for seed in range(4):
        await_version(follower, "m", put(origin, "m", noise(100, seed), keep=3))
    await_version(follower, "m", ask(origin, rollback={"name": "m"}).version)
    assert get(follower, "m")[1] == noise(100, 2)
    assert history(follower, "m") == history(origin, "m")
    moved = ask(origin, copy={"name": "m", "new_name": "n", "is_move": True}).version
    await_version(follower, "m", None)
    assert get(follower, "n") == (moved, noise(100, 2))
    put(origin, "n", b"brief", ttl_ms=1)
    await_version(follower, "n", None)


def test_a_name_that_was_removed_and_made_again_loses_its_history(origin, follow, line):
    way = line(origin)
    put(origin, "m", b"old", keep=5)
    follower = follow(way)
    way.go_down()
    ask(origin, remove={"name": "m"})
    version = put(origin, "m", b"new", keep=5)
    way.go_on()
    await_version(follower, "m", version)
    assert len(ask(follower, history={"name": "m"}).bundles) == 1


def test_thousands_of_small_bundles_are_listed_and_copied(origin, follow):
    with Peer(origin.address) as peer:
        peer.write(b"".join(send(f"n{i}", "", blob(noise(50, i))) for i in range(2000)))
        versions = [peer.reply().version for _ in range(2000)]
    follower = follow(origin)
    with Peer(follower.address) as peer:
        for i, version in enumerate(versions):
            bundle, data = peer.fetch(f"n{i}")
            assert (bundle.version, data) == (version, noise(50, i))


def test_only_the_names_under_the_prefixes_are_followed_and_read_only(origin, follow):
    for name in "a/1", "ab", "b/1", "c":
        put(origin, name, b"origin")
    follower = follow(origin, "--follow-prefix=a/", "--follow-prefix=b/")
    assert follower.names() == ["a/1", "b/1"]
    own = put(follower, "c", b"own")
    put(origin, "c", b"again")
    ask(origin, remove={"name": "c"})
    await_version(follower, "b/2", put(origin, "b/2", b"more"))
    assert get(follower, "c") == (own, b"own")
    ask(follower, copy={"name": "a/1", "new_name": "mine"})
    put(follower, "a/new", b"", code=PERMISSION_DENIED)


def test_no_request_changes_a_followed_name_and_the_error_says_where_to_write(origin, follow):
    for data in b"1", b"2":
        put(origin, "7", data, keep=2)
    middle = follow(origin)
    follower = follow(middle, "--follow-prefix=7", "--cpu-devices=2")
    await_version(follower, "7", version := put(origin, "7", b"3"))
    put(follower, "own", b"x")
    manifest = {"name": "7", "tensors": [{"dtype": 4, "shape": [1], "size": 1}]}
    changes = [
        op(blob(b"x"), op_id=7),
        send("7", "", blob(b"x")),
        header(name="7", is_update=True, tensors=[{"name": "w"}]) + op(blob(b"x")),
        request(open_draft=manifest),
        request(remove={"name": "7"}),
        request(take={"name": "7"}),
        request(rollback={"name": "7"}),
        request(copy={"name": "own", "new_name": "7"}),
        request(copy={"name": "7", "new_name": "away", "is_move": True}),
        request(copy={"name": "7", "device": "CPU:1"}),
        request(call={"function": "Identity", "args": [{"name": "own"}], "into": "7"}),
    ]
    with Peer(follower.address) as peer:
        for change in changes:
            peer.ask(change, PERMISSION_DENIED, f"follows it; write to {origin.address}")
    assert get(follower, "7") == (version, b"3")
    assert follower.names() == ["7", "own"]


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_the_next_versions_travel_as_deltas(origin, follow, line, tmpfs, device):
    way, array = line(origin), weights(3 * MIB)
    follower = follow(way, f"--shm-dir={tmpfs}", "--state-dir=s", f"--follow-device={device}")
    for step in range(5):
        before = way.carried
        array = stepped(array, step)
        np.save("m.npy", array.view("f2"))
        origin.ctl("send", "m.npy")
        await_followers(origin, "m", 1)
        assert get(follower, "m")[1] == array.tobytes()
        assert way.carried - before < (3.1 * MIB if step == 0 else 40_000)


def test_a_slow_follower_skips_to_the_latest_and_holds_up_no_sender(origin, follow, line):
    way = line(origin)
    follower = follow(way)
    way.stop_after(MIB)
    put(origin, "m", noise(16 * MIB))
    eventually(lambda: way.carried >= way.stops_at)
    for seed in range(1, 9):
        version = put(origin, "m", noise(4 * MIB, seed))
    eventually(lambda: metric(follower, "tensord_follow_lag_seconds") > 0)
    way.go_on()
    await_version(follower, "m", version)
    assert get(follower, "m")[1] == noise(4 * MIB, 8)
    assert way.carried < 21 * MIB
    eventually(lambda: metric(follower, "tensord_follow_lag_seconds") == 0)


def test_a_watch_of_a_follower_misses_nothing_and_repeats_nothing(start, origin, follow):
    other = start(*SMALL)
    follower = follow(origin, f"--follow={other.address}")
    turns = [(other, "a"), (origin, "b"), (other, "c"), (origin, "a2"), (origin, "b")]
    position = {}
    for source, name in turns:
        await_version(follower, name, version := put(source, name, b"x"))
        reply = ask(follower, watch={"is_prefix": True, **position})
        assert [(each.name, each.version) for each in reply.bundles] == [(name, version)]
        assert not reply.reset
        position = {"life": reply.life, "newer_than": reply.bundles[0].position}
    assert not ask(follower, watch={"name": "b", "newer_than": version}).bundles
    assert not ask(follower, watch={"name": "b", "newer_than": version + 10**12}).bundles


def test_two_sources_of_one_origin_stand_in_for_each_other(origin, follow, line):
    ways = [line(follow(origin)), line(follow(origin))]
    follower = follow(ways[0], f"--follow={ways[1].address}")
    await_version(follower, "m", put(origin, "m", noise(8 * MIB)))
    assert sum(way.carried for way in ways) < 9 * MIB
    for seed, way in enumerate(ways):
        way.go_down()
        await_version(follower, "m", put(origin, "m", noise(MIB, seed)))
        way.go_on()


def test_it_is_ready_only_once_it_has_caught_up(origin, follow, line):
    put(origin, "m", noise(8 * MIB))
    way = line(origin)
    way.stop_after(MIB)
    follower = follow(way, waits=False)
    further = follow(follower, waits=False)
    eventually(lambda: way.carried >= way.stops_at and len(status(origin).followers) == 2)
    code, _, text = http_get(follower.address, "/readyz")
    assert (code, text) == (503, f"it has not yet caught up with {way.address}\n")
    assert not is_ready(further)
    assert http_get(follower.address, "/healthz")[0] == 200
    assert is_ready(origin)
    way.go_on()
    await_ready(further)
    assert get(further, "m") == get(origin, "m")


def test_a_wait_counts_followers_at_any_depth_and_names_those_that_lack_it(origin, follow, line):
    way = line(follow(origin))
    last = follow(way)
    follow(origin, "--follow-prefix=other/")
    follow(follow(origin, "--follow-prefix=other/"))
    version = put(origin, "m", noise(MIB))
    assert await_followers(origin, "m", 2).version == version
    assert version_of(last, "m") == version
    await_followers(origin, "m", 3, DEADLINE_EXCEEDED, "2 of 3 followers; no other", wait_ms=300)
    await_followers(way.daemon, "m", 1)

    way.stop_after(0)
    put(origin, "m", noise(MIB, 1))
    await_followers(origin, "m", 1)
    await_followers(origin, "m", 2, version=version)
    reply = await_followers(origin, "m", 2, DEADLINE_EXCEEDED, "these lack it: ", wait_ms=300)
    assert reply.message.endswith(f"({last.address})")
    way.go_on()
    await_followers(origin, "m", 2)
    await_followers(origin, "absent", 1, NOT_FOUND)
    await_followers(origin, "m", 1, NOT_FOUND, "below", version=version + 99)


def test_the_status_has_the_tree_and_the_metrics_count_it(origin, follow):
    middle = follow(origin)
    last = follow(middle)
    eventually(lambda: [each.is_ready for each in status(origin).followers] == [True, True])
    tree = [(each.life, each.source_life, each.lag_ms) for each in status(origin).followers]
    lives = [status(daemon).life for daemon in (origin, middle, last)]
    assert tree == [(lives[1], lives[0], 0), (lives[2], lives[1], 0)]
    assert state(last).source == middle.address
    last.stop()
    eventually(lambda: metric(origin, 'tensord_followers{state="cut_off"}') == 1)
    assert metric(origin, 'tensord_followers{state="connected"}') == 1
    assert metric(origin, "tensord_followers_lag_seconds") > 0


def test_a_long_line_gets_several_connections(origin, follow, line):
    way, data = line(origin), noise(20 * MIB + 3)
    way.set(delay=0.04)
    follower = follow(way)
    pieces = [blob(data[i : i + 3 * MIB - 7]) for i in range(0, len(data), 3 * MIB - 7)]
    with Peer(origin.address) as peer:
        await_version(follower, "m", peer.ask(send("m", "", *pieces)).version)
    assert get(follower, "m")[1] == data
    assert way.connections >= 2 + 4
    assert way.carried < 21 * MIB

    await_version(follower, "n", put(origin, "n", data))
    before = way.carried
    await_version(follower, "n", put(origin, "n", data := changed(data, 5, 9 * MIB, -1)))
    assert get(follower, "n")[1] == data
    assert way.carried - before < 100_000
    assert not state(follower).error


def test_loops_are_refused(follow, line):
    back = line()
    first = follow(back, waits=False)
    back.daemon = follow(follow(first, waits=False), waits=False)
    eventually(lambda: any("a loop" in state(each).error for each in (first, back.daemon)))
    assert not is_ready(first)

    mirror = line()
    mirror.go_down()
    mirror.daemon = follow(mirror, waits=False)
    mirror.daemon.await_log(f"following {mirror.address}: ")
    mirror.go_on()
    eventually(lambda: "cannot follow itself" in state(mirror.daemon).error)
    mirror.daemon.await_log("cannot follow itself")  # A new cause does not wait for a reminder.
    life = status(mirror.daemon).life
    ask(mirror.daemon, FAILED_PRECONDITION, "loop", follow={"follower": life})
    assert not status(mirror.daemon).followers


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--follow-prefix=a"], "need --follow"),
        (["--follow=nonsense"], "nonsense"),
        (["--follow=192.0.2.1:1"], "192.0.2.1 is not on this daemon's --allow list"),
        (["--follow=127.0.0.1:1", "--advertise=0.0.0.0:2222"], "other followers reach this one"),
        (["--follow=127.0.0.1:1", "--follow-token-file=/etc/passwd"], "every user can get at"),
        (["--follow=127.0.0.1:1"] * 9, "at most 8 sources"),
    ],
)
def test_bad_settings_are_named(flags, cause):
    assert cause in run(TENSORD, "--check-config", "--config=/dev/null", *flags, status=2).stderr
