"""Pieces of work that come in any amount. Each has its steps timed, and checks what they did."""

import socket
from contextlib import ExitStack

import contexts
from definitions import collection, constant, dtype, node, number, scaling, texts
from harness import MIB
from rpc import Client
from wire import FLOAT32, Peer, blob, field, request, send, tensor

SMALL = blob(bytes(16))
ONE = tensor(FLOAT32, [], tensor_content=b"\0\0\x80\x3f")
T = {"T": dtype(FLOAT32)}
BATCH = 500


def names(count):
    """In no order, so that nothing gains from a sorted one."""
    return [f"{i * 2654435761 % 2**32:08x}" for i in range(count)]


def ask_all(peer, frames):
    for start in range(0, len(frames), BATCH):
        peer.write(b"".join(frames[start : start + BATCH]))
        for _ in frames[start : start + BATCH]:
            peer.ask(b"")


def one_tensor(bench, count):
    daemon = bench.start("--memory-limit=4G")
    frames = send("a", "", blob(bytes(count * MIB)))
    with Peer(daemon.address) as peer:
        peer.ask(frames * 2)
        peer.ask(b"")
        with bench.timing(daemon, "send one tensor"):
            peer.ask(frames)
        with bench.timing(daemon, "fetch it"):
            assert len(peer.fetch("a")[1]) == count * MIB


def one_bundle(bench, count):
    daemon, keys = bench.start("--shm-dir", bench.folder()), names(count)
    with Peer(daemon.address) as peer:
        for device in "CPU:0", "SHM:0":
            frames = send("a", device, *[SMALL] * count, names=keys)
            with bench.timing(daemon, f"send one bundle to {device}"):
                peer.ask(frames)
            with bench.timing(daemon, f"fetch its tensors by name from {device}"):
                assert len(peer.fetch("a", tensors=keys[::-1])[1]) == 16 * count


def list_all(peer):
    page = peer.ask(request(list={}))
    count = len(page.bundles)
    while page.more_bundles:
        page = peer.ask(request(list={"after": page.bundles[-1].name}))
        count += len(page.bundles)
    return count


def many_bundles(bench, count):
    daemon, keys = bench.start(), names(count)
    with Peer(daemon.address) as peer:
        with bench.timing(daemon, "send bundles that will expire"):
            ask_all(peer, [send(key, "", SMALL, ttl_ms=10**7 + int(key, 16)) for key in keys])
        with bench.timing(daemon, "list them"):
            assert list_all(peer) == count
        with bench.timing(daemon, "remove them"):
            ask_all(peer, [request(remove={"name": key}) for key in keys])


def many_files(bench, count):
    flags = "--shm-dir", bench.folder()
    daemon = bench.start(*flags)
    with Peer(daemon.address) as peer, bench.timing(daemon, "send bundles to SHM:0"):
        ask_all(peer, [send(key, "SHM:0", SMALL) for key in names(count)])
    daemon.stop()
    daemon = bench.start(*flags)
    with bench.timing(daemon, "start again with them", since=0), Peer(daemon.address) as peer:
        assert list_all(peer) == count


def many_connections(bench, count):
    daemon, keys = bench.start(f"--max-connections={count + 1}"), names(count)
    with ExitStack() as stack:
        sender = stack.enter_context(Peer(daemon.address))
        with bench.timing(daemon, "connect and send"):
            peers = [stack.enter_context(Peer(daemon.address)) for _ in keys]
            for peer in peers:
                peer.ask(send("a", "", SMALL))
        for title, wanted in ("one send", ["b"] * count), ("a send to each one's prefix", keys):
            for peer, key in zip(peers, wanted, strict=True):
                peer.ask(request(watch={"name": key, "is_prefix": key != "b"}))
                peer.write(request(watch={"resume": True, "wait_ms": 10**6}))
            with bench.timing(daemon, f"wake watchers by {title}"):
                ask_all(sender, [send(key, "", SMALL) for key in set(wanted)])
                assert [peer.reply().bundles[0].name for peer in peers] == wanted
        with bench.timing(daemon, "hang up"):
            for peer in peers:
                peer.socket.shutdown(socket.SHUT_WR)
            assert all(peer.is_closed() for peer in peers)


def one_graph(bench, count):
    """Each node adds a constant of its own to the last."""
    daemon = bench.start()
    nodes = [node("0", "Placeholder", dtype=dtype(FLOAT32))]
    for i in range(1, count // 2 + 1):
        nodes += [constant(f"c{i}", FLOAT32, float_val=[1])]
        nodes += [node(str(i), "AddV2", str(i - 1), f"c{i}", **T)]
    graph = {"graph_def": collection(*nodes[::-1]), "inputs": ["0"], "outputs": [str(count // 2)]}
    call = request(call={"function": "f", "args": [{"name": "x"}], "into": "y"})
    with Peer(daemon.address) as peer:
        peer.ask(send("x", "", ONE))
        with bench.timing(daemon, "import a graph and call it"):
            peer.ask(request(import_graph={"name": "f", **graph}))
            peer.ask(call)
        with bench.timing(daemon, "call it again"):
            peer.ask(call)
        assert memoryview(peer.fetch("y")[1]).cast("f")[0] == 1 + count // 2


def many_functions(bench, count):
    daemon, keys = bench.start(), [f"f{key}" for key in names(count)]
    definitions = [{"name": key, "function_def": scaling(2, key)} for key in keys]
    calls = [{"function": key, "args": [{"name": "x"}], "into": "y"} for key in keys]
    with Peer(daemon.address) as peer:
        peer.ask(send("x", "", ONE))
        with bench.timing(daemon, "register functions, and call each"):
            ask_all(peer, [request(register_function=each) for each in definitions])
            ask_all(peer, [request(call=each) for each in calls])


def many_variables(bench, count):
    daemon, items = bench.start(), []
    typed = {"dtype": dtype(FLOAT32)}
    for handle, key in enumerate(names(count), 1):
        attrs = typed | {"shape": field(7, number(3, True)), "shared_name": texts(2, key)}
        items += [contexts.run(handle, "VarHandleOp", attrs=attrs)]
        items += [contexts.run(count + handle, "AssignVariableOp", handle, ONE, attrs=typed)]
        items += [contexts.run(2 * count + handle, "ReadVariableOp", handle, attrs=typed)]
    with Client(daemon.address) as client:
        context = contexts.Context(client, daemon.address)
        context.create()
        with bench.timing(daemon, "make, set and read a context's variables"):
            for start in range(0, len(items), BATCH):
                context.enqueue(*items[start : start + BATCH])
            assert context.read(3 * count) == 1


# Each has its usual amount, and what that counts.
WORKS = {
    one_tensor: (100, "MiB"),
    one_bundle: (10_000, "tensors"),
    many_bundles: (20_000, "bundles"),
    many_files: (2_000, "bundles"),
    many_connections: (1_000, "connections"),
    one_graph: (10_000, "nodes"),
    many_functions: (400, "functions"),
    many_variables: (2_000, "variables"),
}
