"""Keeps a server busy with every kind of state until it is killed. Its context expires in 3 s.

Usage: busy_client.py ADDRESS
"""

import sys
import threading

import tensorflow as tf
from tensorflow.python.eager import context

REMOTE = "/job:worker/replica:0/task:0/device:CPU:0"

context._KEEP_ALIVE_SECS = 3  # No public function sets it.
tf.config.experimental_connect_to_host(sys.argv[1])
with tf.device(REMOTE):
    variable = tf.Variable(tf.zeros([1 << 20]))
    named = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name="named")
    tf.raw_ops.AssignVariableOp(resource=named, value=tf.ones([1 << 20]))


@tf.function
def never_ends():
    """Its two shares send each other tensors for ever."""
    while tf.reduce_sum(variable) >= 0:
        variable.assign_add(tf.abs(tf.random.normal([1 << 20])) * 0)


threading.Thread(target=never_ends).start()
kept = []
while True:
    local = tf.constant(1.0, shape=[1 << 20])
    with tf.device(REMOTE):
        kept = [*kept[-8:], local + 1]
    kept[0].numpy()
    if len(kept) > 8:
        print("busy", flush=True)
