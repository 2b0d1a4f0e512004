"""Registering, importing and calling functions and ops."""

import contextlib
import json
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xxhash
from definitions import (
    INT32,
    collection,
    constant,
    dtype,
    dtypes,
    endless,
    func,
    function,
    node,
    scaling,
)
from harness import MIB, ROOT, TENSORD, TIMEOUT, eventually, growing_times, run
from rpc import Client, fails
from wire import (
    CANCELLED,
    DEADLINE_EXCEEDED,
    FLOAT32,
    INVALID_ARGUMENT,
    NOT_FOUND,
    PERMISSION_DENIED,
    RESOURCE_EXHAUSTED,
    STRING,
    UNAVAILABLE,
    UNIMPLEMENTED,
    UNKNOWN,
    Peer,
    blob,
    field,
    frame,
    request,
    send,
    tensor,
)

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
FLOAT = dtype(FLOAT32)
SPIN = {"function": "spin", "args": [{"name": "x"}], "into": "never"}


def proto(array):
    kind = {"float32": FLOAT32, "int32": INT32}[array.dtype.name]
    return tensor(kind, array.shape, tensor_content=array.tobytes())


def put(peer, name, device="CPU:0", **arrays):
    peer.ask(send(name, device, *map(proto, arrays.values()), names=list(arrays)))


def get(peer, name):
    bundle, data = peer.fetch(name)
    arrays = {}
    for info in bundle.tensors:
        kind = {FLOAT32: np.float32, INT32: np.int32}[info.dtype]
        arrays[info.name] = np.frombuffer(data[: info.size], kind).reshape(info.shape).tolist()
        data = data[info.size :]
    return arrays


def register(definition, name="", **fields):
    return request(register_function={"name": name, "function_def": definition, **fields})


def register_all(definitions, name="", **fields):
    return request(register_function={"name": name, "function_def_library": definitions, **fields})


def call(name, *args, into="y", device="", **attrs):
    stored = [dict(zip(("name", "tensor"), arg.split(":", 1), strict=False)) for arg in args]
    texts = [{"name": key, "value": value} for key, value in attrs.items()]
    fields = {"function": name, "args": stored, "attrs": texts, "into": into, "device": device}
    return request(call=fields)


def results(peer, *arguments, **attrs):
    peer.ask(call(*arguments, **attrs))
    return get(peer, "y")


def function_names(daemon):
    return [entry["name"] for entry in daemon.json("functions")]


def await_threads(daemon, busy):
    """Until it has a runnable thread, or has none, each of many times that we look."""

    def is_busy():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
            return any(") R " in (task / "stat").read_text() for task in tasks)

    eventually(lambda: all(is_busy() is busy for _ in range(20)))


def prepare_to_spin(peer):
    put(peer, "x", x=X)
    peer.ask(register_all(endless(), "spin"))


def test_arguments_come_from_every_device_and_results_go_to_each(start_with_devices):
    daemon = start_with_devices()
    devices = [entry["name"] for entry in daemon.json("devices")]
    assert len(devices) >= 5
    with Peer(daemon.address) as peer:
        for i, device in enumerate(devices):
            put(peer, f"x{i}", device, empty=X[:0], x=X * i)
        for i, device in enumerate(devices):
            reply = peer.ask(call("AddN", *(f"x{k}:x" for k in range(len(devices))), device=device))
            assert get(peer, "y") == {"sum": (X * sum(range(len(devices)))).tolist()}
            bundle = peer.ask(request(stat={"name": "y"})).bundle
            assert (bundle.device, bundle.version) == (device, reply.version)
            assert results(peer, "IdentityN", f"x{i}") == {
                "output:0": [],
                "output:1": (X * i).tolist(),
            }


