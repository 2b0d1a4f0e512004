"""Model.fit with two daemons as the parameter servers ends as it does without them."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import TIMEOUT, Daemon


def test_every_optimizer_trains_as_it_does_alone(python, tensorflow):
    with ExitStack() as stack:
        servers = []
        for _ in range(2):
            servers.append(Daemon("--no-gpu"))
            stack.callback(servers[-1].stop)
        program = Path(__file__).with_name("keras_training.py")
        command = [python, program, tensorflow, *(server.address for server in servers)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=4 * TIMEOUT)
    assert result.returncode == 0, result.stderr
    differences = dict(map(json.loads, result.stdout.splitlines()))
    assert "sharded legacy Adagrad" in differences
    failures = [f"{name}: {text}" for name, text in differences.items() if text]
    assert not failures, "\n".join(failures)
