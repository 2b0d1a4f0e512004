"""What the tests of remote clients share."""

import select
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from certificates import make_certificate
from harness import TIMEOUT

WRITER, READER = "writer-0123456789abcdef", "reader-0123456789abcdef"


def credentials(names="DNS:localhost,IP:127.0.0.1"):
    """Writes a certificate, the tokens, and a file for each. Returns the daemon's flags."""
    make_certificate("server", names)
    Path("tokens").write_text(f"read-write {WRITER}\nread-only {READER}\n")
    Path("writer").write_text(WRITER + "\n")
    Path("reader").write_text(READER + "\n")
    return "--tls-cert=server.pem", "--tls-key=server.key", "--tokens=tokens"


def save_random(path, size, seed=0):
    array = np.frombuffer(np.random.default_rng(seed).bytes(size), "u1")
    np.save(path, array)
    return array


@contextmanager
def background(command, **options):
    """A process that does not outlive the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([str(word) for word in command], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    """Returns what it wrote to standard error."""
    errors = process.communicate(timeout=TIMEOUT)[1].decode()
    assert process.returncode == status, errors
    return errors


@contextmanager
def scripted(*handlers):
    """A server that gives each connection to the next handler. All must be used, and no more."""
    waiting = list(handlers)

    def serve():
        while waiting:
            with listener.accept()[0] as connection:
                connection.settimeout(TIMEOUT)
                waiting[0](connection)
                waiting.pop(0)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
            thread.join(TIMEOUT)
            assert not waiting
        finally:  # A client that connects once too often waits in vain, and so seems to hang.
            has_extra = not waiting and select.select([listener], [], [], 0)[0]
            assert not has_extra, "the client connected once too often"
