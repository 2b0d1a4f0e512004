"""Each call, and the exception for each failure."""

import gc
import itertools
import pickle
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import definitions
import numpy as np
import pytest
import tensord
from checks import assert_same
from harness import TIMEOUT, eventually
from wire import FLOAT32


def test_failures_have_fitting_bases(store):
    version = store.send("a", np.zeros(3))
    for base, code, action in [
        (KeyError, "NOT_FOUND", lambda: store.fetch("b")),
        (KeyError, "NOT_FOUND", lambda: store.fetch("a", "x")),
        (KeyError, "NOT_FOUND", lambda: store.remove("b")),
        (TimeoutError, "DEADLINE_EXCEEDED", lambda: store.fetch("b", wait=0.01)),
        (TimeoutError, "DEADLINE_EXCEEDED", lambda: store.take("b", wait=1e-9)),
        (ConnectionError, "UNAVAILABLE", lambda: tensord.connect("unix:nothing")),
        (ValueError, "INVALID_ARGUMENT", lambda: tensord.connect("no port")),
        (ValueError, "INVALID_ARGUMENT", lambda: store.send("b", 1, device="TPU:0")),
        (IndexError, "OUT_OF_RANGE", lambda: store.fetch("a", rows=slice(2, 4))),
        (Exception, "ALREADY_EXISTS", lambda: store.send("a", 1, if_absent=True)),
        (Exception, "ABORTED", lambda: store.send("a", 1, if_version=version - 1)),
        (Exception, "ABORTED", lambda: store.take("a", if_version=version - 1)),
        (Exception, "FAILED_PRECONDITION", lambda: store.stat("a", newer_than=version)),
    ]:
        with pytest.raises(tensord.Error) as caught:
            action()
        error = pickle.loads(pickle.dumps(caught.value))
        assert (isinstance(error, base), error.code, str(error)) == (True, code, error.args[0])
    assert store.send("a", 1, if_version=version) > version


@pytest.mark.parametrize(
    "options",
    [
        {"wait": -1},
        {"wait": float("nan")},
        {"wait": None},
        {"newer_than": -1},
        {"newer_than": 2**64},
        {"if_version": 0},
        {"rows": slice(-1, None)},
        {"rows": slice(0, -1)},
        {"rows": slice(0, 2, 2)},
        {"tensors": []},
        {"version": 0},
        {"version": -1},
        {"mode": "map"},
    ],
)
def test_arguments_that_c_would_misread_are_refused(store, options):
    store.send("a", np.zeros(3))
    with pytest.raises(ValueError, match=next(iter(options)).removesuffix("s")):
        store.fetch("a", **options)


def test_a_name_that_is_no_str_is_said_to_be_so(daemon, store):
    for what, action in [
        ("name", lambda: store.send(7, 1)),
        ("name", lambda: store.send_many({7: 1})),
        ("name", lambda: store.fetch(7)),
        ("device", lambda: store.send("a", 1, device=0)),
        ("address", lambda: tensord.connect(daemon)),
    ]:
        with pytest.raises(TypeError, match=f"{what} must be a str"):
            action()


def test_a_change_without_an_answer_is_no_timeout_error():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = tensord.connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=60)
        store.timeout = 0.05
        with pytest.raises(tensord.UnknownOutcomeError) as caught:
            store.send("a", 1)
        assert not isinstance(caught.value, OSError)
        with pytest.raises(TimeoutError):
            store.stat("a")


def test_a_store_reconnects_to_a_new_daemon():
    settings = {"no_gpu": True, "listen": "unix:socket", "state_dir": "state"}
    with ThreadPoolExecutor() as threads:
        early = threads.submit(
            tensord.connect, "unix:socket", wait_for_daemon=True, timeout=TIMEOUT
        )
        with tensord.serve(**settings):
            store, once = early.result(), tensord.connect("unix:socket", reconnect=0)
            store.send("a", 7)
    with tensord.serve(**settings):
        assert store.fetch("a")[0] == 7
        with pytest.raises(ConnectionError):
            once.fetch("a")
        assert once.fetch("a")[0] == 7


def test_with_no_reconnecting_one_call_fails_however_many_connections_were_lost():
    settings = {"no_gpu": True, "listen": "unix:socket"}
    with tensord.serve(**settings), ThreadPoolExecutor(3) as threads:
        store = tensord.connect("unix:socket", reconnect=0)
        waits = [threads.submit(store.stat, "a", wait=TIMEOUT) for _ in range(3)]
        eventually(lambda: store.status().connections >= 4)
        assert {store.send("a", 1)} == {wait.result().version for wait in waits}
    with tensord.serve(**settings):
        with pytest.raises(ConnectionError):
            store.list()
        assert store.list() == []


