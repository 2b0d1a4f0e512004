"""The audit log, and the refusals in the daemon's log."""

import json
import os
import re
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest
from definitions import scaling
from harness import TENSORD, eventually, run
from rpc import Client
from teams import FLAGS, GUEST, A, B, Member, write_tokens
from wire import (
    ABORTED,
    DATA,
    NOT_FOUND,
    PERMISSION_DENIED,
    UINT8,
    Peer,
    frame,
    header,
    op,
    request,
)


@pytest.fixture(autouse=True)
def tokens(in_a_folder_of_its_own):
    write_tokens()


def records(path="audit"):
    return [json.loads(line) for line in Path(path).read_bytes().decode("ascii").splitlines()]


def test_it_says_who_changed_what(start):
    began = datetime.now(UTC)
    daemon = start(*FLAGS, "--audit-log=audit", listen=["127.0.0.1:0", "unix:s"])
    odd = 'a/"},\\n{\u2028é'
    with Member(daemon.address, A) as a, Client(daemon.address, B) as b:
        a.put("a/1", keep=2)
        versions = [a.put("a/1"), a.do(rollback={"name": "a/1"}).version]
        a.do(copy={"name": "a/1", "new_name": odd})
        a.do(copy={"name": odd, "new_name": "a/2", "is_move": True})
        a.read_data(a.do(take={"name": "a/2"}).bundle)
        a.fetch("a/1")
        a.do(NOT_FOUND, remove={"name": "a/absent"})
        a.do(PERMISSION_DENIED, remove={"name": "b/1"})
        byte = [{"dtype": UINT8, "shape": [1], "size": 1}]
        a.do(open_draft={"name": "a/3", "tensors": byte, "draft": 5})
        a.do(stat_draft={"id": 5})
        a.ask(header(draft=5) + frame(DATA, b"x"))
        a.do(register_function={"name": "a/f", "function_def": scaling(2)})
        b.send("b/1")
        b.store.Remove({"name": "b/1"})
        port = a.socket.getsockname()[1]
    with Peer(daemon.addresses[1]) as local:
        local.ask(op())

    lines = records()
    assert [(r.get("who"), r["action"], r.get("name"), r.get("from")) for r in lines] == [
        ("team-a", "send", "a/1", None),
        ("team-a", "send", "a/1", None),
        ("team-a", "rollback", "a/1", None),
        ("team-a", "copy", odd, "a/1"),
        ("team-a", "move", "a/2", odd),
        ("team-a", "take", "a/2", None),
        ("team-a", "remove", None, None),
        ("team-a", "open_draft", "a/3", None),
        ("team-a", "send", "a/3", None),
        ("team-a", "register_function", "a/f", None),
        ("team-b", "send", "b/1", None),
        ("team-b", "remove", "b/1", None),
        (None, "send", "7", None),
    ]
    assert [line["version"] for line in lines[1:3]] == versions
    assert lines[6]["refused"].startswith('no right to write "b/1"')
    assert lines[0]["peer"] == f"127.0.0.1:{port}" and f"pid {os.getpid()}," in lines[-1]["peer"]
    assert all(began <= datetime.fromisoformat(r["time"]) <= datetime.now(UTC) for r in lines)
    assert Path("audit").stat().st_mode & 0o777 == 0o600


def test_what_is_written_in_place_has_the_same_action(start, tmpfs):
    daemon = start(f"--shm-dir={tmpfs}", "--audit-log=audit", listen=["unix:s"])
    header = {"name": "a", "device": "SHM", "tensors": [{"dtype": UINT8, "shape": [1], "size": 1}]}
    with Peer(daemon.address) as peer:
        for more in {}, {"name": "queue", "push": {}}:
            lent = peer.ask(request(reserve={"header": header | more}))
            peer.ask(request(commit={"id": lent.reservation.id}))
    assert [(r["action"], r["name"]) for r in records()] == [("send", "a"), ("push", "queue")]


def test_a_confirmation_that_fails_in_part_has_a_line(start):
    daemon = start(*FLAGS, "--audit-log=audit")
    with Member(daemon.address, A) as a:
        item = a.put("a/queue", push={})
        lease = a.do(pop={"name": "a/queue"}).lease.id
        a.read_data(a.reply().bundle)
        a.do(ABORTED, confirm={"name": "a/queue", "lease": lease, "items": [item, 1]})
        assert a.do(list_queues={}).queues[0].length == 0
    assert [(r["action"], "uncertain" in r) for r in records()] == [
        ("push", False),
        ("confirm", True),
    ]


def test_a_reload_turns_it_on_rotates_it_and_turns_it_off(start):
    settings = Path("tensord.conf")
    settings.touch()
    daemon = start(*FLAGS, f"--config={settings}")
    with Member(daemon.address, A) as a:
        a.put("a/before")
        settings.write_text("audit-log = audit\n")
        daemon.reload()
        a.put("a/first")
        os.rename("audit", "audit.1")
        daemon.reload()
        a.put("a/second")
        settings.write_text("")
        daemon.reload()
        a.put("a/after")
    assert [[r["name"] for r in records(path)] for path in ("audit.1", "audit")] == [
        ["a/first"],
        ["a/second"],
    ]


def test_a_reader_that_stops_loses_lines_and_is_told_how_many(start):
    os.mkfifo("audit")
    with open(os.open("audit", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        daemon = start(*FLAGS, "--audit-log=audit")
        with Member(daemon.address, A) as a:
            for _ in range(100):
                a.put("a/" + "x" * 1000)
            kept = len(pipe.read().splitlines())
            a.put("a/last")
        assert json.loads(pipe.read())["lost_before"] == 100 - kept > 0
    daemon.await_log("the audit log has lost a line")


def test_a_file_that_cannot_be_opened_stops_the_start():
    complaint = run(TENSORD, "--listen=unix:s", "--audit-log=none/audit", status=2).stderr
    assert 'cannot open the audit log "none/audit": No such file' in complaint
    run(TENSORD, "--check-config", "--audit-log=audit")
    assert not Path("audit").exists()


def test_refusals_are_logged_at_any_level_and_one_peer_cannot_hide_or_forge_anothers(start):
    Path("tensord.conf").touch()
    daemon = start(*FLAGS, "--config=tensord.conf", "--audit-log=audit")
    forged = "x\ntensord: warning: refused team-b's remove\x1b[2J"
    with Member(daemon.address, A) as a, Member(daemon.address, GUEST) as guest:
        Path("tensord.conf").write_text("log-level = error\n")
        write_tokens({GUEST: "read-only {} prefix=shared/ name=guest"})
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: guest.do(status={}).status.principal == "guest")
        a.write(request(remove={"name": forged}) * 500)
        assert {a.reply().code for _ in range(500)} == {PERMISSION_DENIED}
        guest.do(PERMISSION_DENIED, stat={"name": "b/1"})
    daemon.stop()
    refused = re.findall(r"^tensord: warning: refused (\S+)'s (\w+) from 127", daemon.log, re.M)
    left_out = sum(map(int, re.findall(r"left out (\d+) more refusals of team-a", daemon.log)))
    assert refused == [("team-a", "remove")] * (500 - left_out) + [("guest", "stat")]
    assert left_out >= 400 and "\x1b" not in daemon.log
    assert len(records()) == len(refused)
