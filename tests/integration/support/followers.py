"""What the tests of followers share."""

import random
import re
import socket
import threading
import time

from harness import TIMEOUT, eventually, http_get
from relay import Relay
from wire import NOT_FOUND, OK, Peer, blob, request, send

SMALL = "--no-gpu", "--memory-limit=256M", "--threads=2"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def changed(data, *places):
    """A copy in which the byte at each place is another."""
    copy = bytearray(data)
    for place in places:
        copy[place] ^= 1
    return bytes(copy)


def ask(daemon, code=OK, cause="", **kind):
    with Peer(daemon.address) as peer:
        return peer.ask(request(**kind), code, cause)


def put(daemon, name, data, device="", code=OK, cause="", **fields):
    """Returns the version."""
    with Peer(daemon.address) as peer:
        return peer.ask(send(name, device, blob(data), **fields), code, cause).version


def get(daemon, name):
    """Returns the version and the data."""
    with Peer(daemon.address) as peer:
        bundle, data = peer.fetch(name)
        return bundle.version, data


def version_of(daemon, name):
    """Returns None if the daemon lacks the name."""
    with Peer(daemon.address) as peer:
        peer.write(request(stat={"name": name}))
        reply = peer.reply()
        assert reply.code in (OK, NOT_FOUND), reply.message
        return reply.bundle.version or None


def await_version(daemon, name, version):
    eventually(lambda: version_of(daemon, name) == version)


def await_followers(daemon, name, count, code=OK, cause="", wait_ms=TIMEOUT * 1000, **fields):
    waiting = {"name": name, "count": count, "wait_ms": wait_ms, **fields}
    return ask(daemon, code, cause, await_followers=waiting)


def status(daemon):
    return ask(daemon, status={}).status


def state(follower):
    """The follower's own account of its first source."""
    return status(follower).sources[0]


def is_ready(daemon):
    return http_get(daemon.address, "/readyz")[0] == 200


def await_ready(*daemons):
    for daemon in daemons:
        eventually(lambda daemon=daemon: is_ready(daemon))


def metric(daemon, name):
    text = http_get(daemon.address, "/metrics")[2]
    return float(re.search(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)[1])


def sent(daemon):
    return metric(daemon, "tensord_sent_bytes_total")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Line(Relay):
    """The way to a daemon. It counts, holds up, slows or spoils what comes from that daemon."""

    def __init__(self, daemon=None):
        self.daemon, self.carried, self.connections = daemon, 0, 0
        self.changes = threading.Condition()
        self.stops_at = float("inf")  # Large pieces wait once so much has been carried.
        self.is_down = False
        self.rate = float("inf")
        self.delay = 0  # For small pieces, which is enough to make the line seem long.
        self.spoils = False
        self.ends = []
        super().__init__(lambda: self.daemon.address)

    def set(self, **fields):
        with self.changes:
            vars(self).update(fields)
            self.changes.notify_all()

    def stop_after(self, size):
        self.set(stops_at=self.carried + size)

    def go_on(self):
        self.set(stops_at=float("inf"), is_down=False)

    def go_down(self):
        """Ends every connection, and refuses new ones."""
        self.set(is_down=True, stops_at=float("inf"))
        for end in self.ends:
            try:
                end.shutdown(socket.SHUT_RDWR)
            except OSError:
                continue

    def close(self):
        self.go_down()
        super().close()

    def link(self, near):
        self.ends.append(near)
        if self.is_down or not self.daemon:
            near.close()
            return
        self.connections += 1
        super().link(near)

    def carry(self, source, sink):
        super().carry(source, Outlet(self, sink) if sink in self.ends else sink)

    def pass_on(self, data):
        is_large = len(data) > 4096
        with self.changes:
            self.changes.wait_for(lambda: not is_large or self.carried < self.stops_at)
            if self.is_down:
                raise OSError
            self.carried += len(data)
        time.sleep(len(data) / self.rate if is_large else self.delay)
        if not self.spoils or len(data) < 32768:
            return data
        self.spoils = False
        return changed(data, len(data) // 2)


class Outlet:
    """A socket whose output goes through a line."""

    def __init__(self, line, sink):
        self.line, self.sink = line, sink

    def sendall(self, data):
        self.sink.sendall(self.line.pass_on(data))

    def __getattr__(self, name):
        return getattr(self.sink, name)
