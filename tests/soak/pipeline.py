"""Producers and consumers of one queue, of which consumers and the daemon are killed at random.

All of them append to one journal, whose order is that of the events, and the checks read only that.
"""

import multiprocessing
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from harness import TIMEOUT, Daemon, eventually
from model import require
from pipeline_workers import connect, consume, produce

PRODUCERS, CONSUMERS = 2, 4

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["numpy", "tensord"])


def check(lines):
    """Gives the number of each kind of event. The queue must be empty by the last line."""
    tally, seen, confirmed_at, popping_at = Counter(), {}, {}, {}
    for place, line in enumerate(lines):
        event, process, *keys = line.split()
        tally[event] += len(keys) or 1
        seen.setdefault(event, Counter()).update(keys)
        require(event != "torn", f"torn: item {keys} has the wrong data")
        if event == "popping":
            popping_at[process] = place
        for key in keys if event == "got" else ():
            require(key in seen.get("pushing", ()), f"foreign: nobody pushed item {key}")
            is_in_time = confirmed_at.get(key, place) > popping_at[process]
            require(is_in_time, f"again: item {key} was delivered after its confirmation")
        for key in keys if event == "confirmed" else ():
            require(key not in confirmed_at, f"twice: two consumers confirmed item {key}")
            confirmed_at[key] = place
    lost = seen.get("pushed", {}).keys() - seen.get("done", {}).keys()
    require(not lost, f"lost: no consumer finished items {sorted(lost)[:5]}")
    tally["redelivered"] = sum(times > 1 for times in seen.get("got", {}).values())
    return tally


class Pipeline:
    """It uses the current folder. A queue on a CPU gets only clean stops."""

    def __init__(self, seed, device):
        self.chance, self.device, self.folder = random.Random(seed), device, Path.cwd()
        self.tally = Counter()
        self.producers, self.consumers = [], []
        self.start_daemon()

    def start_daemon(self):
        flags = "--shm-dir=shm", "--state-dir=state", "--no-gpu", "--memory-limit=128M"
        self.daemon = Daemon(*flags, listen=["unix:socket"])

    def start(self, function, *arguments):
        arguments = self.folder, *arguments, self.chance.random()
        process = PROCESSES.Process(target=function, args=arguments, daemon=True)
        process.start()
        return process

    def replace_consumer(self):
        victim = self.consumers.pop(self.chance.randrange(CONSUMERS))
        require(victim.is_alive(), f"a consumer failed with status {victim.exitcode}")
        victim.kill()
        victim.join()
        self.consumers.append(self.start(consume))
        self.tally["consumer killed"] += 1

    def restart_daemon(self):
        kills = not self.device.startswith("CPU") and self.chance.random() < 0.7
        self.daemon.stop(signal.SIGKILL if kills else signal.SIGTERM)
        self.start_daemon()
        self.tally["daemon killed" if kills else "daemon stopped"] += 1

    def run(self, seconds):
        """One round. It ends with the queue empty, and checks the round's journal."""
        first = self.tally["rounds"] * PRODUCERS
        self.producers = [self.start(produce, self.device, first + i) for i in range(PRODUCERS)]
        self.consumers = [self.start(consume) for _ in range(CONSUMERS)]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(self.chance.uniform(0, 0.1))
            (self.restart_daemon if self.chance.random() < 0.1 else self.replace_consumer)()
        self.drain()
        self.tally += check((self.folder / "journal").read_text().splitlines())
        self.tally["rounds"] += 1
        for name in "journal", "enough":
            (self.folder / name).unlink()

    def drain(self):
        (self.folder / "enough").touch()
        for producer in self.producers:
            producer.join(TIMEOUT)
            require(producer.exitcode == 0, f"a producer ended with status {producer.exitcode}")
        with connect(self.folder) as store:
            eventually(lambda: not any(queue.length for queue in store.queues()))
        self.end_processes()

    def end_processes(self):
        for process in self.producers + self.consumers:
            with suppress(ProcessLookupError):
                process.kill()
            process.join()

    def close(self):
        self.end_processes()
        self.daemon.stop()
