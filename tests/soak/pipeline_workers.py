"""The producers and consumers of the soak of queues. They import little, so as to start quickly."""

import os
import random
import time
from itertools import count

import numpy as np
import tensord

TIMEOUT = 120
QUEUE = "work"
SHORT_LEASE = 0.02
SIZES = 1, 100, 1000, 30_000, 40_000  # In words. On SHM, the largest travels in place.
LOST = tensord.UnknownOutcomeError, tensord.UnavailableError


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
