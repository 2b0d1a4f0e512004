"""Measures Enqueue of a send_tensor and its decref, on tensord and on a real tf.distribute.Server.

h2load is the client of both, with the same flags, and they take turns.
"""

import argparse
import os
import re
import statistics
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
TIMEOUT = 120
# Every call has the same op id, so of two that overlap, one finds its handle gone. TensorFlow
# forgives that only in an asynchronous context.
SYNC_CONTEXT, ASYNC_CONTEXT = 1, 2
PREFIX_SIZE = 5
# Two empty QueueResponses. A call that fails has no reply message.
REPLY_SIZE = PREFIX_SIZE + 4


@dataclass(frozen=True)
class Load:
    title: str
    size: int
    in_flight: int
    target: int


LOADS = (
    Load("64 MiB, one at a time", 64 * MIB, 1, 4),
    Load("1 KiB, one at a time", KIB, 1, 3),
    Load("1 KiB, 64 in flight", KIB, 64, 3),
)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def number(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value)


def fixed64(field: int, value: int) -> bytes:
    return varint(field << 3 | 1) + struct.pack("<Q", value)


def nested(field: int, payload: bytes) -> bytes:
    return varint(field << 3 | 2) + varint(len(payload)) + payload


def create_context(address: str, context: int) -> bytes:
    job = nested(1, b"worker") + nested(2, number(1, 0) + nested(2, address.encode()))
    server_def = nested(1, nested(1, job)) + nested(2, b"worker") + nested(5, b"grpc")
    return nested(1, server_def) + number(2, int(context == ASYNC_CONTEXT)) + fixed64(7, context)


def enqueue(load: Load) -> bytes:
    shape = nested(2, number(1, load.size // 4))
    float32s = number(1, 1) + nested(2, shape) + nested(4, os.urandom(load.size))
    send_tensor = nested(3, number(1, 1) + nested(2, float32s))
    decref = nested(1, number(1, 1))
    context = SYNC_CONTEXT if load.in_flight == 1 else ASYNC_CONTEXT
    return fixed64(1, context) + nested(3, send_tensor) + nested(3, decref)


@contextmanager
def body_of(message: bytes) -> Iterator[str]:
    """A file that holds the message as gRPC frames it."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(struct.pack(">BI", 0, len(message)) + message)
        file.flush()
        yield file.name


def find(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    if not match:
        sys.exit(f"expected {pattern} in:\n{text}")
    return match[1]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    reply_bytes: int


def h2load(address: str, method: str, body: str, calls: int = 1, in_flight: int = 1) -> Outcome:
    command = [
        *("h2load", f"--requests={calls}", f"--max-concurrent-streams={in_flight}"),
        *("--header=content-type: application/grpc", "--header=te: trailers", f"--data={body}"),
        f"http://{address}/tensorflow.eager.EagerService/{method}",
    ]
    report = subprocess.check_output(command, text=True, timeout=TIMEOUT)
    find(rf" ({calls}) succeeded", report)
    rate = float(find(r"finished in \S+ ([\d.]+) req/s", report))
    return Outcome(calls / rate, int(find(r"\((\d+)\) data", report)))


@dataclass(frozen=True)
class Server:
    name: str
    address: str

    def open_context(self, context: int) -> None:
        with body_of(create_context(self.address, context)) as body:
            if not h2load(self.address, "CreateContext", body).reply_bytes:
                sys.exit(f"{self.name} refused CreateContext")

    def rate(self, load: Load, body: str, calls: int) -> float:
        """Calls a second. h2load ignores gRPC's status, so the replies' bytes are counted."""
        outcome = h2load(self.address, "Enqueue", body, calls, load.in_flight)
        failed = calls - outcome.reply_bytes / REPLY_SIZE
        if failed:
            sys.exit(f"{self.name} failed {failed:.0f} of {calls} calls of {load.title}")
        return calls / outcome.seconds

    def calls_for(self, load: Load, body: str, seconds: float) -> int:
        """How many calls take that long. Finding out also warms the server."""
        calls = 2 * load.in_flight
        while calls / (rate := self.rate(load, body, calls)) < seconds / 2:
            calls *= 2
        return max(int(rate * seconds), 4 * load.in_flight)


@contextmanager
def serving(name: str, command: list[str], log: int | None = None) -> Iterator[Server]:
    """The program's first line must have its address."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process:
        try:
            assert process.stdout
            line = process.stdout.readline()
            server = Server(name, find(r"(127\.0\.0\.1:\d+)", line))
            server.open_context(SYNC_CONTEXT)
            server.open_context(ASYNC_CONTEXT)
            yield server
        finally:
            process.terminate()


def speed(load: Load, rates: list[float]) -> str:
    scale, digits, unit = (load.size / 1e9, 2, "GB/s") if load.size >= MIB else (1, 0, "a second")
    low, median, high = (
        f"{pick(rates) * scale:,.{digits}f}" for pick in (min, statistics.median, max)
    )
    return f"{median} {unit} ({low} to {high})"


def client_seconds() -> float:
    """The processor time of the children that have ended, all of which are h2load."""
    times = os.times()
    return times.children_user + times.children_system


def compare(load: Load, servers: list[Server], pairs: int, seconds: float) -> None:
    rates: dict[Server, list[float]] = {server: [] for server in servers}
    # Near 100%, the rate is h2load's limit and not the server's.
    busy: dict[Server, list[float]] = {server: [] for server in servers}
    with body_of(enqueue(load)) as body:
        calls = {server: server.calls_for(load, body, seconds) for server in servers}
        for pair in range(pairs):
            for server in servers[:: -1 if pair % 2 else 1]:
                before = client_seconds()
                rate = server.rate(load, body, calls[server])
                rates[server].append(rate)
                busy[server].append((client_seconds() - before) * rate / calls[server])
    theirs, ours = rates.values()
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    shares = ", ".join(f"{statistics.median(each):.0%}" for each in busy.values())
    print(
        f"| {load.title} | {speed(load, theirs)} | {speed(load, ours)} "
        f"| {statistics.median(ratios):.1f} | {min(ratios):.1f} to {max(ratios):.1f} "
        f"| {load.target} | {shares} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensord")
    parser.add_argument("python", help="of an environment that has TensorFlow")
    parser.add_argument("--pairs", type=int, default=7, help="of turns, for each row")
    parser.add_argument("--seconds", type=float, default=1, help="that a turn takes")
    options = parser.parse_args()
    worker = [options.python, str(Path(__file__).parents[1] / "tensorflow" / "server.py")]
    daemon = [options.tensord, "--listen=127.0.0.1:0", "--no-gpu"]
    with (
        serving("TensorFlow", worker) as tensorflow,
        serving("tensord", daemon, log=subprocess.STDOUT) as tensord,
    ):
        print("| Enqueue | TensorFlow | tensord | Ratio | Range | Target | h2load busy |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for load in LOADS:
            compare(load, [tensorflow, tensord], options.pairs, options.seconds)


if __name__ == "__main__":
    main()
