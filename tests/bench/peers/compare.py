"""Measures tensord beside its peers, and writes the table and the chart of docs/performance.md.

A run with --shrink, --rows or --peers leaves the docs alone, and puts its chart in the build.
"""

import argparse
import re
import resource
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace

import report
import servers
from rows import KIB, ROWS, Case
from servers import Peer, Server


def shrunk(case: Case, factor: int) -> Case:
    return replace(
        case,
        size=factor if case.scenario == "model" else max(case.size // factor, KIB),
        milliseconds=max(case.milliseconds // factor, 10),
    )


def run_load(server: Server, case: Case) -> dict[str, float]:
    host = servers.FAR_END if case.is_far else servers.LOOPBACK
    arguments = host, server.port, server.pid, case.size, case.connections, case.milliseconds
    command = [str(servers.PROGRAMS / server.peer.program), case.scenario, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, timeout=servers.TIMEOUT)
    figures = {name: float(value) for name, value in map(str.split, output.splitlines())}
    return figures | {"memory": server.peak_memory()}


def run_round(peers: list[Peer], cases: list[Case], shrink: int, results: report.Results) -> None:
    """The peers take turns at each case, so that they see much the same machine."""
    for case in (case for case in cases if case.is_alone):
        for peer in peers:
            with servers.serving(peer) as server:
                results[case, peer].append(run_load(server, shrunk(case, shrink)))
    shared = [case for case in cases if not case.is_alone]
    with ExitStack() as stack:
        running = [stack.enter_context(servers.serving(peer)) for peer in peers if shared]
        for case in shared:
            for server in running * max(case.turns // shrink, 1):
                results[case, server.peer].append(run_load(server, shrunk(case, shrink)))


def measure(peers: list[Peer], cases: list[Case], options: argparse.Namespace) -> report.Results:
    results: report.Results = defaultdict(list)
    started = time.monotonic()
    for done in range(1, options.rounds + 1):
        run_round(peers[:: 1 if done % 2 else -1], cases, options.shrink, results)
        elapsed = time.monotonic() - started
        print(f"round {done} ended after {elapsed:.0f} s", file=sys.stderr)
        if elapsed + elapsed / done > 60 * options.minutes:
            break
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="at most")
    parser.add_argument("--minutes", type=float, default=15, help="after which no round would end")
    parser.add_argument("--shrink", type=int, default=1, help="divide sizes and times by this")
    parser.add_argument("--rows", default="", help="only those that match this pattern")
    parser.add_argument("--peers", default="", help="only tensord, and those that match this")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    servers.check_isolated()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows = [row for row in ROWS if re.search(options.rows, row.title)]
    peers = [
        peer
        for peer in servers.PEERS
        if peer is servers.TENSORD or re.search(options.peers, peer.title, re.IGNORECASE)
    ]
    if not rows:
        sys.exit(f"no row matches {options.rows}")
    with servers.slow_link():
        results = measure(peers, list(dict.fromkeys(row.case for row in rows)), options)
    outcome = report.Report(rows, peers, results)
    print(outcome.text())
    if options.shrink == 1 and not options.rows and not options.peers:
        outcome.publish(servers.ROOT / "docs")
    else:
        (servers.PROGRAMS / report.CHART).write_text(outcome.chart())


if __name__ == "__main__":
    main()
