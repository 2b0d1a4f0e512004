"""Readers that get only the changes."""

import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import tensord
from checks import assert_same
from harness import MIB, TIMEOUT
from models import (
    LITTLE,
    SIZE,
    SIZES,
    assert_all_same,
    changed,
    copy_of,
    model,
    random_array,
    step,
    versions,
)


class Watcher:
    def __init__(self, store, like):
        self.watch = store.watch("m", wait=TIMEOUT, mode="copy")

    def read(self):
        return next(self.watch)


class Filler:
    def __init__(self, store, like):
        self.store = store
        self.arrays = {key: np.zeros_like(array) for key, array in like.items()}

    def read(self):
        self.store.fetch_into("m", self.arrays)
        return self.arrays


class Fetcher:
    def __init__(self, store, like):
        self.store, self.last = store, None

    def read(self):
        self.last = self.store.fetch("m", base=self.last, mode="copy")
        return self.last


READERS = pytest.mark.parametrize("kind", [Watcher, Filler, Fetcher])
OLD, NEW = versions(2)


def reader_at(link, far, kind, tensors=OLD, **options):
    """Gives a reader that has read these tensors, and what it holds."""
    link.direct.send("m", tensors, **options)
    reader = kind(far, tensors)
    assert_all_same(held := reader.read(), tensors)
    return reader, held


@READERS
@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_only_the_changes_travel(link, far, kind, device):
    first, *later = versions(4)
    with link.carrying(least=SIZE):
        reader, _ = reader_at(link, far, kind, first, device=device)
    connections = link.connections
    for tensors in later:
        link.direct.send("m", tensors)
        with link.carrying(most=LITTLE):
            assert_all_same(reader.read(), tensors)
    assert link.connections == connections


def test_the_store_and_the_daemon_count_what_the_link_carried(link, far):
    reader, _ = reader_at(link, far, Filler)
    assert far.traffic() == tensord.Traffic(SIZE, SIZE)
    link.direct.send("m", NEW)
    before, start = far.traffic(), link.carried
    reader.read()
    traffic, carried = far.traffic() - before, link.carried - start
    assert traffic.size == SIZE and carried - 1000 < traffic.moved < carried < LITTLE
    assert link.direct.status().bytes_saved == pytest.approx(SIZE - carried, abs=1000)


@READERS
def test_every_dtype(link, far, kind):
    small = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz"
    dtypes = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
    dtypes += [getattr(ml_dtypes, name) for name in (*small.split(), "int4", "uint4")]
    dtypes += [ml_dtypes.float8_e8m0fnu, ml_dtypes.complex32]
    dtypes += [[("qint8", "i1")], [("quint16", "u2")], [("qint32", "i4")]]
    old = {
        f"t{number}": random_array(number, 30_001 * dtype.itemsize, dtype)
        for number, dtype in enumerate(map(np.dtype, dtypes))
    }
    for array in old.values():
        if array.dtype.name.endswith("int4"):
            array.view("u1")[:] &= 7
    old["bool"] = random_array(0, 30_001, "u1") > 127
    old["odd"] = np.resize(np.array([0.0, -0.0, np.nan, -np.nan, np.inf], "f4"), 30_001)
    new = step(old) | {"odd": np.concatenate([-old["odd"][:50], old["odd"][50:]])}
    link.direct.send("m", old)
    reader = kind(far, link.direct.fetch("m"))
    reader.read()
    link.direct.send("m", new)
    with link.carrying(most=25_000):  # This is less than any one tensor.
        held = reader.read()
    assert {key: held[key].tobytes() for key in held} == {k: v.tobytes() for k, v in new.items()}


@READERS
def test_strings_scalars_and_empty_tensors_go_along(link, far, kind):
    def extras(number):
        words = np.array([b"word" * number] * 50, object)
        return {"words": words, "count": np.array(number), "empty": np.zeros((0, 3))}

    link.direct.send("m", extras(1) | OLD)
    reader = kind(far, extras(1) | OLD)
    reader.read()
    link.direct.send("m", extras(2) | NEW)
    with link.carrying(most=LITTLE):
        held = dict(reader.read())
    assert (held.pop("words")[49], held.pop("count"), held.pop("empty").size) == (b"wordword", 2, 0)
    assert_all_same(held, NEW)


