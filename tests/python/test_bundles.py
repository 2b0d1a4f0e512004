"""Fetched and mapped bundles, and filling the caller's arrays."""

import collections
import copy
import gc
import os
import pickle
import re
import resource
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensord
from checks import assert_same, noise, peak_allocation, script
from harness import MIB, run
from mounts import after_mounting

TABLE = np.arange(40, dtype="i4").reshape(10, 4)


def is_mapped(path):
    return path in Path("/proc/self/maps").read_text()


def test_a_bundle_is_a_mapping_with_a_version(store):
    version = store.send("a", {"z": TABLE, "y": 1.5}, metadata={"step": "7"})
    bundle = store.fetch("a")
    assert isinstance(bundle, Mapping)
    assert (bundle.name, bundle.version, bundle.metadata) == ("a", version, {"step": "7"})
    assert (list(bundle), "z" in bundle, bundle.get("x")) == (["z", "y"], True, None)
    assert bundle.info.tensors[0] == tensord.TensorInfo("z", "int32", (10, 4), 160)
    assert (
        repr(bundle) == f"<tensord.Bundle 'a' version {version}: 2 tensors, 168 bytes, from CPU:0>"
    )
    assert np.shares_memory(bundle["z"], bundle.numpy()["z"])


def test_a_device_has_the_name_that_a_send_gives_it(store):
    store.send("a", TABLE, device="SHM:0")
    described = store.fetch("a"), store.stat("a"), *store.list(), *store.history("a")
    assert [each.device for each in described] == ["SHM:0"] * 4
    full_names = {device.name: device.full_name for device in store.devices()}
    assert full_names["SHM:0"] == "/job:worker/replica:0/task:0/device:SHM:0"


def test_a_listing_does_not_claim_that_there_is_no_metadata(store):
    store.send("a", TABLE, metadata={"step": "7"})
    listed = *store.list(), *store.history("a"), *store.changes("a", wait=False)
    assert [info.metadata for info in listed] == [None] * 3
    store.send("a", [])
    assert store.stat("a").metadata == store.fetch("a").metadata == {}


def test_a_bundle_that_is_sent_again_keeps_its_metadata_unless_given_other(store):
    store.send("a", TABLE, metadata={"step": "7"})
    bundle = store.fetch("a")
    store.send("same", bundle)
    store.send_many({"many": bundle, "plain": TABLE})
    store.send("none", bundle, metadata={})
    found = [store.stat(name).metadata for name in ("same", "many", "plain", "none")]
    assert found == [{"step": "7"}, {"step": "7"}, {}, {}]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_bundle_can_be_copied_and_pickled(store, duplicate):
    store.send("a", [0, TABLE, "text", np.zeros(0)], device="SHM:0")
    bundle = store.fetch("a", [1, 2, 3])
    twin = duplicate(bundle)
    bundle[1][:] = 0
    assert (twin.info, twin.is_in_place, list(twin)) == (bundle.info, False, [1, 2, 3])
    assert_same(twin[1], TABLE)
    assert (twin[2].item(), twin[3].shape) == (b"text", (0,))


def test_a_bundle_that_is_unpickled_on_read_only_buffers_does_not_write_to_them(store):
    store.send("a", TABLE)
    buffers = []
    pickled = pickle.dumps(store.fetch("a"), 5, buffer_callback=buffers.append)
    frozen = bytes(*buffers)
    twin = pickle.loads(pickled, buffers=[frozen])
    twin[0][:] = 1
    assert (twin[0] == 1).all() and frozen == TABLE.tobytes()


@pytest.mark.parametrize(("device", "auto"), [("CPU:0", False), ("SHM:0", True), ("DISK:0", False)])
def test_the_modes(store, device, auto):
    store.send("a", {"x": 1, "table": TABLE}, device=device)
    modes = {"auto": auto, "copy": False} | ({} if device == "CPU:0" else {"in_place": True})
    for mode, is_in_place in modes.items():
        assert store.fetch("a", mode=mode).is_in_place == is_in_place
        bundle = store.fetch("a", "table", rows=slice(2, 5), mode=mode)
        assert bundle.is_in_place == (mode == "in_place")
        assert_same(bundle["table"], TABLE[2:5])
        assert_same(store.fetch("a", 1, rows=slice(7, None), mode=mode)["table"], TABLE[7:])
    if device == "CPU:0":
        with pytest.raises(tensord.FailedPreconditionError, match="CPU:0"):
            store.fetch("a", mode="in_place")


