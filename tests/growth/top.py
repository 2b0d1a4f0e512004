"""What `tensorctl top` costs a daemon that has a million bundles, in the daemon's CPU time."""

import os
import time
from pathlib import Path

from harness import Daemon
from wire import Peer, blob, header, op, request

COUNT, BATCH, FRAMES = 1_000_000, 500, 45


def cpu_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fill(peer: Peer) -> None:
    """The names are sent out of order, so that neighbours do not lie together in memory."""
    tensor = op(blob(b"x"))
    for first in range(0, COUNT, BATCH):
        numbers = (i * 7919 % COUNT for i in range(first, first + BATCH))
        peer.write(b"".join(header(name=f"run-{n % 100}/item-{n}") + tensor for n in numbers))
        for _ in range(BATCH):
            peer.read_frame()


def main() -> None:
    daemon = Daemon("--no-gpu", "--memory-limit=2G")
    try:
        with Peer(daemon.address) as peer:
            fill(peer)
            before = cpu_seconds(daemon)
            for _ in range(5):
                assert peer.ask(request(prefixes={})).prefixes.total.bundle_count == COUNT
            print(f"One walk of the names: {(cpu_seconds(daemon) - before) / 5 * 1000:.0f} ms")
        before, began = cpu_seconds(daemon), time.monotonic()
        daemon.ctl("top", f"--count={FRAMES}")
        share = (cpu_seconds(daemon) - before) / (time.monotonic() - began)
        print(f"While top runs: {share:.1%} of a core")
    finally:
        daemon.stop()


if __name__ == "__main__":
    main()
