"""The configuration file."""

import re
import signal
from pathlib import Path

import pytest
from harness import MIB, ROOT, TENSORD, run
from wire import Peer, request

PLAIN = "# A comment.\nmemory-limit = 48M\n\njob = ps\nshm-dir = a b#c\nno-gpu = true\n"
FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + PLAIN.partition("\n")[2],
    "indented": PLAIN.replace("\n", " \t\n  "),
    "no-break spaces": PLAIN.replace("\n", "\xa0\n\xa0"),
    "capitals": PLAIN.replace("true", "True"),
    "tight": PLAIN.replace(" = ", "=").rstrip(),
    "comments": PLAIN.replace("\n", "  # why = so\n; more\n"),
    "quotes": re.sub("= (.*)", r'= "\1"', PLAIN),
    "long": PLAIN.replace("a b", "./" * 500 + "a b"),
}


def write(text):
    Path("t.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return "--config=t.conf"


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_write_it_reads_the_same(start, form):
    cpu, shm = start(write(FORMS[form])).json("devices")
    assert (cpu["name"], cpu["limit"]) == ("/job:ps/replica:0/task:0/device:CPU:0", 48 * MIB)
    assert Path("a b#c").is_dir()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("memory_limit = 1G", 'unknown key "memory_limit"'),
        ("config = other.conf", "unknown key"),
        ("threads = 0", "threads: .* from 1 to 64"),
        ("threads =", "needs a value"),
        ("threads 4", "key = value"),
        ("shm-dir: a=b", "key = value"),
        ("read-write c2VjcmV0==", "key = value"),
        ('shm-dir = "a #2"', "quote is not closed"),
        ("[daemon]", "key = value"),
        ("job = b", "set on line 2 too"),
        ("no-gpu = maybe", "neither true nor false"),
        ("listen = 2222", "HOST:PORT"),
        ("allow = 10.0.0.0/", "no network"),
        ("log-level = loud", "error, warning, info and debug"),
        ("tls-key = absent", "No such file"),
        ("shm-dir = a\033b", "not plain text"),
        ("shm-dir = " + "a" * 5000, "at most 4096"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named_with_its_line(line, cause):
    flag = write(f"# one\r\njob = a\r\n\r\n{line}\r\nunknown = too\r\n")
    for arguments in ["--check-config", "t.conf"], ["--check-config", flag], [flag]:
        assert re.search(f"t.conf:4: .*{cause}", run(TENSORD, *arguments, status=2).stderr)


def test_a_file_that_is_no_utf8_text_or_is_absent():
    assert "t.conf:1: " in run(TENSORD, write(PLAIN.encode("utf-16")), status=2).stderr
    assert "No such file" in run(TENSORD, "--config=absent", status=2).stderr


def test_checking_starts_nothing():
    write("state-dir = state\nlisten = unix:s\n")
    assert b"good" in run(TENSORD, "--check-config", "t.conf").stdout
    assert [path.name for path in Path().iterdir()] == ["t.conf"]


def test_flags_win_and_replace_lists(start):
    daemon = start("--task=2", write("task = 1\njob = ps\nlisten = unix:s\nlisten = unix:t\n"))
    assert daemon.json("devices")[0]["name"].startswith("/job:ps/replica:0/task:2/")
    assert not Path("s").exists()


def test_the_installed_file_shows_every_flag_and_each_example_is_good():
    example = (ROOT / "daemon" / "tensord.conf").read_text()
    pairs = re.findall(r"^#?([a-z-]+) = (.*)", example, re.MULTILINE)
    flags = set(re.findall(r"^ +--([a-z-]+)", run(TENSORD, "--help").stdout.decode(), re.MULTILINE))
    assert {key for key, _ in pairs} == flags - {"config", "check-config", "version"}
    run(TENSORD, "--check-config", ROOT / "daemon" / "tensord.conf")
    portable = (pair for pair in pairs if not re.search(r"/etc/|^tls:0\.|^tensord$", pair[1]))
    run(TENSORD, "--check-config", write("\n".join(map(" = ".join, portable))))


def test_a_reload_changes_the_log_level_and_names_what_it_cannot_change(start):
    daemon = start(write("log-level = info\n"))
    write("log-level = debug\nmemory-limit = 8M\n")
    daemon.reload()
    assert re.findall("the new (.*) needs a restart", daemon.log) == ["memory-limit"]
    with Peer(daemon.address) as peer:
        daemon.await_log("debug: 127.0.0.1:.* has connected")
        assert peer.ask(request(status={})).status.memory_limit > 8 * MIB


def test_a_reload_cannot_leave_a_listener_unguarded(start):
    # It has a network of its own, so nothing can reach it.
    alone = ["unshare", "--net", "--map-root-user"]
    if run("sh", "-c", f"{' '.join(alone)} true; echo $?").stdout != b"0\n":
        pytest.skip("network namespaces are not permitted")
    daemon = start(write("allow = 10.0.0.0/8"), listen=["0.0.0.0:0"], wrapper=alone)
    write("")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.await_log("kept the old settings: other hosts could reach 0.0.0.0")
