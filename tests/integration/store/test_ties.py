"""Further names of a tensor, in the protocols and in tensorctl."""

import numpy as np
import pytest
from harness import MIB
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from wire import NOT_FOUND, Peer, blob, request, send


def entries(metadata):
    return [{"key": key, "value": value} for key, value in metadata.items()]


def put(peer, tensors, metadata=None, device="", **fields):
    blobs = map(blob, tensors.values())
    peer.ask(send("m", device, *blobs, names=tensors, metadata=entries(metadata or {}), **fields))


def resolve(peer, *names):
    return b" ".join(peer.fetch("m", tensors=[name])[1] for name in names)


def stored(peer):
    bundle = peer.fetch("m")[0]
    return [info.name for info in bundle.tensors], {e.key: e.value for e in bundle.metadata}


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0", "GPU:0"])
def test_a_tensor_answers_to_its_further_names(start_with_devices, device):
    metadata = {"z": "", "tied:head": "2 embed", "tied:1": "3 embed", "a": ""}
    daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        put(peer, {"embed": b"abcd", "bias": b"x"}, metadata, device)
    if device != "GPU:0":
        daemon.stop()
        daemon = start_with_devices()
    with Peer(daemon.address) as peer:
        assert peer.fetch("m")[1] == b"abcdx" and stored(peer) == (["embed", "bias"], metadata)
        bundle, data = peer.fetch("m", tensors=["head", "embed", "1"])
        assert ([info.name for info in bundle.tensors], data) == (
            ["head", "embed", "1"],
            b"abcd" * 3,
        )
        bundle, data = peer.fetch("m", boxes=[{"tensor": "head", "begin": [1], "end": [3]}])
        assert (bundle.tensors[0].name, data) == ("head", b"bc")
        if device == "SHM:0":
            both = peer.ask(request(map={"name": "m", "tensors": ["head", "embed"]})).bundle
            assert both.tensors[0].offset == both.tensors[1].offset
            assert load_file(both.path).keys() == {"embed", "bias"}


def test_grpc_and_calls_know_the_further_names(daemon, peer, client):
    put(peer, {"embed": b"\1\2"}, {"tied:head": "1 embed"})
    replies = list(client.store.Fetch({"name": "m", "tensors": ["head"]}))
    assert replies[0].bundle.tensors[0].name == "head"
    assert b"".join(reply.data for reply in replies) == b"\1\2"
    daemon.ctl("call", "Identity", "--arg=m:head", "--into=same")
    assert peer.fetch("same")[1] == b"\1\2"


def test_a_long_description_has_the_names_that_were_asked_for(peer):
    names = [f"{i:0200}" for i in range(5000)]
    put(peer, {"w": b"x"}, {f"tied:{name}": "1 w" for name in names})
    bundle, data = peer.fetch("m", tensors=names)
    assert ([info.name for info in bundle.tensors], data) == (names, b"x" * 5000)


@pytest.mark.parametrize(
    "value", ["w", "1", "1 ", "-1 w", "1 0", "1 absent", "1 a", "1 b", "1" * 10 + " w"]
)
def test_an_entry_that_names_no_tensor_ties_nothing(daemon, peer, value):
    put(peer, {"w": b"x", "v": b"y"}, {"tied:a": value, "tied:b": "1 w", "tied:v": "1 w"})
    peer.ask(request(fetch={"name": "m", "tensors": ["a"]}), NOT_FOUND)
    assert resolve(peer, "b", "v") == b"x y"
    daemon.ctl("get", "m", "-o", "m.safetensors")
    found = {name: array.tobytes() for name, array in load_file("m.safetensors").items()}
    assert found == {"w": b"x", "v": b"y", "b": b"x"}


TIED = {"tied:head": "2 embed"}


