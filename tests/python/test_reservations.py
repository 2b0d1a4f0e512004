"""Sends that write straight into SHM, reserved bundles, and readers of files that are reused."""

import contextlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensord
from harness import MIB, TIMEOUT, Daemon, eventually, http_get

LARGE = 3 * MIB
LAYOUT = {"w": ("float32", (LARGE // 4,)), "flags": ("bool", (3,)), "none": ("int8", (0,))}


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self):
        listen = f"unix:{self.folder}/socket", "127.0.0.1:0"
        self.daemon = Daemon(f"--shm-dir={self.folder}/files", "--no-gpu", listen=listen)

    def counter(self, direction):
        text = http_get(self.daemon.addresses[1], "/metrics")[2]
        return float(text.partition(f"\ntensord_{direction}_bytes_total ")[2].split()[0])

    def received(self):
        return self.counter("received")


@pytest.fixture
def host():
    host = Host(tempfile.mkdtemp(dir="/dev/shm"))
    yield host
    host.daemon.stop()
    shutil.rmtree(host.folder)


@pytest.fixture
def near(host):
    with tensord.connect(host.daemon.address, timeout=TIMEOUT) as store:
        yield store


def used(store):
    return next(device.used for device in store.devices() if "SHM" in device.name)


def test_a_large_send_to_shm_passes_no_socket(host, near):
    for step, device in enumerate(["SHM:0", None, None]):
        tensors = {
            "strided": np.arange(LARGE // 2, dtype="i4")[::2] + step,
            "words": np.array([b"a", b"bc"], object),
            "flags": np.array([True, False]),
        }
        near.send("m", tensors, device=device, metadata={"step": str(step)})
        fetched = near.fetch("m")
        np.testing.assert_equal(fetched.numpy(), tensors)
        assert fetched.is_in_place and fetched.metadata == {"step": str(step)}
    near.update("m", {"more": np.ones(LARGE, "u1")})
    assert list(near.fetch("m")) == [*tensors, "more"]
    assert host.received() < 20_000
    assert near.traffic().size >= 4 * LARGE


def test_a_send_that_exceeds_the_cache_keeps_every_byte_of_odd_tensors(host, near):
    data = np.frombuffer(random.randbytes(33 * MIB), np.uint8)
    tensors = [data[1:4], data[3:], data[:17], data[:0], data[5 : 2 * MIB + 12]]
    near.send("m", tensors, device="SHM:0")
    assert host.received() < MIB
    assert all(map(np.array_equal, near.fetch("m").values(), tensors))


def test_a_refused_send_in_place_changes_nothing(near):
    version = near.send("m", np.zeros(LARGE, "u1"), device="SHM:0")
    with pytest.raises(tensord.AlreadyExistsError):
        near.send("m", np.ones(LARGE, "u1"), if_absent=True)
    with (
        pytest.raises(tensord.InvalidArgumentError, match="bool"),
        near.reserve("m", {"flags": ("bool", (LARGE,))}) as arrays,
    ):
        arrays["flags"].view("u1")[:] = 2
    assert near.stat("m").version == version


@pytest.mark.parametrize(("way", "device"), [(0, "SHM:0"), (0, "CPU:0"), (1, "SHM:0")])
def test_a_reserved_bundle_is_filled_and_committed(host, way, device):
    with tensord.connect(host.daemon.addresses[way]) as store:
        for step in range(1, 5):
            with store.reserve("m", LAYOUT, device=device, metadata={"k": "v"}) as arrays:
                assert not arrays["w"].any()
                arrays["w"][5:] = step
                arrays["flags"] = [True, False, True]
            arrays["w"][5] = -1  # It is too late for that.
            fetched = store.fetch("m")
            assert (fetched.version, fetched.metadata) == (arrays.version, {"k": "v"})
            assert fetched["w"].sum() == step * (LARGE // 4 - 5) and arrays["w"][6] == step
            assert fetched["flags"].tolist() == [True, False, True] and fetched["none"].size == 0
    assert arrays.is_in_place == (host.received() < MIB) == ((way, device) == (0, "SHM:0"))


def test_a_reservation_that_is_not_committed_leaves_nothing(near):
    with pytest.raises(KeyError), near.reserve("m", LAYOUT, device="SHM:0") as arrays:
        arrays["other"]
    with pytest.raises(tensord.FailedPreconditionError):
        arrays.commit()
    del arrays
    near.reserve("m", LAYOUT, device="SHM:0")
    with pytest.raises(TypeError, match="strings"):
        near.reserve("m", [np.array([b"a"], object)])
    eventually(lambda: used(near) == 0)
    assert near.list() == []


def test_a_reserved_bundle_outlasts_a_restart(host, near):
    with near.reserve("m", LAYOUT, device="SHM:0") as arrays:
        arrays["w"] = 3
        host.daemon.stop(signal.SIGKILL)
        host.start()
    assert (near.fetch("m")["w"] == 3).all()


def test_a_forked_child_can_fill_but_not_spoil_a_reserved_bundle(near):
    context = multiprocessing.get_context("fork")
    has_filled, is_committed = context.Event(), context.Event()

    def fill_twice():
        arrays["w"] = 1
        has_filled.set()
        is_committed.wait(TIMEOUT)
        arrays["w"] = 2

    with near.reserve("m", LAYOUT, device="SHM:0") as arrays:
        child = context.Process(target=fill_twice)
        child.start()
        assert has_filled.wait(TIMEOUT)
    is_committed.set()
    child.join(TIMEOUT)
    assert child.exitcode == 0 and (near.fetch("m")["w"] == 1).all()


def test_every_mapping_that_is_kept_stays_as_it_was(near):
    """Readers map, keep and drop versions at random, while the writer's files are reused."""
    steps, count = int(os.environ.get("STEPS", 400)), 80_000
    inodes, problems, checked, is_over = set(), [], [], threading.Event()

    def by_path():
        info = near.stat("m", digest=False)
        try:
            return np.memmap(info.path, "u4", "r")[-count:], int(info.metadata["step"])
        except FileNotFoundError:
            return by_client()

    def by_client():
        bundle = near.fetch("m", mode="in_place")
        return bundle[0], int(bundle.metadata["step"])

    def read(seed):
        choices, kept = random.Random(seed), []
        while not is_over.is_set():
            kept.append(choices.choice([by_client, by_path])())
            while kept and choices.random() < 0.6:
                values, step = kept.pop(choices.randrange(len(kept)))
                (checked if (values == step).all() else problems).append(step)
                del values

    def write(step):
        options = {"device": "SHM:0", "metadata": {"step": str(step)}}
        if step % 3:
            near.send("m", np.full(count, step, "u4"), **options)
        else:
            with near.reserve("m", [("uint32", (count,))], **options) as arrays:
                arrays[0] = step
        inodes.add(Path(near.stat("m", digest=False).path).stat().st_ino)

    write(0)
    readers = [threading.Thread(target=read, args=[seed]) for seed in range(3)]
    for reader in readers:
        reader.start()
    try:
        for step in range(1, steps):
            write(step)
    finally:
        is_over.set()
        for reader in readers:
            reader.join()
    assert problems == [] and len(set(checked)) > 10
    assert len(inodes) < steps / 4


# Drafts


def shards(cuts):
    """Cuts a tensor at the given place of each axis."""
    halves = [(slice(0, cut), slice(cut, None)) if cut else (slice(None),) for cut in cuts]
    return list(itertools.product(*halves))


@pytest.mark.parametrize("cuts", [(9, 0, 0), (0, 0, 411), (0, 70, 0), (10, 60, 333)])
def test_writers_fill_their_boxes_of_a_draft_in_place(host, near, cuts):
    whole = np.random.default_rng(1).integers(0, 1 << 31, (23, 130, 701), "int32")
    others = {
        "words": np.array([b"a", b"bc"], object),
        "step": np.array(7),
        "none": np.ones((0, 2)),
    }
    first, *rest = shards(cuts)
    with near.open_draft("a", {"w": whole, **others}, device="SHM:0") as draft:
        draft.write({"w": whole[first], **others}, boxes={"w": first})
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda box: draft.write(whole[box], boxes={"w": box}), rest))
    assert host.received() < 64 << 10
    bundle = near.fetch("a")
    for name, array in {"w": whole, **others}.items():
        np.testing.assert_array_equal(bundle[name], array, strict=True)


@pytest.mark.parametrize("device", ["SHM:0", "CPU:0"])
def test_a_draft_takes_writes_in_place_and_through_sockets_alike(host, near, device):
    whole = np.random.default_rng(2).integers(0, 256, (3, LARGE), "uint8")
    with near.open_draft("a", [whole], device=device) as draft:
        draft.write(whole[:1], boxes={0: np.s_[:1]})
        with pytest.raises(tensord.InvalidArgumentError, match="overlaps"):
            draft.write(np.zeros_like(whole[:2]), boxes={0: np.s_[:2]})
        before = host.received()
        draft.write(whole[1:2], boxes={0: np.s_[1:2]})
        with tensord.connect(host.daemon.addresses[1]) as far:
            far.draft(draft.id).write(whole[2:], boxes={0: np.s_[2:]})
    assert (host.received() - before) // LARGE == (1 if device == "SHM:0" else 2)
    np.testing.assert_array_equal(near.fetch("a")[0], whole)


# Queues


def test_large_items_are_pushed_and_popped_in_place(host, near):
    items = [{"w": np.full(MIB, number, "u1"), "n": np.array(number)} for number in range(4)]
    for item in items:
        near.push("q", item, device="SHM:0")
    for item in items:
        with near.pop("q") as popped:
            for name, array in item.items():
                np.testing.assert_array_equal(popped[name], array, strict=True)
    # The first pop of a connection does not ask for a file.
    assert (host.received() // MIB, host.counter("sent") // MIB) == (0, 1)


def test_a_push_in_place_waits_for_room(host, near):
    def push(number, **terms):
        return near.push("q", np.full(MIB, number, "u1"), device="SHM:0", max_length=1, **terms)

    push(1)
    with pytest.raises(tensord.DeadlineExceededError):
        push(2, wait=0.01)
    with ThreadPoolExecutor(1) as threads:
        pushing = threads.submit(push, 3)
        eventually(lambda: near.queues()[0].waiting_producers == 1)
        for number in 1, 3:
            with near.pop("q", wait=TIMEOUT) as item:
                assert (item[0] == number).all()
    assert item.id == pushing.result() and host.received() < MIB


def test_a_proxy_that_drops_descriptors_loses_no_item(host, near):
    def carry(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(MIB):
                target.sendall(data)

    with (
        socket.create_server("proxy", family=socket.AF_UNIX) as listener,
        ThreadPoolExecutor() as threads,
    ):
        connecting = threads.submit(tensord.connect, "unix:proxy", timeout=TIMEOUT)
        with listener.accept()[0] as front, socket.socket(socket.AF_UNIX) as back:
            back.connect(host.daemon.address.removeprefix("unix:"))
            threads.submit(carry, front, back)
            threads.submit(carry, back, front)
            try:
                with connecting.result() as far:
                    for number in range(3):
                        far.push("q", np.full(MIB, number, "u1"), device="SHM:0")
                    for number, deliveries in enumerate([1, 2, 1]):
                        with far.pop("q") as item:
                            assert (item[0] == number).all() and item.deliveries == deliveries
            finally:
                front.shutdown(socket.SHUT_RDWR)
                back.shutdown(socket.SHUT_RDWR)
    assert near.queues()[0].confirmed == 3
