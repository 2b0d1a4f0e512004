"""The daemon as a client of RecvTensor: what it asks for, and what it makes of the answers."""

import itertools
import random
import socket
import struct
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from clients import WRITER
from contexts import T, remote_input, value
from definitions import dtype, function, node, number, texts
from harness import MIB, TIMEOUT, eventually, growing_times, http_get
from http2 import CANCEL, message, prefix
from hyperframe.frame import (
    DataFrame,
    GoAwayFrame,
    HeadersFrame,
    PingFrame,
    RstStreamFrame,
    SettingsFrame,
)
from pulls import (
    GRPC_HEADERS,
    Callee,
    Listener,
    Response,
    Task,
    device,
    edge,
    name_in,
    operation,
    pieces,
    pulled,
    reply_with,
    stock_server,
)
from rpc import code_of, fails, gauges
from wire import (
    ABORTED,
    CANCELLED,
    FLOAT32,
    INTERNAL,
    INVALID_ARGUMENT,
    PERMISSION_DENIED,
    RESOURCE_EXHAUSTED,
    STRING,
    UINT8,
    UNAVAILABLE,
    UNIMPLEMENTED,
    blob,
    field,
    pack_strings,
    tensor,
    varint,
)

UNKNOWN, RESOURCE = 2, 20
INTERNAL_ERROR, REFUSED_STREAM, ENHANCE_YOUR_CALM = 2, 7, 11
ONE = reply_with(value(1))


@pytest.fixture
def listener():
    with Listener() as made:
        yield made


@pytest.fixture
def connect(start, listener):
    """Starts a daemon whose worker and chief are the listener."""
    with ExitStack() as tasks:

        def connect_one(*flags, job="ps", address=listener.address):
            daemon = start("--no-gpu", *flags)
            task = tasks.enter_context(Task(daemon.address, job, worker=address, chief=address))
            task.daemon = daemon
            return task

        yield connect_one


@pytest.fixture
def task(connect):
    return connect("--memory-limit=256M")


def noise(size, seed=0):
    return blob(random.Random(seed).randbytes(size))


def receiving(name, job="ps"):
    return node(name, "_Recv", tensor_type=dtype(FLOAT32), **edge(name, "worker", job))


def gathering(count):
    """A function that receives the tensors 1 to `count`, and returns them."""
    names = [f"t{i + 1}" for i in range(count)]
    outputs = {name: (FLOAT32, f"{name}:tensor:0") for name in names}
    return function("gather", {}, outputs, *map(receiving, names))


def answer_by_name(callee, calls):
    for stream, request in calls:
        callee.answer(stream, reply_with(value(int(name_in(request.rendezvous_key)[1:]))))


def take_calls(callee, count):
    return [(callee.call(), callee.request) for _ in range(count)]


def succeeds(task, callee):
    pull = task.pull()
    callee.answer(callee.call(), ONE)
    assert pulled(pull) == value(1)


def test_a_pull_is_one_call_of_recv_tensor(task, listener):
    pull = task.pull("edge_5", incarnation=0xABC)
    callee = listener.accept()
    stream = callee.call()
    assert callee.request.step_id == task.id - 2**64
    key = f"{device('worker')};0000000000000abc;{device('ps')};edge_5;0:0"
    assert callee.request.rendezvous_key == key
    assert callee.headers[":path"] == "/tensorflow.WorkerService/RecvTensor"
    assert callee.headers[":authority"] == listener.address
    assert (gauges(task.daemon)["pulls"], gauges(task.daemon)["pull_connections"]) == (1, 1)
    callee.answer(stream, reply_with(value(3)))
    assert pulled(pull) == value(3)
    eventually(lambda: gauges(task.daemon)["pulls"] == 0)
    metrics = http_get(task.daemon.address, "/metrics")[2]
    assert 'tensord_ops_total{op="pull",status="OK"} 1\n' in metrics


