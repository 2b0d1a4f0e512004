"""Has the calls of a program in tests/faults fail, one after another."""

import ctypes
import errno
import itertools
import mmap
import os
import socket
import threading
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from harness import BUILD, DOUBLES, SANITIZED, eventually

FALLIBLE = BUILD / "tests" / "faults"
EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))
CHANGE, FILE, SOCKET, MEMORY, TLS_MEMORY, SPLICE = (1 << bit for bit in range(6))
NEVER = 1 << 62


@dataclass(frozen=True)
class Fault:
    kinds: int
    errnum: int
    stride: int = 1  # For a sample.
    lasts: bool = False  # Each later call fails too.


FAULTS = {
    "memory": Fault(MEMORY, errno.ENOMEM, stride=23),
    "files": Fault(CHANGE | FILE, errno.EIO, stride=3),
    "sockets": Fault(SOCKET, errno.ECONNRESET, stride=7),
}
if EXHAUSTIVE:
    FAULTS |= {
        "memory for good": Fault(MEMORY, errno.ENOMEM, lasts=True),
        "files for good": Fault(CHANGE | FILE, errno.ENOSPC, lasts=True),
    }


@contextmanager
def noting(describe):
    try:
        yield
    except Exception as error:
        error.add_note(describe())
        raise


class Plan(ctypes.Structure):
    """As in tests/doubles/faults.h."""

    _fields_ = [
        *((key, ctypes.c_long) for key in ("kinds", "calls", "first", "last", "errnum")),
        *((key, ctypes.c_long) for key in ("blocks", "pooled")),
        ("call", ctypes.c_char * 32),
    ]

    @classmethod
    def create(cls):
        with open("plan", "w+b") as file:
            file.truncate(ctypes.sizeof(cls))
            plan = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        plan.env = os.environ | {"FAULT_PLAN": os.path.abspath("plan")}
        return plan

    @contextmanager
    def failing(self, fault, point):
        self.calls, self.call, self.errnum = 0, b"", fault.errnum
        self.first, self.last = point, NEVER if fault.lasts else point
        self.kinds = fault.kinds
        try:
            yield
        finally:
            self.kinds = 0

    def has_struck(self):
        return self.calls >= self.first

    def sweep(self, name, attempt, stride=1):
        """Calls `attempt` with each point, until it makes fewer calls than that.

        Unless the run is exhaustive it takes one point in `stride`, from a start that differs from
        sweep to sweep.
        """
        stride = 1 if EXHAUSTIVE else 2 * stride + 1 if SANITIZED else stride
        seed = f"{os.environ['PYTEST_CURRENT_TEST']} {name}"
        for point in itertools.count(1 + zlib.crc32(seed.encode()) % stride, stride):
            with noting(lambda: f"In {name}, call {self.first} was to fail: {self.call.decode()}"):
                attempt(point)
            if not self.has_struck():
                return


class Rig:
    """A daemon with every device, and its plan."""

    def __init__(self, start_with_devices, *flags):
        self.plan = Plan.create()
        self.daemon = start_with_devices(*flags, program=FALLIBLE / "tensord", env=self.plan.env)
        os.set_blocking(self.daemon.process.stderr.fileno(), False)
        self.folder = f"/proc/{self.daemon.process.pid}/fd"
        self.first_descriptors = set(os.listdir(self.folder))

    def target(self, descriptor):
        with suppress(FileNotFoundError):
            return os.readlink(f"{self.folder}/{descriptor}")

    def opened(self):
        """What it has opened since its start, but for the allocations of the stand-in GPU."""
        log = self.daemon.process.stderr.read()  # A full pipe would hold the daemon up.
        self.daemon.log += (log or b"").decode()
        assert self.daemon.process.poll() is None, self.daemon.log[-5000:]
        targets = map(self.target, set(os.listdir(self.folder)) - self.first_descriptors)
        return [target for target in targets if target and "memfd:gpu" not in target]

    def await_hang_ups(self):
        eventually(lambda: not any(target.startswith("socket:") for target in self.opened()))

    def await_idle(self):
        with noting(lambda: f"Still open: {self.opened()}"):
            eventually(lambda: not self.opened())

    def sweep(self, name, attempt, stride=1):
        """Each attempt must leave the daemon as it found it, but for what is made on first use."""
        attempt(NEVER)
        pooled = self.plan.pooled
        self.plan.sweep(name, attempt, stride)
        with noting(lambda: f"{name} leaked {self.plan.pooled - pooled} blocks"):
            eventually(lambda: self.plan.pooled <= pooled)

    def finish(self):
        self.daemon.stop()
        assert self.plan.blocks == 0


def with_faults(**settings):
    """The environment in which an ordinary daemon has the injector preloaded."""
    return os.environ | {
        "LD_PRELOAD": str(DOUBLES / "libfaults.so.1"),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        **{f"FAULT_{key.upper()}": str(value) for key, value in settings.items()},
    }


@contextmanager
def refereed(hold_up):
    """Gives the options that start a daemon whose changes each wait for `hold_up(call)`."""

    def referee():
        with ours, ours.makefile() as lines:
            for line in lines:
                hold_up(line.split()[1])
                ours.sendall(b"\n")

    ours, theirs = socket.socketpair()
    threading.Thread(target=referee, daemon=True).start()
    with theirs:
        yield {"env": with_faults(referee=theirs.fileno()), "pass_fds": [theirs.fileno()]}
