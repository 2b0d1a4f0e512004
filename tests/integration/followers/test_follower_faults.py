"""Restarts, cut links and full devices."""

import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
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
from harness import MIB, TIMEOUT, eventually
from wire import (
    DATA_LOSS,
    DEADLINE_EXCEEDED,
    MESSAGE,
    PERMISSION_DENIED,
    Peer,
    Reply,
    blob,
    frame,
    request,
    send,
)


def replace(way, daemon):
    """Has the line lead to another daemon."""
    way.daemon = daemon
    life = status(daemon).life
    return lambda follower: eventually(lambda: state(follower).source_life == life)


def test_a_follower_serves_while_it_is_cut_off_and_then_catches_up(origin, follow, line):
    way = line(origin)
    old = put(origin, "m", noise(MIB))
    put(origin, "gone", b"x")
    follower = follow(way)
    way.go_down()
    new = put(origin, "m", noise(MIB, 1))
    ask(origin, remove={"name": "gone"})
    eventually(lambda: not state(follower).is_connected and state(follower).is_failing)
    assert get(follower, "m") == (old, noise(MIB))
    assert is_ready(follower)
    assert metric(follower, "tensord_follow_lag_seconds") > 0
    way.go_on()
    await_version(follower, "gone", None)
    assert get(follower, "m") == (new, noise(MIB, 1))
    eventually(lambda: not state(follower).is_failing)
    assert state(follower).error


def test_a_transfer_that_is_cut_goes_on_from_where_it_was(origin, follow, line):
    way = line(origin)
    follower = follow(way)
    way.stop_after(6 * MIB)
    version = put(origin, "m", noise(16 * MIB))
    eventually(lambda: metric(follower, "tensord_received_bytes_total") >= 6 * MIB)
    way.go_down()
    eventually(lambda: state(follower).is_failing)
    assert version_of(follower, "m") is None
    way.go_on()
    await_version(follower, "m", version)
    assert get(follower, "m")[1] == noise(16 * MIB)
    assert way.carried < 16.6 * MIB


def test_a_version_that_goes_during_a_cut_gives_way_to_the_next(origin, follow, line):
    way = line(origin)
    follower = follow(way)
    way.stop_after(MIB)
    put(origin, "m", noise(16 * MIB))
    eventually(lambda: way.carried >= way.stops_at)
    way.go_down()
    version = put(origin, "m", noise(16 * MIB, 1))
    way.go_on()
    await_version(follower, "m", version)
    assert get(follower, "m")[1] == noise(16 * MIB, 1)


@pytest.mark.parametrize("device", ["SHM:0", "DISK:0"])
@pytest.mark.parametrize("origin_restarts", [False, True])
def test_a_restarted_follower_moves_only_what_differs(
    start, follow, line, tmpfs, device, origin_restarts
):
    origin, data = start(*SMALL, "--state-dir=origin"), noise(4 * MIB)
    way = line(origin)
    for name in "same", "other", "gone":
        put(origin, name, data)
    flags = f"--shm-dir={tmpfs}", "--state-dir=follower", f"--follow-device={device}"
    follow(way, *flags).stop(signal.SIGKILL)
    version = put(origin, "other", changed(data, 3 * MIB))
    ask(origin, remove={"name": "gone"})
    if origin_restarts:
        origin.stop()
        way.daemon = start(*SMALL, "--state-dir=origin")
    before = way.carried
    follower = follow(way, *flags)
    assert follower.names() == ["other", "same"]
    assert get(follower, "other") == (version, changed(data, 3 * MIB))
    assert way.carried - before < (1.1 * MIB if origin_restarts else 20_000)


def test_a_copy_that_has_been_damaged_is_no_base(origin, follow, tmpfs):
    data = noise(4 * MIB)
    put(origin, "m", data)
    follower = follow(origin, f"--shm-dir={tmpfs}", "--follow-device=SHM:0")
    path = Path(ask(follower, stat={"name": "m"}).bundle.path)
    path.chmod(0o600)
    path.write_bytes(changed(path.read_bytes(), -MIB))
    await_version(follower, "m", put(origin, "m", changed(data, 5)))
    assert get(follower, "m")[1] == changed(data, 5)


def test_an_origin_that_comes_back_empty_wipes_nothing(start, origin, follow, line):
    way = line(origin)
    version = put(origin, "kept", noise(MIB))
    put(origin, "again", b"old")
    follower = follow(way)
    further = follow(follower)
    origin.stop(signal.SIGKILL)
    replace(way, start(*SMALL))(follower)
    follower.await_log("it lacks 2 of the bundles here")
    await_version(further, "again", put(way.daemon, "again", b"new"))
    assert get(follower, "kept") == get(further, "kept") == (version, noise(MIB))

    ask(follower, PERMISSION_DENIED, remove={"name": "again"})
    put(follower, "kept", b"", code=PERMISSION_DENIED)
    ask(follower, remove={"name": "kept"})
    await_version(further, "kept", None)


