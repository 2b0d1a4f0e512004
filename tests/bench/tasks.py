"""The servers that a stock TensorFlow program is timed on, and turns between two of them."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

SERVER = Path(__file__).parents[1] / "tensorflow" / "server.py"
HEAD = (
    "| Steps a second | TensorFlow | tensord | Times as fast | Range "
    "| TensorFlow's CPU a step | tensord's | Share |\n|---|--:|--:|--:|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Task:
    address: str
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def started(*command: str, log: int | None = None) -> Iterator[Task]:
    """The program's first line must have its address."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process:
        try:
            assert process.stdout
            line = process.stdout.readline()
            address = re.search(r"127\.0\.0\.1:\d+", line)
            if not address:
                sys.exit(f"{command[0]} did not start: {line}")
            yield Task(address[0], process.pid)
        finally:
            process.terminate()


def tensorflow_server(job: str, task: int = 0) -> AbstractContextManager[Task]:
    return started(sys.executable, str(SERVER), f"--job={job}", f"--task={task}")


def daemon(program: str, job: str, task: int = 0) -> AbstractContextManager[Task]:
    flags = "--listen=127.0.0.1:0", "--no-gpu", f"--job={job}", f"--task={task}"
    return started(program, *flags, log=subprocess.STDOUT)


@dataclass
class Side:
    """Its `work` does that many steps, and waits for them."""

    task: Task
    work: Callable[[int], object]
    rates: list[float] = field(default_factory=list)
    cpu_seconds: float = 0
    steps: int = 0

    def time(self, count: int) -> float:
        start = time.perf_counter()
        self.work(count)
        return time.perf_counter() - start

    def steps_in(self, seconds: float) -> int:
        """Finding out also warms the server."""
        self.work(1)
        count = 2
        while (taken := self.time(count)) < seconds / 2:
            count *= 2
        return max(round(count * seconds / taken), 2)

    def take_turn(self, count: int) -> None:
        before = self.task.cpu_seconds()
        self.rates.append(count / self.time(count))
        self.cpu_seconds += self.task.cpu_seconds() - before
        self.steps += count


def compare(title: str, theirs: Side, ours: Side, pairs: int, seconds: float) -> None:
    """Prints a row under HEAD."""
    turns = [(side, side.steps_in(seconds)) for side in (theirs, ours)]
    for pair in range(pairs):
        for side, count in turns[:: -1 if pair % 2 else 1]:
            side.take_turn(count)
    ratios = [our / their for our, their in zip(ours.rates, theirs.rates, strict=True)]
    costs = [1e3 * side.cpu_seconds / side.steps for side in (theirs, ours)]
    cells = [
        title,
        *(f"{statistics.median(side.rates):,.1f}" for side in (theirs, ours)),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        *(f"{cost:.3g} ms" for cost in costs),
        f"{costs[1] / costs[0]:.0%}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tensord")
    parser.add_argument("--pairs", type=int, default=7, help="of turns, for each row")
    parser.add_argument("--seconds", type=float, default=1.5, help="that a turn takes")
    return parser
