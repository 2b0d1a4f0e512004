"""Writers that wait for a disk hold up no other kind of request."""

import os
import threading
from contextlib import ExitStack
from pathlib import Path

from faults import refereed
from harness import MIB, eventually
from wire import FLOAT32, Peer, blob, request, send, tensor

WRITERS = 64  # More than a lane has workers.


def threads_named(daemon, name):
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    return [int(task.name) for task in tasks if (task / "comm").read_text() == f"{name}\n"]


def test_reads_go_on_while_every_disk_writer_is_stuck(start, tmpfs):
    may_change = threading.Event()
    may_change.set()
    flags = f"--shm-dir={tmpfs}", "--state-dir=state", "--no-gpu"
    with refereed(lambda _call: may_change.wait()) as options:
        daemon = start(*flags, **options)
    content = bytes(range(256)) * (8 * MIB // 256)
    with Peer(daemon.address) as peer, ExitStack() as stack:
        stack.callback(may_change.set)
        for device in "SHM:0", "DISK:0":
            peer.ask(send(device[:-2], device, blob(content)))
        may_change.clear()
        writers = [stack.enter_context(Peer(daemon.address)) for _ in range(WRITERS)]
        for i, writer in enumerate(writers):
            writer.write(send(f"w{i}", "DISK:0", blob(b"x")))
        eventually(lambda: len(threads_named(daemon, "disk writer")) == 32)
        for name in "SHM", "DISK":
            assert peer.fetch(name)[1] == content
            peer.ask(request(map={"name": name}))
            peer.ask(request(verify={"name": name}))
        assert daemon.names() == ["DISK", "SHM"]
        may_change.set()
        assert all(writer.reply().version for writer in writers)
    usual = os.nice(0)
    for name, niceness in ("disk writer", 10), ("loop", usual), ("cleanup", usual):
        assert os.getpriority(os.PRIO_PROCESS, threads_named(daemon, name)[0]) == niceness


def test_large_sends_to_a_disk_share_no_threads_with_other_devices(start, tmpfs):
    daemon = start(f"--shm-dir={tmpfs}", "--state-dir=state", "--no-gpu")
    with Peer(daemon.address) as peer:
        peer.ask(send("a", "DISK:0", blob(bytes(8 * MIB))))
        assert not threads_named(daemon, "writer")
        peer.ask(send("b", "SHM:0", blob(bytes(8 * MIB))))
        assert len(threads_named(daemon, "writer")) > 0


def test_tiny_slices_are_not_gathered_on_an_event_loop(daemon, peer):
    peer.ask(send("a", "", tensor(FLOAT32, [8, 2], tensor_content=bytes(64)), names=["w"]))
    assert not threads_named(daemon, "worker")
    peer.fetch("a", boxes=[{"tensor": "w", "begin": [0, 0], "end": [8, 1]}])
    assert len(threads_named(daemon, "worker")) > 0
