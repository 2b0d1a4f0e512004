"""The ways to get a version from the trainer's host, which has rank 0, to the others.

Each host has its own copy of a method's object, and calls the half of it that fits its rank.
"""

import socket
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensord
import torch
import torch.distributed
import zstandard
from hosts import NETWORK, TIMEOUT, address, end_with_parent
from servers import BUILD
from versions import Bytes, Tensors

NAME = "model"


@dataclass(frozen=True)
class Model:
    """A host's weights, as one run of bytes and as a state dict of the same memory."""

    data: Bytes
    tensors: Tensors


@dataclass(frozen=True)
class Place:
    rank: int
    host_count: int
    port: int
    folder: Path
    model: Model


class Method:
    # If true, the time starts at the trainer's call, and otherwise at the reader's.
    readers_wait = True

    def listen(self, place: Place) -> None:
        self.place = place
        self.model = place.model

    def connect(self) -> None:
        """All the hosts call this at once, after all have called listen()."""

    def prepare(self) -> None:
        """Every host does this before a turn, and it is not timed."""

    def send(self) -> None:
        pass

    def receive(self) -> None:
        pass

    def received(self) -> Tensors:
        return self.model.tensors

    def close(self) -> None:
        """Whatever this leaves running ends with the host's process."""


class Broadcast(Method):
    """torch.distributed on gloo. In pieces, a host passes one on while the next arrives."""

    PIECE_SIZE = 16 << 20

    def connect(self) -> None:
        place = self.place
        store = torch.distributed.FileStore(str(place.folder / "gloo"), place.host_count)
        torch.distributed.init_process_group(
            "gloo", store=store, rank=place.rank, world_size=place.host_count
        )
        self.pieces = torch.from_numpy(self.model.data).split(self.PIECE_SIZE)

    def send(self) -> None:
        for work in [torch.distributed.broadcast(p, 0, async_op=True) for p in self.pieces]:
            work.wait()

    receive = send


class XorScript(Method):
    """XOR with the last version, then zstd at level 1, once for all readers.

    It works on pieces that fit in the processor's cache, and sends each as soon as it is ready.
    """

    PIECE_SIZE = 256 << 10
    LENGTH = struct.Struct("<I")

    def listen(self, place: Place) -> None:
        super().listen(place)
        starts = range(0, len(self.model.data), self.PIECE_SIZE)
        self.pieces = [slice(start, start + self.PIECE_SIZE) for start in starts]
        self.scratch = np.empty(self.PIECE_SIZE, np.uint8)
        if place.rank == 0:
            self.listener = socket.create_server((address(0), place.port))

    def connect(self) -> None:
        if self.place.rank == 0:
            self.readers = [self.listener.accept()[0] for _ in range(self.place.host_count - 1)]
            for reader in self.readers:
                reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self.compressor = zstandard.ZstdCompressor(level=1)
            self.last = np.zeros_like(self.model.data)
        else:
            self.stream = socket.create_connection((address(0), self.place.port)).makefile("rb")
            self.decompressor = zstandard.ZstdDecompressor()
            self.packed = memoryview(bytearray(2 * self.PIECE_SIZE))

    def send(self) -> None:
        for piece in self.pieces:
            new, last = self.model.data[piece], self.last[piece]
            changes = np.bitwise_xor(new, last, self.scratch[: len(new)])
            packed = self.compressor.compress(changes.data)
            last[:] = new
            message = self.LENGTH.pack(len(packed)) + packed
            for reader in self.readers:
                reader.sendall(message)

    def receive(self) -> None:
        for piece in self.pieces:
            packed = self.packed[: self.LENGTH.unpack(self.stream.read(self.LENGTH.size))[0]]
            self.stream.readinto(packed)
            weights = self.model.data[piece]
            changes = self.scratch[: len(weights)]
            self.decompressor.stream_reader(packed).readinto(changes)
            weights ^= changes


class Tensord(Method):
    """A daemon with the default settings on one host, and a store on each."""

    daemon_rank = 0

    def __init__(self, **options: Any) -> None:
        self.options = options

    def listen(self, place: Place) -> None:
        super().listen(place)
        self.address = f"{address(self.daemon_rank)}:{place.port}"
        if place.rank == self.daemon_rank:
            local = f"unix:{place.folder}/{place.port}"
            flags = f"--listen={self.address}", f"--listen={local}", f"--allow={NETWORK}"
            command = [str(BUILD / "bin" / "tensord"), *flags, "--no-gpu", "--log-level=warning"]
            self.daemon = subprocess.Popen(command, preexec_fn=end_with_parent)
            self.address, self.options = local, {}

    def connect(self) -> None:
        self.store = tensord.connect(
            self.address, timeout=TIMEOUT, wait_for_daemon=True, **self.options
        )
        self.version = 0

    def send(self) -> None:
        self.store.send(NAME, self.model.tensors)


class Watch(Tensord):
    def connect(self) -> None:
        super().connect()
        if self.place.rank != 0:
            self.watch = self.store.watch(NAME)

    def receive(self) -> None:
        self.bundle = next(self.watch)

    def received(self) -> Tensors:
        return self.bundle.torch()


class FetchInto(Tensord):
    def receive(self) -> None:
        info = self.store.fetch_into(NAME, self.model.tensors, newer_than=self.version, wait=True)
        self.version = info.version


class FetchAlone(Tensord):
    """Leaves the trainer's send to its own daemon out of the time."""

    readers_wait = False

    def prepare(self) -> None:
        if self.place.rank == 0:
            super().send()

    def send(self) -> None:
        pass


class WatchAlone(FetchAlone, Watch):
    pass


class FetchIntoAlone(FetchAlone, FetchInto):
    pass


class FirstFetch(FetchAlone):
    """A reader with no base, on a new connection that knows nothing of its link."""

    def prepare(self) -> None:
        super().prepare()
        self.bundle: tensord.Bundle | None = None
        self.store.close()
        self.connect()

    def receive(self) -> None:
        self.bundle = self.store.fetch(NAME)

    def received(self) -> Tensors:
        assert self.bundle is not None
        return self.bundle.torch()


class RemoteSend(Tensord):
    """Times the send alone. The daemon's host fetches afterwards, for the check."""

    daemon_rank = 1

    def received(self) -> Tensors:
        self.store.fetch_into(NAME, self.model.tensors)
        return self.model.tensors


class FirstSend(RemoteSend):
    """A sender with no base, on a new connection that knows nothing of its link."""

    def prepare(self) -> None:
        self.store.close()
        self.connect()


class Publisher(RemoteSend):
    def connect(self) -> None:
        super().connect()
        self.publisher = self.store.publisher(NAME)

    def send(self) -> None:
        self.publisher.send(self.model.tensors)