@pytest.mark.parametrize(
    ("tensors", "ties", "values", "names", "metadata"),
    [
        ({"bias": b"N"}, {}, b"e e N", [], TIED),
        ({"embed": b"N"}, {}, b"N N b", [], TIED),
        ({"head": b"N"}, {}, b"N N b", [], TIED),
        ({"embed": b"N"}, {"tied:head": "1 embed"}, b"N N b", [], TIED),
        ({"head": b"N"}, {"tied:embed": "1 head"}, b"N N b", [], TIED),
        ({"head": b"H", "embed": b"E"}, {}, b"E H b", ["head"], {}),
        ({"embed": b"N"}, {"tied:bias": "1 embed"}, b"N N N", [], TIED),
        ({"bias": b"N"}, {"tied:head": "1 bias"}, b"e N N", [], {"tied:head": "2 bias"}),
        ({"head": b"N"}, {"tied:new": "1 head"}, b"N N b", [], TIED | {"tied:new": "3 embed"}),
    ],
)
@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_updates(start, device, tensors, ties, values, names, metadata):
    with Peer(start("--shm-dir=shm", "--no-gpu").address) as peer:
        put(peer, {"embed": b"e", "bias": b"b"}, TIED, device)
        put(peer, tensors, ties, is_update=True)
        assert resolve(peer, "embed", "head", "bias") == values
        assert stored(peer) == (["embed", "bias", *names], metadata)


def arrays():
    embed = np.random.default_rng(0).random(MIB // 2 + 1, "f4")
    return {"embed": embed, "small": np.int8([1]), "head": embed.copy(), "other": embed.copy()}


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_file_has_every_name_and_is_tied_again(daemon, is_piped):
    given = arrays()
    save_file(given, "m.safetensors", TIED)
    daemon.ctl("send", "m.safetensors")
    size = 2 * given["embed"].nbytes + 1
    assert daemon.json("stat", "m")["size"] == size
    if is_piped:
        content = daemon.ctl("get", "m", "-o", "-").stdout
        daemon.ctl("send", "-", "--name=again", input=content)
        with open("out.safetensors", "wb") as file:
            file.write(content)
    else:
        assert daemon.json("get", "m", "-o", "out.safetensors")["bytes_moved"] == size
        daemon.ctl("send", "out.safetensors", "--name=again")
    np.testing.assert_equal(load_file("out.safetensors"), given)
    assert safe_open("out.safetensors", "numpy").metadata() == TIED
    assert daemon.json("stat", "again")["digest"] == daemon.json("stat", "m")["digest"]
    daemon.ctl("diff", "m", "out.safetensors", "--check")
    flags = "-o", "out.safetensors", "--base", "out.safetensors"
    assert daemon.json("get", "m", *flags)["bytes_moved"] < 1000
    np.testing.assert_equal(load_file("out.safetensors"), given)


def test_get_loses_no_name_in_any_way(daemon, peer):
    put(peer, {"a": b"aa", "b": b"b"}, {"tied:late": "9 a", "tied:early": "0 b"})
    expected = {"a": b"aa", "b": b"b", "early": b"b", "late": b"aa"}
    daemon.ctl("get", "m:late", "-o", "one.safetensors")
    assert load_file("one.safetensors").keys() == {"late"}
    daemon.ctl("get", "m", "-o", "all.npz", "--no-metadata", "--take")
    assert {name: array.tobytes() for name, array in np.load("all.npz").items()} == expected


def test_a_file_whose_tied_tensors_have_come_apart_keeps_both(daemon):
    given = arrays()
    given["head"][-1] += 1
    save_file(given, "m.safetensors", TIED | {"tied:small": "1 embed"})
    daemon.ctl("send", "m.safetensors")
    daemon.ctl("get", "m", "-o", "out.safetensors")
    np.testing.assert_equal(load_file("out.safetensors"), given)


def test_a_file_whose_ties_go_round_keeps_its_tensors(daemon):
    save_file(arrays(), "m.safetensors", TIED | {"tied:embed": "0 head", "tied:other": "1 other"})
    daemon.ctl("send", "m.safetensors")
    assert daemon.json("stat", "m")["tensor_count"] == 4
