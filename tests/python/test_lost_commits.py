"""A write in place into a draft, whose connection is lost once it has asked for the commit."""

import contextlib
import os
import select
import socket
import socketserver
import threading

import numpy as np
import pytest
import tensord
from harness import MIB, TIMEOUT


class Relay(socketserver.BaseRequestHandler):
    """It passes descriptors on too, and hangs up at the request that follows them."""

    def handle(self):
        client, has_lent = self.request, False
        with socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(ConnectionError):
            daemon.connect(self.server.daemon_path)
            daemon.settimeout(TIMEOUT)
            while ready := select.select([client, daemon], [], [], TIMEOUT)[0]:
                data, files, *_ = socket.recv_fds(ready[0], 1 << 16, 2)
                if not data:
                    return
                if has_lent and ready[0] is client:
                    self.server.cuts += 1
                    if self.server.delivers_commit:
                        daemon.sendall(data)
                        daemon.recv(1 << 16)
                    return
                if files:
                    socket.send_fds(client, [data], files)
                    has_lent = True
                else:
                    (daemon if ready[0] is client else client).sendall(data)
                for file in files:
                    os.close(file)


@pytest.mark.parametrize("delivers_commit", [False, True])
def test_a_write_goes_on_from_what_the_daemon_has(daemon, delivers_commit):
    whole = np.random.default_rng(1).integers(0, 256, (2, MIB // 2), "uint8")
    with socketserver.ThreadingUnixStreamServer("relay", Relay) as relay:
        relay.daemon_path = daemon.address.removeprefix("unix:")
        relay.delivers_commit, relay.cuts = delivers_commit, 0
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        with (
            contextlib.ExitStack() as stack,
            tensord.connect("unix:relay", timeout=TIMEOUT) as store,
        ):
            stack.callback(relay.shutdown)
            with store.open_draft("a", [whole], device="SHM:0") as draft:
                for row in np.s_[:1], np.s_[1:]:
                    draft.write(whole[row], boxes={0: row})
            np.testing.assert_array_equal(store.fetch("a", mode="copy")[0], whole)
    assert relay.cuts == 2
