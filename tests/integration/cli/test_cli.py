"""What tensorctl shows, and how it fails."""

import json
import os
import pty
import signal
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import MIB, TENSORCTL, TIMEOUT, read_until, run
from users import ALICE, BOB, needs_root
from wire import (
    DATA,
    MESSAGE,
    NOT_FOUND,
    STRING,
    UINT8,
    Reply,
    blob,
    frame,
    frame_header,
    header,
    op,
    request,
    tensor,
)


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.decode().splitlines()]


@contextmanager
def impostor(answer, hold=None):
    """A server that gives one answer, and hangs up once `hold` is set."""

    def serve():
        connection, _ = listener.accept()
        with connection:
            connection.recv(4096)
            connection.sendall(answer)
            if hold:
                hold.wait(TIMEOUT)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            if hold:
                hold.set()
            thread.join()


def description(length, **changes):
    info = {"dtype": UINT8, "shape": [length], "size": length}
    bundle = {"name": "a", "device": "d", "tensor_count": 1, "size": length, "tensors": [info]}
    return frame(MESSAGE, Reply(bundle=bundle | changes))


def test_a_refusal_without_a_cause_is_said_to_be_one():
    with impostor(frame(MESSAGE, Reply(code=13))) as address:
        assert "gave no cause" in run(TENSORCTL, "ls", "-s", address, status=None).stderr


def test_ls_and_devices(daemon, peer):
    version = peer.ask(header(name="重み") + op(blob(bytes(1536)), device="CPU:1")).version
    peer.ask(header(name="other") + op())
    assert daemon.ctl("ls", "重").stdout.decode().splitlines() == [
        "NAME  DEVICE  TENSORS     SIZE           VERSION",
        f"重み  CPU:1         1  1.5 KiB  {version}",
    ]
    assert lines(daemon.ctl("devices"))[2].startswith("CPU:1 1 1.5 KiB")
    assert daemon.json("ls", "nothing") == []


def test_status(daemon, peer):
    peer.ask(op(blob(bytes(MIB))))
    for _ in range(2):
        peer.ask(request(stat={"name": "none"}), NOT_FOUND)
    status = daemon.json("status")
    assert (status["connections"], status["rights"]) == (2, "read-write")
    assert MIB <= status["memory_used"] < status["memory_limit"] == 256 * MIB
    assert [device["size"] for device in status["devices"]] == [MIB, 0]
    assert {"op": "stat", "code": "NOT_FOUND", "count": 2} in status["ops"]
    shown = lines(daemon.ctl("status"))
    assert {f"Version: {status['version']}", "Your rights: read-write", "send OK 1"} < set(shown)
    assert any(line.startswith("CPU:0 1 1.0 MiB") for line in shown)


def test_names_cannot_steer_a_terminal(daemon, peer):
    evil = "\x1b[2J\x9b\u202e\n"
    named = header(name="a", tensors=[{"name": evil}], metadata=[{"key": evil, "value": evil}])
    peer.ask(named + op(tensor(STRING, [1], string_val=[evil.encode()])))
    outputs = [
        daemon.ctl("stat", "a", "--values").stdout.decode(),
        daemon.ctl("stat", "a", "--values", "--json").stdout.decode(),
        daemon.ctl("stat", f"a:x{evil}", status=3).stderr,
        daemon.ctl("send", evil, status=3).stderr,
    ]
    for output in outputs:
        assert "[2J" in output
        assert not set(output) & set(evil[0] + evil[4:6])
    assert daemon.json("stat", "a")["tensors"][0]["name"] == evil


