"""Followers that pass versions on to one another."""

import signal

import numpy as np
import pytest
from encoded import stepped, weights
from followers import (
    await_followers,
    await_version,
    get,
    metric,
    noise,
    put,
    sent,
    state,
    status,
    version_of,
)
from harness import MIB, eventually


def await_tree(origin, count):
    eventually(lambda: sum(each.is_ready for each in status(origin).followers) == count)


def test_followers_of_one_source_form_a_chain_and_it_sends_one_copy(origin, relay, follow):
    relays = [relay(origin) for _ in range(4)]
    leaf = follow(origin)
    await_tree(origin, 5)
    array = weights(8 * MIB)
    for step, most in enumerate([8.2 * MIB, 200_000, 200_000]):
        array = stepped(array, step)
        np.save("m.npy", array.view("f2"))
        origin.ctl("send", "m.npy")
        before = [sent(daemon) for daemon in (origin, *relays)]
        await_followers(origin, "m", 5)
        for daemon, earlier in zip((origin, *relays), before, strict=True):
            assert 10_000 < sent(daemon) - earlier < most
        for follower in *relays, leaf:
            assert get(follower, "m")[1] == array.tobytes()
    assert [state(each).relay for each in (*relays, leaf)] == [
        "",
        *(each.line.address for each in relays),
    ]


@pytest.mark.parametrize("is_referred", [True, False])
def test_a_relay_passes_data_on_before_it_has_all(origin, relay, follow, line, is_referred):
    way = line(origin)
    first = relay(way)
    second = follow(origin if is_referred else first.line)
    await_tree(origin, 2)
    way.stop_after(5 * MIB)
    version = put(origin, "m", noise(16 * MIB))
    eventually(lambda: first.line.carried >= 4.9 * MIB)
    assert version_of(first, "m") is version_of(second, "m") is None
    way.go_on()
    await_version(second, "m", version)
    assert get(second, "m")[1] == noise(16 * MIB)
    assert first.line.carried < 16.1 * MIB


def test_stripes_share_a_version_that_is_still_arriving(origin, relay, follow, line):
    way = line(origin)
    first = relay(way)
    first.line.set(delay=0.04)
    second = follow(first.line)
    way.stop_after(5 * MIB)
    version = put(origin, "m", noise(16 * MIB + 9))
    eventually(lambda: first.line.carried >= 4.9 * MIB)
    way.go_on()
    await_version(second, "m", version)
    assert get(second, "m")[1] == noise(16 * MIB + 9)
    assert first.line.connections >= 2 + 4
    assert first.line.carried < 16.1 * MIB


def test_a_follower_with_an_older_base_still_gets_a_delta_from_its_relay(origin, relay, line):
    way, array = line(origin), weights(4 * MIB)
    first = relay(origin)
    second = relay(way)
    await_tree(origin, 2)
    for step in range(4):
        array = stepped(array, step)
        np.save("m.npy", array.view("f2"))
        origin.ctl("send", "m.npy")
        await_followers(origin, "m", 2 if step == 0 else 1)
        await_version(first, "m", version_of(origin, "m"))
        way.go_down()
    before = first.line.carried
    way.go_on()
    await_version(second, "m", version_of(origin, "m"))
    assert get(second, "m")[1] == array.tobytes()
    assert 10_000 < first.line.carried - before < 200_000


@pytest.mark.parametrize("fate", ["killed", "frozen", "crawling"])
def test_a_follower_leaves_a_bad_relay_and_goes_on_from_where_it_was(origin, relay, follow, fate):
    first, second = relay(origin), relay(origin)
    last = follow(origin)
    await_tree(origin, 3)
    second.line.stop_after(6 * MIB)
    version = put(origin, "m", noise(16 * MIB))
    eventually(lambda: metric(last, "tensord_received_bytes_total") >= 6 * MIB)
    await_version(second, "m", version)
    if fate == "killed":
        second.stop(signal.SIGKILL)
        second.line.go_down()
    elif fate == "crawling":
        second.line.set(rate=300_000)
        second.line.go_on()
    await_version(last, "m", version)
    assert get(last, "m")[1] == noise(16 * MIB)
    assert metric(last, "tensord_received_bytes_total") < 16.5 * MIB
    assert state(last).relay == first.line.address
    assert sent(origin) < 16.5 * MIB


def test_a_follower_keeps_a_relay_that_is_only_as_slow_as_the_origin(origin, relay, follow, line):
    ways = line(origin), line(origin)
    first = relay(ways[0])
    second = follow(ways[1])
    await_tree(origin, 2)
    for way in ways:
        way.set(rate=MIB)
    version = put(origin, "m", noise(32 * MIB))
    eventually(lambda: ways[1].carried > MIB // 4 and first.line.connections >= 2)
    ways[0].set(rate=float("inf"))
    await_version(second, "m", version)
    assert get(second, "m")[1] == noise(32 * MIB)
    assert ways[1].carried < 8 * MIB
    assert state(second).relay == first.line.address


def test_data_that_a_relay_has_spoilt_is_never_served(origin, relay, follow):
    first = relay(origin)
    second = follow(origin)
    await_tree(origin, 2)
    first.line.set(spoils=True)
    await_version(second, "m", put(origin, "m", noise(4 * MIB)))
    assert get(second, "m")[1] == noise(4 * MIB)
    assert f"left the relay {first.line.address}" in state(second).error
    assert "does not match its digest" in state(second).error


def test_a_full_relay_holds_up_nobody(origin, relay, follow):
    relay(origin, "--memory-limit=4M")
    second = follow(origin)
    await_tree(origin, 2)
    await_version(second, "m", put(origin, "m", noise(8 * MIB)))
    assert get(second, "m")[1] == noise(8 * MIB)


def test_followers_are_referred_only_to_relays_of_the_same_names(origin, relay, follow):
    narrow = relay(origin, "--follow-prefix=m")
    wide = follow(origin)
    await_tree(origin, 2)
    put(origin, "m", noise(MIB))
    await_followers(origin, "m", 2)
    assert (state(wide).relay, narrow.line.connections) == ("", 0)


def test_a_follower_does_not_try_a_relay_that_is_no_further_on(origin, relay, follow, line):
    ways = line(origin), line(origin)
    first = relay(ways[0])
    second = relay(ways[1])
    last = follow(origin)
    await_tree(origin, 3)
    for way in ways:
        way.set(rate=MIB)
    version = put(origin, "m", noise(32 * MIB))
    eventually(lambda: metric(last, "tensord_received_bytes_total") > 3 * MIB)
    for way in ways:
        way.set(rate=float("inf"))
    await_version(last, "m", version)
    assert second.line.connections == 1
    assert first.line.connections >= 2
