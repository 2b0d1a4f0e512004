"""An origin, a tree of followers, and what is done to them while one client writes."""

import os
import random
import signal
import socket
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import tensord
from harness import TIMEOUT, Daemon
from ledger import Ledger, Reader, Writer
from model import require
from relay import Relay

# The mean time between the writer's actions, between one reader's, and between disturbances.
WRITE_SECONDS, READ_SECONDS, DISTURB_SECONDS = 0.05, 0.03, 0.4
# A follower's label, that of its source, and the keywords of its Node.
FOLLOWERS = [
    ("relay", "origin", {"advertises": True}),
    ("shm-relay", "origin", {"advertises": True, "device": "SHM:0"}),
    ("cpu-relay", "origin", {"advertises": True, "has_folders": False}),
    ("plain", "origin", {}),
    ("disk", "relay", {"device": "DISK:0"}),
    ("prefix-relay", "relay", {"advertises": True, "prefix": "a/"}),
    ("second-relay", "cpu-relay", {"advertises": True}),
    ("third", "second-relay", {"device": "CPU:0"}),
]


class Node:
    """A daemon. Other daemons reach it only through its link, whose address outlasts a restart."""

    def __init__(
        self, label, source, shm, advertises=False, has_folders=True, device="", prefix=""
    ):
        self.label, self.has_folders, self.prefix = label, has_folders, prefix
        self.restarts = self.memory_losses = 0
        self.is_unplugged = False
        self.dead_end = socket.socket()  # It refuses connections, and nobody else can get its port.
        self.dead_end.bind(("127.0.0.1", 0))
        self.daemon, self.log = None, Path(f"{label}.log")
        self.link = Relay(self.target, is_orderly=False)
        self.flags = [
            "--no-gpu",
            *([f"--follow={source.link.address}"] if source else []),
            *([f"--advertise={self.link.address}"] if advertises else []),
            *([f"--shm-dir={shm}/{label}", f"--state-dir={label}"] if has_folders else []),
            *([f"--follow-device={device}"] if device else []),
            *([f"--follow-prefix={prefix}"] if prefix else []),
        ]

    def close(self):
        self.link.close()
        self.dead_end.close()
        if self.daemon:
            self.stop(signal.SIGTERM)

    def target(self):
        daemon = self.daemon
        if daemon and not self.is_unplugged:
            return daemon.address
        return f"127.0.0.1:{self.dead_end.getsockname()[1]}"

    def connect(self):
        return tensord.connect(f"unix:{self.label}.sock", timeout=TIMEOUT, wait_for_daemon=True)

    def start(self):
        self.daemon = Daemon(*self.flags, listen=("127.0.0.1:0", f"unix:{self.label}.sock"))
        os.set_blocking(self.daemon.process.stderr.fileno(), False)

    def stop(self, how):
        self.pause(False)
        daemon, self.daemon = self.daemon, None
        self.restarts += 1
        self.memory_losses += how == signal.SIGKILL or not self.has_folders
        try:
            daemon.stop(how)
        finally:
            with self.log.open("a") as log:
                print(daemon.log, f"{time.time():.3f}: ended by {how.name}", file=log)

    def pause(self, is_paused):
        self.daemon.process.send_signal(signal.SIGSTOP if is_paused else signal.SIGCONT)

    def unplug(self):
        self.is_unplugged = True
        self.link.cut_all()

    def heal(self):
        self.is_unplugged = False
        if self.daemon:
            self.pause(False)
        else:
            self.start()

    def check_alive(self):
        if daemon := self.daemon:
            daemon.log += (daemon.process.stderr.read() or b"").decode()
            require(daemon.process.poll() is None, f"{self.label} died: {daemon.log[-5000:]}")


def listing(store, prefix):
    return {info.name: info.version for info in store.list(prefix)}


class Tree:
    """SHM is on a tmpfs, where it has no checksums, so that only the ledger can notice damage."""

    def __init__(self, seed):
        self.chance, self.ledger, self.tally = random.Random(seed), Ledger(), Counter()
        self.is_over, self.nodes = threading.Event(), {}
        with ExitStack() as stack:
            shm = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
            for label, source, options in [("origin", None, {}), *FOLLOWERS]:
                node = Node(label, self.nodes.get(source), shm, **options)
                self.nodes[label] = stack.enter_context(closing(node))
                node.start()

            def client(kind, node):
                chance = random.Random(self.chance.random())
                return stack.enter_context(closing(kind(node, self.ledger, chance)))

            self.writer = client(Writer, self.nodes["origin"])
            self.readers = {label: client(Reader, node) for label, node in self.nodes.items()}
            self.close = stack.pop_all().close

    def work(self, client, mean_pause):
        tally = Counter()
        while not self.is_over.wait(client.chance.expovariate(1 / mean_pause)):
            tally[client.act()] += 1
        return tally

    def harm(self, node):
        allowance = self.chance.randrange(1 << self.chance.randrange(4, 23))
        harms = {
            "cut": lambda: node.link.cut_after(allowance),
            "unplugged": node.unplug,
            "paused": lambda: node.pause(True),
            "killed": lambda: node.stop(signal.SIGKILL),
            "stopped": lambda: node.stop(signal.SIGTERM),
        }
        (harm,) = self.chance.choices(list(harms), weights=[5, 1, 1, 2, 1])
        harms[harm]()
        self.tally[harm] += 1

    def disturb(self, seconds, jobs):
        """Each harm lasts for some disturbances, so that several overlap."""
        end, harmed = time.monotonic() + seconds, []
        while time.monotonic() < end and not any(job.done() for job in jobs):
            time.sleep(self.chance.uniform(0, 2 * DISTURB_SECONDS))
            for node in self.nodes.values():
                node.check_alive()
            if len(harmed) > self.chance.randrange(4):
                harmed.pop(0).heal()
            else:
                harmed.append(
                    self.chance.choice([n for n in self.nodes.values() if n not in harmed])
                )
                self.harm(harmed[-1])

    def run(self, seconds):
        self.is_over.clear()
        with ThreadPoolExecutor(1 + len(self.readers)) as threads:
            jobs = [threads.submit(self.work, self.writer, WRITE_SECONDS)]
            jobs += [
                threads.submit(self.work, each, READ_SECONDS) for each in self.readers.values()
            ]
            try:
                self.disturb(seconds, jobs)
            finally:
                self.is_over.set()
                for node in self.nodes.values():
                    node.link.cut_after(None)
                    node.heal()
        for job in jobs:
            self.tally += job.result()
        self.writer.make_up_for_losses()
        self.check_equal()

    def check_equal(self, patience=TIMEOUT / 2):
        """Each follower must come to have the origin's versions, and no more, with their bytes."""
        deadline = time.monotonic() + patience
        for label, reader in self.readers.items():
            wanted = listing(self.writer.store, reader.node.prefix)
            while (found := listing(reader.store, "")) != wanted:
                extra, missing = found.items() - wanted.items(), wanted.items() - found.items()
                complaint = f"unequal: {label} has {extra} and lacks {missing}"
                require(
                    time.monotonic() < deadline, f"{complaint}: {reader.store.status().sources}"
                )
                for node in self.nodes.values():
                    node.check_alive()
                time.sleep(0.02)
            for name in wanted:
                reader.read(name)
                digests = {store.stat(name).digest for store in (reader.store, self.writer.store)}
                require(len(digests) == 1, f"unequal: the digest of {name} on {label}")

    def count_relayed(self):
        """The followers whose last large version came from a relay, and not from their source."""
        sources = (source for r in self.readers.values() for source in r.store.status().sources)
        return sum(source.relay is not None for source in sources)
