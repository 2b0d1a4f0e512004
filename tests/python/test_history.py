"""Kept versions, rollbacks and updates."""

import collections

import numpy as np
import pytest
import tensord
from checks import assert_same, noise
from harness import MIB

DEVICES = "CPU:0", "SHM:0", "DISK:0"
TABLE = np.arange(24, dtype="f4").reshape(4, 6)


def versions_of(store, name):
    return [info.version for info in store.history(name)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_name_keeps_its_last_versions(store, device):
    versions = [store.send("a", TABLE, device=device, keep=3)]
    versions += [store.send("a", TABLE + step, metadata={"step": str(step)}) for step in (1, 2, 3)]
    assert versions_of(store, "a") == versions[:0:-1]
    assert store.history("a")[0] == store.list("a")[0]
    assert [info.keep for info in store.history("a")] == [3, 3, 3]
    for step in 1, 2, 3:
        version = versions[step]
        for mode in "auto", "copy":
            bundle = store.fetch("a", version=version, mode=mode)
            assert (bundle.version, bundle.metadata) == (version, {"step": str(step)})
            assert bundle.is_in_place == ((device, mode) == ("SHM:0", "auto"))
            assert_same(bundle[0], TABLE + step)
        assert store.stat("a", version=version).version == version
        store.fetch_into("a", row := np.empty((1, 6), "f4"), rows=slice(2, 3), version=version)
        assert_same(row, TABLE[2:3] + step)
    newest = store.send_many({"a": TABLE}, keep=1)
    assert versions_of(store, "a") == newest


@pytest.mark.parametrize("device", DEVICES)
def test_a_rollback_is_a_new_version_with_old_content(store, device):
    first = store.send("a", {"x": TABLE}, device=device, keep=9, metadata={"step": "0"})
    store.send("a", {"y": TABLE + 1})
    last = store.send("a", {"z": TABLE + 2})
    assert store.rollback("a") == store.stat("a").version > last
    assert_same(store.fetch("a")["y"], TABLE + 1)
    restored = store.rollback("a", first)
    bundle = store.fetch("a")
    assert (bundle.version, list(bundle), bundle.metadata) == (restored, ["x"], {"step": "0"})
    assert_same(bundle["x"], TABLE)
    assert len(store.history("a")) == 5


def test_a_version_that_is_not_kept_is_refused_and_changes_nothing(store):
    gone, current = store.send("a", 1), store.send("a", 2)
    other = store.send("b", 3)
    for version in gone, other:
        for call in store.fetch, store.stat, store.rollback:
            with pytest.raises(tensord.NotFoundError, match=str(version)):
                call("a", version=version)
    with pytest.raises(tensord.FailedPreconditionError, match="no earlier version"):
        store.rollback("a")
    for call in store.history, store.rollback:
        with pytest.raises(tensord.NotFoundError, match="nothing"):
            call("nothing")
    with pytest.raises(ValueError, match="version"):
        store.rollback("a", 0)
    for keep in 0, -1, 10**6, 2**32 + 1, 2**64 + 1:
        with pytest.raises(ValueError, match="keep"):
            store.send("a", 4, keep=keep)
    assert [(info.version, info.keep) for info in store.history("a")] == [(current, 1)]


@pytest.mark.parametrize("device", DEVICES)
def test_an_update_replaces_and_adds(store, device):
    sent = {"x": TABLE, "y": TABLE + 1}
    old = store.send("a", sent, device=device, metadata={"run": "r", "step": "1"})
    changed = {"y": np.arange(3), "z": TABLE.T}
    new = store.update("a", changed, metadata={"step": "2"}, if_version=old, keep=2)
    for version, expected in (old, sent), (new, sent | changed):
        bundle = store.fetch("a", version=version)
        assert (list(bundle), bundle.device) == (list(expected), device)
        for key, array in expected.items():
            assert_same(bundle[key], array)
    assert store.stat("a").metadata == {"run": "r", "step": "2"}


def test_an_update_moves_only_the_given_tensors(link):
    sent = {"body": noise("u1", 16 * MIB), "head": noise("u1", MIB)}
    link.direct.send("a", sent)
    with tensord.connect(link.address) as store:
        store.update("a", {"head": ~sent["head"]})
    assert MIB < link.carried < MIB + 1024
    bundle = link.direct.fetch("a")
    assert_same(bundle["body"], sent["body"])
    assert_same(bundle["head"], ~sent["head"])


def test_an_update_leaves_a_state_dict_s_modules_alone(store):
    whole, part = collections.OrderedDict(x=1, y=2), collections.OrderedDict(y=3)
    whole._metadata, part._metadata = {"": {"version": 1}, "m": {"version": 2}}, {"": {}}
    store.send("a", whole)
    before = store.fetch("a")._modules()
    store.update("a", part, metadata={"step": "2"})
    bundle = store.fetch("a")
    assert (bundle["y"], bundle.metadata, bundle._modules()) == (3, {"step": "2"}, before)


def test_a_bad_update_changes_nothing(store):
    version = store.send("a", {"x": 1})
    with pytest.raises(tensord.NotFoundError, match="nothing"):
        store.update("nothing", {"x": 2})
    with pytest.raises(tensord.InvalidArgumentError, match="name"):
        store.update("a", [2])
    with pytest.raises(tensord.AbortedError):
        store.update("a", {"x": 2}, if_version=version - 1)
    assert [info.version for info in store.list()] == [version]
