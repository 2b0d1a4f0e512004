"""Trains a Keras model on a cluster of two TensorFlow workers and two tensord parameter servers.

Usage: cluster.py [TENSORD]. `make demo-cluster` installs TensorFlow and runs it.

Only `main` knows of tensord. On real hosts, start each task there and list their addresses.
"""

import os
import socket
import subprocess
import sys
import tempfile

import tensorflow as tf
import tf_keras as keras

WORKER = """
import sys, tensorflow as tf
task = int(sys.argv[1])
tf.distribute.Server({"worker": {task: sys.argv[2]}}, job_name="worker", task_index=task).join()
"""


def examples(_: object = None) -> tf.data.Dataset:
    """Is the first of two ids the larger?"""
    ids = tf.random.stateless_uniform([4096, 2], [0, 0], 0, 100, tf.int32)
    labels = tf.cast(ids[:, :1] > ids[:, 1:], tf.float32)
    return tf.data.Dataset.from_tensor_slices((ids, labels)).shuffle(4096).repeat().batch(128)


def train(cluster: dict[str, list[str]], folder: str) -> None:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(cluster), rpc_layer="grpc"
    )
    in_halves = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
    with tf.distribute.ParameterServerStrategy(resolver, in_halves).scope():
        layers = keras.layers
        model = keras.Sequential(
            [layers.Embedding(100, 8, input_length=2), layers.Flatten(), layers.Dense(1, "sigmoid")]
        )
        model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", ["accuracy"])
    data = keras.utils.experimental.DatasetCreator(examples)
    history = model.fit(data, epochs=3, steps_per_epoch=40, verbose=2).history
    print("the daemons wrote", tf.train.Checkpoint(model).save(f"{folder}/model"))
    print(f"accuracy {history['accuracy'][-1]:.3f}", flush=True)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def main() -> None:
    tensord = sys.argv[1] if len(sys.argv) > 1 else "tensord"
    cluster = {job: [free_address(), free_address()] for job in ("worker", "ps")}
    tasks = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for task, (worker, ps) in enumerate(zip(cluster["worker"], cluster["ps"], strict=True)):
                flags = f"--listen={ps}", "--job=ps", f"--task={task}", f"--checkpoint-dir={folder}"
                tasks.append(subprocess.Popen([tensord, *flags]))
                tasks.append(subprocess.Popen([sys.executable, "-c", WORKER, str(task), worker]))
            train(cluster, folder)
        finally:
            for process in tasks:
                process.terminate()
    os._exit(0)  # TensorFlow's teardown would wait for the tasks that have gone.


if __name__ == "__main__":
    main()
