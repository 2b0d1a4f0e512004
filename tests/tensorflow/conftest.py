import os
import subprocess
from contextlib import closing

import pytest

pytest.register_assert_rewrite("contexts", "harness", "rpc", "runtime")

from clients import background  # noqa: E402
from harness import ROOT, Daemon, read_until  # noqa: E402
from runtime import Library, Runtime, TensorFlow  # noqa: E402


@pytest.fixture(scope="session")
def python():
    """The interpreter that has TensorFlow."""
    return os.environ.get("TENSORFLOW_PYTHON", ROOT / "build" / "tensorflow" / "bin" / "python")


@pytest.fixture(scope="session")
def tensorflow(python, tmp_path_factory):
    """The address of a real tf.distribute.Server."""
    log = tmp_path_factory.mktemp("tensorflow") / "log"
    # Its log goes to a file, since a pipe that nobody reads would fill.
    command = "sh", "-c", 'exec "$@" 2>"$0"', log, python, ROOT / "tests/tensorflow/server.py"
    with background(command, stdin=subprocess.PIPE) as process:
        try:
            line = read_until(process.stdout, lambda data: b"\n" in data)
        except EOFError:
            pytest.fail(log.read_text())
        yield line.decode().strip()


@pytest.fixture
def daemon():
    daemon = Daemon("--cpu-devices=2", "--no-gpu")
    yield daemon
    daemon.stop()


@pytest.fixture(scope="session")
def runtime(python, tmp_path_factory):
    """Compares libtensord's ops and functions with TensorFlow's."""
    log = tmp_path_factory.mktemp("reference") / "log"
    with closing(Library()) as ours, closing(TensorFlow(python, log)) as theirs:
        yield Runtime(ours, theirs)
