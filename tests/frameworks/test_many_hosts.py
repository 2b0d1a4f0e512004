"""The commands of the guide from one host to many, as they stand there."""

import os
import re
import sys
from pathlib import Path

from harness import BUILD, ROOT, code_blocks, run


def output_of_block(words):
    """The guide's ports are fixed, so it runs in a network namespace of its own."""
    (block,) = (block for block in code_blocks("guides/many-hosts.md") if words in block)
    Path("examples").symlink_to(ROOT / "examples")
    path = f"{BUILD}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    # timeout ends the whole group of processes, which a failure would otherwise leave running.
    command = "timeout", 110, "sh", "-ec", f"({block}) | cat"
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
    return run(ROOT / "tests/tensorflow/isolated.sh", *command, env=environment)


def test_a_second_host():
    printed = output_of_block("mktemp").stdout.decode()
    (version,) = re.findall(r"^sent .*version (\d+)$", printed, re.MULTILINE)
    assert re.search(rf"^model +SHM:0 .*\b{version}\b", printed, re.MULTILINE)
    assert "└─ " in printed


def test_torchrun_starts_the_example():
    result = output_of_block("torchrun")
    printed = result.stdout.decode()
    assert "Traceback" not in result.stderr
    losses = dict(re.findall(r"trainer: step (\d), loss (\S+), is on 2 followers", printed))
    assert len(set(losses.values())) == 3
    seen = re.findall(r"actor (\d) on host (\d): step (\d), loss (\d\.\d{4})", printed)
    assert all(loss == losses[step] for _, _, step, loss in seen)
    assert {line[:2] for line in seen if line[2] == "3"} == {("1", "1"), ("2", "2"), ("3", "2")}
    assert "copied it from 127.0.0.1:" in printed
