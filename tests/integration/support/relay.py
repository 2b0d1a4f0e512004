"""A link on loopback that can be cut."""

import socket
import struct
import threading
from contextlib import suppress
from weakref import WeakSet


class Relay:
    """Passes each connection on to the address that `target` returns.

    If it `is_orderly`, a client sees a cut of its upload only once the daemon has read all that got
    through. Otherwise the client's next connection may overtake that, and not find its draft.
    A daemon reads nothing behind a request that waits, so such a cut comes when that wait ends.
    """

    def __init__(self, target, is_orderly=True):
        self.target, self.listener = target, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.lock, self.allowance, self.cuts = threading.Lock(), None, 0
        self.is_orderly, self.open, self.ignored = is_orderly, set(), WeakSet()
        threading.Thread(target=self.serve, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def cut_after(self, size):
        """Cuts whichever connection is busy once this many more bytes have passed."""
        self.allowance = size

    def cut_all(self):
        for near in self.open.copy():
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)

    def serve(self):
        with suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                threading.Thread(target=self.link, args=[near], daemon=True).start()

    def link(self, near):
        self.open.add(near)
        host, port = self.target().split(":")
        with near, suppress(OSError), socket.create_connection((host, int(port))) as far:
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self.carry, args=[far, near], daemon=True)
            back.start()
            self.carry(near, far)
            back.join()
        self.open.remove(near)

    def permit(self, size):
        with self.lock:
            if self.allowance is None:
                return size
            permitted = min(size, self.allowance)
            self.allowance = self.allowance - size if permitted == size else None
            self.cuts += permitted < size
            return permitted

    def carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                if source in self.ignored:
                    continue
                size = self.permit(len(data))
                sink.sendall(data[:size])
                if size == len(data):
                    continue
                if not (self.is_orderly and source in self.open):
                    break
                self.ignored.add(sink)
                sink.shutdown(socket.SHUT_WR)
                return  # The other direction ends the link when the daemon hangs up.
        how = socket.SHUT_RDWR if self.cuts % 2 else socket.SHUT_RD  # An end, or else a reset.
        for end in source, sink:
            with suppress(OSError):
                if how == socket.SHUT_RD:
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(how)
