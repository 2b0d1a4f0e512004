"""Memory cgroups inside this process's own, of either version."""

import os
import unittest
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cgroup:
    wrapper: list
    """The words that start a command in the group."""
    usage: Path
    limit: Path


def make_group():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers not in ("memory", ""):
            continue
        folder = Path(f"/sys/fs/cgroup/{controllers}{own}/tensord-test-{os.getpid()}")
        files = ("usage_in_bytes", "limit_in_bytes") if controllers else ("current", "max")
        usage, limit = (folder / f"memory.{name}" for name in files)
        with suppress(OSError):
            folder.mkdir()
            if usage.exists():
                script = f'echo $$ > {folder}/cgroup.procs && exec "$@"'
                return Cgroup(["sh", "-c", script, "sh"], usage, limit)
            folder.rmdir()
    raise unittest.SkipTest("this user cannot make a memory cgroup")


@contextmanager
def memory_cgroup():
    group = make_group()
    try:
        yield group
    finally:
        group.usage.parent.rmdir()