@pytest.mark.parametrize("limit", [500, 5])
def test_many_calls_share_a_connection_within_its_limit(task, listener, limit):
    task.register(gathering(500))
    run = task.run("gather")
    callee = listener.accept({SettingsFrame.MAX_CONCURRENT_STREAMS: limit})
    for _ in range(500 // limit):
        calls = take_calls(callee, limit)
        callee.put(PingFrame(opaque_data=bytes(8)))
        assert isinstance(callee.until((PingFrame, DataFrame)), PingFrame)
        answer_by_name(callee, reversed(calls))
    assert list(run.result().tensor) == [value(i + 1) for i in range(500)]
    succeeds(task, callee)
    assert not listener.is_called()


@pytest.mark.parametrize("frame_size", [1000, 16384, 300_000, 2**24 - 1])
def test_large_replies_may_be_interleaved(task, listener, frame_size):
    tensors = {f"t{i}": noise(3 * MIB + i, seed=i) for i in range(3)}
    pulls = {name: task.pull(name, UINT8) for name in tensors}
    callee = listener.accept()
    frames = []
    for stream, request in take_calls(callee, 3):
        callee.put(callee.head(stream))
        body = reply_with(tensors[name_in(request.rendezvous_key)])
        frames.append(pieces(stream, body, frame_size))
    for frame in frames[0][::2]:
        if frame_size < MIB:
            frame.flags.add("PADDED")
            frame.pad_length = 200
    callee.put(*filter(None, itertools.chain(*itertools.zip_longest(*frames))))
    callee.put(*(callee.trailers(each[0].stream_id) for each in frames))
    assert {name: pulled(pull) for name, pull in pulls.items()} == tensors


def test_every_encoding_of_a_tensor_is_read(task, listener):
    strings = [b"", b"\0\xff", b"x" * 2 * MIB]
    handle = texts(1, device("ps")) + texts(2, "Anonymous") + texts(3, "v1")
    resource = tensor(RESOURCE, [], tensor_content=varint(len(handle)) + handle)
    packed = tensor(STRING, [3], tensor_content=pack_strings(strings))
    halves = tensor(FLOAT32, [MIB], tensor_content=struct.pack("<f", 0.5) * MIB)
    cases = [
        (tensor(FLOAT32, [0, 3]),) * 2,
        (resource, resource),
        (packed, packed),
        (tensor(STRING, [3], string_val=strings), packed),
        *[(tensor(FLOAT32, [MIB], float_val=[0.5]), halves)] * 9,  # More than work at once.
    ]
    pulls = [task.pull(str(i), sent.dtype) for i, (sent, _) in enumerate(cases)]
    callee = listener.accept()
    for stream, request in take_calls(callee, len(cases)):
        callee.answer(stream, reply_with(cases[int(name_in(request.rendezvous_key))][0]))
    callee.socket.shutdown(socket.SHUT_WR)  # What has come no longer needs the connection.
    assert [pulled(pull) for pull in pulls] == [expected for _, expected in cases]


@pytest.mark.parametrize("filler", [None, tensor(FLOAT32, [0])])
def test_a_dead_tensor_is_an_untaken_branch(task, listener, filler):
    merge = node("merge", "Merge", "t1:tensor:0", "t2:tensor:0", T=dtype(FLOAT32), N=number(3, 2))
    outputs = {"taken": (FLOAT32, "merge:output:0")}
    task.register(function("either", {}, outputs, receiving("t1"), receiving("t2"), merge))
    run = task.run("either")
    callee = listener.accept()
    dead, live = sorted(take_calls(callee, 2), key=lambda call: call[1].rendezvous_key)
    callee.answer(dead[0], message(Response(is_dead=True, tensor=filler)))
    answer_by_name(callee, [live])
    assert list(run.result().tensor) == [value(2)]


def test_a_tensor_that_does_not_fit_is_refused_at_its_head(connect, listener):
    task = connect("--memory-limit=16M")
    pull = task.pull(kind=UINT8)
    callee = listener.accept()
    stream = callee.call()
    frames = pieces(stream, reply_with(blob(bytes(17 * MIB))), MIB)
    callee.put(callee.head(stream), frames[0])
    assert callee.reset() == (stream, CANCEL)
    with fails(RESOURCE_EXHAUSTED, device("worker")):
        pull.result()
    callee.put(*frames[1:3])
    succeeds(task, callee)


def test_cancelling_resets_the_stream_and_frees_the_tensor(task, listener):
    pull = task.pull(kind=UINT8)
    callee = listener.accept()
    stream = callee.call()
    frame = DataFrame(stream, reply_with(blob(bytes(8 * MIB)))).serialize()
    callee.put(callee.head(stream))
    callee.socket.sendall(frame[: 4 * MIB])
    eventually(lambda: task.daemon.memory_used() >= 8 * MIB)
    pull.cancel()
    assert callee.reset() == (stream, CANCEL)
    eventually(lambda: task.daemon.memory_used() < 4 * MIB)
    callee.socket.sendall(frame[4 * MIB :])
    succeeds(task, callee)


def test_one_failure_cancels_the_other_pulls_of_its_step(task, listener):
    task.register(gathering(3))
    run = task.run("gather")
    callee = listener.accept()
    first, *others = (callee.call() for _ in range(3))
    status = {"grpc-status": str(ABORTED), "grpc-message": "100%25 %E2%9C%93 %1B[2J"}
    callee.put(callee.head(first, GRPC_HEADERS | status, end=True))
    with fails(ABORTED, "100% ✓ \\x1b[2J"):
        run.result()
    assert {callee.reset() for _ in others} == {(stream, CANCEL) for stream in others}


def test_closing_the_context_ends_its_pulls(task, listener):
    pull = task.pull()
    callee = listener.accept()
    stream = callee.call()
    task.eager.CloseContext({"context_id": task.id})
    assert callee.reset() == (stream, CANCEL)
    assert pull.exception()


def body(data):
    return lambda callee, stream: callee.answer(stream, data)


def headers(fields):
    return lambda callee, stream: callee.put(callee.head(stream, fields, end=True))


def reset(cause):
    return lambda callee, stream: callee.put(RstStreamFrame(stream, cause))


def no_trailers(callee, stream):
    callee.put(callee.head(stream), DataFrame(stream, ONE, flags=["END_STREAM"]))


BAD_ANSWERS = [
    (body(b""), INTERNAL, "no whole message"),
    (body(ONE[:-1]), INTERNAL, "no whole message"),
    (body(prefix(2**32 - 1)), INTERNAL, "no whole message"),
    (body(ONE * 2), INTERNAL, "goes on after its message"),
    (body(message(b"")), INTERNAL, "no tensor"),
    (body(message(ONE[5:] * 2)), INTERNAL, "a second tensor"),
    (body(message(ONE[5:], flag=1)), INTERNAL, "must not be compressed"),
    (body(message(b"\x0a\x7f")), INTERNAL, "malformed"),
    (body(message(field(1, b""))), INVALID_ARGUMENT, "tensor 0"),
    (body(reply_with(tensor(FLOAT32, [2], tensor_content=b"x"))), INVALID_ARGUMENT, "tensor 0"),
    (body(reply_with(tensor(FLOAT32, [2**40]))), RESOURCE_EXHAUSTED, "tensor 0"),
    (no_trailers, INTERNAL, "no grpc-status"),
    (headers(GRPC_HEADERS | {"grpc-status": "99"}), UNKNOWN, "no code"),
    (headers(GRPC_HEADERS | {"grpc-status": "14"}), UNAVAILABLE, "gave no cause"),
    (headers({":status": "404"}), UNIMPLEMENTED, "no gRPC server"),
    (headers({":status": "503"}), UNAVAILABLE, "no gRPC server"),
    (headers({":status": "200", "content-type": "text/html"}), UNKNOWN, "text/html"),
    (reset(CANCEL), CANCELLED, "reset with CANCEL"),
    (reset(INTERNAL_ERROR), INTERNAL, "reset with INTERNAL_ERROR"),
    (reset(ENHANCE_YOUR_CALM), RESOURCE_EXHAUSTED, "reset with ENHANCE_YOUR_CALM"),
]


def test_a_bad_answer_fails_only_its_own_pull(task, listener):
    patient = task.pull("patient")
    callee = listener.accept()
    parked = callee.call()
    for answer, code, cause in BAD_ANSWERS:
        pull = task.pull()
        answer(callee, callee.call())
        with fails(code, cause) as failure:
            pull.result()
        assert device("worker") in failure.value.details()
    callee.answer(parked, ONE)
    assert pulled(patient) == value(1)


def test_an_answer_without_a_status_fails_its_pull(task, listener):
    """Older versions of nghttp2 reset the stream, and newer ones end the connection."""
    pull = task.pull()
    callee = listener.accept()
    callee.put(callee.head(callee.call(), {"grpc-status": "0"}, end=True))
    cause = pull.exception().details()
    assert "reset with PROTOCOL_ERROR" in cause or "broke the rules of HTTP/2" in cause


def test_a_tensor_of_another_dtype_is_refused(task, listener):
    pull = task.pull(kind=UINT8)
    callee = listener.accept()
    callee.answer(callee.call(), ONE)
    assert "float32" in pull.exception().details()


def close_abruptly(callee):
    callee.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    callee.close()


def send_nonsense(callee):
    callee.put(DataFrame(2, b"on a stream that is not open"))


@pytest.mark.parametrize("die", [Callee.close, close_abruptly, send_nonsense])
def test_a_lost_peer_is_named_and_is_called_again_later(task, listener, die):
    pulls = [task.pull("a", UINT8), task.pull("b", UINT8)]
    callee = listener.accept()
    stream, _ = callee.call(), callee.call()
    callee.put(callee.head(stream), DataFrame(stream, reply_with(noise(MIB))[: MIB // 2]))
    die(callee)
    for pull in pulls:
        with fails(UNAVAILABLE, device("worker")) as failure:
            pull.result()
        assert "/job:ps" not in failure.value.details()
    assert not listener.is_called()  # It may have given those tensors away.
    pull = task.pull()
    callee = listener.accept()
    callee.answer(callee.call(), ONE)
    assert pulled(pull) == value(1)


def test_a_peer_that_cannot_be_reached(daemon, listener):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cases = {
            f"127.0.0.1:{closed.getsockname()[1]}": (UNAVAILABLE, "Connection refused"),
            "127.0.0.1": (INVALID_ARGUMENT, "bad address"),
            "unix:socket": (INVALID_ARGUMENT, "HOST:PORT"),
            f"tls:{listener.address}": (INVALID_ARGUMENT, "HOST:PORT"),
        }
        for address, failure in cases.items():
            with Task(daemon.address, worker=address) as task, fails(*failure):
                task.pull().result()
    eventually(lambda: gauges(daemon)["pull_connections"] == 0)


def test_a_peer_that_does_not_speak_http2(task, listener):
    pull = task.pull()
    listener.accept(greets=False).socket.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    with fails(UNAVAILABLE, "before it had spoken HTTP/2"):
        pull.result()


def test_a_peer_that_takes_no_connections_times_out(connect, listener):
    task = connect("--handshake-timeout=200ms")
    listener.socket.listen(0)
    with socket.create_connection(("127.0.0.1", listener.port)), fails(UNAVAILABLE, "timed out"):
        task.pull().result()


def test_a_connection_that_is_being_made_yields_to_a_cancel_and_to_a_stop(connect, listener):
    task = connect("--handshake-timeout=5m", "--stop-timeout=5m")
    listener.socket.listen(0)
    with socket.create_connection(("127.0.0.1", listener.port)):
        pull = task.pull()
        eventually(lambda: gauges(task.daemon)["pull_connections"] == 1)
        pull.cancel()
        eventually(lambda: gauges(task.daemon)["pull_connections"] == 0)
        pull = task.pull()
        eventually(lambda: gauges(task.daemon)["pull_connections"] == 1)
        task.daemon.stop()
    with fails(UNAVAILABLE, "stopping"):
        pull.result()


@pytest.mark.parametrize("host", ["localhost", "0.0.0.0", "[::ffff:127.0.0.1]"])
def test_other_spellings_of_loopback(connect, listener, host):
    pull = connect(address=f"{host}:{listener.port}").pull()
    callee = listener.accept()
    callee.answer(callee.call(), ONE)
    assert pulled(pull) == value(1)


def test_calls_that_the_peer_has_not_taken_are_repeated(task, listener):
    task.register(gathering(3))
    run = task.run("gather")
    old = listener.accept()
    refused = old.call()
    taken = take_calls(old, 2)[0]
    old.put(RstStreamFrame(refused, REFUSED_STREAM))
    old.call()
    old.put(GoAwayFrame(last_stream_id=taken[0]))
    new = listener.accept()
    answer_by_name(new, take_calls(new, 2))
    answer_by_name(old, [taken])
    assert list(run.result().tensor) == [value(1), value(2), value(3)]
    old.drain()


def test_a_connection_that_has_been_quiet_is_tried_before_it_is_trusted(task, listener):
    pull = task.pull()
    old = listener.accept()
    old.answer(old.call(), ONE)
    pull.result()
    time.sleep(1.1)  # Long enough for the peer's host to have restarted.
    pull = task.pull()
    while "ACK" in (frame := old.receive(acknowledges=False)).flags:
        pass
    assert isinstance(frame, SettingsFrame)
    close_abruptly(old)
    new = listener.accept()
    new.answer(new.call(), ONE)
    assert pulled(pull) == value(1)


def test_a_call_is_not_repeated_for_ever(task, listener):
    pull = task.pull()
    callee = listener.accept()
    for _ in range(4):
        callee.put(RstStreamFrame(callee.call(), REFUSED_STREAM))
    with fails(UNAVAILABLE, "REFUSED_STREAM"):
        pull.result()
    callee.put(GoAwayFrame())
    callee.drain()
    pull = task.pull()
    for _ in range(4):
        callee = listener.accept(greets=False)
        callee.put(SettingsFrame(), GoAwayFrame())
    assert code_of(pull.exception()) == UNAVAILABLE
    assert not listener.is_called()


@pytest.mark.parametrize(
    "job, sender, code",
    [("ps", "worker", CANCELLED), ("ps", "chief", UNAVAILABLE), ("cache", "worker", UNAVAILABLE)],
)
def test_a_silent_peer_is_given_up(connect, listener, job, sender, code):
    task = connect("--stall-timeout=500ms", job=job)
    for greets in False, True:
        pull = task.pull(sender=sender)
        listener.accept(greets=greets).drain()
        with fails(code, "no sign of life"):
            pull.result()


def test_a_peer_that_only_writes_is_dropped(connect, listener):
    pull = connect("--stall-timeout=1s").pull(sender="chief")
    callee = listener.accept()
    callee.call()
    pings = PingFrame(opaque_data=bytes(8)).serialize() * 500
    with pytest.raises(ConnectionError):
        for _ in range(100_000):
            callee.socket.sendall(pings)
    with fails(UNAVAILABLE, device("chief")):
        pull.result()


def assert_waited_for(connect, show_life):
    """The callee answers after four probes, which take longer than the stall timeout."""
    for timeout in growing_times(600):
        with Listener() as listener:
            pull = connect(f"--stall-timeout={timeout}ms", address=listener.address).pull()
            with suppress(EOFError, ConnectionError):
                callee = listener.accept()
                stream = callee.call()
                for _ in range(4):
                    show_life(callee)
                callee.answer(stream, ONE)
            if not pull.exception():
                break
    assert pulled(pull) == value(1)


def test_a_peer_that_answers_only_calls_is_waited_for(connect):
    """So does TensorFlow 2.19, which leaves SETTINGS unacknowledged while it has nothing to say."""

    def refuse_a_call(callee):
        while not isinstance(probe := callee.receive(acknowledges=False), HeadersFrame):
            pass
        callee.put(callee.head(probe.stream_id, GRPC_HEADERS | {"grpc-status": "12"}, end=True))

    assert_waited_for(connect, refuse_a_call)


def test_a_slow_peer_that_shows_life_is_waited_for(connect):
    assert_waited_for(connect, lambda callee: callee.until(SettingsFrame))


def test_an_idle_connection_is_closed(connect, listener):
    task = connect("--stall-timeout=1s")
    pull = task.pull()
    callee = listener.accept()
    callee.answer(callee.call(), ONE)
    assert pulled(pull) == value(1)
    callee.drain()
    assert isinstance(callee.frames[-1], GoAwayFrame)
    eventually(lambda: gauges(task.daemon)["pull_connections"] == 0)


def test_a_stock_server_bears_the_probes(connect):
    """It would hang up after a few PINGs."""
    is_ready = threading.Event()

    def handle(name):
        assert is_ready.wait(TIMEOUT)
        return noise(20 * MIB)

    with stock_server(handle) as address:
        task = connect("--stall-timeout=1500ms", address=address)
        pull = task.pull(kind=UINT8)
        large = noise(20 * MIB)
        threading.Timer(3, is_ready.set).start()  # The time of six probes.
        assert pulled(pull) == large


def test_daemons_pull_from_each_other(start):
    daemons = start("--no-gpu"), start("--no-gpu")
    cluster = {"ps": daemons[0].address, "worker": daemons[1].address}
    with (
        Task(daemons[0].address, "ps", **cluster) as ps,
        Task(daemons[1].address, "worker", ps.id, **cluster) as worker,
    ):
        for size in 1, 12 * MIB:
            for sender, receiver in (worker, ps), (ps, worker):
                pull = receiver.pull("x", UINT8, sender.job, sender.incarnation)
                sender.offer("x", noise(size), receiver.job)
                assert pulled(pull) == noise(size)
        with fails(ABORTED, "has restarted"):
            ps.pull(incarnation=worker.incarnation - 1).result()
        pull = ps.pull(incarnation=worker.incarnation)
        eventually(lambda: gauges(daemons[0])["pulls"] == 1)
        daemons[1].stop()
        with fails(UNAVAILABLE, device("worker")):
            pull.result()


def test_steps_that_are_cancelled_at_any_moment_leave_nothing(connect):
    generator = random.Random(1)
    with stock_server(lambda name: value(int(name[1:]))) as address:
        task = connect("--threads=2", address=address)
        task.register(gathering(8))
        for _ in range(20):
            runs = [task.run("gather") for _ in range(8)]
            generator.shuffle(runs)
            for kept, cancelled in zip(runs[::2], runs[1::2], strict=True):
                cancelled.cancel()
                assert list(kept.result().tensor) == [value(i + 1) for i in range(8)]
        eventually(lambda: gauges(task.daemon)["pulls"] == 0)


def test_a_stop_ends_the_pulls_in_flight(connect, listener):
    with Listener() as mute:
        task = connect("--stop-timeout=2m")
        with Task(task.daemon.address, worker=mute.address) as other:
            pulls = task.pull("a", UINT8), task.pull("b", UINT8), other.pull()
            mute.accept(greets=False)
            callee = listener.accept()
            stream, _ = callee.call(), callee.call()
            callee.put(callee.head(stream), DataFrame(stream, reply_with(noise(MIB))[:9999]))
            task.daemon.stop()
            for pull in pulls:
                with fails(UNAVAILABLE, "stopping"):
                    pull.result()


def test_the_access_rules_say_who_may_be_called(start, listener):
    """With tokens, loopback is trusted no more than any other network."""
    Path("tokens").write_text(f"read-write {WRITER}\n")
    settings = Path("tensord.conf")
    settings.write_text("allow = 127.0.0.0/8\n")
    daemon = start("--no-gpu", "--tokens=tokens", f"--config={settings}", listen=["unix:socket"])
    with Task("unix:socket", worker=f"localhost:{listener.port}") as task:
        pull = task.pull()
        callee = listener.accept()
        callee.call()
        settings.write_text("allow = 127.0.0.2/32\n")
        daemon.reload()
        callee.drain()
        for each in pull, task.pull():
            with fails(PERMISSION_DENIED, "add --allow"):
                each.result()
    assert not listener.is_called()


def test_a_daemon_that_is_listed_as_another_task_does_not_pull_without_end(start):
    daemon = start("--no-gpu")
    identity = operation("Identity", T, op_inputs=[remote_input(7, 0, device("worker"))])
    with (
        Task(daemon.address, worker=daemon.address) as task,
        fails(INVALID_ARGUMENT, "unknown device"),
    ):
        task.enqueue(operation=identity).result(TIMEOUT)
