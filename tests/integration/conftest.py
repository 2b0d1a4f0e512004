import os
import resource
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    "contexts", "faults", "harness", "http2", "http2_calls", "pulls", "rpc", "wire"
)

from contexts import Context  # noqa: E402
from harness import DOUBLES, REAL_GPU, Daemon  # noqa: E402
from http2 import Connection  # noqa: E402
from rpc import Client  # noqa: E402
from wire import Peer  # noqa: E402

# Some tests hold a thousand connections.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def pytest_addoption(parser):
    parser.addoption("--one-case", action="store_true", help="run one case of each test")


def pytest_collection_modifyitems(config, items):
    """--one-case prefers the case on DISK, which uses the daemon's threads the most."""
    if config.getoption("--one-case"):
        chosen = {}
        for item in sorted(items, key=lambda item: "disk" not in item.name.lower()):
            chosen.setdefault((item.path, item.originalname), item)
        items[:] = [item for item in items if chosen[item.path, item.originalname] is item]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ADDR", "TOKEN_FILE", "TLS_CA", "TLS_CERT", "TLS_KEY":
        monkeypatch.delenv(f"TENSORD_{name}", raising=False)


@pytest.fixture
def tmpfs():
    """A folder on a tmpfs. Elsewhere, SHM has the syncs and the checksums of DISK."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder, "tensord")


@pytest.fixture
def disk():
    """A folder that is not on a tmpfs, as /tmp may be."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder, "tensord")


@pytest.fixture
def start():
    """Starts daemons, each of which must stop cleanly at the end of the test."""
    started = []

    def start_one(*flags, **options):
        started.append(Daemon(*flags, **options))
        return started[-1]

    yield start_one
    for daemon in started:
        daemon.stop()


@pytest.fixture
def start_with_devices(start):
    """Starts daemons that have every kind of device, all on the same two folders."""

    def start_one(*flags, env=os.environ, **options):
        driver = {} if REAL_GPU else {"LD_LIBRARY_PATH": str(DOUBLES)}
        folders = "--shm-dir=shm", "--state-dir=state", "--cpu-devices=2"
        return start(*folders, *flags, env=env | driver, **options)

    return start_one


@pytest.fixture
def daemon(start):
    return start("--cpu-devices", 2, "--memory-limit", "256M", "--no-gpu")


@pytest.fixture
def peer(daemon):
    with Peer(daemon.address) as connection:
        yield connection


@pytest.fixture
def link(daemon):
    with Connection(daemon.address) as connection:
        yield connection


@pytest.fixture
def client(daemon):
    with Client(daemon.address) as connection:
        yield connection


@pytest.fixture
def create(daemon, client):
    """Creates TensorFlow contexts."""

    def create_one(**fields):
        context = Context(client, daemon.address)
        context.create(**fields)
        return context

    return create_one
