"""What the origin's one writer has sent, and the checks of what readers see on its followers."""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np
import tensord
from model import require

NAMES = [f"{group}/{number}" for group in "ab" for number in range(5)]
DEVICES = "CPU:0", "SHM:0", "DISK:0"
ELEMENT_COUNTS = 16, 40_000, 700_000, 3_000_000


def fingerprint(tensors):
    """It owes nothing to the daemon's digests, which are cached."""
    return {key: (a.dtype, a.shape, zlib.crc32(a.tobytes())) for key, a in tensors.items()}


class Ledger:
    """Each content has a serial number, which travels in its metadata."""

    def __init__(self):
        self.serials = itertools.count(1)
        self.contents = {}  # The name and the fingerprint, by serial number.
        self.versions = {}  # The serial number, by version.
        self.in_doubt = set()  # The serial numbers of the changes that have had no answer.
        self.moved_to_memory = set()  # The versions that the origin was asked to move to the CPU.

    def announce(self, name, tensors):
        serial = next(self.serials)
        self.contents[serial] = name, fingerprint(tensors)
        return serial

    def record(self, version, serial):
        known = self.versions.setdefault(version, serial)
        require(known == serial, f"foreign: version {version} has content {known} and {serial}")

    def check(self, bundle, where):
        label = f"{bundle.name} at version {bundle.version} on {where}"
        serial = int(bundle.metadata.get("serial", 0))
        name, expected = self.contents.get(serial, (None, None))
        require(name == bundle.name, f"foreign: {label} has the content of {name}")
        # A change that is in doubt leaves that set only after its version has been recorded.
        is_known = serial in self.in_doubt or bundle.version in self.versions
        require(is_known, f"foreign: the origin never made {label}")
        self.record(bundle.version, serial)
        require(fingerprint(bundle) == expected, f"torn: {label} has wrong bytes")


class Writer:
    def __init__(self, origin, ledger, chance):
        self.origin, self.ledger, self.chance = origin, ledger, chance
        self.store = origin.connect()
        self.numbers = np.random.default_rng(chance.getrandbits(64))
        self.weights = {}  # What was last sent under each name.
        self.last_sent = {}  # How often the origin had restarted by each name's last send.
        self.latest = {}  # Each name's last version, or None if its last change had no answer.

    def close(self):
        self.store.close()

    def commit(self, serial, change):
        was_in_doubt = serial in self.ledger.in_doubt
        self.ledger.in_doubt.add(serial)
        name, _ = self.ledger.contents[serial]
        self.latest[name] = None
        self.latest[name] = change()
        self.ledger.record(self.latest[name], serial)
        if not was_in_doubt:
            self.ledger.in_doubt.remove(serial)

    def publish(self, name, tensors, **options):
        self.weights[name] = tensors
        serial, restarts = self.ledger.announce(name, tensors), self.origin.restarts
        metadata = {"serial": str(serial)}
        self.commit(serial, lambda: self.store.send(name, tensors, metadata=metadata, **options))
        self.last_sent[name] = restarts

    def replace(self, name):
        most = self.chance.choice(ELEMENT_COUNTS)
        keys = self.chance.sample("uvwxyz", self.chance.randint(1, 3))
        tensors = {key: self.numbers.random(self.chance.randrange(1, most), "f4") for key in keys}
        self.publish(name, tensors, device=self.chance.choice(DEVICES), keep=2)

    def step(self, name):
        """Changes a few elements, as training does."""
        if name not in self.weights:
            return self.replace(name)
        tensors = {key: array.copy() for key, array in self.weights[name].items()}
        for array in tensors.values():
            array.view("u4")[self.numbers.integers(len(array), size=len(array) // 300)] += 1
        return self.publish(name, tensors)

    def roll_back(self, name):
        oldest = self.store.history(name)[-1].version
        serial = int(self.store.stat(name, version=oldest, digest=False).metadata["serial"])
        self.commit(serial, lambda: self.store.rollback(name, oldest))

    def change_device(self, name):
        current, device = self.store.stat(name, digest=False), self.chance.choice(DEVICES)
        if "CPU" in device:
            self.ledger.moved_to_memory.add(current.version)
        self.commit(int(current.metadata["serial"]), lambda: self.store.move(name, device=device))

    def remove(self, name):
        self.store.remove(name)

    def act(self):
        actions = self.step, self.replace, self.roll_back, self.change_device, self.remove
        (action,) = self.chance.choices(actions, weights=[10, 3, 1, 1, 2])
        try:
            action(self.chance.choice(NAMES))
        except tensord.NotFoundError:
            return "no such name"
        except (tensord.UnknownOutcomeError, tensord.AbortedError):
            return "lost"
        return action.__name__

    def make_up_for_losses(self):
        """A follower rightly keeps a version that its origin has lost in a restart.

        So a name that has gone back is sent again, and one that has gone is also removed again.
        """
        found = {info.name: info.version for info in self.store.list()}
        for name, latest in self.latest.copy().items():
            if name in found and found[name] != latest:
                self.step(name)
            elif name not in found and self.last_sent.get(name) != self.origin.restarts:
                self.step(name)
                self.remove(name)


@dataclass(frozen=True)
class Sight:
    version: int
    is_in_memory: bool
    memory_losses: int  # The node's count, from before the fetch.


class Reader:
    def __init__(self, node, ledger, chance):
        self.node, self.ledger, self.chance = node, ledger, chance
        self.store = node.connect()
        self.newest = {}
        self.held = None

    def close(self):
        self.store.close()

    def may_have_lost(self, sight):
        """A move takes a version's place at the origin, so a crash then uncovers an older one."""
        was_moved = self.node.label == "origin" and sight.version in self.ledger.moved_to_memory
        return (sight.is_in_memory or was_moved) and sight.memory_losses != self.node.memory_losses

    def read(self, name, mode="auto"):
        memory_losses = self.node.memory_losses
        bundle = self.store.fetch(name, mode=mode)
        self.ledger.check(bundle, self.node.label)
        require(name.startswith(self.node.prefix), f"foreign: {self.node.label} has {name}")
        last = self.newest.get(name)
        if last and not self.may_have_lost(last):
            complaint = f"older: {name} on {self.node.label} is {bundle.version}, after {last}"
            require(bundle.version >= last.version, complaint)
        self.newest[name] = Sight(bundle.version, "CPU" in bundle.device, memory_losses)
        return bundle

    def act(self):
        """Now and then it keeps a bundle, which must not change while newer ones arrive."""
        try:
            bundle = self.read(self.chance.choice(NAMES), self.chance.choice(["auto", "copy"]))
        except (tensord.NotFoundError, tensord.AbortedError):
            return "read nothing"
        if self.chance.random() < 0.1:
            if self.held is not None:
                self.ledger.check(self.held, f"{self.node.label}, where it was kept,")
            self.held = bundle
        return f"read {bundle.device.removesuffix(':0')}"
