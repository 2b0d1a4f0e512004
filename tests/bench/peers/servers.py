"""The servers, their settings, and the slow link."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TENSORD_BUILD", ROOT / "build"))
PROGRAMS = BUILD / "tests" / "bench" / "peers"
CORES = len(os.sched_getaffinity(0))
TIMEOUT = 120
LOOPBACK, NEAR_END, FAR_END = "127.0.0.1", "192.0.2.1", "192.0.2.2"
SLOW_INTERFACE, ROUND_TRIP_MICROSECONDS = "slow", 20_000
PORTS = itertools.count(20000)  # The network namespace is ours alone.


@dataclass(frozen=True)
class Peer:
    title: str
    program: str  # That has its client.
    command: tuple[str | Path, ...]  # With PORT in place of the port.
    executable: str | None = None


# Debian's redis-server is a link to this program, and its package would start a system service.
REDIS = shutil.which("redis-check-rdb") or "redis-server"
REDIS_SETTINGS = (
    *("--port", "PORT", "--bind", "0.0.0.0", "--protected-mode", "no", "--tcp-backlog", "1024"),
    *("--save", "", "--appendonly", "no"),
    *("--proto-max-bulk-len", "2gb", "--client-query-buffer-limit", "4gb"),
    # Its manual advises I/O threads only from four cores up, and to leave a core free.
    *(("--io-threads", str(min(CORES - 1, 8)), "--io-threads-do-reads", "yes") * (CORES >= 4)),
)
WORKER = "import tensorflow as tf; tf.distribute.Server({'worker': ['127.0.0.1:PORT']}).join()"

CEILING = Peer("Bare socket", "socket", (PROGRAMS / "socket", "serve", "PORT"))
TENSORD = Peer(
    "tensord",
    "tensord",
    (BUILD / "bin" / "tensord", "--listen=0.0.0.0:PORT", f"--allow={FAR_END}/32", "--no-gpu"),
)
RIVALS = (
    Peer("Redis", "redis", ("redis-server", *REDIS_SETTINGS), REDIS),
    Peer("Arrow Flight", "flight", (PROGRAMS / "flight", "serve", "PORT")),
    Peer("TensorFlow", "tensorflow", (ROOT / "build/tensorflow/bin/python", "-c", WORKER)),
)
PEERS = (CEILING, TENSORD, *RIVALS)


@dataclass(frozen=True)
class Server:
    peer: Peer
    port: int
    pid: int

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def serving(peer: Peer) -> Iterator[Server]:
    port = next(PORTS)
    command = [re.sub(r"\bPORT\b", str(port), str(word)) for word in peer.command]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, executable=peer.executable, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{peer.title} did not start:\n{log.read()}")
                time.sleep(0.01)
            yield Server(peer, port, process.pid)
        finally:
            process.kill()


@contextmanager
def slow_link(round_trip_microseconds: int = ROUND_TRIP_MICROSECONDS) -> Iterator[None]:
    """Meanwhile FAR_END is this host too, but further away."""
    command = [str(PROGRAMS / "delay"), SLOW_INTERFACE, str(round_trip_microseconds // 2)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not process.stdout or not process.stdout.readline():
                sys.exit("the slow link could not be made")
            for words in (
                f"address add {NEAR_END} peer {FAR_END} dev {SLOW_INTERFACE}",
                f"link set {SLOW_INTERFACE} mtu 65520 txqueuelen 4096 up",
            ):
                subprocess.run(["ip", *words.split()], check=True)
            yield
        finally:
            process.kill()


def check_isolated() -> None:
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        sys.exit("these servers admit anyone, so they run only in a network namespace of their own")


def installed_version(folder: str, package: str) -> str:
    found = next((ROOT / "build" / folder).rglob(f"{package}-*.dist-info"))
    return found.stem.partition("-")[2]


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    return (
        f"The machine had {CORES} cores ({models[0] if models else os.uname().machine}) and "
        f"{memory:.0f} GiB, with Linux {'.'.join(re.findall('[0-9]+', os.uname().release)[:2])}."
    )


def redis_version() -> str:
    banner = subprocess.check_output(["redis-server", "--version"], executable=REDIS, text=True)
    return str(re.findall("v=([0-9.]+)", banner)[0])


def describe() -> str:
    """The machine and the versions, as two sentences."""
    return (
        f"{describe_machine()} "
        f"The versions were Redis {redis_version()}, "
        f"Arrow {installed_version('arrow', 'pyarrow')} and "
        f"TensorFlow {installed_version('tensorflow/lib', 'tensorflow_cpu')}."
    )
