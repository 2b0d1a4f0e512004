"""Fetches that give a tensor's own pages to the socket, as they do from its second on."""

import random

import pytest
from harness import MIB, eventually
from wire import Peer, blob, request, send

SIZE = 5 * MIB + 123
UNREAD = 16 << 10  # Any socket holds so much.


def content(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


@pytest.fixture(params=["127.0.0.1:0", "unix:socket"])
def daemon(request, start):
    return start("--no-gpu", "--threads=1", listen=[request.param])


def test_a_slow_reader_keeps_its_version_when_the_memory_is_used_again(daemon, peer):
    first = content(0, 4 * MIB)
    peer.ask(send("a", "", blob(first)))
    assert peer.fetch("a")[1] == first
    with Peer(daemon.address) as reader:
        reader.ask(request(fetch={"name": "a"}))
        start = reader.read(9 + len(first) - UNREAD)[9:]
        peer.ask(request(remove={"name": "a"}))
        eventually(lambda: daemon.memory_used() < MIB)
        for seed in 1, 2:
            peer.ask(send("a", "", blob(content(seed, len(first)))))
        assert start + reader.read(UNREAD) == first
    assert peer.fetch("a")[1] == content(2, len(first))


def test_readers_that_take_turns_each_get_their_own(daemon, peer):
    """They share one pipe, and none of their sockets has room for all that it is offered."""
    bundles = {name: [content(name), b"small", content(name * 2, 9 * MIB)] for name in "abc"}
    for name, parts in bundles.items():
        peer.ask(send(name, "", *map(blob, parts)))
        assert peer.fetch(name)[1] == b"".join(parts)
    with Peer(daemon.address) as a, Peer(daemon.address) as b, Peer(daemon.address) as quitter:
        described = [
            reader.ask(request(fetch={"name": name})).bundle
            for reader, name in zip((a, b, quitter), bundles, strict=True)
        ]
        quitter.close()
        assert b.read_data(described[1]) == b"".join(bundles["b"])
        assert a.read_data(described[0]) == b"".join(bundles["a"])
    assert peer.fetch("c", tensors=["2", "0"])[1] == bundles["c"][2] + bundles["c"][0]
    rows = {"begin": 1, "end": 8 * MIB}
    assert peer.fetch("c", tensors=["2"], rows=rows)[1] == bundles["c"][2][1 : 8 * MIB]
