"""Trains while its worker is paused, and then killed, in the middle of a step.

Usage: lost_worker.py PS_HOST:PORT

The ps must have a short --stall-timeout. Any failure that is laid to the ps ends the program.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request
from pathlib import Path

os.environ["TF_COORDINATOR_IGNORE_TRANSIENT_PS_FAILURES"] = "0"

import tensorflow as tf  # noqa: E402

WORKER = """
import os, sys, tensorflow as tf
server = tf.distribute.Server({"worker": [sys.argv[1]]})
sys.stdin.read()
os._exit(0)
"""
PS = sys.argv[1]


def await_pulls(is_enough):
    while True:
        with urllib.request.urlopen(f"http://{PS}/metrics") as page:
            line = next(line for line in page if line.startswith(b"tensord_pulls "))
        if is_enough(int(line.split()[1])):
            return
        time.sleep(0.02)


def train(address, gate, workers):
    def start_worker():
        command = [sys.executable, "-c", WORKER, address]
        workers.append(subprocess.Popen(command, stdin=subprocess.PIPE))

    def pause():
        workers[-1].send_signal(signal.SIGSTOP)
        await_pulls(lambda pulls: pulls == 0)
        workers[-1].send_signal(signal.SIGCONT)

    def kill():
        workers[-1].kill()
        await_pulls(lambda pulls: pulls == 0)
        start_worker()

    start_worker()
    cluster = tf.train.ClusterSpec({"worker": [address], "ps": [PS]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.experimental.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        counter = tf.Variable(0)

    @tf.function
    def step(path):
        """The ps waits for the worker, and the worker for the gate."""
        (found,) = tf.while_loop(
            lambda found: found == 0, lambda _: [tf.size(tf.io.matching_files(path))], [0]
        )
        counter.assign_add(found)

    for count, mishap in enumerate([pause, kill], 1):
        coordinator.schedule(step, args=[tf.constant(str(gate))])
        await_pulls(lambda pulls: pulls > 0)
        mishap()
        gate.touch()
        coordinator.join()
        gate.unlink()
        assert counter.numpy() == count


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers, status = [], 0
    with tempfile.TemporaryDirectory() as folder:
        try:
            train(address, Path(folder) / "gate", workers)
        except Exception:
            traceback.print_exc()
            status = 1
        for worker in workers:
            worker.kill()
    os._exit(status)  # TensorFlow's teardown would call the worker.


main()