def test_a_small_bundle_takes_one_request_until_it_changes_device(store):
    def requests(device):
        store.send("a", TABLE, device=device)
        before = collections.Counter(store.status().requests)
        bundle = store.fetch("a")
        made = collections.Counter(store.status().requests) - before
        assert_same(bundle[0], TABLE)
        assert bundle.is_in_place == (device == "SHM:0")
        return sorted(kind for kind, _ in made.elements() if kind != "status")

    devices = "CPU:0", "CPU:0", "DISK:0", "SHM:0", "SHM:0", "CPU:0"
    assert [" ".join(requests(device)) for device in devices] == [
        "fetch stat",
        "fetch",
        "fetch",
        "fetch map",
        "map stat",
        "fetch stat",
    ]


def test_a_bundle_whose_file_is_out_of_sight_is_mapped_by_its_descriptor(daemon, store):
    """As it is in a container that has only the daemon's socket."""
    store.send("a", TABLE, device="SHM:0")
    folder = Path(store.stat("a").path).parent
    hidden = after_mounting("-t", "tmpfs", "none", folder)
    text = 'b = tensord.connect(sys.argv[1]).fetch("a"); print(b.is_in_place, b[0].sum())'
    assert run(*hidden, *script(text, daemon.address)).stdout.decode() == f"True {TABLE.sum()}\n"


def test_a_small_part_does_not_keep_its_version_s_file(store):
    sent = noise("u1", 8, MIB)
    store.send("a", {"x": sent, "y": TABLE}, device="SHM:0")
    parts = store.fetch("a", "y"), store.fetch("a", "x", rows=slice(3, 4))
    assert not is_mapped(parts[0].info.path)
    assert_same(parts[1]["x"], sent[3:4])
    large = store.fetch("a", "x", rows=slice(3, 5))
    assert_same(large["x"], sent[3:5])
    pattern = rf"{re.escape(large.info.path)}\nSize: *(\d+) kB"
    (kibibytes,) = re.findall(pattern, Path("/proc/self/smaps").read_text())
    assert 2 * MIB <= 1024 * int(kibibytes) < 3 * MIB


def test_rows_of_strings_are_read_though_their_bundle_could_be_mapped(store):
    store.send("a", [["x", "y" * 2 * MIB, "z"]], device="SHM:0")
    assert store.fetch("a", rows=slice(1, 3))[0].tolist() == [b"y" * 2 * MIB, b"z"]


def test_any_number_of_fetches_can_be_kept(daemon, store):
    """To be quick, it shows the client a lower limit than the kernel's."""
    store.send("a", TABLE, device="SHM:0")
    store.send("large", np.ones(2 * MIB, "u1"))
    Path("limit").write_text("200\n")
    lowered = after_mounting("--bind", "limit", "/proc/sys/vm/max_map_count")
    text = """
        import pytest
        from pathlib import Path

        def blocks_with_huge_pages():
            return Path("/proc/self/smaps").read_text().count(" hg")

        stores = [tensord.connect(sys.argv[1]) for _ in range(2)]
        kept = [stores[i % 2].fetch("a") for i in range(300)]
        assert all(bundle[0][9, 3] == 39 for bundle in kept)
        assert Path("/proc/self/maps").read_text().count(kept[0].info.path) == 100
        with pytest.raises(tensord.ResourceExhaustedError, match="mappings.*vm.max_map_count"):
            stores[0].fetch("a", mode="in_place")

        # Advice to use huge pages would split the heap into more mappings.
        before = blocks_with_huge_pages()
        large = stores[0].fetch("large")
        assert large[0].all() and blocks_with_huge_pages() == before

        del kept[0]
        assert stores[0].fetch("a").is_in_place
        """
    run(*lowered, *script(text, daemon.address))


def test_mapping_touches_no_data(store):
    store.send("a", np.ones(32 * MIB, "u1"), device="SHM:0")
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    array = store.fetch("a")[0]
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 256
    assert array.all()


def test_readers_share_one_copy_of_the_memory(store):
    store.send("a", np.ones(8 * MIB, "u1"), device="SHM:0")
    bundles = [store.fetch("a") for _ in range(8)]
    assert all(bundle[0].all() for bundle in bundles)
    pattern = rf"{re.escape(bundles[0].info.path)}\n.*?^Pss: *(\d+) kB"
    shares = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL | re.MULTILINE)
    assert len(shares) == 8
    assert 1024 * sum(map(int, shares)) == pytest.approx(8 * MIB, rel=0.01)