def test_a_function_has_its_types_inferred_and_its_results_named(peer):
    both = function(
        "both",
        {"a": "T", "b": "T"},
        {"sum": ("T", "add:z:0"), "difference": ("T", "sub:z:0")},
        node("add", "AddV2", "a", "b", T=dtype("T")),
        node("sub", "Sub", "a", "b", T=dtype("T")),
    )
    (shown,) = peer.ask(register(both)).signatures
    assert (shown.name, shown.inputs, shown.attrs) == ("both", "a: T; b: T", "T: type")
    assert (shown.outputs, shown.size) == ("sum: T; difference: T", len(both))
    for x in X, X.astype(np.int32):
        put(peer, "pair", a=x, b=x[0])
        expected = {"sum": (x + x[0]).tolist(), "difference": (x - x[0]).tolist()}
        assert results(peer, "both", "pair") == expected
    assert results(peer, "both", "pair:1", "pair:a")["difference"] == (x[0] - x).tolist()


def test_each_function_has_its_own_library_and_a_failed_replace_changes_nothing(daemon, peer):
    types = {"Tin": dtypes(FLOAT32), "Tout": dtypes(FLOAT32)}
    outer = function(
        "outer",
        {"x": FLOAT32},
        {"y": (FLOAT32, "inner:output:0")},
        node("inner", "PartitionedCall", "x", f=func("scale"), **types),
    )
    put(peer, "x", x=X)
    peer.ask(register(scaling(5)))
    peer.ask(register(outer), NOT_FOUND, '"scale"')
    for name, factor in ("twice", 2), ("thrice", 3):
        peer.ask(register_all(collection(scaling(factor), outer), name, entry="outer"))
    peer.ask(register(scaling(7)))
    peer.ask(register(outer, "twice"), NOT_FOUND)
    for name, factor in ("twice", 2), ("thrice", 3), ("scale", 7):
        assert results(peer, name, "x") == {"y": (X * factor).tolist()}
    assert daemon.ctl("unregister", "nothing", "scale", status=3).stderr.count("nothing") == 1
    assert function_names(daemon) == ["thrice", "twice"]
    peer.ask(call("scale", "x"), NOT_FOUND, 'no function or op "scale"')


def test_bad_definitions_and_calls_are_refused_with_the_cause(daemon, peer):
    def of_nodes(*nodes):
        return function("f", {"x": FLOAT32}, {"y": (FLOAT32, "a:output:0")}, *nodes)

    unknown = of_nodes(node("a", "Zig", "x"), node("b", "Zag", "x"), node("c", "Zig", "x"))
    cycle = of_nodes(*(node(a, "Identity", f"{b}:output:0", T=FLOAT) for a, b in ("ab", "ba")))
    put(peer, "x", x=X)
    put(peer, "ints", n=np.int32([1, 0]))
    peer.ask(register(scaling(2)))
    for data, code, cause in [
        (register(unknown), NOT_FOUND, 'missing: "Zag", "Zig"'),
        (register(cycle), INVALID_ARGUMENT, "cycle"),
        (register(b""), INVALID_ARGUMENT, "either"),
        (register(scaling(2)[:-1]), INVALID_ARGUMENT, "cannot read the FunctionDef"),
        (register(scaling(2), "AddV2"), INVALID_ARGUMENT, "name of an op"),
        (register(scaling(2), "a:b"), INVALID_ARGUMENT, "named as a bundle"),
        (register_all(endless(), "f"), INVALID_ARGUMENT, 'among "spin", "always", "same"'),
        (register_all(endless(), entry="f"), INVALID_ARGUMENT, 'no function "f"'),
        (request(import_graph={"name": "f"}), INVALID_ARGUMENT, "an output"),
        (call("scale"), INVALID_ARGUMENT, "takes 1 argument"),
        (call("scale", "ints"), INVALID_ARGUMENT, "int32"),
        (call("scale", "absent"), NOT_FOUND, 'no bundle "absent"'),
        (call("scale", "x:w"), NOT_FOUND, '"w"'),
        (call("scale", "x", into=""), INVALID_ARGUMENT, "name"),
        (call("scale", "x", device="TPU:0"), INVALID_ARGUMENT, "CPU:1"),
        (call("scale", "x", T="float"), INVALID_ARGUMENT, 'no attr "T"'),
        (call("MatMul", "x", "x", transpose_a="maybe"), INVALID_ARGUMENT, "transpose_a"),
        (call("MatMul", "x", "x"), INVALID_ARGUMENT, "MatMul"),
        (call("FloorDiv", "ints", "ints"), INVALID_ARGUMENT, "zero"),
        (frame(4, field(20, field(1, b"scale") + field(99, b""))), UNIMPLEMENTED, "field 99"),
    ]:
        peer.ask(data, code, cause)
    assert (daemon.names(), function_names(daemon)) == (["ints", "x"], ["scale"])


