"""A daemon, the clients that work on it, and what is done to them meanwhile."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

import tensord
from actor import Actor
from certificates import make_certificate
from definitions import INT32, dtype, function, node
from harness import DOUBLES, Daemon, eventually
from keeper import Keeper
from kinds import Frames, Grpc, Package, Tensorctl, bundle_sight
from model import Clock, Name, require
from relay import Relay
from wire import Peer, request

NAMES = 48
NEGATE = function(
    "negate",
    dict.fromkeys("abc", INT32),
    {f"minus_{name}": (INT32, f"{name}_neg:y:0") for name in "abc"},
    *(node(f"{name}_neg", "Neg", name, T=dtype(INT32)) for name in "abc"),
)
# The mean time between one client's actions, between cuts, and between restarts.
PAUSE_SECONDS, CUT_SECONDS, LIFE_SECONDS = 0.06, 1, 6


@dataclass
class Footprint:
    descriptors: int
    pool: int
    resident_kib: int


class Soak:
    def __init__(self, seed, shm):
        make_certificate("server")
        self.shm = shm
        self.chance, self.clock, self.tally = random.Random(seed), Clock(), Counter()
        self.names = [Name(str(number), self.clock) for number in range(NAMES)]
        self.versions, self.is_over = [0], threading.Event()
        self.keeper = Keeper(random.Random(seed))
        self.start()
        self.relay = Relay(lambda: self.daemon.address, is_orderly=False)
        with Peer(self.daemon.address) as peer:
            peer.ask(request(register_function={"function_def": NEGATE}))

    def close(self):
        self.relay.close()
        self.daemon.stop()

    def start(self):
        self.daemon = Daemon(
            *(f"--shm-dir={self.shm}", "--state-dir=state", "--cpu-devices=2"),
            *("--tls-cert=server.pem", "--tls-key=server.key"),
            listen=("127.0.0.1:0", "unix:socket"),
            env=os.environ | {"LD_LIBRARY_PATH": str(DOUBLES)},
        )
        os.set_blocking(self.daemon.process.stderr.fileno(), False)

    def check_alive(self):
        self.daemon.log += (self.daemon.process.stderr.read() or b"").decode()
        require(self.daemon.process.poll() is None, f"the daemon died: {self.daemon.log[-5000:]}")

    def restart(self, how, meanwhile=lambda: None):
        self.check_alive()
        forgetful = ("CPU", "GPU") if how == signal.SIGKILL else ("GPU",)
        for kind in forgetful:
            self.clock.begun[kind] += 1
        self.daemon.stop(how)
        for kind in forgetful:
            self.clock.done[kind] += 1
        meanwhile()
        self.start()
        self.tally[how.name] += 1

    def actor(self, client):
        return Actor(client, self.names, random.Random(self.chance.random()), self.versions)

    def work(self, kind, address):
        tally = Counter()
        with closing(kind(address)) as client:
            actor = self.actor(client)
            pause = PAUSE_SECONDS * (4 if kind is Tensorctl else 1)
            while not self.is_over.wait(actor.chance.expovariate(1 / pause)):
                tally[actor.act()] += 1
        require(tally.total() > tally["lost"], f"{kind.__name__} got nowhere at {address}")
        return tally

    def follow(self, store, seen):
        """One watch, through every cut and restart."""
        with suppress(tensord.CancelledError):
            for bundle in store.watch("", prefix=True, mode="copy"):
                version = (bundle_sight(bundle) if bundle.name.isdigit() else bundle).version
                require(version >= seen.get(bundle.name, 0), "a watch went back in time")
                seen[bundle.name] = version

    def disturb(self, seconds, has_restarts, jobs):
        end = time.monotonic() + seconds
        while time.monotonic() < end and not any(job.done() for job in jobs):
            time.sleep(min(self.chance.uniform(0, 2 * CUT_SECONDS), seconds))
            self.check_alive()
            self.relay.cut_after(self.chance.randrange(1 << self.chance.randrange(4, 22)))
            if has_restarts and self.chance.random() < CUT_SECONDS / LIFE_SECONDS:
                self.restart(self.chance.choice(3 * [signal.SIGKILL] + [signal.SIGTERM]))

    def check_caught_up(self, store, seen, watcher):
        def is_caught_up():
            return all(seen.get(info.name) == info.version for info in store.list())

        eventually(lambda: watcher.done() or is_caught_up())

    def run(self, seconds, has_restarts):
        ways = self.relay.address, f"tls:{self.relay.address}", "unix:socket"
        kinds = Frames, Grpc, Package, Tensorctl
        self.is_over.clear()
        seen = {}
        with ThreadPoolExecutor(16) as threads, tensord.connect(ways[0], reconnect=60) as store:
            watcher = threads.submit(self.follow, store, seen)
            jobs = [threads.submit(self.work, kind, way) for kind in kinds for way in ways]
            jobs.append(threads.submit(self.keeper.work, ways[0], self.is_over))
            try:
                self.disturb(seconds, has_restarts, [watcher, *jobs])
            finally:
                self.is_over.set()
            for job in jobs:
                self.tally += job.result()
            self.check_caught_up(store, seen, watcher)
        watcher.result()
        self.relay.cut_after(None)
        self.check_all()

    def check_all(self):
        self.keeper.check([self.keeper.author.state])
        with closing(Frames(self.daemon.address)) as client:
            for name in self.names:
                self.actor(client).read(name)

    def empty(self):
        self.keeper.empty()
        with closing(Frames(self.daemon.address)) as client:
            actor = self.actor(client)
            for name in self.names:
                eventually(lambda name=name: actor.try_change(name, actor.remove))

    def footprint(self, peer):
        pool = peer.ask(request(status={})).status.memory_used
        descriptors = len(os.listdir(f"/proc/{self.daemon.process.pid}/fd"))
        return Footprint(descriptors, pool, self.daemon.status_kib("RssAnon"))


# Threads that start late, and stacks that reach deeper.
RESIDENT_SLACK_KIB = 2048


def check_flat(before, after):
    require(after.descriptors <= before.descriptors, f"descriptors grew: {before}, {after}")
    require(after.pool <= before.pool, f"the pool grew: {before}, {after}")
    is_flat = after.resident_kib <= before.resident_kib + RESIDENT_SLACK_KIB
    require(is_flat, f"the process grew: {before}, {after}")
