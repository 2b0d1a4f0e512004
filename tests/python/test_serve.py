"""The private daemon."""

import os
import signal
import stat
import sys
import tempfile
from pathlib import Path

import pytest
import tensord
from checks import check_readme_example, output_of, script
from harness import eventually, run
from mounts import after_mounting


def folder_of(address):
    return Path(address.removeprefix("unix:")).parent


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_it_is_private_and_leaves_nothing():
    with tensord.serve(cpu_devices=2, no_gpu=True) as daemon, daemon.connect() as store:
        assert stat.S_IMODE(folder_of(daemon.address).stat().st_mode) == 0o700
        assert daemon.addresses == [daemon.address]
        names = [device.name for device in store.devices()]
        assert names == ["CPU:0", "CPU:1", "SHM:0"]
        store.send("a", 1, device="SHM:0")
    assert not is_running(daemon.pid) and not folder_of(daemon.address).exists()
    assert "listening on" in daemon.log()
    daemon.stop()


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("1 / 0", 1), ("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -9)],
)
def test_it_stops_however_its_owner_ends(ending, status):
    text = f"""
        daemon = tensord.serve(no_gpu=True)
        if os.fork() == 0:
            sys.exit()
        os.wait()
        daemon.connect().send("a", 1, device="SHM:0")
        print(daemon.pid, daemon.address)
        {ending}
        """
    pid, address = output_of(text, status=status).split()
    eventually(lambda: not is_running(pid) and not folder_of(address).exists())


def test_a_failure_to_start_says_why(daemon):
    with pytest.raises(ValueError, match="memory-limit"):
        tensord.serve(memory_limit="much")
    with pytest.raises(ValueError, match="no-such"):
        tensord.serve(no_such=1)
    with pytest.raises(tensord.Error, match="state"):
        tensord.serve(no_gpu=True, state_dir="state")


def test_a_daemon_that_died_is_reported():
    daemon = tensord.serve(no_gpu=True)
    os.kill(daemon.pid, signal.SIGKILL)
    with pytest.raises(tensord.InternalError, match="status -9"):
        daemon.stop()
    assert not folder_of(daemon.address).exists()


def test_a_failure_is_reported_at_the_owner_s_exit_too():
    result = run(*script("os.kill(tensord.serve(no_gpu=True).pid, 9)"))
    assert "the daemon ended with status -9" in result.stderr


@pytest.mark.parametrize(("kind", "devices"), [("tmpfs", "CPU:0 SHM:0"), ("ramfs", "CPU:0")])
def test_without_dev_shm_it_has_shm_only_if_the_temporary_folder_can_hold_it(kind, devices):
    text = """
        with tensord.serve(no_gpu=True) as daemon, daemon.connect() as store:
            print(*(device.name for device in store.devices()))
        """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        result = run(
            *after_mounting("-t", "tmpfs", "-o", "ro", "none", "/dev/shm"),
            *after_mounting("-t", kind, "none", folder),
            *script(text),
            env=os.environ | {"TMPDIR": folder},
        )
    assert result.stdout.decode().strip() == devices


def test_it_starts_and_listens_whatever_the_umask():
    text = """
        os.umask(0)
        with tensord.serve(no_gpu=True, state_dir="state", listen="127.0.0.1:0") as daemon:
            tensord.connect(daemon.addresses[1]).send("a", 7, device="SHM:0")
            print(daemon.connect().fetch("a")[0])
        """
    assert output_of(text) == "7"


def test_importing_brings_in_no_framework():
    loaded = output_of("print(*sys.modules)").split()
    assert not {"torch", "jax", "tensorflow", "ml_dtypes", "google"} & set(loaded)


def test_the_readme_example_prints_what_it_says():
    check_readme_example(sys.executable)
