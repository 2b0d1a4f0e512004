"""Times SaveV2 and RestoreV2 on tensord, beside TensorFlow's own and a plain file.

Usage: checkpoints.py TENSORD [MIB]

The files go in $TMPDIR, and are read from the page cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

LOCAL, REMOTE = "/job:localhost/task:0/device:CPU:0", "/job:worker/task:0/device:CPU:0"
TURNS = 7
Action = Callable[[], object]


def ops_on(device: str, prefix: Path, array: np.typing.NDArray[np.float32]) -> list[Action]:
    """TensorFlow does not sync what it saves, so that is done for it."""
    with tf.device(device):
        tensor = tf.identity(array)
    what = {"prefix": str(prefix), "tensor_names": ["t"], "shape_and_slices": [""]}

    def save() -> None:
        with tf.experimental.async_scope(), tf.device(device):
            tf.raw_ops.SaveV2(**what, tensors=[tensor])
        with open(f"{prefix}.data-00000-of-00001", "rb") as file:
            os.fsync(file.fileno())

    def restore() -> None:
        with tf.experimental.async_scope(), tf.device(device):
            tf.raw_ops.RestoreV2(**what, dtypes=[tf.float32])

    return [save, restore]


def plain_file(path: Path, array: np.typing.NDArray[np.float32]) -> list[Action]:
    def save() -> None:
        with open(f"{path}.new", "wb", buffering=0) as file:
            array.tofile(file)
            os.fsync(file.fileno())
        os.rename(f"{path}.new", path)

    def restore() -> None:
        with open(path, "rb", buffering=0) as file:
            file.readinto(array.data)

    return [save, restore]


def seconds(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(folder: Path, mib: int) -> None:
    array = np.random.default_rng(0).random(mib << 18, np.float32)
    sides = [
        plain_file(folder / "plain", array.copy()),
        ops_on(LOCAL, folder / "theirs", array),
        ops_on(REMOTE, folder / "ours", array),
    ]
    print(f"| {mib} MiB | A plain file | TensorFlow | tensord |\n|---|--:|--:|--:|")
    for name, *actions in zip(["save and sync", "restore"], *sides, strict=True):
        turns = [[seconds(action) for action in actions] for _ in range(TURNS)]
        speeds = [
            array.nbytes / statistics.median(times) / 1e9 for times in zip(*turns, strict=True)
        ]
        print(f"| {name} |", *(f"{speed:.2f} GB/s |" for speed in speeds))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.argv[1], "--listen=127.0.0.1:0", f"--checkpoint-dir={folder}", "--no-gpu"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            assert daemon.stderr
            try:
                tf.config.experimental_connect_to_host(daemon.stderr.readline().split()[-1])
                compare(Path(folder), int(sys.argv[2]) if sys.argv[2:] else 512)
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