def test_listings_come_in_pages_and_long_signatures_are_cut(daemon, peer):
    names = [f"f{i:03}" for i in range(130)]
    for name in [*reversed(names), "e", "g"]:
        peer.ask(register(scaling(1), name))
    assert [entry["name"] for entry in daemon.json("functions", "f")] == names
    wide = function("wide", {f"x{i}": FLOAT32 for i in range(1000)}, {"y": (FLOAT32, "x0")})
    inputs = peer.ask(register(wide)).signatures[0].inputs
    assert inputs.startswith("x0: float32; x1: ") and inputs.endswith("...") and len(inputs) <= 4096

    ops = [entry["name"] for entry in daemon.json("ops")]
    assert ops == sorted(set(ops)) and {"Abs", "Conv2D", "While", "ZerosLike"} <= set(ops)
    assert "values: N * T" in daemon.ctl("ops", "ConcatV").stdout.decode().splitlines()[1]


def test_tensorctl_imports_with_a_map_and_calls(daemon, peer):
    graph = [
        node("in/X", "Placeholder", dtype=FLOAT),
        node("w", "Placeholder", dtype=FLOAT),
        constant("bias", FLOAT32, float_val=[0.5]),
        node("product", "MatMul", "in/X", "w", T=FLOAT),
        node("out", "AddV2", "product", "bias", T=FLOAT),
    ]
    Path("graph.pb").write_bytes(collection(*graph))
    put(peer, "x", x=X)
    put(peer, "model", b=X, w=X.T * 2)
    command = "import", "graph.pb", "--as=my model", "--input=in/X:0", "--output=out"
    assert '"w"' in daemon.ctl(*command, status=2).stderr
    assert "one tensor, not 2" in daemon.ctl(*command, "--map=w=model", status=2).stderr
    assert "KEY=NAME:TENSOR" in daemon.ctl(*command, "--map=w", status=2).stderr

    command += "--output=product:0", "--map=w=model:w", "--map=gone:1=model:b"
    done = daemon.ctl(*command)
    assert 'warning: the graph has no tensor "gone:1"' in done.stderr
    assert "out: float32; product: float32" in done.stdout.decode()
    shown = daemon.json(*command)
    assert (shown["return_tensors"], shown["unused_keys"]) == (["out:0", "product:0"], ["gone:1"])

    daemon.ctl("rm", "model")
    placed = daemon.json("call", "my model", "--arg=x", "--into=y", "--device=CPU:1")
    product = X @ X.T * 2
    assert get(peer, "y") == {"out": (product + 0.5).tolist(), "product": product.tolist()}
    shown = daemon.json("stat", "y")
    assert shown["version"] == placed["version"] and shown["device"].endswith("CPU:1")

    daemon.ctl("call", "MatMul", "-a", "x", "-a", "x:0", "--attr=transpose_a=true", "--into=y")
    assert get(peer, "y") == {"product": (X.T @ X).tolist()}

    Path("graph.pb").write_bytes(collection(*graph, node("a", "Zig"), node("b", "Zag", "a")))
    error = json.loads(daemon.ctl(*command[:4], "--output=b", "--json", status=3).stderr)["error"]
    assert "Zig" in error and "Zag" in error


