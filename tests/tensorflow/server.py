"""A real TensorFlow server. It prints its address, and serves until stdin ends."""

import argparse
import os
import socket
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--job", default="worker")
parser.add_argument("--task", type=int, default=0)
parser.add_argument("--cpus", type=int, default=1)
parser.add_argument("--port", type=int, default=0)
options = parser.parse_args()

with socket.create_server(("127.0.0.1", options.port)) as probe:
    address = f"127.0.0.1:{probe.getsockname()[1]}"
server = tf.distribute.Server(
    {options.job: {options.task: address}},
    job_name=options.job,
    task_index=options.task,
    config=tf.compat.v1.ConfigProto(device_count={"CPU": options.cpus}),
)
print(address, flush=True)
sys.stdin.read()
os._exit(0)  # A server cannot be stopped.
