"""Usage: keras_training.py WORKER PS...

Trains with tf-keras, first alone and then with those parameter servers. It prints a line of JSON
for each case: its name, and how the results differ, if they do.
"""

import json
import os
import sys
import traceback

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import constraints, initializers, layers, metrics, optimizers

legacy, schedules = optimizers.legacy, optimizers.schedules

STEPS, BATCH, ROWS = 3, 8, 10
RNG = np.random.default_rng(0)
IDS = RNG.integers(ROWS, size=STEPS * BATCH)  # A batch has some twice.
LABELS = RNG.integers(2, size=(STEPS * BATCH, 1)).astype(np.float32)


def fit(optimizer, *hidden, measures=(), **options):
    """Returns what trains a model whose embedding has sparse gradients, and gives the results."""
    last = layers.Dense(1, "sigmoid", use_bias=False)
    model = keras.Sequential([keras.Input((), dtype="int64"), layers.Embedding(ROWS, 4)])
    for layer in *hidden, last:
        model.add(layer)
    rng = np.random.default_rng(1)
    model.set_weights([rng.uniform(0.1, 0.5, each.shape) for each in model.get_weights()])
    model.compile(optimizer, "binary_crossentropy", list(measures), **options)

    def train():
        data = tf.data.Dataset.from_tensor_slices((IDS, LABELS)).batch(BATCH).repeat()
        history = model.fit(data, epochs=2, steps_per_epoch=STEPS, verbose=0).history
        return [*model.get_weights(), *history.values(), optimizer.iterations.numpy()]

    return model.weights, train


def initialise():
    names = "RandomUniform", "RandomNormal", "TruncatedNormal", "GlorotUniform", "Orthogonal"
    makers = [getattr(initializers, name)(seed=3) for name in names]
    makers += initializers.Identity(), initializers.Ones(), initializers.Constant(2.5)
    add = layers.Layer().add_weight
    weights = [add("w", shape, initializer=make) for make in makers for shape in [(5, 5), (3, 7)]]
    return weights, lambda: [weight.numpy() for weight in weights]


def many_measures():
    return "accuracy", metrics.AUC(), metrics.Precision(), metrics.RootMeanSquaredError()


def constrained():
    return layers.Dense(3, kernel_constraint=constraints.MaxNorm(0.5), kernel_regularizer="l1_l2")


# A legacy optimizer runs its schedule and the constraints on the parameter server.
CASES = {
    "initialisers": initialise,
    "SGD": lambda: fit(optimizers.SGD(0.1), layers.BatchNormalization(), measures=many_measures()),
    "SGD with momentum": lambda: fit(optimizers.SGD(0.1, 0.9, True), steps_per_execution=STEPS),
    "Adam": lambda: fit(optimizers.Adam(0.1, amsgrad=True, weight_decay=0.1, use_ema=True)),
    "Adagrad": lambda: fit(optimizers.Adagrad(0.1, global_clipnorm=0.1)),
    "RMSprop": lambda: fit(optimizers.RMSprop(0.01, momentum=0.9, centered=True)),
    "Adadelta": lambda: fit(optimizers.Adadelta(1.0)),
    "legacy SGD": lambda: fit(legacy.SGD(schedules.CosineDecayRestarts(0.1, 2)), constrained()),
    "legacy SGD with momentum": lambda: fit(
        legacy.SGD(schedules.PiecewiseConstantDecay([1, 3], [0.3, 0.2, 0.1]), 0.9)
    ),
    "legacy Adam": lambda: fit(legacy.Adam(schedules.PolynomialDecay(0.1, 4, cycle=True))),
    "legacy Adagrad": lambda: fit(legacy.Adagrad(schedules.ExponentialDecay(0.1, 2, 0.5, True))),
    "legacy RMSprop": lambda: fit(legacy.RMSprop(0.01, momentum=0.9)),
    "legacy Ftrl": lambda: fit(legacy.Ftrl(0.1, l1_regularization_strength=0.001)),
    "sharded Adam": lambda: fit(optimizers.Adam(0.1)),
    "sharded legacy Adagrad": lambda: fit(legacy.Adagrad(0.1)),
}


def joined(arrays):
    """The shards of a variable then look like the whole."""
    return np.concatenate([np.ravel(array) for array in arrays])


def main(worker, *servers):
    tf.config.run_functions_eagerly(True)  # Which is quicker, for so few steps.
    expected = {name: joined(build()[1]()) for name, build in CASES.items()}
    tf.config.run_functions_eagerly(False)

    def partition(shape, dtype, axis=0):
        return [2 if name.startswith("sharded") else 1] + [1] * (len(shape) - 1)

    cluster = tf.train.ClusterSpec({"worker": [worker], "ps": list(servers)})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver, partition)
    for name, build in CASES.items():
        try:
            with strategy.scope():
                weights, train = build()
            assert all("/job:ps/" in weight.device for weight in weights)
            np.testing.assert_allclose(joined(train()), expected[name], rtol=1e-4, atol=1e-5)
            print(json.dumps([name, None]), flush=True)
        except Exception:
            print(json.dumps([name, traceback.format_exc()]), flush=True)
    os._exit(0)  # TensorFlow's teardown would wait for its threads.


main(*sys.argv[1:])
