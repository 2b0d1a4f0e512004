"""TensorFlow's own client, with tensord as its worker."""

from pathlib import Path

from harness import Daemon, run
from rpc import gauges

SCENARIOS = Path(__file__).parent / "scenarios"


def test_connecting(python):
    daemon = Daemon("--no-gpu")
    try:
        assert run(python, SCENARIOS / "s1_connect.py", daemon.address).stdout == b"ok\n"
        # The client exits without closing its context.
        assert gauges(daemon)["contexts"] == 1
    finally:
        daemon.stop()
