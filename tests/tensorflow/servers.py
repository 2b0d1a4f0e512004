"""Real tf.distribute.Servers."""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from clients import background
from harness import read_until

HERE = Path(__file__).parent
PROGRAMS, SCENARIOS = HERE / "programs", HERE / "scenarios"


class Server(NamedTuple):
    process: subprocess.Popen
    address: str


def address_of(process, log):
    try:
        return read_until(process.stdout, lambda data: b"\n" in data).decode().strip()
    except EOFError:
        pytest.fail(log.read_text())


@contextmanager
def real_servers(python, folder, *flags_of_each):
    """Their logs go to files, since a pipe that nobody reads would fill."""
    with ExitStack() as stack:
        logs = {}
        for index, flags in enumerate(flags_of_each):
            log = folder / f"server-{index}.log"
            command = "sh", "-c", 'exec "$@" 2>"$0"', log, python, HERE / "server.py", *flags
            logs[stack.enter_context(background(command, stdin=subprocess.PIPE))] = log
        yield [Server(process, address_of(process, log)) for process, log in logs.items()]
