"""What a stock client sees beyond the scenarios: errors, order, and functions across tasks.

Usage: remote_device.py sync|async ADDRESS[,ADDRESS] [UNITTEST ARGUMENT]...

The classes `Failing` and `Working` pass against two real servers with two CPUs too.
"""

import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import pack_eager_tensors

REMOTE, OTHER = (f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1))
LOCAL = "/job:localhost/replica:0/task:0/device:CPU:0"
equal = np.testing.assert_array_equal


def variable(value, device=REMOTE):
    with tf.device(device):
        return tf.Variable(value)


class Case(unittest.TestCase):
    def setUp(self):
        with tf.device(REMOTE):
            self.handle = tf.constant([1.0, 2.0]) * 2
        self.variable = variable([5.0, 6.0])
        equal(self.variable, [5, 6])

    def fails(self, kind, cause, work):
        """The error comes by the time that the result is read, and harms nothing older.

        Whatever the server, TensorFlow may write its next op to the stream that has failed.
        """
        with self.assertRaisesRegex(kind, cause):
            np.asarray(work())
        with suppress(kind), tf.device(REMOTE):
            (self.handle + self.variable).numpy()
        with tf.device(REMOTE):
            equal(self.handle + self.variable, [7, 10])


def remotely(work):
    def run():
        with tf.device(REMOTE):
            return work()

    return run


class Failing(Case):
    def test_an_op(self):
        gather = remotely(lambda: self.variable.sparse_read([7]))
        self.fails(tf.errors.InvalidArgumentError, "7", gather)

    def test_a_function(self):
        function = tf.function(lambda x, i: tf.gather(x, i))
        call = remotely(lambda: function(self.handle, tf.constant([9])))
        self.fails(tf.errors.InvalidArgumentError, "9", call)

    def test_our_share_of_a_function(self):
        @tf.function
        def function(i):
            return tf.sqrt(self.variable.sparse_read(i))

        for _ in range(5):
            self.fails(tf.errors.InvalidArgumentError, "9", lambda: function(tf.constant([9])))
        equal(function(tf.constant([0])) ** 2 > 4.9, [True])

    def test_the_clients_share_of_a_function(self):
        """The server has sent one tensor that nobody takes, and waits for another."""

        @tf.function
        def function(i):
            with tf.device(LOCAL):
                step = tf.gather(tf.zeros([3, 2]), i) * self.variable
            return self.variable.assign_add(step)

        for _ in range(5):
            self.fails(tf.errors.InvalidArgumentError, "9", lambda: function(tf.constant(9)))
        equal(function(tf.constant(0)), [5, 6])


