"""A client that does one thing after another at random, and holds each outcome to the model."""

import itertools
import math
import time

from kinds import Lost, Refused
from model import DEVICES, Entry, Sight, arrays_of, require

NUMBERS = itertools.count(1)
ABSENT = "NOT_FOUND", "DEADLINE_EXCEEDED"  # The second ends a watch.


class Actor:
    """`versions` has the highest version that any client has been given."""

    def __init__(self, client, names, chance, versions):
        self.client, self.names, self.chance, self.versions = client, names, chance, versions

    def act(self):
        """Returns what it did."""
        name = self.chance.choice(self.names)
        reads = "fetch", "fetch", "map", "watch"
        changes = 3 * ("send",) + ("send_if", "send_to_expire", "move", "negate", "take", "remove")
        action = self.chance.choice(reads + changes)
        try:
            if action in reads:
                self.read(name, action)
            elif not self.try_change(name, getattr(self, action)):
                return "nothing"
        except Lost:
            return "lost"
        return action

    def read(self, name, action="fetch"):
        """Returns the sight, and the entry that explains it."""
        reading = name.begin_reading()
        try:
            sight = getattr(self.client, action)(name.text)
        except Refused as refusal:
            if action == "map" and refusal.args[0] == "FAILED_PRECONDITION":
                return None
            require(refusal.args[0] in ABSENT, f"a read was refused: {refusal}")
            sight = None
        finally:
            name.end_reading(reading)
        return sight, name.explain(reading, sight)

    def resolve(self, name):
        """Finds out what came of a change that got no answer."""
        sight, entry = self.read(name)
        if sight and not sight.version:
            raise Lost("tensorctl does not say which version it got")
        if sight and entry is name.pending:
            entry.settle(name.clock.now(), sight.version)
        name.decide(entry if sight else Entry())

    def try_change(self, name, change):
        if not name.writer.acquire(blocking=False):
            return False
        try:
            if time.monotonic() < name.doubt_ends:
                return False
            if name.pending:
                self.resolve(name)
            change(name)
            return True
        finally:
            name.writer.release()

    def commit(self, name, entry, ask, on_success="", **on_refusal):
        """Each outcome may show the name to have been "present" or "absent" before."""
        before = name.clock.now(), [name.current]
        floor = self.versions[0]
        name.propose(entry)
        try:
            result, shown = ask(), on_success
        except Lost:
            name.doubt()
            raise
        except Refused as refusal:
            require(refusal.args[0] in on_refusal, f"a change was refused: {refusal}")
            result, shown, entry = None, on_refusal[refusal.args[0]], name.current
        if isinstance(result, int):
            require(result > floor, f"version {result} came after {floor}")
            self.versions[0] = max(self.versions[0], result)
            entry.settle(name.clock.now(), result)
        if shown:
            sight = result if isinstance(result, Sight) else Sight()
            name.explain(before, sight if shown == "present" else None)
        name.decide(entry)

    def send(self, name, ttl_ms=0, terms=None, **outcomes):
        entry = Entry(next(NUMBERS), self.chance.choice(DEVICES), ttl_ms / 1000 or math.inf)
        arrays = arrays_of(entry.number)

        def ask():
            return self.client.send(name.text, arrays, entry.device, ttl_ms=ttl_ms, **terms or {})

        self.commit(name, entry, ask, **outcomes)

    def send_to_expire(self, name):
        self.send(name, ttl_ms=self.chance.randrange(20, 1000))

    def send_if(self, name):
        version = name.current.version
        if not version or self.chance.random() < 0.3:
            self.send(name, 0, {"if_absent": True}, on_success="absent", ALREADY_EXISTS="present")
        elif self.chance.random() < 0.7:
            self.send(name, 0, {"if_version": version}, on_success="present", ABORTED="absent")
        else:
            before = name.current
            self.send(name, 0, {"if_version": version - 1}, ABORTED="")
            require(name.current is before, "a send went through on a stale version")

    def derive(self, name, ask, **changes):
        device = self.chance.choice([each for each in DEVICES if each != name.current.device])
        entry = name.current.follower(device=device, **changes)
        outcomes = {"NOT_FOUND": "absent", "ABORTED": "absent"}  # It may expire meanwhile.
        self.commit(name, entry, lambda: ask(name.text, device), "present", **outcomes)

    def move(self, name):
        self.derive(name, self.client.move)

    def negate(self, name):
        number = name.current.number
        self.derive(name, self.client.negate, number=number and -number, expiry=(math.inf,) * 2)

    def take(self, name):
        self.commit(
            name, Entry(), lambda: self.client.take(name.text), "present", NOT_FOUND="absent"
        )

    def remove(self, name):
        self.commit(
            name, Entry(), lambda: self.client.remove(name.text), "present", NOT_FOUND="absent"
        )
