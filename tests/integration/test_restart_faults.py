"""Each allocation, file call and socket call fails in turn, as the daemon starts and stops."""

import shutil
import signal
from pathlib import Path

import pytest
from faults import FALLIBLE, FAULTS, Plan
from harness import TIMEOUT, DaemonDied
from test_store_faults import first_state, read_state, reset
from wire import Peer

pytestmark = pytest.mark.faults

FOLDERS = "shm", "state"
KEPT = {"triple": "y: float32"} | {
    device[0].lower(): first_state(device)["a"] for device in ("CPU:0", "SHM:0", "DISK:0")
}
KEPT["b"] = first_state("CPU:1")["b"]


def files():
    paths = (path for folder in FOLDERS for path in Path(folder).rglob("*.*"))
    return {path: path.read_bytes() for path in paths}


def state_of(daemon):
    with Peer(daemon.address) as peer:
        return read_state(peer)


def check_exit(plan, status, log):
    assert status == 1 and plan.has_struck(), log
    assert all(line.startswith("tensord: ") for line in log.splitlines()), log
    assert plan.blocks == 0


class Restarts:
    def __init__(self, start_with_devices):
        self.plan, self.start = Plan.create(), start_with_devices
        daemon = self.start()
        with Peer(daemon.address) as peer:
            reset(peer, KEPT, {})
        daemon.stop()
        self.files = files()

    def start_fallible(self):
        self.plan.blocks = 0
        return self.start(program=FALLIBLE / "tensord", env=self.plan.env)

    def check_and_reset(self, may_lose_memory):
        if files() == self.files:
            return
        daemon = self.start()
        found = state_of(daemon)
        daemon.stop(signal.SIGKILL)
        lost = {name for name in "bc" if name not in found and may_lose_memory}
        assert found == {name: value for name, value in KEPT.items() if name not in lost}
        for folder in FOLDERS:
            shutil.rmtree(folder)
        for path, content in self.files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_start_serves_everything_or_loses_nothing(start_with_devices, fault):
    restarts = Restarts(start_with_devices)
    plan = restarts.plan

    def attempt(point):
        log = ""
        try:
            with plan.failing(FAULTS[fault], point):
                daemon = restarts.start_fallible()
            assert state_of(daemon) == KEPT
            daemon.stop()
        except DaemonDied as death:
            log = death.args[0].decode()
            check_exit(plan, death.args[1], log)
        restarts.check_and_reset("may be lost" in log or "could not be saved" in log)

    plan.sweep("a start", attempt, stride=4 * FAULTS[fault].stride)


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "sockets"])
def test_a_stop_saves_everything_or_says_so(start_with_devices, fault):
    restarts = Restarts(start_with_devices)
    plan = restarts.plan

    def attempt(point):
        process = restarts.start_fallible().process
        with plan.failing(FAULTS[fault], point):
            process.terminate()
            log = process.communicate(timeout=TIMEOUT)[1].decode()
        if process.returncode:
            check_exit(plan, process.returncode, log)
        restarts.check_and_reset("could not be saved" in log)

    plan.sweep("a stop", attempt, stride=4 * FAULTS[fault].stride)
