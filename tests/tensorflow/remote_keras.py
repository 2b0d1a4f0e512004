"""Trains Keras models with every op on one device. reference.py's process runs this.

A model is built from the package that it is given: Keras 3's `keras`, or `tf_keras`.
"""

import importlib

import numpy as np
import tensorflow as tf

STEPS, BATCH, LENGTH, WORDS = 10, 64, 6, 20
RNG = np.random.default_rng(0)
IDS = RNG.integers(WORDS, size=(BATCH, LENGTH), dtype=np.int32)
LABELS = (IDS[:, :1] < WORDS / 2).astype(np.float32)


def attention(keras):
    layers = keras.layers
    ids = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(WORDS, 8)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.GlobalAveragePooling1D()(layers.Dense(8, "gelu")(x))
    model = keras.Model(ids, layers.Dense(1, "sigmoid", dtype="float32")(x))
    optimizer = keras.optimizers.Adam(0.03, global_clipnorm=0.1)
    model.compile(optimizer, "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


def dense(keras):
    layers = keras.layers
    model = keras.Sequential([keras.Input((LENGTH,), dtype="int32"), layers.Embedding(WORDS, 4)])
    for layer in layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(2):
        model.add(layer)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.5, 0.5), loss)
    return model


def train(device, package, build, policy):
    """Returns the logs of each step, and the devices of the weights and of the last loss."""
    keras = importlib.import_module(package)
    keras.mixed_precision.set_global_policy(policy)
    with tf.device(device):
        model = build(keras)
        rng = np.random.default_rng(1)
        model.set_weights([rng.uniform(-0.5, 0.5, each.shape) for each in model.get_weights()])
        step = tf.function(model.train_step, autograph=False, reduce_retracing=True)
        logs = []
        for _ in range(STEPS):
            model.reset_metrics()
            results = step((tf.constant(IDS), tf.constant(LABELS)))
            logs.append({name: float(value) for name, value in results.items()})
    return logs, {each.handle.device for each in model.weights} | {results["loss"].device}