def test_an_origin_that_counts_anew_from_a_lower_number_is_followed(start, follow, line):
    start(*SMALL, "--state-dir=ahead").stop()
    way = line(start(*SMALL, "--state-dir=ahead"))
    high = put(way.daemon, "m", noise(MIB), keep=2)
    follower = follow(way)
    further = follow(follower)
    fresh = start(*SMALL)
    low = put(fresh, "m", noise(MIB, 1), keep=2)
    assert low < high
    way.daemon.stop()
    way.daemon = fresh
    await_version(further, "m", low)
    assert get(follower, "m") == get(further, "m") == (low, noise(MIB, 1))
    await_version(further, "m", put(fresh, "m", b"next"))
    assert len(ask(further, history={"name": "m"}).bundles) == 2


def test_an_origin_that_has_lost_its_latest_version_takes_no_follower_back(start, follow, line):
    way = line(start(*SMALL, "--state-dir=origin"))
    put(way.daemon, "m", b"older", "DISK:0", keep=2)
    latest = put(way.daemon, "m", b"latest", "CPU:0")
    follower = follow(way)
    way.daemon.stop(signal.SIGKILL)
    way.daemon = start(*SMALL, "--state-dir=origin")
    assert get(way.daemon, "m")[1] == b"older"
    await_version(follower, "other", put(way.daemon, "other", b""))
    assert get(follower, "m") == (latest, b"latest")


def test_a_removal_that_the_origin_has_forgotten_still_arrives(origin, follow, line):
    way = line(origin)
    put(origin, "gone", b"x")
    put(origin, "kept", b"x")
    follower = follow(way)
    way.go_down()
    ask(origin, remove={"name": "gone"})
    names = [f"{i:01000}" for i in range(1100)]
    with Peer(origin.address) as peer:
        for name in names:
            peer.ask(send(name, "", blob(b"")))
            peer.ask(request(remove={"name": name}))
    way.go_on()
    await_version(follower, "gone", None)
    assert follower.names() == ["kept"]


def test_a_removal_passes_a_follower_that_has_lost_the_name(origin, follow, line):
    put(origin, "gone", b"x")
    put(origin, "kept", b"x")
    way = line(follow(origin))
    further = follow(way)
    way.go_down()
    way.daemon.stop(signal.SIGKILL)
    ask(origin, remove={"name": "gone"})
    way.daemon = follow(origin)
    way.go_on()
    await_version(further, "gone", None)
    assert further.names() == ["kept"]


def test_a_full_follower_says_so_and_keeps_the_old_version(origin, follow):
    old = put(origin, "m", noise(MIB))
    put(origin, "ballast", noise(10 * MIB))
    follower = follow(origin, "--memory-limit=16M")
    further = follow(follower)
    new = put(origin, "m", noise(8 * MIB, 1))
    follower.await_log('cannot bring "m" up to date: .*would pass the memory limit')
    assert get(follower, "m") == (old, noise(MIB))

    put(origin, "small", b"x")
    await_followers(origin, "small", 2)
    await_followers(origin, "m", 2, version=old)
    await_followers(origin, "m", 1, DEADLINE_EXCEEDED, "(failing)", wait_ms=200)
    assert "memory limit" in status(origin).followers[0].error
    assert metric(origin, "tensord_followers_failing") == 1

    ask(origin, remove={"name": "ballast"})
    await_followers(origin, "m", 2)
    assert get(further, "m") == (new, noise(8 * MIB, 1))
    eventually(lambda: not state(follower).is_failing)


def test_a_follower_may_start_before_its_origin(start, follow, line):
    way = line()
    follower = follow(way, waits=False)
    follower.await_log(
        f"following {way.address}: "
    )  # The line may hang up before or after a request.
    way.daemon = start(*SMALL)
    put(way.daemon, "m", b"x")
    await_ready(follower)
    await_version(follower, "m", version_of(way.daemon, "m"))


def test_a_follower_stops_cleanly_in_the_middle_of_a_transfer(origin, follow, line):
    way = line(origin)
    follower = follow(way, "--state-dir=state", "--follow-device=DISK:0")
    further = follow(follower)
    way.stop_after(3 * MIB)
    put(origin, "m", noise(16 * MIB))
    eventually(lambda: metric(further, "tensord_received_bytes_total") >= 2 * MIB)
    follower.stop()
    further.stop()
    assert not [path for path in Path("state/disk").iterdir() if path.is_file()]


