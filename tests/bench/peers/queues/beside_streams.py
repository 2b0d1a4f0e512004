"""Measures a queue beside Redis Streams, and writes that table of docs/performance.md.

Redis runs once with each of a few sizes for a stream's nodes, and its best counts. A run with any
option leaves the docs alone.
"""

import argparse
import statistics
import subprocess
import sys
import textwrap
from collections import defaultdict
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


CASES = (
    Case("1 KiB, one at a time", KIB, 1, 1024, 1),
    Case("1 KiB, in batches of 32", KIB, 32, 1024, 1),
    Case("1 MiB, one at a time", MIB, 1, 16, 2),
)
REDISES = tuple(
    replace(redis, command=(*redis.command, "--stream-node-max-bytes", size))
    for redis in servers.RIVALS[:1]
    for size in ("4kb", "16kb", "64kb")
)

# The figures of each turn.
Turns = list[dict[str, float]]


def run_load(server: Server, case: Case, milliseconds: int) -> dict[str, float]:
    program = servers.PROGRAMS / "queues" / server.peer.program
    arguments = servers.LOOPBACK, server.port, server.pid, case.size, case.batch, case.window
    command = [str(word) for word in (program, *arguments, milliseconds)]
    output = subprocess.check_output(command, text=True, timeout=servers.TIMEOUT)
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def measure(case: Case, options: argparse.Namespace) -> dict[Peer, Turns]:
    """The servers take turns, so that they see much the same machine."""
    results: dict[Peer, Turns] = defaultdict(list)
    with ExitStack() as stack:
        running = [stack.enter_context(servers.serving(p)) for p in (servers.TENSORD, *REDISES)]
        for server in running * options.rounds:
            results[server.peer].append(run_load(server, case, options.milliseconds))
    return results


def costs(turns: Turns, figure: str = "each") -> list[float]:
    return [turn[figure] for turn in turns]


def row(case: Case, results: dict[Peer, Turns]) -> list[str]:
    ours = results[servers.TENSORD]
    theirs = min((results[redis] for redis in REDISES), key=lambda t: statistics.median(costs(t)))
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
    parser.add_argument("--milliseconds", type=int, default=500, help="of each turn")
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
