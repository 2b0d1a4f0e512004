"""Tokens, certificates and rights, with grpcio as the client."""

import os
from pathlib import Path

from certificates import make_certificate
from clients import READER, WRITER, credentials
from contexts import Context
from harness import MIB
from rpc import (
    EAGER,
    POOL,
    SERVICES,
    Client,
    Feed,
    Method,
    bearer,
    code_of,
    fails,
    grpc,
    manifest,
)
from wire import (
    OK,
    PERMISSION_DENIED,
    UNAUTHENTICATED,
    UNAVAILABLE,
    Peer,
    blob,
    send,
)


def test_tls_with_a_token(start):
    daemon, content = start(*credentials(), listen=["tls:127.0.0.1:0"]), os.urandom(8 * MIB)
    with Client(daemon.address, WRITER, "ca.pem") as client:
        client.send("a", blob(content))
        assert client.fetch("a")[1] == content
    for token in None, "x" * 20:
        with Client(daemon.address, token, "ca.pem") as stranger, fails(UNAUTHENTICATED):
            stranger.names()
    with Client(daemon.address, WRITER) as cleartext:
        assert code_of(cleartext.store.List.future({})) in (UNAUTHENTICATED, UNAVAILABLE)


def test_tls_with_a_certificate(start):
    daemon = start(*credentials(), "--tls-client-ca=ca.pem")
    make_certificate("worker", usage="clientAuth")
    with Client(daemon.address, authority="ca.pem", certificate="worker") as client:
        assert client.send("a")


def outcome(client, descriptor):
    """The status of a call with a trivial request, as far as its first reply."""
    method = Method(client.channel, descriptor, client.defaults)
    fields = {"name": "w"} if "name" in descriptor.input_type.fields_by_name else {}
    try:
        reply = method(iter([fields]) if descriptor.client_streaming else fields)
        if descriptor.server_streaming:
            next(reply)
    except grpc.RpcError as error:
        return code_of(error)
    return OK


def test_the_rights_that_each_method_needs(start):
    daemon = start(*credentials(), listen=["127.0.0.1:0", "unix:s"])
    with Peer(daemon.addresses[1]) as owner:
        owner.ask(send("w", ""))
    denied = set()
    for name in SERVICES[:5]:
        for method in POOL.FindServiceByName(name).methods:
            with Client(daemon.address) as stranger, Client(daemon.address, READER) as reader:
                expected = OK if method.name == "Check" else UNAUTHENTICATED
                assert outcome(stranger, method) == expected, method.name
                if outcome(reader, method) == PERMISSION_DENIED:
                    denied.add(method.name)
    eager = {method.name for method in POOL.FindServiceByName(EAGER).methods}
    changes = {"SendOp", "Send", "Upload", "Take", "Share", "Remove", "Copy", "Rollback"}
    changes |= {"OpenDraft", "StatDraft", "AbortDraft", "DropClient"}
    changes |= {"Pop", "Confirm", "Requeue", "Renew", "RemoveQueue"}
    functions = {"RegisterFunction", "ImportGraph", "RemoveFunction", "Call"}
    assert denied == {*changes, *functions, *eager, "RecvTensor"}


def test_each_call_has_the_rights_of_its_own_token(start):
    with Client(start(*credentials()).address) as client:
        with Feed(manifest("a", 1)) as feed:
            upload = client.store.Upload.future(feed, metadata=bearer(WRITER))
            for token in WRITER, READER:
                status = client.store.Status({}, metadata=bearer(token)).status
                assert status.may_write == (token == WRITER)
            feed.put({"data": b"x"})
        assert upload.result().version
        with fails(PERMISSION_DENIED, "read-only"):
            client.store.Remove({"name": "a"}, metadata=bearer(READER))


def test_a_revoked_token_ends_its_streams_before_they_are_answered(start):
    daemon = start(*credentials(), listen=["127.0.0.1:0", "unix:s"])
    with (
        Client(daemon.address, READER) as reader,
        Client(daemon.address, WRITER) as writer,
        Client(daemon.addresses[1]) as owner,
        Feed() as feed,
    ):
        owner.send("a")
        watch = reader.store.Watch({"name": "a"})
        next(watch)
        context = Context(writer, daemon.address)
        context.create()
        enqueue = writer.eager.StreamingEnqueue(feed)
        feed.put(context.request())
        next(enqueue)
        Path("tokens").write_text("read-only " + "n" * 20)
        daemon.reload()
        owner.send("a")
        feed.put(context.request())
        for stream in watch, enqueue:
            with fails(UNAUTHENTICATED):
                next(stream)
