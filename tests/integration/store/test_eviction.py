"""Bundles that were sent as evictable give way to any send, and nothing else does."""

import mmap
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import MIB, REAL_GPU, SANITIZED, eventually, http_get
from queues import pop, push
from wire import (
    ALREADY_EXISTS,
    FLOAT32,
    OK,
    RESOURCE_EXHAUSTED,
    UINT8,
    Peer,
    blob,
    header,
    op,
    request,
    send,
    tensor,
)

DEVICES = ["CPU:0", "SHM:0", "DISK:0", "GPU:0"]
LIMITS = [f"--{kind}-limit=16M" for kind in ("memory", "shm", "disk", "gpu")]


@pytest.fixture
def daemon(start_with_devices):
    return start_with_devices(*LIMITS)


def put(peer, name, device, mib, code=OK, **fields):
    """Sends a little less than so many MiB, which a GPU does not round up to more."""
    return peer.ask(send(name, device, blob(bytes(mib * MIB - 400_000)), **fields), code)


def fill(peer, device, names="abc"):
    put(peer, "kept", device, 4)
    for name in names:
        put(peer, name, device, 4, evictable=True)


def pipeline(peer, requests):
    """Gives the replies' codes."""
    codes = []
    for start in range(0, len(requests), 1000):
        batch = requests[start : start + 1000]
        peer.write(b"".join(batch))
        codes += [peer.reply().code for _ in batch]
    return codes


def marks(daemon):
    return {bundle["name"]: bundle["evictable"] for bundle in daemon.json("ls")}


@pytest.mark.parametrize("device", DEVICES)
def test_the_least_recently_used_goes_first(daemon, peer, device):
    put(peer, "elsewhere", "SHM:0" if device == "DISK:0" else "DISK:0", 1, evictable=True)
    fill(peer, device)
    peer.fetch("a")
    peer.ask(request(stat={"name": "b"}))
    put(peer, "new", device, 4)
    assert daemon.names() == ["a", "c", "elsewhere", "kept", "new"]
    put(peer, "newer", device, 4)
    assert daemon.names() == ["a", "elsewhere", "kept", "new", "newer"]
    metrics = http_get(daemon.address, "/metrics")[2]
    assert f'tensord_evictions_total{{device="{device}"}} 2\n' in metrics
    assert f'tensord_evicted_bytes_total{{device="{device}"}} {8 * MIB - 800_000}\n' in metrics


@pytest.mark.parametrize("device", DEVICES)
def test_nothing_goes_for_a_send_that_would_fail_anyway(daemon, peer, device):
    fill(peer, device)
    parts = [blob(bytes(2 * MIB))] * 7
    for manifest in True, False:
        peer.ask(send("large", device, *parts, manifest=manifest), RESOURCE_EXHAUSTED)
        if device != "CPU:0":  # With no manifest, the data would pass through memory.
            break
    put(peer, "kept", device, 4, ALREADY_EXISTS, if_absent=True)
    assert daemon.names() == ["a", "b", "c", "kept"]
    put(peer, "large", device, 11)
    assert daemon.names() == ["kept", "large"]
    put(peer, "more", device, 4, RESOURCE_EXHAUSTED)


def test_an_op_that_grows_as_it_is_decoded_and_a_copy_get_room_too(daemon, peer):
    put(peer, "source", "DISK:0", 4)
    fill(peer, "CPU:0")
    peer.ask(send("splat", "", tensor(FLOAT32, [900_000], float_val=[1]), manifest=False))
    peer.ask(request(copy={"name": "source", "new_name": "copy", "device": "CPU:1"}))
    assert daemon.names() == ["c", "copy", "kept", "source", "splat"]


@pytest.mark.skipif(REAL_GPU, reason="it fills the stand-in's 256 MiB")
def test_a_gpu_that_runs_out_below_its_limit_evicts(start_with_devices):
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        fill(peer, "GPU:0")
        size = 244 * MIB
        manifest = [{"dtype": UINT8, "shape": [size], "size": size}]
        peer.ask(request(open_draft={"name": "large", "device": "GPU:0", "tensors": manifest}))
    assert daemon.names() == ["b", "c", "kept"]