@READERS
def test_a_reader_that_altered_its_arrays_gets_that_block_whole(link, far, kind):
    reader, held = reader_at(link, far, kind)
    held["embedding"][MIB // 4 + 7] = 1
    link.direct.send("m", NEW)
    before = far.traffic()
    assert_all_same(reader.read(), NEW)
    assert MIB <= (far.traffic() - before).moved < MIB + LITTLE


@READERS
def test_a_wholly_changed_model_costs_no_more_than_its_size(link, far, kind):
    reader, _ = reader_at(link, far, kind)
    link.direct.send("m", other := model(1))
    with link.carrying(most=SIZE + 2000):
        assert_all_same(reader.read(), other)


@READERS
@pytest.mark.parametrize("others_read", [False, True])
def test_a_reader_that_is_several_versions_behind(link, far, kind, others_read):
    first, *later = versions(6)
    reader, _ = reader_at(link, far, kind, first)
    other = Filler(far, first)
    for tensors in later:
        link.direct.send("m", tensors)
        if others_read:
            other.read()
    with link.carrying(most=LITTLE):
        assert_all_same(reader.read(), later[-1])


@pytest.mark.parametrize("kind", [Watcher, Fetcher])
def test_tensors_that_are_added_removed_reshaped_grown_or_frozen(link, far, kind):
    tensors = OLD
    reader, _ = reader_at(link, far, kind)
    extra = random_array(7, 300_000)
    changes = [
        (lambda: {"added": extra} | step(tensors), extra.nbytes),
        (lambda: {key: changed(tensors[key]) for key in tensors if key != "head"}, 0),
        (lambda: dict(reversed(step(tensors).items())), 0),
        (lambda: tensors | {"layer": changed(tensors["layer"]).reshape(2, -1)}, 0),
        (lambda: tensors | {"embedding": np.append(tensors["embedding"], extra)}, 305_000),
        (lambda: tensors | {"added": extra.view("i2")}, extra.nbytes),
    ]
    connections = link.connections
    for change, cost in changes:
        link.direct.send("m", tensors := change())
        with link.carrying(most=cost + LITTLE):
            assert_all_same(reader.read(), tensors)
    link.direct.send("m", tensors)
    with link.carrying(most=2000):
        assert_all_same(reader.read(), tensors)
    assert link.connections == connections


@READERS
def test_a_delta_goes_on_over_cut_links(link, far, kind):
    reader, _ = reader_at(link, far, kind)
    link.direct.send("m", new := step(OLD, share=0.2))
    link.cut_every(100_000)
    with link.carrying(most=SIZE // 4):
        assert_all_same(reader.read(), new)
    assert link.cuts > 0


@READERS
def test_a_delta_may_be_cut_anywhere(link, far, kind):
    tensors = OLD
    reader, _ = reader_at(link, far, kind)
    for number, offset in enumerate(range(0, 2400, 150), 1):
        link.direct.send("m", tensors := step(tensors, number))
        link.cut_after(offset)
        with link.carrying(most=LITTLE):
            assert_all_same(reader.read(), tensors)
        assert link.cuts == number


@READERS
def test_a_store_that_never_reconnects_still_falls_back(link, kind):
    with tensord.connect(link.address, encoding="delta", reconnect=0, timeout=TIMEOUT) as far:
        reader, held = reader_at(link, far, kind)
        held["layer"][1000] = 1
        link.direct.send("m", NEW)
        assert_all_same(reader.read(), NEW)


@READERS
def test_a_restarted_daemon(kind):
    settings = {"no_gpu": True, "listen": "unix:socket", "state_dir": "state"}
    first, second, third = (each | {"embedding": OLD["embedding"]} for each in versions(3))
    with tensord.serve(**settings) as daemon, daemon.connect() as direct:
        store = tensord.connect("unix:socket", encoding="delta", timeout=TIMEOUT)
        direct.send("m", first, device="DISK:0")
        (reader := kind(store, first)).read()
    with tensord.serve(**settings) as daemon, daemon.connect() as direct, store:
        direct.send("m", second)
        before = store.traffic()
        assert_all_same(reader.read(), second)
        assert (store.traffic() - before).moved <= SIZE - SIZES["embedding"]
        direct.send("m", third)
        before = store.traffic()
        assert_all_same(reader.read(), third)
        assert (store.traffic() - before).moved < LITTLE


def test_altered_arrays_are_filled_although_their_version_goes_meanwhile(link, far, monkeypatch):
    reader, arrays = reader_at(link, far, Filler)
    arrays["layer"][1000] = 1
    link.direct.send("m", NEW)
    latest, accept = step(NEW, 9), link.link

    def replace_and_accept(near):  # The reader asks again on a new connection.
        link.direct.send("m", latest)
        accept(near)

    monkeypatch.setattr(link, "link", replace_and_accept)
    arrays["embedding"][1000] = 1
    held = reader.read()
    assert_all_same(held, latest if link.connections > 1 else NEW)


def test_any_base_gives_the_right_bytes_and_is_left_as_it_was(link, far):
    link.direct.send("other", model(1))
    link.direct.send("m", model(2))
    bases = [far.fetch("other"), far.fetch("m"), far.fetch("m", "head"), model(3), [1, "text"], {}]
    bases.append(far.fetch("m", boxes={"layer": np.s_[10:]}))
    link.direct.remove("m")
    link.direct.send("m", NEW)
    for base in bases:
        assert_all_same(far.fetch("m", base=base), NEW)
    assert_all_same(bases[1], model(2))


def test_a_base_need_not_have_come_from_this_name(link, far):
    link.direct.send("m", OLD)
    link.direct.send("twin", OLD)
    pickled = pickle.loads(pickle.dumps(far.fetch("m")))
    link.direct.send("m", NEW)
    for base in pickled, link.direct.fetch("twin"), OLD, list(OLD.values()):
        with link.carrying(most=LITTLE):
            assert_all_same(far.fetch("m", base=base, mode="copy"), NEW)


def test_a_kept_version_is_a_base_for_a_new_reader(link, far):
    link.direct.send("m", OLD, keep=2)
    link.direct.send("m", NEW)
    with link.carrying(most=LITTLE):
        far.fetch_into("m", arrays := copy_of(OLD))
    assert_all_same(arrays, NEW)


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("by_index", [False, True])
def test_chosen_tensors(link, far, is_named, by_index):
    keys = list(SIZES) if is_named else range(4)
    chosen = [2, 0] if by_index else [keys[2], keys[0]]

    def send(tensors):
        link.direct.send("m", dict(zip(keys, tensors.values(), strict=True)))
        return [tensors["head"], tensors["embedding"]]

    arrays = {key: array.copy() for key, array in zip(chosen, send(OLD), strict=True)}
    watch = far.watch("m", chosen, wait=TIMEOUT)
    next(watch)
    for tensors in versions(3)[1:]:  # The arrays are first named by digests, and then by version.
        expected = send(tensors)
        with link.carrying(most=LITTLE):
            far.fetch_into("m", arrays)
            for held in arrays, next(watch):
                assert_all_same(dict(enumerate(held.values())), dict(enumerate(expected)))
    assert link.connections == 2


def test_boxes_travel_whole_and_are_not_kept(link, far):
    boxes, part = {"layer": np.s_[5:]}, np.zeros_like(OLD["layer"][5:])
    watch = far.watch("m", boxes=boxes, wait=TIMEOUT)
    for tensors in OLD, NEW:
        link.direct.send("m", tensors)
        far.fetch_into("m", part, boxes=boxes)
        assert_same(part, tensors["layer"][5:])
        assert_same((bundle := next(watch))["layer"], part)
    bundle = weakref.ref(bundle)
    assert bundle() is None


@pytest.fixture
def named_versions(monkeypatch):
    """The `base_version` of each fetch_into."""
    named, begin = [], tensord._native.fetch_begin

    def note(connection, fetch):
        named.append(fetch.base_version)
        return begin(connection, fetch)

    monkeypatch.setattr(tensord._native, "fetch_begin", note)
    return named


def test_two_sets_of_arrays_take_turns(link, far, named_versions):
    buffers, sent = [copy_of(model(1)), list(model(2).values())], []
    for number, tensors in enumerate(versions(6)):
        sent.append(link.direct.send("m", tensors))
        with link.carrying(most=LITTLE if number > 1 else SIZE + LITTLE):
            far.fetch_into("m", arrays := buffers[number % 2])
        held = arrays if number % 2 == 0 else dict(zip(SIZES, arrays, strict=True))
        assert_all_same(held, tensors)
    assert named_versions == [0, 0, *sent[:4]]
    assert link.connections == 1


def test_a_version_is_named_only_if_all_the_arrays_hold_it(link, far, named_versions):
    first, second, third = versions(3)
    version = link.direct.send("m", first)
    link.direct.send("other", model(1))
    far.fetch_into("m", arrays := model(2))
    link.direct.send("m", second)
    far.fetch_into("m", {"head": arrays["head"]})
    link.direct.send("m", third)
    with link.carrying(most=LITTLE):
        far.fetch_into("m", arrays)
    assert_all_same(arrays, third)
    far.fetch_into("other", arrays)
    far.fetch_into("m", arrays)
    for array in arrays.values():
        array[:] = 0  # They now look like new arrays at the addresses of the old ones.
    far.fetch_into("m", arrays)
    assert_all_same(arrays, third)
    assert named_versions == [0, version, 0, 0, 0, 0]
    assert link.connections == 1


def test_a_store_remembers_a_bounded_number_of_arrays(link, far, monkeypatch):
    monkeypatch.setattr(tensord._filling, "MAX_REMEMBERED", 3)
    link.direct.send("m", OLD["head"])
    for array in [np.zeros_like(OLD["head"]) for _ in range(10)]:
        far.fetch_into("m", array)
        assert 0 < len(far._pool.filled) <= 3


def test_a_fill_keeps_no_array_alive(link, far):
    link.direct.send("m", OLD["head"])
    for dtype in "f4", "i4":
        array = np.zeros(OLD["head"].shape, dtype)
        try:
            far.fetch_into("m", array)
        except ValueError:
            assert not array.any()
        alive = weakref.ref(array)
        del array
        assert alive() is None


def test_arrays_that_are_not_contiguous_or_not_little_endian(link, far):
    def shaped(tensors):
        return {key: array.view("u4").reshape(2, -1) for key, array in tensors.items()}

    link.direct.send("m", shaped(OLD))
    arrays = shaped(model(1))
    arrays["embedding"] = np.asfortranarray(arrays["embedding"])
    arrays["layer"] = arrays["layer"].astype(">u4")
    far.fetch_into("m", arrays)
    link.direct.send("m", shaped(NEW))
    with link.carrying(most=LITTLE):
        far.fetch_into("m", arrays)
    assert_all_same({key: array.astype("u4") for key, array in arrays.items()}, shaped(NEW))


def test_such_arrays_are_copied_only_up_to_a_limit(link, far, monkeypatch):
    monkeypatch.setattr(tensord._filling, "MAX_COPIED", 2 * MIB)
    arrays = {key: np.zeros(2 * array.size, "f4")[::2] for key, array in OLD.items()}
    for tensors in OLD, NEW:
        link.direct.send("m", tensors)
        start = link.carried
        far.fetch_into("m", arrays)
    assert 0 < link.carried - start - SIZES["embedding"] < LITTLE
    assert_all_same(arrays, NEW)
    assert link.connections == 1


def test_tied_weights_are_patched_once(link, far):
    def tied(tensors):
        return tensors | {"output": tensors["embedding"]}

    arrays = tied(model(1))
    for number, tensors in enumerate(versions(3)):
        link.direct.send("m", tied(tensors))
        with link.carrying(most=LITTLE if number else 2 * SIZE):
            far.fetch_into("m", arrays)
        assert_all_same(arrays, tied(tensors))
    assert link.connections == 1


@pytest.mark.parametrize("shift", [0, 1000])
def test_of_arrays_that_overlap_the_last_one_wins(link, far, shift):
    size = OLD["layer"].size
    memory = np.zeros(size + shift, "f4")
    arrays = {"a": memory[:size], "b": memory[shift:]}
    for one, other in (OLD, model(1)), (NEW, step(model(1))), (NEW, step(model(1))):
        link.direct.send("m", {"a": one["layer"], "b": other["layer"]})
        far.fetch_into("m", arrays)
        assert_same(memory, np.append(one["layer"][:shift], other["layer"]))


def test_a_watch_of_a_prefix_has_a_base_for_each_name(link, far):
    models = {f"p/{number}": model(number) for number in range(3)}
    watch = far.watch("p/", prefix=True, wait=TIMEOUT)
    for most in 4 * SIZE, LITTLE:
        link.direct.send_many(models := {name: step(each) for name, each in models.items()})
        with link.carrying(most=most):
            for tensors in models.values():
                assert_all_same(next(watch), tensors)


def test_a_watch_keeps_only_so_much_alive_but_uses_what_the_caller_keeps(link, far, monkeypatch):
    monkeypatch.setattr(tensord._bases, "MAX_KEPT", SIZE)
    link.direct.send_many(dict.fromkeys("abcde", OLD))
    watch = far.watch("", prefix=True, removals=True, wait=TIMEOUT)
    kept = next(watch)
    given = {name: weakref.ref(next(watch)) for name in "bcde"}
    assert [name for name in given if given[name]()] == ["d", "e"]
    link.direct.remove("e")
    assert isinstance(next(watch), tensord.Removal) and given["e"]() is None
    link.direct.send(kept.name, NEW)
    with link.carrying(most=LITTLE):
        assert_all_same(next(watch), NEW)
    watch.close()
    gc.collect()
    assert given["d"]() is None


def test_a_watch_of_one_name_keeps_only_its_last_bundle(link, far):
    reader, first = reader_at(link, far, Watcher)
    first = weakref.ref(first)
    assert first()
    link.direct.send("m", NEW)
    reader.read()
    assert first() is None
