import pytest

pytest.register_assert_rewrite("harness", "wire")

from harness import Daemon  # noqa: E402
from wire import Peer  # noqa: E402


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TENSORD_ADDR", raising=False)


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
def daemon(start):
    return start("--cpu-devices", 2, "--memory-limit", "256M")


@pytest.fixture
def peer(daemon):
    with Peer(daemon.address) as connection:
        yield connection