def test_the_address_is_settled_at_the_start(monkeypatch):
    monkeypatch.setenv("TENSORD_ADDR", "unix:socket")
    with tensord.serve(no_gpu=True, listen=f"unix:{Path.cwd()}/socket"), tensord.connect() as store:
        store.send("a", 7)
        monkeypatch.setenv("TENSORD_ADDR", "unix:other")
        monkeypatch.chdir("..")
        assert pickle.loads(pickle.dumps(store)).fetch("a")[0] == 7


def test_calls_leave_the_references_to_the_constants_as_they_were(daemon):
    """CPython 3.11 counts them, and aborts when none is left."""

    def counts_after(rounds):
        for _ in range(rounds):
            with daemon.connect() as store:
                store.send("a", 1)
                store.fetch("a")
                store.list(limit=1)
                store.status()
                store.remove("a")
        gc.collect()
        return [sys.getrefcount(constant) for constant in (None, True, False)]

    before = counts_after(1)
    assert counts_after(100) == pytest.approx(before, abs=50)


def test_expiry(store):
    before = time.time()
    store.send("long", 1, ttl=100)
    assert before + 99.9 < store.stat("long").expires < time.time() + 100.1
    store.send("short", 1, ttl=1e-6)
    eventually(lambda: "short" not in store)
    with pytest.raises(ValueError, match="ttl"):
        store.send("a", 1, ttl=0)


def test_listing_copying_and_removing(store):
    names = [f"n{number:04}" for number in range(1500)]
    versions = store.send_many((name, np.zeros(2)) for name in names)
    assert [(info.name, info.version) for info in store.list()] == [
        *zip(names, versions, strict=True)
    ]
    assert [info.name for info in store.list("n01", after="n0110", limit=2)] == names[111:113]
    assert store.list(limit=0) == []

    assert store.copy("n0000", "copy", device="SHM:0") == store.stat("copy").version
    store.move("n0001", "moved", device="DISK:0")
    store.remove("n0002")
    store.remove("n0002", missing_ok=True)
    assert [name in store for name in names[:3]] == [True, False, False]
    counts = {each.name: each.bundle_count for each in store.devices()}
    assert counts == {"CPU:0": 1498, "SHM:0": 1, "DISK:0": 1}
    status = store.status()
    assert (status.version, status.requests["send", "OK"]) == (tensord.__version__, 1500)


def test_damage_on_disk_is_noticed(store):
    store.send("a", np.zeros(100), device="DISK:0")
    store.verify("a")
    path = Path(store.stat("a").path)
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(tensord.DataLossError):
        store.fetch("a")


def test_many_sends_stop_at_the_first_failure(store):
    store.send("3", 0)
    with pytest.raises(tensord.AlreadyExistsError) as caught:
        store.send_many(((str(number), 1) for number in itertools.count()), if_absent=True)
    assert caught.value.__notes__ == ["while sending '3'"]
    assert [store.fetch(name)[0] for name in "0123"] == [1, 1, 1, 0]
    with pytest.raises(TypeError):
        store.send_many({"first": 1, "bad": None, "last": 1})
    assert ("first" in store, "last" in store) == (True, False)


def test_a_wait_ends_with_the_next_version(store):
    old = store.send("a", 1, device="SHM:0")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(store.fetch, "a", newer_than=old, wait=TIMEOUT)
        new = store.send("a", 2, device="SHM:0")
        assert (waiting.result().version, waiting.result()[0]) == (new, 2)


def test_each_version_goes_to_one_taker(store):
    with ThreadPoolExecutor(4) as threads:
        takers = [threads.submit(store.take, "job", wait=TIMEOUT) for _ in range(4)]
        for number in range(4):
            store.send("job", number)
            eventually(lambda: "job" not in store)
        assert sorted(int(taker.result()[0]) for taker in takers) == [0, 1, 2, 3]


def test_a_watch_gives_the_current_version_and_then_the_latest(store):
    store.send("a", 0)
    watch = store.watch("a", wait=0.2)
    assert next(watch)[0] == 0
    store.send("a", 1, device="SHM:0")
    assert next(watch).is_in_place
    for number in 2, 3, 4:
        store.send("a", number)
    assert next(watch)[0] == 4
    with pytest.raises(TimeoutError):
        next(watch)


