"""A real TensorFlow worker with two CPUs. It prints its address, and serves until stdin ends."""

import os
import socket
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf  # noqa: E402

with socket.create_server(("127.0.0.1", 0)) as probe:
    address = f"127.0.0.1:{probe.getsockname()[1]}"
config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
server = tf.distribute.Server({"worker": [address]}, config=config)
print(address, flush=True)
sys.stdin.read()
os._exit(0)  # A server cannot be stopped.
