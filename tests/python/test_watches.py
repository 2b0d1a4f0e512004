"""Watches that tell of removals, and miss nothing."""

import itertools
import json

import pytest
import tensord
from harness import TIMEOUT
from tensord import Removal, Reset

SETTINGS = {"no_gpu": True, "listen": "unix:socket", "state_dir": "state"}
BOTH = pytest.mark.parametrize("follow", [tensord.Store.watch, tensord.Store.changes])


def summary(items):
    return [item if isinstance(item, Reset) else item.name for item in items]


@BOTH
def test_removals_and_expiries_come_only_if_asked_for(store, follow):
    sent = store.send_many({"p/a": 1, "p/b": 2})
    watch = follow(store, "p/", prefix=True, removals=True, wait=TIMEOUT)
    plain = follow(store, "p/", prefix=True, wait=TIMEOUT)
    for each in watch, plain:
        assert [next(each).version, next(each).version] == sent
    store.remove("p/a")
    removal = next(watch)
    assert removal == Removal("p/a", removal.version, has_expired=False)
    assert sent[1] < removal.version < store.send("p/b", 3, ttl=0.001)
    expiry = next(item for item in watch if isinstance(item, Removal))
    assert (expiry.name, expiry.has_expired) == ("p/b", True)
    last = store.send("p/c", 4)
    assert next(plain).version == next(watch).version == last


def test_a_bundle_that_was_fetched_early_is_not_followed_by_an_older_removal(store):
    store.send_many({"a": 0, "b": 0, "c": 0})
    watch = store.watch("", prefix=True, removals=True, wait=False)
    assert next(watch).name == "a"
    store.remove("b")
    again = store.send("b", 1)
    assert [(item.name, item.version == again) for item in watch] == [("b", True), ("c", False)]


@BOTH
def test_a_later_watch_goes_on_from_a_position(store, follow):
    names = [f"n{number:03}" for number in reversed(range(600))]
    store.send_many(dict.fromkeys(names, 0))
    first = follow(store, "n", prefix=True, removals=True)
    seen = [next(first).name]
    store.send(names[1], 1)  # Its bundle is now newer than all that are still to come.
    seen.append(next(first).name)
    saved = json.dumps(first.position)
    first.close()
    assert list(first) == []
    store.remove(names[0])
    *rest, removal = follow(
        store, "n", prefix=True, removals=True, wait=False, after=json.loads(saved)
    )
    assert seen + summary(rest) == [*names, names[1]]
    assert (type(removal), removal.name) == (Removal, names[0])


def test_a_watch_misses_nothing_over_lost_connections(link):
    names = [f"n{number:04}" for number in range(1000)]
    link.direct.send_many(dict.fromkeys(names, 0))
    with tensord.connect(link.address) as store:
        watch = store.changes("n", prefix=True, removals=True, wait=TIMEOUT)
        link.cut_every(40_000)
        assert summary(itertools.islice(watch, 1000)) == names
        assert link.cuts > 0
        link.cut_after(0)
        link.direct.remove("n0007")
        link.direct.send("new", 1)
        assert [(type(item), item.name) for item in itertools.islice(watch, 2)] == [
            (Removal, "n0007"),
            (tensord.BundleInfo, "new"),
        ]


@BOTH
def test_a_restart_resets_a_watch(follow):
    with tensord.serve(**SETTINGS):
        store = tensord.connect("unix:socket")
        store.send_many({"kept": 1, "gone": 2}, device="DISK:0")
        watch = follow(store, "", prefix=True, removals=True, wait=TIMEOUT)
        plain = follow(store, "", prefix=True, wait=TIMEOUT)
        for each in watch, plain:
            assert summary(itertools.islice(each, 2)) == ["kept", "gone"]
    with tensord.serve(**SETTINGS) as daemon, daemon.connect() as other, store:
        other.remove("gone")
        other.send("new", 3)
        reset = [Reset(is_complete=False), "kept", "new", Reset(is_complete=True)]
        assert summary(itertools.islice(plain, 2)) == ["kept", "new"]
        for number, expected in enumerate(reset, 1):
            assert summary([next(watch)]) == [expected]
            # A watch that resumes an unfinished reset must also learn that "gone" is gone.
            later = follow(store, "", prefix=True, removals=True, wait=False, after=watch.position)
            assert summary(later) == (reset if number < len(reset) else [])


