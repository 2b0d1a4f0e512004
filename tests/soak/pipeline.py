"""Producers and consumers of one queue, of which consumers and the daemon are killed at random.

All of them append to one journal, whose order is that of the events, and the checks read only that.
"""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import tensord
from harness import TIMEOUT, Daemon, eventually
from model import require

QUEUE = "work"
PRODUCERS, CONSUMERS = 2, 4
SHORT_LEASE = 0.02
SIZES = 1, 100, 1000, 30_000  # In words. The largest goes through a draft.
LOST = tensord.UnknownOutcomeError, tensord.UnavailableError

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["numpy", "tensord"])


def content(key):
    return np.arange(key, key + SIZES[key % len(SIZES)], dtype=np.int64)


class Journal:
    def __init__(self, folder):
        self.fd = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, event, *keys):
        os.write(self.fd, f"{event} {os.getpid()} {' '.join(map(str, keys))}\n".encode())


def connect(folder):
    return tensord.connect(f"unix:{folder}/socket", timeout=TIMEOUT, wait_for_daemon=True)


def produce(folder, device, number, seed):
    chance, journal, store = random.Random(seed), Journal(folder), connect(folder)
    keys = count(number << 32)
    while not (folder / "enough").exists():
        batch = [next(keys) for _ in range(chance.choice([1, 1, 7]))]
        journal.note("pushing", *batch)
        try:
            ids = store.push_many(QUEUE, map(content, batch), device=device, max_length=40)
        except LOST as error:
            ids = error.pushed
        journal.note("pushed", *batch[: len(ids)])


class Spoiled(Exception):
    pass


def work_on(items, journal, chance):
    keys = [int(item[0][0]) for item in items]
    for key, item in zip(keys, items, strict=True):
        journal.note("got" if np.array_equal(item[0], content(key)) else "torn", key)
    mood = chance.random()
    time.sleep(2 * SHORT_LEASE if mood < 0.05 else 0.001)  # So that most kills meet a lease.
    if mood > 0.9:
        raise Spoiled
    journal.note("done", *keys)
    return keys


def consume(folder, seed):
    chance, journal, store = random.Random(seed), Journal(folder), connect(folder)
    while True:
        journal.note("popping")
        lease = chance.choice([SHORT_LEASE, 3600])
        try:
            with store.pop_many(QUEUE, chance.choice([1, 1, 5]), wait=True, lease=lease) as items:
                keys = work_on(items, journal, chance)
            journal.note("confirmed", *keys)
        except (Spoiled, tensord.AbortedError, *LOST) as error:
            journal.note(type(error).__name__)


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
