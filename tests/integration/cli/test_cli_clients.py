"""`clients`, `top` and `rm --prefix`."""

import fcntl
import json
import os
import re
import signal
import struct
import subprocess
import termios
import unicodedata
from contextlib import ExitStack, contextmanager

import pytest
from clients import background, finish, scripted
from harness import MIB, TENSORCTL, TIMEOUT, eventually, read_until, run
from wire import (
    DATA,
    MESSAGE,
    UINT8,
    Reply,
    Request,
    blob,
    frame,
    frame_header,
    header,
    request,
    send,
)

ENTER, LEAVE = b"\x1b[?1049h", b"\x1b[?1049l"
UTF8 = {"LC_ALL": "C.UTF-8", "TERM": "xterm"}
NASTY = "名\x1b[2J\n\u202e\u0301x"


def begin_upload(daemon, peer):
    peer.ask(request(authenticate={"client_name": NASTY}))
    tensors = [{"dtype": UINT8, "shape": [4 * MIB], "size": 4 * MIB}]
    peer.write(header(name="runs/big", tensors=tensors) + frame_header(DATA, 4 * MIB) + bytes(MIB))
    eventually(lambda: '"done": 1048576' in daemon.ctl("clients", "--json").stdout.decode())


def test_clients(daemon, peer):
    version = peer.ask(send("policy", "", blob(b"x"))).version
    peer.fetch("policy")
    begin_upload(daemon, peer)
    address = "{}:{}".format(*peer.socket.getsockname())
    (client,) = (client for client in daemon.json("clients") if client["address"] == address)
    assert (client["name"], client["token_name"], client["pid"]) == (NASTY, None, None)
    assert (client["last_name"], client["last_version"]) == ("policy", version)
    (upload,) = client["activities"]
    assert (upload["name"], upload["size"], client["held"]) == ("runs/big", 4 * MIB, 4 * MIB)

    (row,) = (row for row in daemon.ctl("clients").stdout.decode().splitlines() if address in row)
    cells = re.split("  +", row.strip())
    assert cells[:2] == [str(client["id"]), f"{address}, uid {os.getuid()}"]
    assert cells[2:4] == ["名\\x1b[2J\\x0a\\xe2\\x80\\xae\u0301x", "-"]
    assert cells[5:] == ["send runs/big", "25% of 4.0 MiB", "4.0 MiB", f"policy@{version}"]

    assert daemon.json("clients", "--drop", client["id"]) == {"dropped": client["id"]}
    assert peer.reply().closing
    assert "there is no client" in daemon.ctl("clients", "--drop", client["id"], status=3).stderr


def test_tensorctl_gives_its_name(daemon):
    with (
        background(daemon.command("watch", "x", "--client-name=flag")),
        background(daemon.command("watch", "x"), env={"TENSORD_CLIENT_NAME": "variable"}),
    ):
        eventually(lambda: {c["name"] for c in daemon.json("clients")} == {"flag", "variable"})
    assert "at most 128 bytes" in daemon.ctl("ls", "--client-name", "x" * 129, status=2).stderr


def test_removing_by_prefix(daemon, peer):
    names = [f"a/{i:03}" for i in range(300)] + ["a", "ab", "b/1", "b/2", "c/1"]
    peer.write(b"".join(send(name, "", blob(b"x")) for name in names))
    assert not any(peer.reply().code for _ in names)
    assert "empty prefix" in daemon.ctl("rm", "--prefix", "a/", "", status=2).stderr
    assert daemon.ctl("rm", "--prefix", "a/").stdout == b"removed 300 bundles\n"
    result = daemon.ctl("rm", "-p", "none/", "b/", "--json", status=3)
    assert json.loads(result.stdout) == ["b/1", "b/2"] and "none/" in result.stderr
    assert daemon.ctl("rm", "-pfq", "none/").stdout == b""
    assert daemon.names() == ["a", "ab", "c/1"]


# top, of a daemon whose answers are scripted


def answers(second):
    """A daemon two seconds on, for each time that it has been asked."""
    counts = {("send", 0): 500, ("commit", 0): 100, ("fetch", 0): 50, ("fetch", 5): 6}
    ops = [{"op": op, "code": code, "count": n * second} for (op, code), n in counts.items()]
    follower = {"name": NASTY, "life": 2, "lag_ms": 2**64 - 1, "error": NASTY * 20}
    status = {"version": "1", "life": 1, "uptime_ms": 2000 * second, "ops": ops}
    status |= {"bytes_received": 4 * MIB * second, "followers": [follower]}
    upload = {"op": "send", "state": "stalled", "name": NASTY * 9, "done": 1, "size": 4}
    clients = [
        {"id": 3, "name": "busy", "age_ms": 2000 * second, "bytes_sent": 6 * MIB * second},
        {"id": 9, "name": NASTY, "activities": [upload], "activity_count": 1, "held": 2**64 - 1},
    ]
    groups = [{"prefix": f"{NASTY}/", "size": 300}, {"prefix": "small/", "size": 100}]
    return {
        "status": Reply(status=status),
        "devices": Reply(devices=[{"name": "/device:CPU:0", "used": 9 * MIB, "limit": 10 * MIB}]),
        "clients": Reply(clients={"clients": clients}),
        "prefixes": Reply(prefixes={"largest": groups, "total": {"size": 400}}),
    }


def play(connection):
    second = 0
    with connection.makefile("rb") as stream:
        while head := stream.read(9):
            kind = Request.FromString(stream.read(struct.unpack(">BQ", head)[1])).WhichOneof("kind")
            second += kind == "status"
            connection.sendall(frame(MESSAGE, answers(second)[kind]))