class Lacking(Case):
    """Where tensord lacks an op, or says more than TensorFlow does."""

    def test_an_op(self):
        self.fails(tf.errors.NotFoundError, "Lgamma", remotely(lambda: tf.math.lgamma(self.handle)))

    def test_what_follows_from_it(self):
        chain = remotely(lambda: tf.math.lgamma(self.handle) * 2 + 1)
        self.fails(tf.errors.OpError, "Lgamma", chain)

    def test_an_op_in_a_function(self):
        function = tf.function(lambda x: tf.math.lgamma(x) + 1)
        self.fails(tf.errors.NotFoundError, "Lgamma", remotely(lambda: function(self.handle)))

    def test_an_op_in_our_share_of_a_function(self):
        @tf.function
        def function():
            with tf.device(REMOTE):
                value = tf.math.lgamma(self.variable)
            return value + 1

        self.fails(tf.errors.NotFoundError, "Lgamma", function)

    def test_an_op_without_outputs(self):
        def work():
            tf.raw_ops.WriteFile(filename="", contents="")
            return self.handle + 1

        self.fails(tf.errors.NotFoundError, "WriteFile", remotely(work))

    def test_a_failed_update(self):
        def work():
            tf.raw_ops.AssignAddVariableOp(resource=self.variable.handle, value=[1.0, 2.0, 3.0])
            return self.variable.numpy()

        self.fails(tf.errors.InvalidArgumentError, "AssignAddVariableOp", work)

    def test_the_updates_behind_a_failed_op(self):
        counter, failed = variable(0), None
        with suppress(tf.errors.NotFoundError), tf.device(REMOTE):  # If it is not streamed.
            failed = tf.math.lgamma(self.handle)
        for _ in range(20):
            counter.assign_add(1, read_value=False)
        if failed is not None:
            self.fails(tf.errors.OpError, "Lgamma|poisoned", lambda: failed + 1)
        self.assertEqual(counter.numpy(), 20)

    def test_an_update_from_a_failed_op(self):
        def work():
            failed = remotely(lambda: tf.math.lgamma(self.handle))()
            self.variable.assign(failed, read_value=False)
            with suppress(tf.errors.OpError):
                failed + 1  # This waits for the stream to end.
            return self.variable.numpy()

        self.fails(tf.errors.NotFoundError, "Lgamma", work)

    def test_a_function_that_would_have_to_be_split(self):
        for device in LOCAL, OTHER:
            elsewhere = variable([1.0, 1.0], device)
            function = tf.function(lambda v=elsewhere: self.variable + v)
            self.fails(tf.errors.UnimplementedError, "tf.device", remotely(function))
            equal(function(), [6, 7])

    def test_a_packed_variable(self):
        packed = pack_eager_tensors([self.variable.handle, variable([1.0, 1.0], OTHER).handle])

        @tf.function
        def total():
            parts = []
            for device in REMOTE, OTHER:
                with tf.device(device):
                    parts.append(tf.raw_ops.ReadVariableOp(resource=packed, dtype=tf.float32))
            return parts[0] + parts[1]

        equal(total(), [6, 7])
        self.fails(tf.errors.UnimplementedError, "tf.device", remotely(total))

    def test_a_packed_argument(self):
        read = tf.function(lambda v: tf.raw_ops.ReadVariableOp(resource=v, dtype=tf.float32))
        double = tf.function(lambda x: x * 2)
        for function, parts in [
            (read, [variable(1.0, device).handle for device in (OTHER, REMOTE)]),
            (read, [variable(1.0, device).handle for device in (LOCAL, REMOTE)]),
            (double, [variable(1.0, device).value() for device in (OTHER, REMOTE)]),
        ]:
            call = remotely(partial(function, pack_eager_tensors(parts)))
            self.fails(tf.errors.UnimplementedError, "tf.device", call)