def test_stat_values(daemon):
    np.save("f.npy", np.array([[1, np.nan], [-4.5, 8]], "f4"))
    np.save("u.npy", np.array([2**64 - 1, 2**53 + 1], "u8"))
    np.save("c.npy", np.array([1 + 2j, 3 - 4j], "c8"))
    np.save("s.npy", np.array(["hi", "x" * 200, "", "z"]))
    np.save("e.npy", np.zeros((0, 2), "?"))
    daemon.ctl("send", "f.npy", "u.npy", "s.npy", "c.npy", "e.npy")
    assert lines(daemon.ctl("stat", "f", "--head", 3))[-6:] == [
        "TENSOR DTYPE SHAPE SIZE MIN MAX MEAN NANS FIRST VALUES",
        "f float32 [2,2] 16 B -4.5 8 1.5 1 1 nan -4.5",
        f"u uint64 [2] 16 B {2**53 + 1} {2**64 - 1} 9.22788e+18 0 {2**64 - 1} {2**53 + 1}",
        f's string [4] 208 B - - - 0 "hi" "{"x" * 64}..." ""',
        "c complex64 [2] 16 B - - (2,-1) 0 (1,2) (3,-4)",
        "e bool [0,2] 0 B - - - 0",
    ]


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("float16", 19),
        ("bfloat16", 14),
        ("float8_e5m2", 24),
        ("float8_e4m3fn", 25),
        ("float8_e4m3fnuz", 26),
        ("float8_e4m3b11fnuz", 27),
        ("float8_e5m2fnuz", 28),
        ("int4", 29),
        ("uint4", 30),
        ("int2", 31),
        ("uint2", 32),
        ("float4_e2m1fn", 33),
        ("float8_e4m3", 58),
        ("float8_e3m4", 59),
        ("float6_e3m2fn", 60),
        ("float6_e2m3fn", 61),
        ("float8_e8m0fnu", 63),
    ],
)
def test_stat_reads_narrow_numbers_as_ml_dtypes_does(daemon, peer, name, number):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    bits = np.arange(256, dtype="u1") if dtype.itemsize == 1 else np.arange(0, 2**16, 128, "u2")
    peer.ask(op(tensor(number, [len(bits)], tensor_content=bits.tobytes())))
    (shown,) = daemon.json("stat", "7", "--head", 1000)["tensors"]
    with np.errstate(invalid="ignore"):
        expected = bits.view(dtype).astype("f8")
    np.testing.assert_array_equal([float(value) for value in shown["values"]], expected)
    assert (shown["dtype"], shown["nan_count"]) == (name, np.isnan(expected).sum())
    numbers = expected[~np.isnan(expected)]  # np.nanmin may trip on a signalling NaN.
    assert (float(shown["min"]), float(shown["max"])) == (numbers.min(), numbers.max())


@pytest.mark.parametrize(
    ("name", "number"),
    [
        *[("float16", 19), ("bfloat16", 14), ("float32", 1), ("float64", 2)],
        *[("int8", 6), ("int16", 5), ("int32", 3), ("int64", 9)],
        *[("uint8", 4), ("uint16", 17), ("uint32", 22), ("uint64", 23)],
    ],
)
def test_stat_sums_many_pieces_in_order_and_in_extended_precision(daemon, peer, name, number):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    values = np.frombuffer(np.random.default_rng(number).bytes(100_003 * dtype.itemsize), dtype)
    with np.errstate(invalid="ignore"):
        values = values[~np.isinf(values)]
        wide = (values.astype("f4") if name == "bfloat16" else values).astype(np.longdouble)
    peer.ask(op(tensor(number, [len(values)], tensor_content=values.tobytes())))
    (shown,) = daemon.json("stat", "7", "--values")["tensors"]
    numbers = wide[~np.isnan(wide)]
    exactly = float if "float" in name else int
    assert exactly(shown["min"]) == exactly(numbers.min())
    assert exactly(shown["max"]) == exactly(numbers.max())
    assert shown["mean"] == float(np.cumsum(numbers)[-1] / len(numbers))
    assert shown["nan_count"] == len(wide) - len(numbers)


def test_rm_goes_on_past_a_missing_bundle(daemon, peer):
    peer.ask(op())
    errors = daemon.ctl("rm", "x", "7", "y", status=3).stderr
    assert ('"x"' in errors, '"y"' in errors, daemon.names()) == (True, True, [])
    assert daemon.json("rm", "--force", "x") == []


def test_the_address_comes_from_the_flag_and_then_the_environment(daemon):
    environment = {**os.environ, "TENSORD_ADDR": daemon.address}
    run(TENSORCTL, "ls", env=environment)
    message = run(TENSORCTL, "ls", "-s", "unix:none", env=environment, status=4).stderr
    assert "is tensord running" in message


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["frob"], 2, "unknown command"),
        (["ls", "--frob"], 2, "unknown flag"),
        (["stat"], 2, "usage: tensorctl stat"),
        (["get", "a"], 2, "-o FILE"),
        (["get", "a:0", "b:0", "-o", "x.npy"], 2, "same NAME"),
        (["get", "a", "-o", "x.npy"], 3, 'no bundle "a"'),
        (["send", "missing.npy"], 3, "No such file"),
        (["send", "."], 2, "a model's folder"),
        (["send", __file__], 2, "no TensorProto either"),
    ],
)
def test_failures_have_exit_codes_and_causes(daemon, arguments, status, cause):
    assert cause in daemon.ctl(*arguments, status=status).stderr


def test_errors_as_json(daemon):
    assert json.loads(daemon.ctl("stat", "a", "--json", status=3).stderr)["code"] == "NOT_FOUND"