def top(*flags, **options):
    with scripted(play) as address:
        return run(TENSORCTL, "-s", address, "top", "--interval=100ms", *flags, **options).stdout


def test_top_as_json():
    frames = [json.loads(line) for line in top("--json", "--count=2").splitlines()]
    rates = {"sends": 300, "fetches": 25, "failures": 3, "bytes_received": 2 * MIB, "bytes_sent": 0}
    assert [frame["per_second"] for frame in frames] == [rates, rates]
    assert [(c["id"], c["bytes_per_second"]) for c in frames[0]["clients"]] == [
        (9, 0),
        (3, 3 * MIB),
    ]
    assert frames[0]["prefixes"][1] == {"prefix": "small/", "bundle_count": 0, "size": 100}


def test_top_into_a_pipe_is_plain_text():
    text = top(env={"LC_ALL": "C", "TERM": "xterm"}).decode("ascii")
    assert text.replace("\n", "").isprintable() and text.count("tensord 1") == 1
    for line in (
        r"Sends +\.+# +300/s +peak 300/s",
        r"In +\.+# +2.0 MiB/s +peak 2.0 MiB/s",
        r"CPU:0 +0 +9.0 MiB +10.0 MiB +#+\.+ +90%",
        r"small/ +0 +100 B +#+\.+ +25%",
        r" +9 +\\xe5\\x90\\x8d\S*~ +stalled +send \S+~ +#+\.+ +25% +- +16E",
        r" +3 +busy local +active +- +3.0M/s +-",
    ):
        assert re.search(f"(?m)^{line}$", text), line


# top on a terminal


class Terminal:
    def __init__(self, stack, width, height):
        self.master, self.slave = (
            stack.enter_context(open(end, "r+b", buffering=0))  # noqa: SIM115
            for end in os.openpty()
        )
        self.settings = termios.tcgetattr(self.slave)
        self.resize(width, height)

    def resize(self, width, height):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def read_until(self, pattern):
        return read_until(self.master, re.compile(pattern, re.DOTALL).search)

    def is_as_it_was(self):
        return termios.tcgetattr(self.slave) == self.settings


@contextmanager
def on_terminal(command, width=80, height=24):
    """The process has a group of its own, whose parent is in its session, so that it can stop."""
    with ExitStack() as stack:
        terminal = Terminal(stack, width, height)
        options = {"stdin": terminal.slave, "stdout": terminal.slave, "stderr": subprocess.PIPE}
        process = stack.enter_context(
            subprocess.Popen(command, env=os.environ | UTF8, process_group=0, **options)
        )
        stack.callback(process.kill)
        yield terminal, process


def width_of(text):
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in text)


@pytest.mark.parametrize("size", [(80, 24), (1, 1), (23, 7), (47, 16), (200, 60)], ids=str)
def test_top_keeps_within_the_window_and_keeps_names_as_text(size):
    with scripted(play) as address:
        command = [TENSORCTL, "-s", address, "top", "--interval=100ms", "--count=2"]
        with on_terminal(command, *size) as (terminal, process):
            written = terminal.read_until(re.escape(LEAVE)).decode()
            finish(process)
    rows = re.split(r"\x1b\[(\d+);1H", re.sub(r"\x1b\[(0[;\d]*m|K|\?\d+[hl])", "", written))
    assert max(map(int, rows[1::2])) == size[1]
    assert max(map(width_of, rows[2::2])) == size[0] and all(map(str.isprintable, rows))
    assert size[0] < 80 or "名\\x1b[2J" in written


@pytest.mark.parametrize("ending", ["q", signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_top_restores_the_terminal(daemon, ending):
    with on_terminal(daemon.command("top", "--interval=1h")) as (terminal, process):
        assert ENTER in terminal.read_until(b"CPU:0") and not terminal.is_as_it_was()
        if ending == "q":
            terminal.master.write(b"q")
        else:
            process.send_signal(ending)
        assert b"\x1b[?25h" in terminal.read_until(re.escape(LEAVE))
        finish(process, 0 if ending == "q" else -ending)
        assert terminal.is_as_it_was()


def test_top_follows_a_resize_and_a_stop(daemon):
    with on_terminal(daemon.command("top", "--interval=1h")) as (terminal, process):
        terminal.read_until(rb"\[24;1H")
        terminal.resize(100, 30)
        process.send_signal(signal.SIGWINCH)
        terminal.read_until(rb"\[30;1H")
        process.send_signal(signal.SIGTSTP)
        terminal.read_until(re.escape(LEAVE))
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]) and terminal.is_as_it_was()
        process.send_signal(signal.SIGCONT)
        terminal.read_until(re.escape(ENTER) + b".*CPU:0")
        assert not terminal.is_as_it_was()


def test_top_outlasts_a_restart_and_quits_while_the_daemon_hangs(start):
    daemon = start("--no-gpu", listen=["unix:s"])
    command = daemon.command("top", "--interval=100ms", f"--timeout={10 * TIMEOUT}")
    with on_terminal(command) as (terminal, process):
        terminal.read_until(b"CPU:0")
        daemon.stop()
        terminal.read_until(b"cannot connect")
        daemon = start("--no-gpu", "--cpu-devices=2", listen=["unix:s"])
        terminal.read_until(b"CPU:1")
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            terminal.master.write(b"q")
            terminal.read_until(re.escape(LEAVE))
            finish(process)
        finally:
            daemon.process.send_signal(signal.SIGCONT)