def test_tensorctl_registers_from_a_file_or_a_pipe(daemon):
    Path("library.pb").write_bytes(endless())
    assert daemon.json("register", "library.pb", "--library", "--as=spin")["name"] == "spin"
    assert daemon.json("register", "library.pb", "--entry=always")["outputs"] == "go: bool"
    assert b'registered "scale"' in daemon.ctl("register", "-", input=scaling(2)).stdout
    assert "absent.pb" in daemon.ctl("register", "absent.pb", status=3).stderr
    assert daemon.json("unregister", "spin", "nothing", "--force") == ["spin"]
    rows = daemon.ctl("functions").stdout.decode().splitlines()
    assert [row.split()[0] for row in rows] == ["NAME", "always", "scale"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_functions_survive_a_restart(start, how):
    names = {"../up": 2, "é" * 511 + "a": 3, "é" * 511 + "b": 4, "replaced": 5}
    daemon = start("--state-dir=state", "--no-gpu")
    with Peer(daemon.address) as peer:
        for name, factor in [("replaced", 0), ("removed", 0), *names.items()]:
            peer.ask(register(scaling(factor), name))
        peer.ask(request(remove_function={"name": "removed"}))
    daemon.stop(how)
    Path("state/functions/new.partial").write_bytes(b"what a crash left")

    daemon = start("--state-dir=state", "--no-gpu")
    assert function_names(daemon) == sorted(names)
    assert len(list(Path("state/functions").iterdir())) == len(names)
    with Peer(daemon.address) as peer:
        put(peer, "x", x=X)
        for name, factor in names.items():
            assert results(peer, name, "x") == {"y": (X * factor).tolist()}


def function_file(name, entry, definitions, version=1):
    """The path and the content, as docs/storage.md describes them."""
    rest = struct.pack("<Q", version) + f"{name}\0{entry}\0".encode() + definitions
    path = Path(f"state/functions/{name}@{xxhash.xxh3_64_intdigest(name.encode())}.function")
    return path, struct.pack("<Q", xxhash.xxh3_64_intdigest(rest)) + rest


def test_the_stored_sample_opens_and_damage_beside_it_is_only_reported(start):
    shutil.copytree(ROOT / "tests/samples/format-1/state/functions", "state/functions")
    path, content = function_file("triple", "scale", collection(scaling(3)))
    assert path.read_bytes() == content
    damage = {"flipped": lambda data: data[:-1] + b"\1", "cut": lambda data: data[:9]}
    damage["swapped"] = lambda data: content
    for name, spoil in damage.items():
        path, sound = function_file(name, "scale", collection(scaling(1)))
        path.write_bytes(spoil(sound))
    needy = function("needy", {"x": FLOAT32}, {"y": (FLOAT32, "a:y:0")}, node("a", "Plugged", "x"))
    Path.write_bytes(*function_file("needy", "needy", collection(needy)))

    daemon = start("--state-dir=state", "--no-gpu")
    assert all(f'"{name}@' in daemon.log for name in damage) and daemon.log.count("is damaged") == 3
    assert function_names(daemon) == ["needy", "triple"]
    with Peer(daemon.address) as peer:
        put(peer, "x", x=X)
        assert results(peer, "triple", "x") == {"y": (X * 3).tolist()}
        peer.ask(call("needy", "x"), NOT_FOUND, "Plugged")
        peer.ask(register(scaling(1), "cut"))
    path, sound = function_file("cut", "scale", collection(scaling(1)))
    assert path.read_bytes() == sound
    daemon.stop()

    Path.write_bytes(*function_file("later", "scale", b"anything", version=2))
    flags = "--state-dir=state", "--no-gpu", "--listen=127.0.0.1:0"
    assert "needs a newer tensord" in run(TENSORD, *flags, status=1).stderr
    assert Path("state/cpu.snapshot").exists()


def test_endless_calls_hold_up_nothing_and_stop_when_their_callers_go(start_with_devices):
    daemon = start_with_devices("--threads=1")
    with Peer(daemon.address) as peer:
        prepare_to_spin(peer)
        callers = [Peer(daemon.address) for _ in range(40)]  # More than the daemon has workers.
        for caller in callers:
            caller.write(request(call=SPIN))
        await_threads(daemon, busy=True)
        content = np.random.default_rng(0).bytes(2 * MIB)
        for device in "CPU:0", "DISK:0":
            peer.ask(send("blob", device, blob(content)))
            assert peer.fetch("blob")[1] == content
        assert results(peer, "Neg", "x") == {"y": (-X).tolist()}
        peer.ask(request(remove_function={"name": "spin"}))

        callers[0].socket.shutdown(socket.SHUT_WR)
        reply = callers[0].reply()
        assert (reply.code, reply.closing) == (CANCELLED, True)
        for caller in callers:
            caller.close()
    await_threads(daemon, busy=False)
    assert "never" not in daemon.names()


def test_a_timeout_of_tensorctl_stops_its_call(daemon, peer):
    prepare_to_spin(peer)
    for timeout in growing_times(100):
        flags = "--arg=x", "--into=never", f"--timeout={timeout}ms"
        status = daemon.ctl("call", "spin", *flags, status=None).returncode
        if status not in (4, 5):  # With these, the time ran out before the call was written.
            break
    assert status == 10
    await_threads(daemon, busy=False)
    assert daemon.names() == ["x"]


def test_a_stop_ends_the_calls_that_are_running_and_stores_nothing(start):
    daemon = start("--state-dir=state", "--no-gpu", "--stop-timeout=1h")
    with Peer(daemon.address) as peer, Client(daemon.address) as client:
        prepare_to_spin(peer)
        client.names()
        future = client.store.Call.future(SPIN)
        client.names()  # The call has arrived, since it came first on the same connection.
        await_threads(daemon, busy=True)
        peer.write(request(call=SPIN) + call("Neg", "x"))
        daemon.stop()
        reply = peer.reply()
        assert (reply.code, reply.closing) == (UNAVAILABLE, True) and peer.is_closed()
        with fails(UNAVAILABLE, "stopping"):
            future.result()
    assert start("--state-dir=state", "--no-gpu").names() == ["x"]


def publishing_then_spinning():
    """A library whose function `publish` stores its argument as "effect", and never returns."""
    texts = {"prefix": ((), "tensord://effect"), "names": ([1], "x"), "slices": ([1], "")}
    nodes = [
        constant(name, STRING, shape, string_val=[text.encode()])
        for name, (shape, text) in texts.items()
    ]
    inputs = [f"{name}:output:0" for name in texts]
    nodes.append(node("save", "SaveV2", *inputs, "x", dtypes=dtypes(FLOAT32)))
    nodes.append(node("forever", "spin", "x", "^save"))
    outputs = {"y": (FLOAT32, "forever:y:0")}
    return endless() + collection(function("publish", {"x": FLOAT32}, outputs, *nodes))


@pytest.mark.parametrize("way", ["frames", "gRPC", "tensorctl"])
def test_a_stop_does_not_invite_a_repeat_of_a_call_that_has_had_effects(start, way):
    daemon = start("--no-gpu")
    publish = SPIN | {"function": "publish"}
    with Peer(daemon.address) as peer, Client(daemon.address) as client:
        put(peer, "x", x=X)
        peer.ask(register_all(publishing_then_spinning(), "publish"))
        if way == "frames":
            peer.write(request(call=publish))
        elif way == "gRPC":
            future = client.store.Call.future(publish)
        else:
            command = daemon.command("call", "publish", "--arg=x", "--into=y", "--reconnect=1h")
            caller = subprocess.Popen(command)
        eventually(lambda: "effect" in daemon.names())
        daemon.stop()
        if way == "frames":
            replies = [peer.reply(), peer.reply()]
            assert [(r.code, r.closing) for r in replies] == [(UNKNOWN, False), (UNAVAILABLE, True)]
        elif way == "gRPC":
            with fails(UNKNOWN, "may have had its effects"):
                future.result()
        else:
            assert caller.wait(TIMEOUT) == 10


def test_pipelined_calls_run_in_order(peer):
    put(peer, "y", x=X)
    peer.write(register(scaling(2)) + call("scale", "y") * 10)
    assert [peer.reply().code for _ in range(11)] == [0] * 11
    assert get(peer, "y") == {"y": (X * 1024).tolist()}


def test_functions_arguments_and_results_are_under_the_budget(start):
    daemon = start("--memory-limit=16M", "--shm-dir=shm", "--no-gpu")
    large = constant("large", FLOAT32, [8 * MIB], float_val=[1])
    with Peer(daemon.address) as peer:
        put(peer, "large", "SHM:0", x=np.zeros(5 * MIB, np.float32))
        peer.ask(call("Size", "large"), RESOURCE_EXHAUSTED, 'cannot load "large"')
        definition = function("f", {}, {"y": (FLOAT32, "large:output:0")}, large)
        peer.ask(register(definition), RESOURCE_EXHAUSTED)
        for count, code in (8 * MIB, RESOURCE_EXHAUSTED), (2 * MIB, 0):
            put(peer, "fill", dims=np.int32([count]), value=np.array(1, np.float32))
            peer.ask(call("Fill", "fill"), code)
        assert daemon.memory_used() > 8 * MIB
    daemon.ctl("rm", "y")
    eventually(lambda: daemon.memory_used() < MIB)


def test_a_read_only_token_can_only_list(start):
    token = "r" * 32
    Path("tokens").write_text(f"read-only {token}\n")
    daemon = start("--tokens=tokens", "--no-gpu")
    with Peer(daemon.address) as peer, Client(daemon.address, token) as client:
        peer.ask(request(authenticate={"token": token}))
        for kind in "register_function", "import_graph", "remove_function", "call":
            peer.ask(request(**{kind: {}}), PERMISSION_DENIED)
        with fails(PERMISSION_DENIED):
            client.store.Call(SPIN)
        assert peer.ask(request(list_ops={})).signatures
        assert not peer.ask(request(list_functions={})).signatures


def test_the_same_over_grpc(daemon, peer):
    prepare_to_spin(peer)
    with Client(daemon.address) as client:
        store = client.store
        store.RegisterFunction({"function_def": scaling(2)})
        graph = collection(node("a", "Placeholder", dtype=FLOAT), node("b", "Neg", "a", T=FLOAT))
        imported = {"name": "negate", "graph_def": graph, "inputs": ["a"], "outputs": ["b"]}
        assert store.ImportGraph(imported).return_tensors == ["b:0"]
        page = store.ListFunctions({"after": "negate", "limit": 1})
        assert [entry.name for entry in page.signatures] == ["scale"] and page.more_signatures
        assert [entry.name for entry in store.ListOps({"prefix": "Whi"}).signatures] == ["While"]

        future = store.Call.future(SPIN)
        await_threads(daemon, busy=True)
        store.Call({"function": "scale", "args": [{"name": "x"}], "into": "y"})
        store.Call({"function": "negate", "args": [{"name": "y"}], "into": "y"})
        assert get(peer, "y") == {"b": (X * -2).tolist()}
        future.cancel()
        with fails(DEADLINE_EXCEEDED):
            store.Call(SPIN, timeout=0.1)
        await_threads(daemon, busy=False)

        store.RemoveFunction({"name": "scale"})
        with fails(NOT_FOUND, '"scale"'):
            store.Call({"function": "scale", "into": "y"})
    assert daemon.names() == ["x", "y"]
    counts = peer.ask(request(status={})).status.ops
    assert {(c.code, c.count) for c in counts if c.op == "call"} >= {(0, 2), (NOT_FOUND, 1)}
