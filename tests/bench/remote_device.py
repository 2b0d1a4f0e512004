"""Times one stock TensorFlow program on two remote devices: a tf.distribute.Server, and tensord."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module

from tasks import HEAD, Side, compare, daemon, parser_for, tensorflow_server

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
# These are only in TensorFlow's environment, so mypy must not look for them.
np, tf = map(import_module, ("numpy", "tensorflow"))

LARGE = np.random.default_rng(0).random(16 << 20, "float32")
SMALL = np.ones(16, "float32")


def round_trips(device: str, count: int) -> None:
    for _ in range(count):
        local = tf.constant(LARGE)  # A tensor remembers its copies, so each trip needs a new one.
        with tf.device(device):
            remote = tf.identity(local)
        assert remote.numpy()[-1] == LARGE[-1]


def chain(device: str, count: int) -> None:
    with tf.device(device):
        total = one = tf.constant(SMALL)
        for _ in range(count):
            total = total + one
        assert total.numpy()[0] == count + 1


def chain_read_each_time(device: str, count: int) -> None:
    with tf.device(device):
        total = one = tf.constant(SMALL)
        for step in range(count):
            total = total + one
            assert total.numpy()[0] == step + 2


ROWS: dict[str, Callable[[str, int], None]] = {
    "64 MiB there and back": round_trips,
    "a small op": chain,
    "a small op, and reading its result": chain_read_each_time,
}


def main() -> None:
    options = parser_for(__doc__).parse_args()
    with tensorflow_server("theirs") as theirs, daemon(options.tensord, "ours") as ours:
        tasks = {"theirs": theirs, "ours": ours}
        cluster = tf.train.ClusterSpec({job: [task.address] for job, task in tasks.items()})
        tf.config.experimental_connect_to_cluster(cluster, make_master_device_default=False)
        print(HEAD)
        for title, work in ROWS.items():
            one, other = (Side(tasks[job], partial(work, f"/job:{job}/CPU:0")) for job in tasks)
            compare(title, one, other, options.pairs, options.seconds)
    os._exit(0)  # TensorFlow's teardown would call the servers, which have gone.


if __name__ == "__main__":
    main()
