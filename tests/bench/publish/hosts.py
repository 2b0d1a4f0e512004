"""Hosts on one switch. Each is a process in a network namespace, which ends with the process.

The two ends of a long link share the caller's namespace, in which that link leads back to itself.
"""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from servers import SLOW_INTERFACE, slow_link

NETWORK = "192.0.2.0/24"
INTERFACE, SWITCH = "eth0", "switch"
TIMEOUT = 120
LEAST_BURST, LARGEST_PACKET = 20_000, 65_536
CLONE_NEWNET, PR_SET_PDEATHSIG = 0x40000000, 1
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Link:
    title: str
    bits_a_second: int | None
    round_trip_microseconds: int = 0

    def shaping(self, interface: str) -> list[str]:
        """The bucket holds a millisecond's bytes, and the queue is so long that nothing is lost.

        TCP's packets are made to fit in the bucket, since cutting them up there keeps a core busy.
        """
        if self.bits_a_second is None:
            return [f"tc qdisc replace dev {interface} root noqueue"]
        burst = max(self.bits_a_second // 8000, LEAST_BURST)
        return [
            f"ip link set {interface} gso_max_size {min(burst * 4 // 5, LARGEST_PACKET)}",
            f"tc qdisc replace dev {interface} root tbf rate {self.bits_a_second} "
            f"burst {burst} latency 400ms",
        ]


SLOW, FAST, UNSHAPED = Link("1 Gbit/s", 10**9), Link("10 Gbit/s", 10**10), Link("unshaped", None)
NARROW, FAR = Link("25 Mbit/s", 25 * 10**6), Link("1 Gbit/s and 100 ms", 10**9, 100_000)


def address(rank: int) -> str:
    return f"192.0.2.{rank + 1}"


def run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)


def end_with_parent() -> None:
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def serve_calls(
    pipe: Connection, make_program: Callable[[int], object], rank: int, is_apart: bool
) -> None:
    end_with_parent()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # gloo prints lines that would spoil the tables.
    if is_apart and LIBC.unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "a network namespace could not be made")
    program = make_program(rank)
    pipe.send(None)
    while True:
        callee, arguments = pipe.recv()
        pipe.send((getattr(program, callee) if isinstance(callee, str) else callee)(*arguments))


class Host:
    """A forked process that makes the calls that it is asked to."""

    def __init__(
        self, rank: int, make_program: Callable[[int], object], is_apart: bool = True
    ) -> None:
        self.rank = rank
        self.interface = INTERFACE if is_apart else SLOW_INTERFACE
        self.port = f"port{rank}"
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=serve_calls, args=(theirs, make_program, rank, is_apart)
        )
        self.process.start()
        theirs.close()

    def ask(self, callee: str | Callable[..., object], *arguments: object) -> None:
        """Starts a call of a function, or of the program's method of that name."""
        self.pipe.send((callee, arguments))

    def answer(self) -> Any:
        try:
            if self.pipe.poll(TIMEOUT):
                return self.pipe.recv()
        except EOFError:
            sys.exit(f"host {self.rank} has failed")
        sys.exit(f"host {self.rank} gave no answer in {TIMEOUT} seconds")

    def plug_in(self) -> None:
        self.answer()
        run(
            f"ip link add name {self.port} up master {SWITCH} type veth "
            f"peer name {INTERFACE} netns {self.process.pid}"
        )
        # The route names Linux's usual congestion control, whatever the machine's is.
        self.ask(
            run,
            f"ip address add {address(self.rank)}/32 dev {INTERFACE}",
            f"ip link set {INTERFACE} up",
            "ip link set lo up",
            f"ip route add {NETWORK} dev {INTERFACE} congctl cubic",
        )
        self.answer()

    def shape(self, link: Link) -> None:
        self.ask(run, *link.shaping(INTERFACE))
        run(*link.shaping(self.port))
        self.answer()

    def traffic(self) -> tuple[int, int]:
        """The bytes that its interface has received and sent, with their headers."""
        counters = Path(f"/proc/{self.process.pid}/net/dev").read_text()
        fields = counters.partition(f"{self.interface}:")[2].split()
        return int(fields[0]), int(fields[8])

    def stop(self) -> None:
        # The kernel would free the port's name only some time after the namespace's last process.
        subprocess.run(["ip", "link", "delete", self.port], stderr=subprocess.DEVNULL)
        self.process.kill()
        self.process.join()
        self.pipe.close()


def call_all(hosts: list[Host], method: str, *arguments: object) -> list[Any]:
    for host in hosts:
        host.ask(method, *arguments)
    return [host.answer() for host in hosts]


@contextmanager
def cluster(count: int, make_program: Callable[[int], object], link: Link) -> Iterator[list[Host]]:
    os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE
    with ExitStack() as stack:
        run(f"ip link add name {SWITCH} up type bridge")
        stack.callback(run, f"ip link delete {SWITCH}")
        hosts = []
        for rank in range(count):
            hosts.append(Host(rank, make_program))
            stack.callback(hosts[-1].stop)
        for host in hosts:
            host.plug_in()
            host.shape(link)
        yield hosts


@contextmanager
def far_pair(make_program: Callable[[int], object], link: Link) -> Iterator[list[Host]]:
    """What listens on address(0) is reached over the link at address(1)."""
    with slow_link(link.round_trip_microseconds), ExitStack() as stack:
        run(
            *link.shaping(SLOW_INTERFACE),
            f"ip route replace {address(1)} dev {SLOW_INTERFACE} congctl cubic",
        )
        hosts = []
        for rank in range(2):
            hosts.append(Host(rank, make_program, is_apart=False))
            stack.callback(hosts[-1].stop)
            hosts[-1].answer()
        yield hosts