@pytest.mark.parametrize("device", ["CPU:0", "DISK:0"])
def test_a_version_that_must_stay_keeps_its_name(daemon, peer, device):
    first = put(peer, "mixed", device, 4, keep=2).version
    put(peer, "mixed", device, 4, evictable=True)
    put(peer, "cache", device, 4, evictable=True, keep=2)
    put(peer, "cache", device, 4, evictable=True)
    put(peer, "new", device, 4)
    assert len(daemon.json("history", "cache")) == 1
    put(peer, "newer", device, 4)
    put(peer, "newest", device, 4, RESOURCE_EXHAUSTED)
    assert daemon.names() == ["mixed", "new", "newer"]
    peer.fetch("mixed", version=first)


def test_a_name_that_has_moved_goes_with_its_history(daemon, peer):
    for _ in range(3):
        put(peer, "cache", "DISK:0", 4, evictable=True, keep=3)
    peer.ask(request(copy={"name": "cache", "new_name": "moved", "is_move": True}))
    put(peer, "large", "DISK:0", 14)
    assert daemon.names() == ["large"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_bundle_whose_data_a_copy_shares_is_passed_over(daemon, peer, device):
    fill(peer, device)
    peer.ask(request(copy={"name": "a", "new_name": "copy"}))
    put(peer, "new", device, 4)
    assert marks(daemon) == {"a": True, "c": True, "copy": False, "kept": False, "new": False}


def test_a_file_that_is_mapped_is_passed_over(daemon, peer):
    fill(peer, "SHM:0")
    with Path(daemon.json("stat", "a")["path"]).open() as file:
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with mapping:
        put(peer, "large", "SHM:0", 12, RESOURCE_EXHAUSTED)
        put(peer, "new", "SHM:0", 4)
    assert daemon.names() == ["a", "c", "kept", "new"]


def test_a_stalled_reader_does_not_keep_its_bundle(start):
    daemon = start("--memory-limit=64M", "--no-gpu")
    with Peer(daemon.address) as peer, Peer(daemon.address) as reader:
        put(peer, "cached", "", 40, evictable=True)
        reader.ask(request(fetch={"name": "cached"}))
        new = send("new", "", blob(bytes(40 * MIB)))
        eventually(lambda: pipeline(peer, [new]) == [OK])
    assert daemon.names() == ["new"]


def test_watchers_and_followers_see_a_removal(start, daemon, peer):
    follower = start("--follow", daemon.address, "--no-gpu")
    fill(peer, "CPU:0")
    eventually(lambda: len(follower.names()) == 4)
    assert not any(marks(follower).values())
    with Peer(daemon.address) as watcher:
        watcher.ask(request(watch={"name": "", "is_prefix": True, "removals": True}))
        put(peer, "new", "CPU:0", 4)
        gone = watcher.ask(request(watch={"resume": True, "wait_ms": -1})).bundles[0]
    assert gone.is_removed
    eventually(lambda: follower.names() == daemon.names())
    assert gone.name not in daemon.names()


@pytest.mark.parametrize(
    ("device", "how"), [("CPU:0", signal.SIGTERM), ("DISK:0", signal.SIGKILL)], ids=["cpu", "disk"]
)
def test_the_mark_outlives_a_restart_and_a_move_but_not_a_copy(
    start_with_devices, daemon, peer, device, how
):
    fill(peer, device, "cba")
    peer.ask(request(copy={"name": "a", "new_name": "moved", "is_move": True}))
    peer.ask(request(copy={"name": "moved", "new_name": "copy"}))
    expected = {"b": True, "c": True, "copy": False, "kept": False, "moved": True}
    assert marks(daemon) == expected
    daemon.stop(how)
    daemon = start_with_devices(*LIMITS)
    assert marks(daemon) == expected
    assert "Evictable:" in daemon.ctl("stat", "b").stdout.decode()
    assert daemon.ctl("ls").stdout.decode().count("  evictable\n") == 3
    with Peer(daemon.address) as again:
        put(again, "new", device, 4)
    assert daemon.names() == ["b", "copy", "kept", "moved", "new"]


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_senders_that_compete_for_a_full_cache_are_never_refused(daemon, peer, device):
    def churn(sender):
        sizes = [1, 1000, 5000, 70_000, 900_000] * 7
        with Peer(daemon.address) as own:
            for number, size in enumerate(sizes):
                data = blob(bytes([sender]) * size)
                own.ask(send(f"{sender}/{number}", device, data, evictable=True))

    put(peer, "kept", device, 4)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    assert "kept" in daemon.names()


def fill_with_small(peer, size, **fields):
    data = op(blob(bytes(size)))
    sends = [header(name=f"{number:05}", **fields) + data for number in range(16 * MIB // 1200)]
    return pipeline(peer, sends)


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
@pytest.mark.parametrize("manifest", [True, False])
def test_tensors_of_many_sizes_leave_room_for_their_description(peer, device, manifest):
    """Each size opens a slab, so these take far more memory than their data."""
    cached = [send(f"{number}", "", blob(bytes(70_000)), evictable=True) for number in range(250)]
    assert set(pipeline(peer, cached)) == {OK}
    tensors = [blob(bytes(int(64 * 1.125**power))) for power in range(40)]
    peer.ask(send("x" * 100, device, *tensors, manifest=manifest, ttl_ms=10**6))


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_a_large_description_gets_room_in_a_send_and_in_a_copy(peer, device):
    metadata = [{"key": "notes", "value": "x" * MIB}]
    cached = [send(f"{number}", "", blob(bytes(70_000)), evictable=True) for number in range(250)]
    copy = request(copy={"name": "x", "new_name": "y"})
    for change in send("x", device, blob(b"x"), metadata=metadata), copy:
        assert set(pipeline(peer, cached)) == {OK}
        peer.ask(change)


def test_small_bundles_give_way_to_a_large_one_in_whatever_order_they_were_used(daemon, peer):
    assert set(fill_with_small(peer, 1024, evictable=True)) == {OK}
    favourites = daemon.names()[::20]
    for name in favourites:
        peer.fetch(name)
    put(peer, "large", "", 8)
    assert set(favourites) < set(daemon.names())
    assert len(daemon.names()) > 5 * MIB // 1400


def test_the_room_of_scattered_small_bundles_comes_back(start):
    daemon = start("--memory-limit=16M", "--no-gpu")
    idle = daemon.status_kib("VmRSS")
    with Peer(daemon.address) as peer:
        assert RESOURCE_EXHAUSTED in fill_with_small(peer, 1024)
        names = daemon.names()
        doomed = [name for number, name in enumerate(names) if number % 20]
        assert set(pipeline(peer, [request(remove={"name": name}) for name in doomed])) == {OK}
        peer.ask(send("4K", "", blob(bytes(4096))))
        put(peer, "large", "", 14)
        assert all(peer.fetch(name)[1] == bytes(1024) for name in names[::20])
    assert SANITIZED or daemon.status_kib("VmHWM") - idle < 20 * 1024


def test_the_room_between_the_items_of_long_queues_comes_back(start):
    daemon = start("--memory-limit=16M", "--no-gpu")
    items = [(name, (b"%04d" % number) * 256) for number in range(1500) for name in "abcdef"]
    with Peer(daemon.address) as peer:
        assert set(pipeline(peer, [push(data, queue=name) for name, data in items])) == {OK}
        lease, leased = pop(peer, "b", count=10)
        for name in "acdf":
            peer.ask(request(remove_queue={"name": name}))
        put(peer, "large", "", 11)
        peer.ask(request(confirm=lease))
        for name, popped in ("b", leased), ("e", []):
            popped += pop(peer, name, count=1024)[1] + pop(peer, name, count=1024)[1]
            assert popped == [data for queue, data in items if queue == name]


@pytest.mark.parametrize("kind", ["files", "items"])
def test_the_memory_of_scattered_descriptions_comes_back(start, tmpfs, kind):
    daemon = start("--memory-limit=8M", "--no-gpu", f"--shm-dir={tmpfs}")
    names = [f"{number:0900}" for number in range(1200)]
    device, fields, removal = {
        "files": ("SHM:0", {}, "remove"),
        "items": ("CPU:0", {"push": {}}, "remove_queue"),
    }[kind]
    with Peer(daemon.address) as peer:
        data = blob(b"x" * 1000)
        assert set(pipeline(peer, [send(name, device, data, **fields) for name in names])) == {OK}
        before = daemon.memory_used()
        doomed = [name for number, name in enumerate(names) if number % 20]
        assert set(pipeline(peer, [request(**{removal: {"name": name}}) for name in doomed])) == {
            OK
        }
        peer.ask(send("large", "", blob(bytes(8 * MIB - before + 700_000))))
        if kind == "files":
            assert all(peer.fetch(name)[1] == b"x" * 1000 for name in names[::20])
        else:
            peer.ask(request(pop={"name": names[0]}))
            assert peer.read_data(peer.reply().bundle) == b"x" * 1000
