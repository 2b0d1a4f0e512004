"""A store's name, and its view of the daemon's clients and prefixes."""

import asyncio
import os
import pickle

import numpy as np
import pytest
import tensord
from harness import MIB, eventually
from tensord import PrefixInfo, aio


def named(store, name):
    return [client for client in store.clients() if client.name == name]


def test_clients(daemon, store):
    version = store.send("policy", np.zeros(3))
    with daemon.connect(client_name="actor-é") as actor:
        actor.fetch("policy")
        (client,) = named(store, "actor-é")
        assert (client.address, client.uid, client.pid) == (None, os.getuid(), os.getpid())
        assert (client.last_name, client.last_version) == ("policy", version)
        assert (client.token_name, client.protocol, client.activities) == (None, "native", ())
        assert [each.is_self for each in named(actor, "actor-é")] == [True] and not client.is_self
        with pickle.loads(pickle.dumps(actor)) as twin:
            assert len(named(twin, "actor-é")) == 2


def test_dropping_a_client_frees_its_draft(daemon, store):
    with daemon.connect(client_name="rank-0") as rank:
        draft = rank.open_draft("run", {"w": ("uint8", (MIB,))}, lease=600)
        (client,) = named(store, "rank-0")
        (held,) = client.activities
        assert (held.op, held.state, held.name) == ("open_draft", "holding", "run")
        assert (held.done, held.nbytes, client.held) == (0, MIB, MIB)
        store.drop_client(client.id)
        with pytest.raises(tensord.AbortedError, match="dropped"):
            draft.write({"w": np.zeros(MIB, "u1")})
        with pytest.raises(tensord.NotFoundError):
            store.drop_client(client.id)
        eventually(lambda: store.devices()[0].used < MIB)


@pytest.mark.parametrize("name", ["x" * 129, "a\0b"], ids=len)
def test_a_bad_name_is_refused(daemon, name):
    with pytest.raises(ValueError, match="128 bytes|null"):
        daemon.connect(client_name=name)


def test_prefixes(store):
    for name, size in {"a/x/1": 10, "a/x/2": 20, "a/y": 5, "b": 100}.items():
        store.send(name, np.zeros(size, "u1"))
    assert store.prefixes() == [PrefixInfo("b", 1, 100), PrefixInfo("a/", 3, 35)]
    assert store.prefixes("a/", limit=1) == [PrefixInfo("a/x/", 2, 30)]


def test_with_asyncio(daemon):
    async def main():
        async with (
            await aio.connect(daemon.address) as store,
            await aio.connect(daemon.address, client_name="other"),
        ):
            (other,) = (client for client in await store.clients() if client.name == "other")
            await store.drop_client(other.id)
            assert other.id not in [client.id for client in await store.clients()]
            assert await store.prefixes() == []

    asyncio.run(main())
