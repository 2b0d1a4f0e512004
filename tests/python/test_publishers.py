"""Senders that move only the changes."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tensord
from harness import TIMEOUT
from models import LITTLE, SIZE, assert_all_same, changed, model, random_array, step, versions

OLD, NEW = versions(2)


@pytest.fixture
def publisher(link):
    """It has sent OLD. A publisher needs no encoding to be chosen, even on one host."""
    with tensord.connect(link.address, timeout=TIMEOUT) as store, store.publisher("m") as publisher:
        publisher.send(OLD)
        yield publisher


def publish(link, publisher, tensors, **bounds):
    with link.carrying(**bounds):
        version = publisher.send(tensors)
    stored = link.direct.fetch("m")
    assert stored.version == version
    assert_all_same(stored, tensors)


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_only_the_changes_travel(link, far, device):
    first, *later = versions(4)
    publisher = far.publisher("m", device=device)
    publish(link, publisher, first, least=SIZE)
    for tensors in later:
        publish(link, publisher, tensors, most=LITTLE)
    assert link.direct.stat("m").device == device
    link.direct.verify("m")
    assert far.traffic().size == 4 * SIZE and 0 < link.carried - far.traffic().moved < 4000
    assert link.direct.status().bytes_saved == pytest.approx(4 * SIZE - link.carried, abs=4000)


def test_a_trainer_may_change_its_arrays_in_place(link, publisher):
    publish(link, publisher, arrays := step(OLD), most=LITTLE)
    for key, array in arrays.items():
        array[:] = changed(arrays[key], 1)
    publish(link, publisher, arrays, most=LITTLE)


def test_every_dtype(link, far):
    dtypes = "i1", "i2", "i4", "i8", "u1", "f2", "f4", "f8", "c8", "c16"
    dtypes += ml_dtypes.bfloat16, ml_dtypes.float8_e5m2
    old = {
        number: random_array(number, 30_001 * dtype.itemsize, dtype)
        for number, dtype in enumerate(map(np.dtype, dtypes))
    }
    old[len(old)] = random_array(0, 30_001, "u1") > 127
    publish(link, publisher := far.publisher("m"), old)
    publish(link, publisher, step(old), most=25_000)


def test_it_takes_all_that_a_send_takes(link, publisher):
    link.direct.send("bundle", NEW, metadata={"from": "a bundle"})
    with link.carrying(most=LITTLE):
        publisher.send(link.direct.fetch("bundle"))
        assert link.direct.stat("m").metadata == {"from": "a bundle"}
        publisher.send(NEW | {"head": np.repeat(NEW["head"], 2)[::2], "words": ["a", "bc"], "n": 3})
    stored = dict(link.direct.fetch("m"))
    assert (stored.pop("words").tolist(), stored.pop("n")) == ([b"a", b"bc"], 3)
    assert_all_same(stored, NEW)
    for small in [], 7:
        publisher.send(small)
        assert list(link.direct.fetch("m").values()) == ([7] if small else [])


def test_the_options_of_a_send_replace_the_publisher_s_for_once(link, far):
    publisher = far.publisher("m", metadata={"run": "1"}, keep=3, ttl=1000)
    first = publisher.send(OLD, if_absent=True)
    publisher.send(NEW, metadata={"step": "2"}, ttl=None, if_version=first)
    publisher.send(OLD)
    kept = [link.direct.stat("m", version=info.version) for info in link.direct.history("m")]
    assert [(info.metadata, bool(info.expires)) for info in kept] == [
        ({"run": "1"}, True),
        ({"step": "2"}, False),
        ({"run": "1"}, True),
    ]
    with pytest.raises(ValueError, match="keep"):
        far.publisher("m", keep=0)
    with pytest.raises(TypeError, match="colour"):
        publisher.send(OLD, colour="red")


def test_a_refused_send_spoils_nothing(link, publisher):
    with pytest.raises(tensord.AbortedError):
        publisher.send(NEW, if_version=1)
    assert_all_same(link.direct.fetch("m"), OLD)
    publish(link, publisher, step(OLD, 5))
    publish(link, publisher, step(OLD, 6), most=LITTLE)


def test_tensors_that_are_added_removed_reshaped_grown_or_frozen(link, publisher):
    tensors, extra = OLD, random_array(7, 300_000)
    changes = [
        (lambda: {"added": extra} | step(tensors), extra.nbytes),
        (lambda: {key: changed(tensors[key]) for key in tensors if key != "head"}, 0),
        (lambda: dict(reversed(step(tensors).items())), 0),
        (lambda: tensors | {"layer": changed(tensors["layer"]).reshape(2, -1)}, 0),
        (lambda: tensors | {"embedding": np.append(tensors["embedding"], extra)}, 305_000),
        (lambda: tensors | {"added": extra.view("i2")}, extra.nbytes),
    ]
    for change, cost in changes:
        publish(link, publisher, tensors := change(), most=cost + LITTLE)
    publish(link, publisher, tensors, most=2000)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda store: store.send("m", model(1)),
        lambda store: store.update("m", {"head": changed(OLD["head"], 9)}),
        lambda store: store.send("m", {"bias": OLD["bias"]}),
        lambda store: store.remove("m"),
    ],
)
def test_a_name_that_someone_else_has_changed_is_sent_whole(link, publisher, meddle):
    meddle(link.direct)
    publish(link, publisher, NEW)
    publish(link, publisher, step(NEW, 1), most=LITTLE)


def test_a_restarted_daemon():
    settings = {"no_gpu": True, "listen": "unix:socket", "state_dir": "state"}
    with tensord.serve(**settings):
        store = tensord.connect("unix:socket", timeout=TIMEOUT)
        publishers = store.publisher("disk", device="DISK:0"), store.publisher("memory")
        for publisher in publishers:
            publisher.send(OLD)
    with tensord.serve(**settings), store:
        store.remove("memory", missing_ok=True)
        for publisher, is_kept in zip(publishers, (True, False), strict=True):
            before = store.traffic()
            publisher.send(NEW)
            assert ((store.traffic() - before).moved < LITTLE) == is_kept
            assert_all_same(store.fetch(publisher.name), NEW)


def test_a_delta_goes_on_over_cut_links(link, far):
    old = OLD | {"more": random_array(1, SIZE)}  # A send of this size is resumed.
    publish(link, publisher := far.publisher("m"), old)
    link.cut_every(200_000)
    # Blocks that were lost go again whole, since the publisher's copy has moved on.
    publish(link, publisher, step(old, share=0.2), most=4 * SIZE)
    assert link.cuts > 0


@pytest.mark.parametrize("shares_publisher", [False, True])
def test_sends_from_two_threads_are_each_whole(link, far, shares_publisher):
    shared, together = far.publisher("m", keep=20), threading.Barrier(2, timeout=TIMEOUT)

    def train(seed):
        publisher = shared if shares_publisher else far.publisher("m", keep=20)
        sent = {}
        for number in range(5):
            tensors = step(OLD, [seed, number])
            together.wait()
            sent[publisher.send(tensors)] = tensors
        return sent

    bounds = {"most": SIZE + 9 * LITTLE} if shares_publisher else {}
    with link.carrying(**bounds), ThreadPoolExecutor(2) as threads:
        one, other = threads.map(train, (1, 2))
    assert len(one | other) == 10
    for version, tensors in (one | other).items():
        assert_all_same(link.direct.fetch("m", version=version), tensors)


def test_another_process_starts_without_the_copy(link, publisher):
    publish(link, pickle.loads(pickle.dumps(publisher)), OLD, least=SIZE)
    with publisher._turn, link.carrying(least=SIZE), ThreadPoolExecutor(1) as thread:
        if (child := thread.submit(fork_and_send, publisher).result()) > 0:
            assert os.waitpid(child, 0)[1] == 0
    publish(link, publisher, NEW, most=LITTLE)


def fork_and_send(publisher):
    if child := os.fork():
        return child
    try:
        publisher.send(OLD)
        os._exit(0)
    finally:
        os._exit(1)


def test_a_closed_publisher_sends_nothing(link, far):
    with far.publisher("m") as publisher:
        version = publisher.send(OLD)
    publisher.close()
    with pytest.raises(tensord.CancelledError, match="publisher is closed"):
        publisher.send(NEW)
    assert far.stat("m").version == version
