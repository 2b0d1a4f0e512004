import os
import zlib
from contextlib import ExitStack, closing

import numpy as np
import pytest

pytest.register_assert_rewrite("contexts", "harness", "rpc", "runtime")

from harness import ROOT, Daemon  # noqa: E402
from runtime import Library, Runtime, TensorFlow  # noqa: E402
from servers import real_servers  # noqa: E402


@pytest.fixture(scope="session")
def python():
    """The interpreter that has TensorFlow."""
    return os.environ.get("TENSORFLOW_PYTHON", ROOT / "build" / "tensorflow" / "bin" / "python")


@pytest.fixture(scope="session")
def tensorflow(python, tmp_path_factory):
    """The address of a real tf.distribute.Server."""
    with real_servers(python, tmp_path_factory.mktemp("tensorflow"), ["--cpus=2"]) as (server,):
        yield server.address


@pytest.fixture
def start():
    """Starts daemons, each of which must stop cleanly at the end of the test."""
    with ExitStack() as stack:

        def start_one(*flags, **options):
            daemon = Daemon("--no-gpu", *flags, **options)
            stack.callback(daemon.stop)
            return daemon

        yield start_one


@pytest.fixture
def daemon(start):
    return start("--cpu-devices=2")


@pytest.fixture(scope="session")
def runtime(python, tmp_path_factory):
    """Compares libtensord's ops and functions with TensorFlow's."""
    log = tmp_path_factory.mktemp("reference") / "log"
    with closing(Library()) as ours, closing(TensorFlow(python, log)) as theirs:
        yield Runtime(ours, theirs)


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
