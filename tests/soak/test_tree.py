"""The soak of followers: first the proof that its checks can fail, and then the soak itself."""

import os
import signal
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from model import Violation
from tree import Tree

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
SEED = int(os.environ.get("SOAK_SEED", 0))
ROUND_SECONDS = 20


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Tree(SEED)) as made:
        yield made


def publish(tree, value):
    """Gives the file of a follower on SHM."""
    tree.writer.publish("a/0", {"w": np.full(100, value)})
    tree.check_equal()
    return Path(tree.readers["shm-relay"].store.stat("a/0").path)


def flip_a_bit(tree):
    path = publish(tree, 1)
    content = path.read_bytes()
    with path.open("r+b") as file:
        file.write(content[:-1] + bytes([content[-1] ^ 1]))


def send_behind_the_writer_s_back(tree):
    publish(tree, 1)
    tree.writer.store.rollback("a/0", tree.writer.store.stat("a/0").version)


def bring_a_file_back(tree):
    old = publish(tree, 1)
    content = old.read_bytes()
    new = publish(tree, 2)
    for node in tree.nodes.values():
        node.unplug()
    tree.nodes["shm-relay"].stop(signal.SIGKILL)
    new.unlink()
    old.write_bytes(content)
    tree.nodes["shm-relay"].start()
    tree.readers["shm-relay"].read("a/0")


def keep_a_removal_back(tree):
    publish(tree, 1)
    tree.nodes["origin"].unplug()
    tree.writer.remove("a/0")
    tree.check_equal(patience=1)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (flip_a_bit, "torn"),
        (send_behind_the_writer_s_back, "foreign"),
        (bring_a_file_back, "older"),
        (keep_a_removal_back, "unequal"),
    ],
)
def test_the_ledger_notices(tree, sabotage, complaint):
    with pytest.raises(Violation, match=f"^{complaint}"):
        sabotage(tree)
        tree.check_equal()


def test_soak(tree):
    """Each round ends with every follower equal to the origin."""
    relayed = 0
    for _ in range(max(round(SECONDS / ROUND_SECONDS), 1)):
        tree.run(ROUND_SECONDS)
        relayed += tree.count_relayed()
    cuts = sum(node.link.cuts for node in tree.nodes.values())
    print(f"\n{dict(sorted(tree.tally.items()))}\n{cuts} cuts; a relay was in use {relayed} times")
    assert relayed > 0
