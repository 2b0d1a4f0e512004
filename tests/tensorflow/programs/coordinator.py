"""The coordinator of a ParameterServerStrategy cluster.

Usage: coordinator.py CLUSTER_AS_JSON count | train FOLDER
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tensorflow.python.distribute.coordinator.cluster_coordinator import _is_ps_failure

ROUNDS, STEPS_IN_A_ROUND = 6, 10


def count(strategy, coordinator):
    """Each worker adds to one counter a thousand times, all at once."""
    with strategy.scope():
        counters = tf.Variable(np.zeros(1000, "int64"))

    def work(task):
        add = tf.function(lambda step: counters.assign_add(tf.fill([1000], step))[0])
        with tf.device(f"/job:worker/task:{task}"):
            return [int(add(tf.constant(1, "int64"))) for _ in range(1000)]

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(work, range(2))
    assert first[0] < second[-1] and second[0] < first[-1], "the workers did not overlap"
    print(*np.unique(counters.numpy()))


class Training(tf.Module):
    """Each step's data depends only on its number, so a resumed run ends like a whole one."""

    def __init__(self):
        layers = [keras.Input([8]), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)]
        self.net = keras.Sequential(layers)
        random = np.random.default_rng(0)
        self.net.set_weights([random.normal(0, 0.3, each.shape) for each in self.net.weights])
        self.optimizer = keras.optimizers.Adam(0.01)
        self.optimizer.build(self.net.trainable_variables)

    def step(self):
        x = tf.random.stateless_normal([32, 8], [self.optimizer.iterations, 0])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self.net(x) - x[:, :1] * x[:, 1:2]))
        self.optimizer.minimize(loss, self.net.trainable_variables, tape)


def train(strategy, coordinator, folder):
    """With each round scheduled, it waits for a line, or the end, of its standard input."""
    with strategy.scope():
        training = Training()
    checkpoint = tf.train.Checkpoint(training=training)
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
    manager.restore_or_initialize()
    step = tf.function(lambda: strategy.run(training.step))
    while (done := int(training.optimizer.iterations)) < ROUNDS * STEPS_IN_A_ROUND:
        for _ in range(STEPS_IN_A_ROUND):
            coordinator.schedule(step)
        print("from step", done, flush=True)
        sys.stdin.readline()
        coordinator.join()
        manager.save()
    local = Training()
    for _ in range(ROUNDS * STEPS_IN_A_ROUND):
        local.step()
    for ours, theirs in zip(training.net.get_weights(), local.net.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    print("as if trained locally")


def main():
    cluster, name, *arguments = sys.argv[1:]
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(json.loads(cluster)), rpc_layer="grpc"
    )
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    try:
        globals()[name](
            strategy, tf.distribute.coordinator.ClusterCoordinator(strategy), *arguments
        )
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        if not _is_ps_failure(error):
            raise
        print("a ps has failed")


if __name__ == "__main__":
    try:
        main()
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)  # TensorFlow's teardown would wait for the tasks that have gone.
