"""TLS and tokens."""

import copy
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensord
from certificates import make_authority, make_certificate
from checks import assert_same, noise, output_of
from clients import READER, WRITER, credentials
from harness import MIB

SERVER = {"tls_cert": "server.pem", "tls_key": "server.key", "listen": "tls:127.0.0.1:0"}


@pytest.fixture
def address():
    credentials("DNS:tensors.test,IP:127.0.0.1")
    with tensord.serve(no_gpu=True, tokens="tokens", **SERVER) as daemon:
        yield daemon.addresses[1]


def test_each_token_has_its_rights(address):
    sent = noise("u1", MIB + 1)
    writer = tensord.connect(address, tls_ca=Path("ca.pem"), token=WRITER)
    reader = tensord.connect(address, tls_ca="ca.pem", token_file="reader")
    writer.send("a", sent)
    assert_same(reader.fetch("a")[0], sent)
    assert (writer.status().may_write, reader.status().may_write) == (True, False)
    with pytest.raises(tensord.PermissionDeniedError):
        reader.remove("a")
    assert WRITER not in repr(writer)


def test_a_file_is_sent_with_the_store_s_credentials(address):
    np.save("a.npy", sent := noise("u1", 100))
    writer = tensord.connect(address, tls_ca="ca.pem", token=WRITER, keepalive=0.5, reconnect=0)
    reader = tensord.connect(address, tls_ca="ca.pem", token_file="reader", encoding="plain")
    writer.send("a", Path("a.npy"))
    assert_same(reader.fetch("a")[0], sent)
    with pytest.raises(tensord.PermissionDeniedError):
        reader.send("a", Path("a.npy"))


def test_only_multiprocessing_can_pickle_a_token(address):
    store = tensord.connect(address, tls_ca="ca.pem", token=WRITER)
    with pytest.raises(TypeError, match="token_file"):
        pickle.dumps({"model": [store]})
    ours, theirs = multiprocessing.Pipe()
    ours.send(store)
    for twin in theirs.recv(), copy.copy(store), copy.deepcopy(store):
        assert twin.status().may_write
    from_file = tensord.connect(address, tls_ca="ca.pem", token_file="reader")
    assert READER.encode() not in pickle.dumps(from_file)


def test_strangers_on_either_side_are_refused(address):
    make_authority("other")
    for options in [
        {"tls_ca": "ca.pem"},
        {"tls_ca": "ca.pem", "token": READER + "x"},
        {"tls_ca": "other.pem", "token": READER},
        {"tls_ca": "ca.pem", "token": READER, "tls_server_name": "other.test"},
        {"token": READER},
    ]:
        with pytest.raises(tensord.UnauthenticatedError) as caught:
            tensord.connect(address, **options).list()
        assert isinstance(caught.value, PermissionError) and READER not in str(caught.value)
    tensord.connect(address, tls_ca="ca.pem", token=READER, tls_server_name="tensors.test").list()


def test_a_client_certificate_is_found_again_from_another_folder(monkeypatch):
    make_certificate("server")
    make_certificate("client", usage="clientAuth")
    with tensord.serve(no_gpu=True, tls_client_ca="ca.pem", **SERVER) as daemon:
        files = {"tls_ca": "ca.pem", "tls_cert": "client.pem", "tls_key": "client.key"}
        store = tensord.connect(daemon.addresses[1], **files)
        monkeypatch.chdir("..")
        assert pickle.loads(pickle.dumps(store)).list() == []


def test_python_exits_cleanly_while_threads_use_tls(address, monkeypatch):
    monkeypatch.setenv("TENSORD_TLS_CA", "ca.pem")
    monkeypatch.setenv("TENSORD_TOKEN_FILE", "writer")
    output_of(
        """
        import ssl, threading

        def send():
            while True:
                tensord.connect(sys.argv[1]).send("a", np.zeros(1 << 20))

        for _ in range(4):
            threading.Thread(target=send, daemon=True).start()
        watch = tensord.connect(sys.argv[1]).watch("a")
        next(watch)
        """,
        address,
    )
