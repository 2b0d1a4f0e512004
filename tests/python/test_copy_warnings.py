"""The warning for a bundle on this host's SHM that has to be copied."""

import os
import warnings

import numpy as np
import pytest
import tensord
from checks import script
from harness import run
from mounts import after_mounting
from users import BOB, acting_as, needs_root

FETCHES = """
    import warnings
    warnings.simplefilter("always")
    store = tensord.connect(sys.argv[1])
    if sys.argv[2:]:
        store._pool._route = store._pool.route._replace(is_remote=True)
    print([store.fetch("a").is_in_place for _ in range(3)])
"""


@pytest.fixture
def daemon():
    with tensord.serve(no_gpu=True, listen="127.0.0.1:0") as daemon:
        yield daemon


@pytest.fixture
def store(daemon):
    """Over TCP, where no descriptor can be passed."""
    with tensord.connect(daemon.addresses[1]) as store:
        yield store


def fetch_with_another_folder(daemon, store, *arguments):
    store.send("a", np.arange(3), device="SHM:0")
    hiding = after_mounting("-t", "tmpfs", "none", os.path.dirname(store.stat("a").path))
    result = run(*hiding, *script(FETCHES, daemon.addresses[1], *arguments))
    assert result.stdout.strip() == b"[False, False, False]"
    return result.stderr


def test_another_shm_folder_warns_once_at_the_caller_s_line(daemon, store):
    (line,) = fetch_with_another_folder(daemon, store).splitlines()
    assert line.startswith("<string>:") and "CopyWarning" in line and "Mount the daemon's" in line


def test_a_daemon_on_another_host_gives_no_warning(daemon, store):
    assert fetch_with_another_folder(daemon, store, "remote") == ""


@needs_root
def test_another_user_s_files_warn_unless_a_copy_was_asked_for(store):
    store.send("a", np.zeros(2 << 20, np.uint8), device="SHM:0")
    store.send("b", np.arange(3))
    with warnings.catch_warnings(record=True) as caught, acting_as(BOB):
        warnings.simplefilter("always")
        store.fetch("a", mode="copy")
        store.fetch("b")
        assert not caught
        with pytest.warns(tensord.CopyWarning, match="belong to another user"):
            assert not store.fetch_many(["a"])["a"].is_in_place
        store.fetch("a")
        assert not caught
