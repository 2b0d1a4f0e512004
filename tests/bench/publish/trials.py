"""Has methods take turns at publishing the same versions, and checks what each delivers."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from hosts import UNSHAPED, Host, Link, call_all, cluster, far_pair
from methods import Method, Model, Place
from versions import Versions

FIRST_PORT = 20000
# The readers get this long to begin waiting, and the last turn's work to die down.
PAUSE = 0.02


@dataclass(frozen=True)
class Turn:
    seconds: float  # From the trainer's call until the last host has the version.
    traffic: float  # The bytes on one reader's link.
    sent: int  # The bytes that the trainer's host has sent.
    call_seconds: float  # Of the trainer's call alone.
    busy_cores: float  # On the whole machine.


Turns = dict[Method, list[Turn]]


def busy_seconds() -> float:
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


class Program:
    """What a host runs. To save memory, its methods share one model."""

    def __init__(
        self, versions: Versions, methods: Sequence[Method], count: int, folder: Path, rank: int
    ) -> None:
        torch.set_num_threads(1)
        data = np.zeros(versions.size, np.uint8)
        self.model = Model(data, versions.tensors(data))
        self.place = partial(Place, rank, count, folder=folder, model=self.model)
        self.versions, self.methods, self.rank = versions, methods, rank
        self.held: dict[int, int] = {}  # The version that each method last gave this reader.

    def listen(self) -> None:
        for index, method in enumerate(self.methods):
            method.listen(self.place(FIRST_PORT + index))

    def connect(self) -> None:
        for method in self.methods:
            method.connect()

    def close(self) -> None:
        for method in self.methods:
            method.close()

    def prepare(self, method: int, version: int) -> None:
        """The trainer gets the new version, and a reader the one that this method left it."""
        start = version if self.rank == 0 else self.held.get(method)
        self.model.data[:] = 0 if start is None else self.versions.data[start]
        self.methods[method].prepare()

    def transfer(self, method: int, start: float) -> tuple[float, float]:
        time.sleep(max(start - time.monotonic(), 0))
        began = time.monotonic()
        (self.methods[method].receive if self.rank else self.methods[method].send)()
        return began, time.monotonic()

    def check(self, method: int, version: int) -> None:
        self.versions.check(self.methods[method].received(), version)
        self.held[method] = version


@dataclass(frozen=True)
class Trial:
    hosts: list[Host]
    methods: Sequence[Method]

    def shape(self, link: Link) -> None:
        for host in self.hosts:
            host.shape(link)

    def turn(self, method: Method, version: int, readers: list[Host] | None = None) -> Turn:
        index = self.methods.index(method)
        trainer, readers = self.hosts[0], readers or self.hosts[1:]
        call_all([trainer, *readers], "prepare", index, version)
        before = sum(sum(reader.traffic()) for reader in readers)
        sent_before, busy_before = trainer.traffic()[1], busy_seconds()
        start = time.monotonic() + PAUSE
        trainer.ask("transfer", index, start)
        for reader in readers:
            reader.ask("transfer", index, 0 if method.readers_wait else start)
        spans = [host.answer() for host in (trainer, *readers)]
        busy_cores = (busy_seconds() - busy_before) / (time.monotonic() - start)
        traffic = sum(sum(reader.traffic()) for reader in readers) - before
        sent = trainer.traffic()[1] - sent_before
        call_all(readers, "check", index, version)
        began = spans[0 if method.readers_wait else 1][0]
        seconds, call_seconds = max(end for _, end in spans) - began, spans[0][1] - spans[0][0]
        return Turn(seconds, traffic / len(readers), sent, call_seconds, busy_cores)

    def warm_up(self, versions: Sequence[int]) -> None:
        for version in versions:
            for method in self.methods:
                self.turn(method, version)

    def measure(self, versions: Sequence[int], limits: dict[Method, int] | None = None) -> Turns:
        """A method that has a limit takes part in only that many turns."""
        turns: Turns = {method: [] for method in self.methods}
        for number, version in enumerate(versions):
            first = number % len(self.methods)
            for method in (*self.methods[first:], *self.methods[:first]):
                if number < (limits or {}).get(method, len(versions)):
                    turns[method].append(self.turn(method, version))
        return turns


@contextmanager
def trial(
    versions: Versions, methods: Sequence[Method], reader_count: int = 1, link: Link = UNSHAPED
) -> Iterator[Trial]:
    count = 1 + reader_count
    make_hosts = far_pair if link.round_trip_microseconds else partial(cluster, count)
    with (
        tempfile.TemporaryDirectory(prefix="tensord-bench-") as folder,
        make_hosts(partial(Program, versions, methods, count, Path(folder)), link) as hosts,
    ):
        call_all(hosts, "listen")
        call_all(hosts, "connect")
        yield Trial(hosts, methods)
        call_all(hosts, "close")