def test_every_command_has_help():
    overview = run(TENSORCTL, "--help").stdout.decode()
    for command in (
        "send",
        "get",
        "ls",
        "stat",
        "rm",
        "cp",
        "mv",
        "watch",
        "verify",
        "devices",
        "status",
        "bench",
    ):
        assert f"\n  {command} " in overview
        assert f"Usage: tensorctl {command}".encode() in run(TENSORCTL, command, "-h").stdout
    assert run(TENSORCTL, "--version").stdout.startswith(b"tensorctl 0.")


def test_a_get_that_loses_the_daemon_keeps_the_old_file():
    Path("a.npy").write_text("old")
    with impostor(description(8 * MIB) + frame_header(DATA, 8 * MIB) + bytes(3 * MIB)) as address:
        get = "get", "a", "-o", "a.npy", "--reconnect=0"
        assert "lost" in run(TENSORCTL, "-s", address, *get, status=4).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.npy": "old"}


def test_a_terminal_gets_a_progress_bar_and_an_interrupt_leaves_no_file():
    listener = socket.create_server(("127.0.0.1", 0))
    master, terminal = pty.openpty()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    process = subprocess.Popen(
        [TENSORCTL, "-s", address, "get", "a", "-o", "a.npy"],
        stderr=terminal,
        # A shell starts its background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    size, shown = 2**40, b""
    with listener, listener.accept()[0] as connection, open(master, "rb", 0) as screen:
        connection.sendall(description(size) + frame_header(DATA, size))
        os.set_blocking(master, False)
        for _ in range(4096):
            connection.sendall(bytes(MIB))
            if shown := screen.read(100):
                break
        shown += read_until(screen, lambda more: b"/s" in shown + more)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGINT
    os.close(terminal)
    assert b"of 1.0 TiB" in shown
    assert list(Path().iterdir()) == []


def test_get_follows_a_link_and_reports_a_full_disk(daemon, peer):
    peer.ask(op(blob(b"abc")))
    Path("real.npy").touch(0o600)
    Path("link.npy").symlink_to("real.npy")
    daemon.ctl("get", "7", "-o", "link.npy")
    assert Path("link.npy").is_symlink()
    assert (np.load("real.npy").tobytes(), Path("real.npy").stat().st_mode & 0o777) == (
        b"abc",
        0o600,
    )
    with open("/dev/full", "wb") as full:
        assert "No space" in daemon.ctl("get", "7", "-o", "-", stdout=full, status=6).stderr
        assert "No space" in daemon.ctl("ls", stdout=full, status=6).stderr


@needs_root
def test_get_opens_a_file_that_it_replaces_to_no_other_group(daemon, peer):
    def replace(*wrapper):
        run(*wrapper, *daemon.command("get", "7", "-o", "a.npy"))
        return os.stat("a.npy").st_gid, os.stat("a.npy").st_mode & 0o777

    peer.ask(op(blob(b"abc")))
    Path("a.npy").touch()
    os.chown("a.npy", -1, ALICE)
    os.chmod("a.npy", 0o640)
    assert replace() == (ALICE, 0o640)
    assert replace("setpriv", "--bounding-set=-chown") == (os.getgid(), 0o600)

    # The owner, Bob, the group, the mask and the others, as linux/posix_acl_xattr.h has them.
    entries = (1, 6, -1), (2, 6, BOB), (4, 4, -1), (16, 6, -1), (32, 4, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr("a.npy", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the file system has no access control lists")
    assert replace() == (os.getgid(), 0o644)


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        frame_header(MESSAGE, 2**31),
        frame(MESSAGE, b"\x22\x7f"),
        description(4, size=5),
        description(4, tensor_count=2**40),
        description(4) + frame(DATA, b"too long"),
    ],
    ids=["http", "huge", "malformed", "sizes", "count", "data"],
)
def test_a_peer_that_is_no_tensord_is_an_error(answer):
    with impostor(answer) as address:
        result = run(TENSORCTL, "-s", address, "get", "a", "-o", "a.npy", status=1)
    assert "malformed" in result.stderr


def test_timeout():
    with impostor(b"", hold=threading.Event()) as address:
        run(TENSORCTL, "-s", address, "--timeout", "50ms", "ls", status=5)


def test_bench_cleans_up(daemon):
    results = daemon.json("bench", "--size", "4K", "--window", 8, "--duration", "20ms")
    assert [(row["action"], row["size"]) for row in results] == [("send", 4096), ("fetch", 4096)]
    assert all(row["ops_per_second"] > 0 for row in results)
    assert daemon.names() == []


def test_send_can_make_a_bundle_evictable(daemon):
    np.save("a.npy", 1)
    for flags in [], ["--evictable"]:
        daemon.ctl("send", "a.npy", *flags)
        assert daemon.json("stat", "a")["evictable"] == bool(flags)
