"""Publishing through a follower on each host, until an actor there has mapped the version."""

import socket
import statistics
import sys
import time
from collections.abc import Sequence
from functools import cache

import tables
import tensord
from hosts import FAR, NARROW, NETWORK, SLOW, TIMEOUT, Link, address
from methods import NAME, Broadcast, Method, Place
from report import rounded
from tables import figure, milliseconds
from trials import Turn, trial
from versions import Tensors, Versions, noise

MIB = 1 << 20
HOSTS, MANY_HOSTS = 8, 64
MODEL_SIZE, SMALL_SIZE, LARGE_SIZE = 156 * MIB, 16 * MIB, 1024 * MIB


class Followers(Method):
    """A daemon on each host. All name the trainer's as their source, and offer to relay."""

    def __init__(self, source: str = address(0)) -> None:
        self.source = source

    def listen(self, place: Place) -> None:
        super().listen(place)
        own = f"{address(place.rank)}:{place.port}"
        settings = {"listen": own} if place.rank == 0 else {"follow": f"{self.source}:{place.port}"}
        if place.rank and place.host_count > 2:
            settings |= {"listen": own, "advertise": own}
        self.daemon = tensord.serve(allow=NETWORK, no_gpu=True, log_level="error", **settings)

    def connect(self) -> None:
        self.store = self.daemon.connect(timeout=TIMEOUT)
        self.version = 0
        deadline = time.monotonic() + TIMEOUT / 2
        while self.place.rank == 0 and not self.are_all_ready():
            if time.monotonic() > deadline:
                sys.exit(f"not all the followers have joined: {self.store.status().followers}")
            time.sleep(0.05)

    def are_all_ready(self) -> bool:
        ready = [each for each in self.store.status().followers if each.is_ready]
        return len(ready) == self.place.host_count - 1

    def send(self) -> None:
        self.store.send(NAME, self.model.tensors, device="SHM:0")

    def receive(self) -> None:
        try:
            self.bundle = self.store.fetch(
                NAME, newer_than=self.version, wait=TIMEOUT / 2, mode="in_place"
            )
        except TimeoutError:
            sys.exit(f"no version came: {self.store.status().sources}\n{self.daemon.log()}")
        self.version = self.bundle.version

    def received(self) -> Tensors:
        return self.bundle.torch()

    def close(self) -> None:
        self.daemon.stop()


class BareTransfer(Method):
    """One TCP connection, to the host of rank 1."""

    def listen(self, place: Place) -> None:
        super().listen(place)
        if place.rank == 0:
            self.listener = socket.create_server((address(0), place.port))

    def connect(self) -> None:
        if self.place.rank == 0:
            self.socket = self.listener.accept()[0]
        elif self.place.rank == 1:
            self.socket = socket.create_connection((address(0), self.place.port))

    def send(self) -> None:
        self.socket.sendall(self.model.data.data)

    def receive(self) -> None:
        self.socket.recv_into(self.model.data.data, 0, socket.MSG_WAITALL)


@cache
def begin_table() -> None:
    tables.begin(
        "From the trainer's call until an actor on each host has mapped the version from its "
        "follower's SHM:",
        ["Case", "Beside"],
        [
            *("That, ms", "tensord, ms", "The call alone, ms", "Result", "Target"),
            *("Origin sent, MiB", "Copies", "Busy cores"),
        ],
    )


def median_seconds(turns: Sequence[Turn]) -> float:
    return statistics.median(turn.seconds for turn in turns)


def row(
    case: str, turns: list[Turn], size: int, beside: tuple[str, float], result: str, target: str
) -> None:
    begin_table()
    tables.row(
        case,
        beside[0],
        rounded(1000 * beside[1]),
        milliseconds(turns),
        rounded(1000 * statistics.median(turn.call_seconds for turn in turns)),
        result,
        target,
        rounded(statistics.median(turn.sent for turn in turns) / MIB),
        figure([statistics.median(turn.sent for turn in turns) / size], most=3),
        rounded(statistics.median(turn.busy_cores for turn in turns)),
    )


def first_turn(versions: Versions, host_count: int, link: Link) -> Turn:
    """The daemons are new, so none has a base, a spare file or a link that is up to speed."""
    ours = Followers(address(1 if link is FAR else 0))
    with trial(versions, [ours], host_count, link) as running:
        return running.turn(ours, 0)


def measure_first() -> None:
    versions, bare = noise(MODEL_SIZE), BareTransfer()
    with trial(versions, [bare], 1, SLOW) as running:
        bare_seconds = running.turn(bare, 0).seconds
    turns = [first_turn(versions, HOSTS, SLOW) for _ in range(3)]
    result = figure((turn.seconds / bare_seconds for turn in turns), most=1.5)
    case = f"first version, {HOSTS} hosts, {MODEL_SIZE // MIB} MiB, {SLOW.title}"
    beside = "one bare transfer", bare_seconds
    row(case, turns, versions.size, beside, f"{result} times as long", "1.5")


def measure_next(versions: Versions) -> None:
    ours, gloo = Followers(), Broadcast()
    with trial(versions, [ours, gloo], HOSTS) as running:
        running.warm_up([0])
        running.shape(SLOW)
        turns = running.measure([1, 2, 3, 4, 5, 4, 3], {gloo: 1})
    gloo_seconds = median_seconds(turns[gloo])
    result = figure((gloo_seconds / turn.seconds for turn in turns[ours]), least=30)
    case = f"next version, {HOSTS} hosts, {versions.size // MIB} MiB, {SLOW.title}"
    row(case, turns[ours], versions.size, ("gloo", gloo_seconds), f"{result} times as fast", "30")


def measure_many() -> None:
    versions = noise(SMALL_SIZE)
    few, many = (first_turn(versions, count, NARROW) for count in (HOSTS, MANY_HOSTS))
    result = figure([many.seconds / few.seconds], most=2)
    case = f"first version, {MANY_HOSTS} hosts, {SMALL_SIZE // MIB} MiB, {NARROW.title}"
    beside = f"{HOSTS} hosts", few.seconds
    row(case, [many], versions.size, beside, f"{result} times as long", "2, and 3 copies")


def measure_far() -> None:
    """The link's share is of the time after the trainer's call, before which the link is idle."""
    assert FAR.bits_a_second
    versions = noise(LARGE_SIZE)
    turn = first_turn(versions, 1, FAR)
    least_seconds = 8 * versions.size / FAR.bits_a_second
    result = figure([100 * least_seconds / (turn.seconds - turn.call_seconds)], least=80)
    case = f"first version, 1 host, {LARGE_SIZE // MIB} MiB, {FAR.title}"
    row(case, [turn], versions.size, ("the link's rate", least_seconds), f"{result}% of it", "80%")
