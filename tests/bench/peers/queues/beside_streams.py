"""Measures a queue beside Redis Streams, and writes that table of docs/performance.md.

Redis runs once with each of a few sizes for a stream's nodes, and its best counts. A run with any
option leaves the docs alone.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass, replace

import report
import servers
from rows import KIB, MIB
from servers import Peer, Server

COMMAND = "make bench-peers BENCH=queues"


@dataclass(frozen=True)
class Case:
    title: str
    size: int
    batch: int
    window: int
    target: float  # How many times as fast as Redis.
    is_unix: bool = False
    device: str = "CPU:0"


CASES = (
    Case("1 KiB, one at a time", KIB, 1, 1024, 1),
    Case("1 KiB, in batches of 32", KIB, 32, 1024, 1),
    Case("1 MiB, one at a time", MIB, 1, 16, 2),
    Case("1 KiB, one at a time, on a Unix socket", KIB, 1, 1024, 1, is_unix=True),
    Case("1 MiB, one at a time, on a Unix socket", MIB, 1, 16, 2, is_unix=True),
    Case("the same, with the queue on SHM", MIB, 1, 16, 2, is_unix=True, device="SHM:0"),
)
NODE_SIZES = "4kb", "16kb", "64kb"

# The figures of each turn.
Turns = list[dict[str, float]]


def run_load(server: Server, host: str, case: Case, milliseconds: int) -> dict[str, float]:
    program = servers.PROGRAMS / "queues" / server.peer.program
    arguments = host, server.port, server.pid, case.size, case.batch, case.window
    command = [str(word) for word in (program, *arguments, milliseconds)]
    environment = os.environ | {"QUEUE_DEVICE": case.device}
    output = subprocess.check_output(command, text=True, env=environment, timeout=servers.TIMEOUT)
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def peers_in(folder: str) -> list[Peer]:
    """tensord comes first. Each also listens in the folder, on a socket named after its port."""
    path, ours, redis = f"{folder}/PORT", servers.TENSORD, servers.RIVALS[0]
    settings = [("--unixsocket", path, "--stream-node-max-bytes", size) for size in NODE_SIZES]
    return [
        replace(ours, command=(*ours.command, f"--listen=unix:{path}", f"--shm-dir={folder}/shm")),
        *(replace(redis, command=(*redis.command, *more)) for more in settings),
    ]


def measure(case: Case, options: argparse.Namespace) -> list[Turns]:
    """The servers take turns, so that they see much the same machine."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, ExitStack() as stack:
        running = [stack.enter_context(servers.serving(peer)) for peer in peers_in(folder)]
        results: list[Turns] = [[] for _ in running]
        for _ in range(options.rounds):
            for server, turns in zip(running[::-1], results[::-1], strict=True):
                host = f"{folder}/{server.port}" if case.is_unix else servers.LOOPBACK
                turns.append(run_load(server, host, case, options.milliseconds))
    return results


def costs(turns: Turns, figure: str = "each") -> list[float]:
    return [turn[figure] for turn in turns]


def row(case: Case, results: list[Turns]) -> list[str]:
    ours, *redises = results
    theirs = min(redises, key=lambda turns: statistics.median(costs(turns)))
    rates = [1e-3 / statistics.median(costs(turns)) for turns in (ours, theirs)]
    times = [1e6 * statistics.median(costs(turns, "processor")) for turns in (ours, theirs)]
    return [
        case.title,
        *map(report.rounded, rates),
        report.lead(costs(theirs), costs(ours), case.target),
        " and ".join(map(report.rounded, times)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--milliseconds", type=int, default=400, help="of each turn")
    options = parser.parse_args()
    servers.check_isolated()
    titles = "Items", "tensord, thousands a second", "Redis", "Times as fast", "CPU µs an item"
    table = [list(titles), ["---", *["--:"] * 4], *(row(c, measure(c, options)) for c in CASES)]
    note = f"{servers.describe_machine()} Redis was {servers.redis_version()}."
    text = f"{report.markdown(table)}\n{textwrap.fill(note, 100)}\n"
    print(text)
    if len(sys.argv) == 1:
        report.rewrite(servers.ROOT / "docs", COMMAND, text)


if __name__ == "__main__":
    main()