def test_watching_a_prefix(store):
    first, *_ = store.send_many({f"cam/{n}": {"x": n, "y": 0} for n in range(4)} | {"other": 1})
    seen = []
    for bundle in store.watch("cam/", "x", prefix=True, newer_than=first, wait=False):
        seen.append((bundle.name, bundle.numpy()))
        store.remove("cam/2", missing_ok=True)
    assert seen == [("cam/1", {"x": 1}), ("cam/3", {"x": 3})]
    assert list(store.changes("cam/", prefix=True, wait=False)) == store.list("cam/")
    with pytest.raises(KeyError, match="z"):
        next(store.watch("cam/1", "z"))


def test_a_watch_that_is_left_leaves_nothing_behind(store):
    store.send("a", 1)
    threads = set(threading.enumerate())
    for _ in range(20):
        for _ in store.watch("a"):
            break
    eventually(lambda: set(threading.enumerate()) <= threads and store.status().connections == 1)


def test_calling_ops(store):
    a, b = np.arange(6, dtype="f4").reshape(2, 3), np.arange(12, dtype="f4").reshape(4, 3)
    store.send("in", {"a": a, "b": b})
    version = store.call("MatMul", "in", attrs={"transpose_b": True}, into="out", device="SHM:0")
    assert_same(store.fetch("out", if_version=version, mode="in_place")["product"], a @ b.T)
    store.call("Cast", ["in:a"], attrs={"DstT": np.int16}, into="out")
    assert_same(store.fetch("out")["y"], a.astype("i2"))
    store.send("in", a.reshape(1, 2, 1, 3))
    store.call("Squeeze", "in", attrs={"squeeze_dims": (0, np.int64(2))}, into="out")
    assert_same(store.fetch("out")["output"], a)
    with pytest.raises(TypeError, match="not b'/'"):
        store.call("StringJoin", "in", attrs={"separator": b"/"}, into="out")
    assert "MatMul" in [op.name for op in store.ops("Mat")]


def test_keeping_functions(store):
    x = np.array([1, 2], "f4")
    store.send("x", x)
    assert store.register_function(definitions.scaling(3)).inputs == "x: float32"
    library = definitions.collection(definitions.scaling(4, "f"), definitions.scaling(5, "g"))
    store.register_function(library, "five", library=True, entry="g")
    placeholder = {"dtype": definitions.dtype(FLOAT32)}
    graph = definitions.collection(
        definitions.node("a", "Placeholder", **placeholder),
        definitions.node("b", "Placeholder", **placeholder),
        definitions.node("y", "Mul", "a", "b", T=definitions.dtype(FLOAT32)),
    )
    info = store.import_graph(graph, "times", inputs="a", outputs="y", input_map={"b": "x:0"})
    assert info.return_tensors == ("y:0",)
    for name, expected in ("scale", 3 * x), ("five", 5 * x), ("times", x * x):
        store.call(name, "x", into="out")
        assert_same(store.fetch("out")["y"], expected)
    store.remove_function("five")
    assert [function.name for function in store.functions()] == ["scale", "times"]


def test_a_key_of_the_input_map_that_names_nothing_gets_a_warning(store):
    store.send("x", np.array([1, 2], "f4"))
    graph = definitions.collection(
        definitions.node("a", "Placeholder", dtype=definitions.dtype(FLOAT32)),
        definitions.node("y", "Neg", "a", T=definitions.dtype(FLOAT32)),
    )
    with pytest.warns(UserWarning, match="the graph has no tensor 'typo") as caught:
        store.import_graph(graph, "f", inputs="a", outputs="y", input_map={"typo": "x:0"})
    assert [warning.filename for warning in caught] == [__file__]


def test_a_name_stays_on_its_device_unless_another_is_given(store):
    store.send("a", 1, device="DISK:0")
    store.send("a", 2)
    store.send_many({"a": store.fetch("a"), "new": store.fetch("a")})
    assert [info.device for info in store.list()] == ["DISK:0", "CPU:0"]


def test_a_move_keeps_the_expiry_and_a_copy_has_none(store):
    store.send("a", 1, ttl=1000)
    expires = store.stat("a").expires
    store.copy("a", "copied")
    store.move("a", "moved")
    assert [info.expires for info in store.list()] == [None, expires]
