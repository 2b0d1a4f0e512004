"""ParameterServerStrategy with tensord as the ps, when tasks race and when they die."""

import json
import signal
import subprocess
from contextlib import ExitStack

import pytest
from clients import background
from harness import TIMEOUT, read_until, run
from rpc import gauges
from servers import PROGRAMS, real_servers


@pytest.fixture(scope="module")
def workers(python, tmp_path_factory):
    with real_servers(python, tmp_path_factory.mktemp("workers"), ["--task=0"], ["--task=1"]) as it:
        yield it


def coordinator(python, workers, daemons, *arguments):
    jobs = {"worker": workers, "ps": daemons}
    cluster = {job: [task.address for task in tasks] for job, tasks in jobs.items()}
    return python, PROGRAMS / "coordinator.py", json.dumps(cluster), *arguments


@pytest.fixture
def converse(tmp_path):
    """Starts a program whose input and output are the test's."""
    with ExitStack() as stack:
        logged = "sh", "-c", 'exec "$@" 2>"$0"', tmp_path / "log"
        yield lambda command: stack.enter_context(
            background([*logged, *command], stdin=subprocess.PIPE)
        )
        print((tmp_path / "log").read_text())


def test_two_workers_lose_no_update(python, workers, start):
    daemon = start()
    assert run(*coordinator(python, workers, [daemon], "count")).stdout == b"2000\n"
    assert gauges(daemon)["context_sends"] == 0


def test_training_resumes_after_a_daemon_is_killed(python, workers, start, converse, tmp_path):
    flag = f"--checkpoint-dir={tmp_path}"
    daemons = [start(flag), start(flag)]
    command = coordinator(python, workers[:1], daemons, "train", tmp_path / "run")
    program = converse(command)
    program.stdin.write(b"\n\n")
    program.stdin.flush()
    read_until(program.stdout, lambda said: b"from step 20\n" in said)
    daemons[1].stop(signal.SIGKILL)
    assert program.communicate(timeout=TIMEOUT)[0] == b"a ps has failed\n"

    start(flag, listen=[daemons[1].address])
    lines = run(*command, stdin=subprocess.DEVNULL).stdout.decode().splitlines()
    assert lines == [*(f"from step {n}" for n in (20, 30, 40, 50)), "as if trained locally"]