def test_a_position_from_a_clock_that_was_ahead_hides_nothing(store):
    version = store.send("a", 1)
    for options in {"after": (7, version + 10**12)}, {"newer_than": version + 10**12}:
        assert [bundle[0] for bundle in store.watch("a", wait=False, **options)] == [1]


def test_a_bad_position_is_refused(store):
    for after in 7, (1,), (-1, 0), (0, 2**64):
        with pytest.raises(ValueError, match="after"):
            store.watch("a", after=after)
    with pytest.raises(ValueError, match="newer_than"):
        store.changes("a", after=(1, 1), newer_than=1)


def forget_removals(store):
    """The daemon keeps only the last MiB of removals."""
    names = [f"other/{number:0240}" for number in range(4000)]
    store.send_many(dict.fromkeys(names, 0))
    for name in names:
        store.remove(name)


def test_a_quiet_prefix_of_a_busy_daemon_is_not_reset_again_and_again(store):
    def poll(after):
        watch = store.changes("p/", prefix=True, removals=True, wait=False, after=after)
        return summary(watch), watch.position

    store.send("p/a", 1)
    _, stale = poll(None)
    forget_removals(store)
    items, position = poll(stale)
    assert items == [Reset(is_complete=False), "p/a", Reset(is_complete=True)]
    assert poll(position)[0] == []

    fresh = store.watch("p/", prefix=True, removals=True)
    assert next(fresh).name == "p/a" and poll(fresh.position)[0] == []
    later = store.send("other", 1)
    assert poll(position) == ([], (position[0], later))


@BOTH
def test_a_reset_that_lists_no_name_is_not_repeated(store, follow):
    watch = follow(store, "", prefix=True, removals=True, wait=False, after=(7, 1))
    assert [next(watch), next(watch)] == [Reset(is_complete=False), Reset(is_complete=True)]
    assert (
        list(follow(store, "", prefix=True, removals=True, wait=False, after=watch.position)) == []
    )


@BOTH
def test_a_watch_goes_on_after_a_timeout_and_misses_nothing(store, follow):
    watch = follow(store, "p/", prefix=True, removals=True, wait=0.01)
    for sent in [], ["p/a", "p/b"], [], ["p/a"]:
        store.send_many(dict.fromkeys(sent, 0))
        assert summary(itertools.islice(watch, len(sent))) == sent
        with pytest.raises(TimeoutError):
            next(watch)
    store.remove("p/b")
    assert type(next(watch)) is Removal
    watch.close()
    store.send("p/c", 0)
    assert list(watch) == []


def test_a_timeout_does_not_bring_a_bundle_again_that_was_fetched_early(store):
    store.send_many({"a": 0, "b": 0})
    watch = store.watch("", prefix=True, wait=0.01)
    assert next(watch).name == "a"
    newer = store.send("b", 1)
    assert next(watch).version == newer
    for _ in range(2):
        with pytest.raises(TimeoutError):
            next(watch)


def test_each_timeout_moves_a_watch_past_the_changes_of_other_names(store):
    watch = store.changes("quiet", wait=0.01)
    for _ in range(2):
        version = store.send("busy", 0)
        with pytest.raises(TimeoutError):
            next(watch)
        assert watch.position[1] == version


def test_a_watch_goes_on_after_a_fetch_that_failed(store):
    store.send("a", {"y": 0})
    watch = store.watch("a", "x", wait=TIMEOUT)
    with pytest.raises(KeyError, match="x"):
        next(watch)
    store.send("a", {"x": 1})
    assert next(watch)["x"] == 1
