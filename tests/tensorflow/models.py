"""Usage: models.py FOLDER

Freezes some models. For each it writes NAME.pb, NAME.json with the tensors that are its inputs and
outputs, and values for those in NAME.inputs.npz and NAME.outputs.npz.
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(6)
keras.utils.set_random_seed(6)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def freeze(function, *inputs):
    traced = tf.function(function, autograph=False).get_concrete_function(*map(tf.constant, inputs))
    return convert_variables_to_constants_v2(traced, lower_control_flow=False)


def save(name, frozen, inputs, outputs, graph_def=None):
    graph_def = graph_def or frozen.graph.as_graph_def()
    (FOLDER / f"{name}.pb").write_bytes(graph_def.SerializeToString())
    names = {side: [t.name for t in getattr(frozen, side)] for side in ("inputs", "outputs")}
    (FOLDER / f"{name}.json").write_text(json.dumps(names))
    np.savez(FOLDER / f"{name}.inputs.npz", *inputs)
    np.savez(FOLDER / f"{name}.outputs.npz", *outputs)


def mobilenet():
    model = keras.applications.MobileNetV2((64, 64, 3), alpha=0.35, weights=None, classes=10)
    # With its initial statistics the signal fades to nothing. One step gives it those of real data.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(normal(*layer.beta.shape) / 2 + 1)
    images = normal(8, 64, 64, 3) + normal(8, 1, 1, 3)
    model(images, training=True)
    images = images[:2]
    save("mobilenet", freeze(model, images), [images], [model(images)])


def gru():
    layer = keras.layers.GRU(
        16, unroll=True, return_sequences=True, return_state=True, bias_initializer="random_normal"
    )

    def model(steps, state):
        return layer(steps, initial_state=state)

    inputs = normal(3, 7, 5), normal(3, 16)
    outputs = model(*inputs)
    save("gru", freeze(model, *inputs), inputs, outputs)


def without_defaults():
    """As an old TensorFlow, which had none of those attributes, would have saved it."""
    filters, bias, weights = normal(3, 3, 2, 4), normal(4), normal(4, 3)

    def model(images):
        features = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(images, filters, 1, "SAME"), bias))
        pooled = tf.reduce_mean(tf.nn.max_pool2d(features, 2, 2, "VALID"), [1, 2])
        logits = tf.reshape(pooled[1:] @ weights, [-1, 3])
        return logits, tf.argmax(logits, 1)

    images = normal(4, 8, 8, 2)
    frozen = freeze(model, images)
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=frozen.graph.as_graph_def())
    strip_graph_default_valued_attrs(meta_graph)
    graph_def = meta_graph.graph_def
    graph_def.ClearField("versions")
    (convolution,) = (node for node in graph_def.node if node.op == "Conv2D")
    assert set(convolution.attr) == {"T", "strides", "padding"}
    save("without_defaults", frozen, [images], model(images), graph_def)


mobilenet()
gru()
without_defaults()