class Working(Case):
    def test_masks_checks_and_the_gradients_of_joins(self):
        def work(x):
            tf.debugging.assert_non_negative(x)
            with tf.GradientTape() as tape:
                tape.watch(x)
                _, last = tf.split(tf.concat([x, x[:, :1]], 1), [1, -1], 1)
                total = tf.reduce_sum(tf.square(last[last > 1]))
            return tape.gradient(total, x), tf.one_hot(tf.argmax(x, 1), 3), tf.reduce_any(x > 4, 0)

        x = np.float32([[0, 2, 1], [3, 4, 5]])
        signature = [tf.TensorSpec([None, None])]
        for form in work, tf.function(work, autograph=False, input_signature=signature):
            with tf.device(REMOTE):
                results = form(tf.identity(x))
            for result, expected in zip(results, work(tf.constant(x)), strict=True):
                equal(result, expected)

    def test_copies_between_devices(self):
        value = np.random.default_rng(0).random([700, 1000], "float32")
        copy = value
        for device in REMOTE, OTHER, OTHER[:-1] + "1", REMOTE:
            with tf.device(device):
                copy = tf.identity(copy)
            self.assertEqual(copy.device, device)
        equal(copy, value)

    def test_arguments_that_are_on_another_task(self):
        value = np.random.default_rng(0).random([700, 1000], "float32")
        with tf.device(OTHER):
            large, text = tf.identity(value), tf.identity([b"a", b""])
        with tf.device(OTHER[:-1] + "1"):
            _, second = tf.unstack(tf.identity([[1.0, 2.0], [3.0, 4.0]]))
        function = tf.function(lambda x, t, y, z, again: (x + again, tf.identity(t), y * z))
        for _ in range(3):
            with tf.device(REMOTE):
                results = function(large, text, second, self.handle, large)
            self.assertEqual(results[0].device, REMOTE)
            for result, expected in zip(results, [value * 2, [b"a", b""], [6, 16]], strict=True):
                equal(result, expected)

    def test_a_gradient_tape(self):
        with tf.device(REMOTE), tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.variable * self.variable * self.handle)
        with tf.device(REMOTE):
            equal(tape.gradient(loss, self.variable), [20, 48])

    def test_a_resource_that_travels_by_value(self):
        dataset = tf.data.Dataset.range(3).map(lambda i: self.variable * tf.cast(i, tf.float32))
        equal(list(dataset.as_numpy_iterator()), [[0, 0], [5, 6], [10, 12]])

    def test_nested_loops_across_three_tasks(self):
        def count(one, other):
            total = tf.constant(0)
            for i in tf.range(4):
                for j in tf.range(i):
                    if (i + j) % 2 == 0:
                        total += one.assign_add(i * j + 1)
                    else:
                        for _ in tf.range(j + 1):
                            total -= other.assign_add(one)
            return total

        def outcome(function, *devices):
            variables = [variable(1, device) for device in devices]
            totals = [function(*variables).numpy() for _ in range(2)]
            return totals + [each.numpy() for each in variables]

        equal(outcome(tf.function(count), REMOTE, OTHER), outcome(count, LOCAL, LOCAL))

    def test_a_loop_that_runs_ahead_of_its_server(self):
        counter = variable(0)

        @tf.function
        def count(limit):
            for i in tf.range(limit):
                counter.assign_add(i)

        for limit in 0, 1, 200:
            count(tf.constant(limit))
        self.assertEqual(counter.numpy(), sum(range(200)))

    def test_overlapping_steps(self):
        counter = variable(0)
        add = tf.function(lambda step: counter.assign_add(step * 2))
        add(tf.constant(0))
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda step: add(tf.constant(step)).numpy(), range(200)))
        self.assertEqual(counter.numpy(), 2 * sum(range(200)))


class Order(unittest.TestCase):
    """With a real server, a function overtakes the updates that the client has yet to write."""

    def test_a_function_does_not_overtake_a_large_assignment(self):
        large = variable(np.zeros(4 << 20, "float32"))
        last = tf.function(lambda: large.sparse_read((4 << 20) - 1))
        for number in range(8):
            large.assign(np.full(4 << 20, number, "float32"), read_value=False)
            self.assertEqual(last().numpy(), number)

    def test_a_function_does_not_overtake_small_updates(self):
        counter = variable(0)
        read = tf.function(lambda: counter + 0)
        for number in range(1, 100):
            for _ in range(5):
                counter.assign_add(1, read_value=False)
            self.assertEqual(read().numpy(), 5 * number)

    def test_threads_that_update_variables_on_two_servers(self):
        """The threads also share TensorFlow's copies of the numbers."""

        def assign_and_read(variables):
            read = tf.function(lambda: tf.stack(variables))
            for number in range(300):
                for each in variables:
                    each.assign(number)
                equal(read(), [number, number])

        with ThreadPoolExecutor(3) as threads:
            list(
                threads.map(assign_and_read, [[variable(0), variable(0, OTHER)] for _ in range(3)])
            )


if __name__ == "__main__":
    mode, addresses = sys.argv[1], sys.argv[2].split(",")
    tf.config.experimental.set_synchronous_execution(mode == "sync")
    cluster = tf.train.ClusterSpec({"worker": addresses})
    tf.config.experimental_connect_to_cluster(cluster, make_master_device_default=False)
    result = unittest.main(argv=sys.argv[:1] + sys.argv[3:], exit=False).result
    os._exit(not result.wasSuccessful() or not result.testsRun)