@pytest.mark.parametrize("device", ["CPU:0", "DISK:0"])
def test_a_daemons_own_bundle_gives_way_whatever_its_number(start, origin, follow, device):
    version = put(origin, "m", b"the origin's", keep=3)
    middle = follow(origin)
    alone = start(*SMALL, "--state-dir=state")
    assert put(alone, "m", b"its own", device, keep=3) > version
    alone.stop()
    follower = follow(middle, "--state-dir=state")
    assert get(follower, "m") == (version, b"the origin's")
    assert len(ask(follower, history={"name": "m"}).bundles) == 1


@pytest.mark.parametrize("device", ["CPU:0", "DISK:0"])
def test_a_copy_is_still_known_as_one_after_a_restart(start, follow, device):
    other = start(*SMALL)
    origin = start(*SMALL, "--cpu-devices=2")
    put(origin, "m", b"x", "CPU:1")
    flags = "--state-dir=state", f"--follow-device={device}"
    follow(origin, *flags).stop()
    follower = follow(other, *flags)
    further = follow(follower, "--cpu-devices=2")
    assert ask(further, stat={"name": "m"}).bundle.device.endswith("CPU:1")


def test_a_copy_that_outdoes_its_source_is_named_and_can_be_removed(start, follow):
    other = start(*SMALL)
    low = put(other, "m", b"low")
    origin = start(*SMALL)
    put(origin, "m", b"high")
    follow(origin, "--state-dir=state").stop()
    follower = follow(follow(other), "--state-dir=state", waits=False)
    eventually(lambda: is_ready(follower))
    assert get(follower, "m")[1] == b"high"
    ask(follower, remove={"name": "m"})
    await_version(follower, "m", low)
    follower.stop()
    assert "has only lower versions" in follower.log


def test_a_name_that_has_expired_at_two_sources_comes_back(origin, follow):
    sources = follow(origin), follow(origin)
    follower = follow(sources[0], f"--follow={sources[1].address}")
    for _ in range(2):
        put(origin, "m", b"brief", ttl_ms=300)
        await_version(origin, "m", None)
        await_version(follower, "other", put(origin, "other", b""))
        await_version(follower, "m", put(origin, "m", b"lasting"))


def test_a_version_that_never_arrives_does_not_hide_the_one_before(start, origin, follow, line):
    way = line(origin)
    version = put(origin, "m", noise(MIB))
    middle = follow(way, f"--advertise={line().address}")
    way.stop_after(MIB)
    put(origin, "m", noise(8 * MIB, 1))
    eventually(lambda: way.carried >= way.stops_at)
    way.go_down()
    last = follow(middle, waits=False)
    eventually(lambda: metric(last, "tensord_received_bytes_total") > MIB // 2)
    way.daemon = start(*SMALL)
    way.go_on()
    await_version(last, "m", version)


def test_a_removal_that_is_heard_of_late_still_takes_the_history(origin, follow, line):
    way = line(origin)
    put(origin, "m", b"secret", keep=3)
    follower = follow(way)
    way.go_down()
    put(origin, "large", noise(8 * MIB))
    put(origin, "m", b"second")
    way.set(is_down=False, stops_at=way.carried + MIB)
    eventually(lambda: way.carried >= way.stops_at)
    ask(origin, remove={"name": "m"})
    version = put(origin, "m", b"new", keep=3)
    way.go_on()
    await_version(follower, "last", put(origin, "last", b""))
    assert [each.version for each in ask(follower, history={"name": "m"}).bundles] == [version]


def damage(daemon, name):
    path = Path(ask(daemon, stat={"name": name}).bundle.path)
    path.write_bytes(changed(path.read_bytes(), -1))
    ask(daemon, DATA_LOSS, verify={"name": name})


def test_a_copy_that_is_found_damaged_is_got_again(origin, follow):
    version = put(origin, "m", noise(MIB))
    follower = follow(origin, "--state-dir=state", "--follow-device=DISK:0")
    damage(follower, "m")
    eventually(lambda: [each.is_damaged for each in ask(follower, list={}).bundles] == [False])
    assert get(follower, "m") == (version, noise(MIB))


def test_a_version_that_is_damaged_at_the_origin_is_lacked_and_replaces_nothing(
    start, follow, line
):
    origin = start(*SMALL, "--state-dir=state")
    way = line(origin)
    old = put(origin, "m", noise(MIB), "DISK:0")
    follower = follow(way)
    way.go_down()
    put(origin, "m", noise(MIB, 1))
    damage(origin, "m")
    way.go_on()
    eventually(lambda: "is damaged" in state(follower).error)
    await_followers(origin, "m", 1, DEADLINE_EXCEEDED, wait_ms=200)
    assert get(follower, "m") == (old, noise(MIB))


def test_a_refusal_without_a_cause_is_said_to_be_one(follow):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        follower = follow(SimpleNamespace(address=address), waits=False)
        with listener.accept()[0] as connection:
            connection.sendall(frame(MESSAGE, Reply(code=PERMISSION_DENIED)))
            follower.await_log("it refused, and gave no cause")
