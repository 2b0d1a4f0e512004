"""Publishing to followers, and learning how they are doing."""

import asyncio
import os
import pickle
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensord
import tensord.aio
from checks import assert_same, noise
from harness import TIMEOUT, eventually

WEIGHTS = noise(np.float32, 300, 1000)


@pytest.fixture
def origin():
    with tensord.serve(no_gpu=True, listen="127.0.0.1:0") as daemon:
        yield daemon


@pytest.fixture
def store(origin):
    with origin.connect(timeout=TIMEOUT) as store:
        yield store


@pytest.fixture
def follower(origin, store):
    with tensord.serve(no_gpu=True, follow=origin.addresses[1], listen="127.0.0.1:0") as daemon:
        store.wait_for_followers("w", 1, version=store.send("w", {"a": 0}, device="SHM:0"))
        yield daemon


@contextmanager
def paused(daemon):
    os.kill(daemon.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(daemon.pid, signal.SIGCONT)


def reserve(store, **options):
    with store.reserve("w", {"a": WEIGHTS}, **options) as reservation:
        reservation["a"] = WEIGHTS
    return reservation.version


def draft(store, **options):
    with store.open_draft("w", {"a": WEIGHTS}, **options) as opened:
        opened.write({"a": WEIGHTS})
    return opened.version


def send_file(store, **options):
    np.save("a.npy", WEIGHTS)
    return store.send("w", Path("a.npy"), **options)


WAYS = {
    "send": lambda store, **options: store.send("w", {"a": WEIGHTS}, **options),
    "send of one array": lambda store, **options: store.send("w", WEIGHTS, **options),
    "update": lambda store, **options: store.update("w", {"a": WEIGHTS}, **options),
    "publisher": lambda store, **options: store.publisher("w", **options).send({"a": WEIGHTS}),
    "its send": lambda store, **options: store.publisher("w").send({"a": WEIGHTS}, **options),
    "reserve": reserve,
    "draft": draft,
    "a file": send_file,
}


@pytest.mark.parametrize("publish", WAYS.values(), ids=WAYS)
def test_each_way_to_publish_waits(store, follower, publish):
    version = publish(store, wait_for=1)
    with follower.connect() as local:
        bundle = local.fetch("w")
    assert (bundle.version, bundle.device) == (version, "SHM:0")
    assert_same(*bundle.values(), WEIGHTS)
    assert store.status().requests["await_followers", "OK"] == 2


def test_a_wait_that_fails_gives_the_stored_version_and_names_the_laggard(store, follower):
    store.timeout = 1
    with paused(follower), pytest.raises(tensord.DeadlineExceededError) as caught:
        store.send("w", WEIGHTS, wait_for=1)
    store.timeout = TIMEOUT
    version = store.stat("w").version
    assert pickle.loads(pickle.dumps(caught.value)).stored_version == version
    assert f"version {version} is stored" in str(caught.value)
    assert store.status().followers[0].name in str(caught.value)


def test_waiting_on_its_own(store, follower):
    first = store.stat("w").version
    with paused(follower):
        store.send("w", WEIGHTS)
        store.wait_for_followers("w", 1, version=first, wait=False)
        for wait in False, 0.01:
            with pytest.raises(tensord.DeadlineExceededError) as caught:
                store.wait_for_followers("w", 1, wait=wait)
    assert caught.value.stored_version is None
    store.wait_for_followers("w", 1)


def test_asyncio_can_wait_and_give_up(store, follower):
    async def publish():
        awaitable = tensord.aio.Store(store)
        with paused(follower):
            version = await awaitable.send("w", WEIGHTS)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(awaitable.wait_for_followers("w", 1, wait=True), 0.05)
        await awaitable.wait_for_followers("w", 1)
        return version

    version = asyncio.run(publish())
    with follower.connect() as local:
        assert local.stat("w").version == version


@pytest.mark.parametrize("count", [-1, 2**32, 1.5])
def test_a_bad_count_stores_nothing(store, count):
    with pytest.raises((ValueError, TypeError)):
        store.send("w", WEIGHTS, wait_for=count)
    assert "w" not in store


def test_the_status_gives_the_tree(origin, store, follower):
    with (
        tensord.serve(no_gpu=True, follow=[follower.addresses[1]], follow_prefix="w") as leaf,
        follower.connect() as middle,
        leaf.connect() as bottom,
    ):
        store.wait_for_followers("w", 2)
        top, own = store.status(), middle.status()
        assert {(each.life, each.source_life) for each in top.followers} == {
            (own.life, top.life),
            (bottom.status().life, own.life),
        }
        assert top.sources == ()
        eventually(lambda: middle.status().sources[0].is_ready)
        (source,) = middle.status().sources
        assert (source.source, source.source_life) == (origin.addresses[1], top.life)
        assert source.is_connected and not (source.is_failing or source.offers_relay)
        assert source.relay is source.error is None

        origin.stop()
        eventually(lambda: middle.status().sources[0].lag > 0 and middle.status().sources[0].error)
        assert not middle.status().sources[0].is_connected
