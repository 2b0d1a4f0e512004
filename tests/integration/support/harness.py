"""Runs the real programs."""

import contextlib
import http.client
import json
import os
import re
import select
import shutil
import signal
import subprocess
import time
import unittest
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TENSORD_BUILD", ROOT / "build"))
TENSORD = BUILD / "bin" / "tensord"
TENSORCTL = BUILD / "bin" / "tensorctl"
DOUBLES = BUILD / "tests" / "doubles"
PLUGINS = BUILD / "tests" / "plugins"
SCALE = BUILD / "examples" / "plugins" / "scale.so"
VECTORS = ROOT / "tests" / "vectors"
SANITIZED = bool(os.environ.get("SANITIZE") or os.environ.get("COVERAGE"))
REAL_GPU = bool(os.environ.get("REAL_GPU"))
TIMEOUT = 120
MIB = 1 << 20


class DaemonDied(Exception):
    pass


def load_vectors(name):
    return [json.loads(line) for line in (VECTORS / name).read_text().splitlines()]


def run(*command, status=0, **options):
    """The command must exit with `status`, unless that is None."""
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("timeout", TIMEOUT)
    result = subprocess.run([str(word) for word in command], stderr=subprocess.PIPE, **options)
    result.stderr = result.stderr.decode()
    assert status in (result.returncode, None), result.stderr
    return result


def eventually(condition):
    """Waits for something that gives no signal of its own."""
    deadline = time.monotonic() + TIMEOUT
    pause = 0.0001
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


def growing_times(milliseconds):
    """Gives a test that must outrun a timer ever more time, until it leaves the loop."""
    while milliseconds < 10_000:
        yield milliseconds
        milliseconds *= 4
    raise AssertionError("no time was long enough")


def read_until(stream, is_enough):
    data, deadline = b"", time.monotonic() + TIMEOUT
    while not is_enough(data):
        assert select.select([stream], [], [], max(deadline - time.monotonic(), 0))[0], data
        piece = os.read(stream.fileno(), 65536)
        if not piece:
            raise EOFError(data)
        data += piece
    return data


def http_get(address, path, tls=None, headers=None):
    """Returns the status, the headers and the text."""
    kind, options = (
        (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    )
    with contextlib.closing(kind(address, timeout=TIMEOUT, **options)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def code_blocks(page, language="sh"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def lay_out_sample(name):
    """Copies the folders that a release stored. A checkout may have left them group-writable."""
    shutil.copytree(ROOT / "tests" / "samples" / name, ".", dirs_exist_ok=True)
    run("chmod", "-R", "go-w", ".")


def with_tmpfs(folder, size):
    """The words to put ahead of a command, for it to see a tmpfs of its own at the folder."""
    script = f'mount -t tmpfs -o size={size},mode=700 none {folder} && exec "$@"'
    wrapper = ["unshare", "-rm", "sh", "-c", script, "sh"]
    Path(folder).mkdir()
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        raise unittest.SkipTest("this machine allows no mount namespace")
    return wrapper


def call_op(daemon, op, arrays, attrs=None, status=0):
    """Gives the outputs by name or, if it is to fail, the complaint."""
    np.savez("args.npz", *arrays)
    daemon.ctl("send", "args.npz", "--name=args")
    flags = [f"--arg=args:{i}" for i in range(len(arrays))]
    flags += [f"--attr={key}={value}" for key, value in (attrs or {}).items()]
    complaint = daemon.ctl("call", op, *flags, "--into=results", status=status).stderr
    if status:
        return complaint
    daemon.ctl("get", "results", "-o", "results.npz")
    with np.load("results.npz") as results:
        return dict(results)


class Daemon:
    def __init__(
        self, *flags, listen=("127.0.0.1:0",), inherited=0, wrapper=(), program=TENSORD, **options
    ):
        command = [
            *wrapper,
            program,
            *(f"--listen={address}" for address in listen),
            *map(str, flags),
        ]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, **options)
        ready = re.compile(rb"tensord: listening on (.*)\n")
        try:
            log = read_until(
                self.process.stderr,
                lambda data: len(ready.findall(data)) == len(listen) + inherited,
            )
        except EOFError as error:
            self.process.communicate()
            raise DaemonDied(*error.args, self.process.returncode) from None
        self.log = log.decode()
        self.addresses = [address.decode() for address in ready.findall(log)]
        self.address = self.addresses[0]

    def await_log(self, pattern):
        """Reads the log until a new line matches."""
        line = re.compile(f"{pattern}.*\n".encode())
        self.log += read_until(self.process.stderr, line.search).decode()

    def reload(self):
        self.process.send_signal(signal.SIGHUP)
        self.await_log("reloaded")

    def stop(self, how=signal.SIGTERM):
        """Under SIGTERM the daemon must exit cleanly, which also shows that it leaked nothing."""
        if self.process.returncode is not None:
            self.process.stderr.close()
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


def activate(start, listener, *flags):
    """Starts a daemon that inherits the listening socket, as systemd would."""
    script = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"'
    return start(*flags, listen=[], inherited=1, wrapper=["sh", "-c", script, "sh"], stdin=listener)
