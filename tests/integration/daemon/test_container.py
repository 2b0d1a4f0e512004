"""The command of the guide to containers, in namespaces and a cgroup like a container's."""

import os
import shlex
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cgroups import memory_cgroup
from harness import MIB, SANITIZED, TIMEOUT, Daemon, code_blocks, eventually
from wire import OK, RESOURCE_EXHAUSTED, UINT8, Peer, blob, request, send

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")

MEMORY = 256 * MIB
NAMESPACES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
MOUNT = ["sh", "-c", 'mount -t tmpfs -o size=64M none /dev/shm && exec "$@"', "sh"]


class Container(Daemon):
    def __init__(self, group, volume):
        (command,) = code_blocks("guides/containers.md")
        command = command.replace("\\\n", "").replace("/run/tensord", ".")
        _, _, address, *flags = shlex.split(command.replace("/data/tensord", str(volume)))
        super().__init__(*flags, listen=[address], wrapper=[*group.wrapper, *NAMESPACES, *MOUNT])

    def terminate(self):
        """The signal goes to the namespace's first process, whose parent passes on its status."""
        parent = self.process.pid
        if self.process.poll() is None:
            os.kill(int(Path(f"/proc/{parent}/task/{parent}/children").read_text()), signal.SIGTERM)
        self.log += self.process.communicate(timeout=TIMEOUT)[1].decode()
        assert self.process.returncode == 0, self.log


@pytest.fixture
def run_container(disk):
    if subprocess.run([*NAMESPACES, *MOUNT, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make namespaces")
    with memory_cgroup() as group:
        group.limit.write_text(str(MEMORY))
        started = []

        def run_one():
            started.append(Container(group, disk))
            return started[-1]

        yield run_one
        if started:
            started[-1].terminate()


def fill(peer, device):
    data = blob(bytes(4 * MIB))
    for count in range(MEMORY // MIB):
        peer.write(send(f"{device[:3]}{count}", device, data))
        if (code := peer.reply().code) != OK:
            assert code == RESOURCE_EXHAUSTED
            return count
    raise AssertionError("the device was never full")


def test_a_full_daemon_refuses_sends_and_then_stops_with_all_saved(run_container):
    container = run_container()
    limits = {device["name"][-5:]: device["limit"] for device in container.json("devices")}
    assert (limits["CPU:0"], limits["SHM:0"]) == (MEMORY // 2, 64 * MIB)
    with Peer(container.address) as peer:
        peer.ask(send("disk", "DISK:0", blob(bytes(MIB))))
        assert fill(peer, "SHM:0") == 15
        count = fill(peer, "CPU:0")
    np.save("model.npy", np.ones(8 * MIB, np.uint8))
    assert "SHM:0" in container.ctl("send", "model.npy", "--device=SHM:0", status=6).stderr
    container.terminate()
    assert len(run_container().names()) == count + 1 > 28


def test_a_cache_turns_over_in_a_tmpfs_that_fills_before_the_limit(run_container):
    """Each small file takes more of the tmpfs than of the limit."""
    container = run_container()
    with Peer(container.address) as peer:
        peer.ask(send("kept", "SHM:0", blob(bytes(61 * MIB))))

    def churn(sender):
        with Peer(container.address) as own:
            for number in range(150):
                data = blob(bytes(300_000 if number % 50 == 49 else 1))
                own.ask(send(f"{sender}/{number}", "SHM:0", data, evictable=True))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    with Peer(container.address) as peer:
        peer.ask(request(stat={"name": "kept"}))
    assert len(container.names()) < 600


def test_a_sender_that_is_cut_off_keeps_the_pages_that_it_may_yet_write(run_container):
    """Where this write would fail, one through a mapping would raise SIGBUS."""
    container = run_container()
    data = bytes(40 * MIB)
    tensors = [{"dtype": UINT8, "shape": [len(data)], "size": len(data)}]
    header = {"name": "stalled", "device": "SHM:0", "tensors": tensors}
    with Peer(container.address) as sender, Peer(container.address) as other:
        sender.write(request(reserve={"header": header, "overwrites": True}))
        writable, readable = socket.recv_fds(sender.socket, 1, 2)[1]
        os.close(readable)
        (stalled,) = (each for each in container.json("clients") if each["held"])
        container.ctl("clients", f"--drop={stalled['id']}")
        eventually(lambda: any(device["held"] for device in container.json("devices")))
        other.ask(send("other", "SHM:0", blob(data)), RESOURCE_EXHAUSTED)
        assert os.write(writable, data) == len(data)
        os.close(writable)
        other.ask(send("other", "SHM:0", blob(data)))
