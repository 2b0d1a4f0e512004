"""Runs the real programs."""

import json
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSORD_BUILD", ROOT / "build"))
TENSORD = BUILD / "bin" / "tensord"
TENSORCTL = BUILD / "bin" / "tensorctl"
DOUBLES = BUILD / "tests" / "doubles"
VECTORS = ROOT / "tests" / "vectors"
SANITIZED = bool(os.environ.get("SANITIZE"))
REAL_GPU = bool(os.environ.get("REAL_GPU"))
TIMEOUT = 120
MIB = 1 << 20


class DaemonDied(Exception):
    pass


def load_vectors(name):
    return [json.loads(line) for line in (VECTORS / name).read_text().splitlines()]


def run(*command, status=0, **options):
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(
        [str(word) for word in command], stderr=subprocess.PIPE, timeout=TIMEOUT, **options
    )
    result.stderr = result.stderr.decode()
    assert result.returncode == status, result.stderr
    return result


def eventually(condition):
    """Waits for something that gives no signal of its own."""
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def read_until(stream, is_enough):
    data = b""
    while not is_enough(data):
        assert select.select([stream], [], [], TIMEOUT)[0], data
        piece = os.read(stream.fileno(), 65536)
        if not piece:
            raise EOFError(data)
        data += piece
    return data


class Daemon:
    def __init__(self, *flags, listen=("127.0.0.1:0",), wrapper=(), **options):
        command = [
            *wrapper,
            TENSORD,
            *(f"--listen={address}" for address in listen),
            *map(str, flags),
        ]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, **options)
        ready = re.compile(rb"listening on (.*)\n")
        try:
            log = read_until(
                self.process.stderr, lambda data: len(ready.findall(data)) == len(listen)
            )
        except EOFError as error:
            self.process.communicate()
            raise DaemonDied(*error.args) from None
        self.log = log.decode()
        self.addresses = [address.decode() for address in ready.findall(log)]
        self.address = self.addresses[0]

    def stop(self, how=signal.SIGTERM):
        """Under SIGTERM the daemon must exit cleanly, which also shows that it leaked nothing."""
        if self.process.returncode is not None:
            return
        self.process.send_signal(how)
        try:
            self.log += self.process.communicate(timeout=TIMEOUT)[1].decode()
        finally:
            self.process.kill()
        assert self.process.returncode == (-how if how == signal.SIGKILL else 0), self.log

    def command(self, *arguments):
        return [str(word) for word in (TENSORCTL, "--server", self.address, *arguments)]

    def ctl(self, *arguments, **options):
        return run(*self.command(*arguments), **options)

    def json(self, *arguments):
        return json.loads(self.ctl(*arguments, "--json").stdout)

    def names(self):
        return [bundle["name"] for bundle in self.json("ls")]

    def memory_used(self):
        return self.json("devices")[0]["used"]

    def status_kib(self, key):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{key}:\s*(\d+)", status)[1])
