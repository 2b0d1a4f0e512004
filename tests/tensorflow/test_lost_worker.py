"""What ClusterCoordinator makes of a pull that fails."""

from pathlib import Path

from harness import Daemon, run


def test_a_paused_or_dead_worker_is_not_taken_for_a_failed_ps(python):
    daemon = Daemon("--no-gpu", "--stall-timeout=2s")
    try:
        log = run(python, Path(__file__).with_name("lost_worker.py"), daemon.address).stderr
    finally:
        daemon.stop()
    assert "no sign of life" in log
    assert "Worker /job:worker/replica:0/task:0 failed with UnavailableError" in log
