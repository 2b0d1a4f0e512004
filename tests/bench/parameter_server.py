"""Trains with ParameterServerStrategy, on a tf.distribute.Server as the ps and on tensord.

They are the two ps tasks of one cluster, and each holds a whole copy of the model. Each model gets
a new cluster, so that what a ps holds is that model's alone.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from tasks import HEAD, Side, Task, compare, daemon, parser_for, tensorflow_server

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
# These are only in TensorFlow's environment, so mypy must not look for them.
tf, keras = map(import_module, ("tensorflow", "tf_keras"))

MIB = 1 << 20
BATCH = 8
WIDTH, ROWS, IDS = 1024, 1_000_000, 128


@dataclass(frozen=True)
class Model:
    title: str
    layers: Callable[[], list[Any]]
    batch: Callable[[], Any]
    optimizer: Callable[[], Any]


def dense_layers() -> list[Any]:
    return [keras.Input([WIDTH]), *(keras.layers.Dense(WIDTH, "tanh") for _ in range(12))]


def table_layers() -> list[Any]:
    layers = keras.layers
    table = layers.Embedding(ROWS, 64)
    return [keras.Input([IDS], dtype="int32"), table, layers.Flatten(), layers.Dense(1)]


def dense_batch() -> Any:
    return tf.random.normal([BATCH, WIDTH])


def table_batch() -> Any:
    return tf.random.uniform([BATCH, IDS], 0, ROWS, "int32")


# tf-keras's SGD visits every row of a table at each step, and its Adagrad only those of the batch.
TABLE = table_layers, table_batch
MODELS = {
    "dense": Model("dense, 50 MB, SGD", dense_layers, dense_batch, keras.optimizers.SGD),
    "adam": Model("dense, 50 MB, Adam", dense_layers, dense_batch, keras.optimizers.Adam),
    "table": Model("a million rows of 64, SGD", *TABLE, keras.optimizers.SGD),
    "sparse": Model("a million rows of 64, Adagrad", *TABLE, keras.optimizers.Adagrad),
}


def trainer(coordinator: Any, anchor: Any, model: Model) -> tuple[Callable[[int], None], int]:
    """Returns what takes steps, and the bytes of the variables, which are all beside `anchor`."""
    strategy = coordinator.strategy
    with strategy.scope(), strategy.extended.colocate_vars_with(anchor):
        net, optimizer = keras.Sequential(model.layers()), model.optimizer()
        optimizer.build(net.trainable_variables)
    variables = net.variables + optimizer.variables
    assert {variable.device for variable in variables} == {anchor.device}

    def learn() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(net(model.batch()) - 0.5))
        gradients = tape.gradient(loss, net.trainable_variables)
        optimizer.apply_gradients(zip(gradients, net.trainable_variables, strict=True))

    step = tf.function(lambda: strategy.run(learn))

    def train(count: int) -> None:
        for _ in range(count):
            coordinator.schedule(step)
        coordinator.join()

    return train, sum(each.shape.num_elements() * each.dtype.size for each in variables)


def resident_at_work(side: Side, seconds: float) -> int:
    """After training for long enough that what the initialisers used has been given back."""
    side.work(round(seconds * max(side.rates)) + 1)
    return side.task.resident_bytes()


def watch_memory(side: Side, steps: int) -> None:
    sizes = []
    for _ in range(10):
        side.work(steps // 10)
        sizes.append(f"{side.task.resident_bytes() / MIB:.1f}")
    print(f"  tensord's resident MiB after each {steps // 10:,} more steps:", *sizes, flush=True)


def measure(model: Model, worker: Task, ps: list[Task], options: argparse.Namespace) -> None:
    cluster = tf.train.ClusterSpec({"worker": [worker.address], "ps": [p.address for p in ps]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        anchors = [tf.Variable(0) for _ in ps]  # The strategy deals variables out in turn.
    (their_work, size), (our_work, _) = (trainer(coordinator, each, model) for each in anchors)
    sides = Side(ps[0], their_work), Side(ps[1], our_work)
    compare(model.title, *sides, options.pairs, options.seconds)
    theirs, ours = ((resident_at_work(side, options.settle) - size) / MIB for side in sides)
    print(
        f"  resident beyond the variables' {size / MIB:.0f} MiB: TensorFlow {theirs:.0f} MiB, "
        f"tensord {ours:.1f} MiB, which is {ours / theirs:.1%}",
        flush=True,
    )
    if model is MODELS["sparse"] and options.steps:
        watch_memory(sides[1], options.steps)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--model", choices=MODELS, help="only this one")
    parser.add_argument("--settle", type=float, default=12, help="seconds before memory is read")
    parser.add_argument("--steps", type=int, default=10_000, help="to watch memory over")
    options = parser.parse_args()
    if not options.model:
        print(HEAD, flush=True)
        for name in MODELS:
            subprocess.run([sys.executable, "-B", *sys.argv, f"--model={name}"], check=True)
        return
    with (
        tensorflow_server("worker") as worker,
        tensorflow_server("ps") as theirs,
        daemon(options.tensord, "ps", 1) as ours,
    ):
        measure(MODELS[options.model], worker, [theirs, ours], options)
    os._exit(0)  # TensorFlow's teardown would call the servers, which have gone.


if __name__ == "__main__":
    main()
