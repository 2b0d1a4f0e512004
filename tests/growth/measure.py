"""Prints the daemon's CPU time for each piece of work, and for ten times as much of it.

Arguments choose pieces by their names in works.py.
"""

import resource
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from statistics import median

from harness import Daemon
from works import WORKS

ROUNDS, FACTOR = 3, 10


def cpu_seconds(daemon):
    return time.clock_gettime(~daemon.process.pid << 3 | 2)  # What clock_getcpuclockid gives.


class Bench(ExitStack):
    """What one run of a piece has started, and where its times go."""

    def __init__(self, times):
        super().__init__()
        self.times = times

    def folder(self):
        return self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))

    def start(self, *flags):
        daemon = Daemon("--no-gpu", *flags)
        self.callback(daemon.stop)
        return daemon

    @contextmanager
    def timing(self, daemon, title, since=None):
        started = cpu_seconds(daemon) if since is None else since
        yield
        self.times[title].append(cpu_seconds(daemon) - started)


def measure(work, usual, unit):
    times = {count: defaultdict(list) for count in (usual, FACTOR * usual)}
    for count in list(times) * ROUNDS:
        with Bench(times[count]) as bench:
            work(bench, count)
    for title in times[usual]:
        less, more = (median(each[title]) for each in times.values())
        cells = title, f"{usual:,} {unit}", f"{1e3 * less:,.1f} ms", f"{1e3 * more:,.1f} ms"
        print("|", " | ".join(cells), f"| {more / less:.1f} |", flush=True)


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Work | Amount | CPU time | For ten times as much | Growth |\n|---|---|--:|--:|--:|")
    for work, (usual, unit) in WORKS.items():
        if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure(work, usual, unit)


if __name__ == "__main__":
    main()
