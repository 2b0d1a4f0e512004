"""The programs of the guides that need PyTorch."""

import contextlib
import os
import sys
from pathlib import Path

import pytest
import tensord
import torch.distributed as dist
from harness import code_blocks
from ranks import run_ranks


@pytest.fixture
def address(monkeypatch):
    with tensord.serve(no_gpu=True, state_dir="state") as daemon:
        monkeypatch.setenv("TENSORD_ADDR", daemon.address)
        yield daemon.address


def run_program(page):
    exec(*code_blocks(page, "python"), {})


def test_resuming(address, monkeypatch, capsys):
    def train(steps):
        monkeypatch.setattr(sys, "argv", ["train.py", str(steps)])
        run_program("guides/resuming.md")
        return capsys.readouterr().out.splitlines()

    first, second = train(3), train(6)
    tensord.connect().remove("run")
    assert (len(first), len(second), first + second) == (3, 3, train(6))


def run_as_rank(address):
    """These ranks start far sooner than torchrun's, and have their group already."""
    os.environ["TENSORD_ADDR"] = address
    dist.init_process_group = lambda backend: None
    with open("printed", "a") as printed, contextlib.redirect_stdout(printed):
        run_program("guides/fsdp.md")


def test_fsdp(address):
    for size in 2, 3:
        run_ranks(size, run_as_rank, address)
    assert [Path("printed").read_text()] == code_blocks("guides/fsdp.md", "text")
