"""What each name may hold, given what the clients have been told and what has befallen the daemon.

One client at a time changes a name, while any may read it.
"""

import math
import threading
import time
from dataclasses import dataclass, replace

import numpy as np

DEVICES = "CPU:0", "CPU:1", "SHM:0", "DISK:0", "GPU:0"
# The daemon may still make a change that got no answer, so nobody makes another for this long.
QUARANTINE_SECONDS = 5


class Violation(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


def arrays_of(number):
    """A bundle's tensors follow from its number, which is the first. Neg negates them all."""
    chance = np.random.default_rng(abs(number))
    most = chance.choice([16, 4000, 200_000, 1_500_000], p=[0.45, 0.4, 0.14, 0.01])
    parts = (chance.integers(-(2**30), 2**30, chance.integers(most), "i4") for _ in range(2))
    return [np.int32([number]), *(part if number > 0 else -part for part in parts)]


def number_in(data):
    require(len(data) >= 4, "wrong bytes: a bundle is cut short")
    number = int.from_bytes(data[:4], "little", signed=True)
    require(data == b"".join(arrays_of(number)), f"wrong bytes in bundle number {number}")
    return number


@dataclass(frozen=True)
class Moment:
    """For each kind of device that forgets, how often it has begun to, and how often finished."""

    time: float
    begun: dict
    done: dict


class Clock:
    def __init__(self):
        self.begun, self.done = {"CPU": 0, "GPU": 0}, {"CPU": 0, "GPU": 0}

    def now(self):
        done = dict(self.done)
        return Moment(time.time(), dict(self.begun), done)


@dataclass
class Entry:
    """A change. `number` is None for a removal, and `answered` until it has been acknowledged."""

    number: int | None = None
    device: str = ""
    ttl: float = math.inf
    asked: Moment | None = None
    answered: Moment | None = None
    expiry: tuple = (math.inf, math.inf)  # The earliest and the latest.
    version: int = 0

    def may_be_gone(self, now):
        kind = self.device[:3]
        return (
            self.number is None
            or now.time >= self.expiry[0]
            or now.begun.get(kind, 0) > self.asked.done.get(kind, 0)
        )

    def must_be_gone(self, then):
        kind = self.device[:3]
        is_forgotten = self.answered and then.done.get(kind, 0) > self.answered.begun.get(kind, 0)
        return then.time > self.expiry[1] or is_forgotten

    def settle(self, now, version):
        require(version == self.version or not self.version, f"{self} became version {version}")
        self.answered, self.version = now, version
        self.expiry = self.expiry[0], min(self.expiry[1], now.time + self.ttl)

    def follower(self, **changes):
        return replace(self, **{"ttl": math.inf, "answered": None, "version": 0} | changes)


@dataclass
class Sight:
    """What a client saw. It may not have learnt all three."""

    number: int | None = None
    version: int = 0
    device: str = ""

    def fits(self, entry):
        return (
            entry.number is not None
            and self.number in (None, entry.number)
            and self.device in ("", entry.device)
            and (self.version == entry.version or not self.version or not entry.version)
        )


class Name:
    def __init__(self, text, clock):
        self.text, self.clock = text, clock
        self.writer = threading.Lock()
        self.current, self.pending = Entry(), None
        self.doubt_ends = 0
        self.lock, self.readings = threading.Lock(), []

    def begin_reading(self):
        """Returns the entries that may be seen, a list that grows until the reading ends."""
        then = self.clock.now()
        with self.lock:
            reading = then, [entry for entry in (self.current, self.pending) if entry]
            self.readings.append(reading)
        return reading

    def end_reading(self, reading):
        with self.lock:
            self.readings = [each for each in self.readings if each is not reading]

    def explain(self, reading, sight):
        """Returns the latest entry that accounts for a sight, which is None for an absence."""
        (then, entries), now = reading, self.clock.now()
        if sight is None:
            fitting = [entry for entry in entries if entry.may_be_gone(now)]
            require(fitting, f"lost: {self.text} is absent, but should be one of {entries}")
        else:
            fitting = [e for e in entries if sight.fits(e) and not e.must_be_gone(then)]
            require(fitting, f"stale: {self.text} is {sight}, but should be one of {entries}")
        return fitting[-1]

    def propose(self, entry):
        entry.asked = self.clock.now()
        if entry.ttl < math.inf:
            entry.expiry = entry.asked.time + entry.ttl, math.inf
        with self.lock:
            self.pending = entry
            for _, entries in self.readings:
                entries.append(entry)

    def decide(self, entry):
        with self.lock:
            self.current, self.pending = entry, None

    def doubt(self):
        self.doubt_ends = time.monotonic() + QUARANTINE_SECONDS