@pytest.mark.parametrize("lend", [lambda b: b[0], lambda b: np.from_dlpack(b.dlpack()[0])])
def test_a_mapping_lasts_exactly_as_long_as_its_last_array(daemon, store, lend):
    sent = noise("f4", 512, 512)
    store.send("a", sent, device="SHM:0")
    bundle = store.fetch("a")
    path, corner = bundle.info.path, lend(bundle)[-3:, -3:]
    unused_capsule = bundle.dlpack()[0].__dlpack__()
    del bundle, unused_capsule
    store.send("a", np.zeros_like(sent), device="SHM:0")
    store.remove("a")
    store.close()
    daemon.stop()
    gc.collect()
    folder = os.path.dirname(path)  # The daemon gives a replaced file another name.
    assert not os.path.exists(path) and is_mapped(folder)
    assert_same(corner, sent[-3:, -3:])
    del corner
    assert not is_mapped(folder)


@pytest.mark.parametrize("device", ["SHM:0", "DISK:0"])
def test_a_write_to_a_mapped_array_reaches_nobody_else(store, device):
    sent = noise("u1", MIB)
    store.send("a", sent, device=device)
    writer, reader = (store.fetch("a", mode="in_place") for _ in range(2))
    stored = Path(writer.info.path).read_bytes()
    writer[0][:] = 1
    assert (writer[0] == 1).all()
    assert_same(reader[0], sent)
    assert_same(store.fetch("a", mode="copy")[0], sent)
    assert Path(writer.info.path).read_bytes() == stored


def test_filling_arrays_of_any_layout(store):
    small = noise(ml_dtypes.bfloat16, 3)
    sent = dict.fromkeys(("plain", "turned", "big", "buffer", "unwanted"), TABLE)
    version = store.send("a", sent | {"small": small, "text": ["a", "b"], "scalar": 2.5})
    wide = np.zeros((4, 20), "i4")
    arrays = {
        "text": np.empty(2, object),
        "small": np.zeros_like(small),
        "buffer": memoryview(bytearray(160)).cast("i", (10, 4)),
        "big": np.zeros((10, 4), ">i4"),
        "turned": wide[:, ::2].T,
        "plain": np.zeros_like(TABLE),
        "scalar": np.zeros(()),
    }
    assert store.fetch_into("a", arrays).version == version
    for key in "plain", "turned", "big", "buffer":
        assert arrays[key].tolist() == TABLE.tolist()
    assert not wide[:, 1::2].any()
    assert (arrays["text"].tolist(), arrays["scalar"]) == ([b"a", b"b"], 2.5)
    assert_same(arrays["small"], small)


def test_filling_rows_and_with_no_copy(store):
    sent = noise("f4", 2048, 1024)
    store.send("a", sent)
    array = np.empty_like(sent[1024:])
    assert peak_allocation(lambda: store.fetch_into("a", array, rows=slice(1024, None))) < MIB
    assert_same(array, sent[1024:])


@pytest.mark.parametrize(
    ("second", "kind", "complaint"),
    [
        ([np.zeros((4, 10), "i4")], ValueError, r"is int32\[10, 4\], but .* is int32\[4, 10\]"),
        ([np.zeros((10, 4), "f4")], ValueError, "float32"),
        ([], ValueError, "2 tensors, but 1 arrays"),
        ([np.broadcast_to(TABLE, TABLE.shape)], TypeError, "read-only"),
        ([TABLE.tolist()], TypeError, "cannot write into list"),
    ],
)
def test_nothing_is_filled_unless_all_fits(store, second, kind, complaint):
    store.send("a", [TABLE, TABLE])
    first = np.zeros_like(TABLE)
    with pytest.raises(kind, match=complaint):
        store.fetch_into("a", [first, *second])
    assert not first.any()
    assert_same(store.fetch("a")[1], TABLE)


def test_one_array_is_had_without_building_the_description(store, monkeypatch):
    store.send("a", {"w": np.arange(3), "b": np.float32(2), "empty": np.zeros((0, 2))})
    store.send("list", [np.arange(2), np.arange(4)])
    with monkeypatch.context() as patch:
        patch.delattr(tensord._native, "describe")
        assert store.fetch("a")["b"] == 2
        assert store.fetch("a")["empty"].shape == (0, 2)
        assert store.fetch("list")[1].tolist() == [0, 1, 2, 3]
    for name, key in ("a", 0), ("a", "w\0"), ("list", ""), ("list", -1), ("list", 2**70):
        with pytest.raises(KeyError):
            store.fetch(name)[key]
    assert store.fetch("list", [1])[1].size == 4
