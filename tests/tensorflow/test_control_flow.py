"""Calls, conditions and loops that TensorFlow has traced, in both their forms."""

import numpy as np
import pytest

TRACE = """
from tensorflow.python.framework.graph_to_function_def import graph_to_function_def

@tf.function
def collatz_step(n):
    return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1)

def collatz(n):
    return tf.while_loop(lambda n, i: n > 1, lambda n, i: (collatz_step(n), i + 1), (n, 0))[1]

def branches(n):
    def loop():
        return tf.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + i * n), (0, 0))[1]
    return tf.cond(n > 2, loop, lambda: tf.cond(n > 0, lambda: -n, lambda: 7 // (n - 1)))

def nested(n):
    def row(i, total):
        def cell(j, total):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: total + i * j + n, lambda: total - 1)
        return i + 1, tf.while_loop(lambda j, total: j < i, cell, (0, total))[1]
    return tf.while_loop(lambda i, total: i < n, row, (0, 0))[1]

def failing(n):
    return tf.while_loop(lambda i, q: i < 5, lambda i, q: (i + 1, q + 10 // (n - i)), (0, 0))[1]

body = globals()[name]
if is_lowered:
    with tf.Graph().as_default() as graph:
        tf.compat.v1.disable_control_flow_v2()
        n = tf.compat.v1.placeholder(tf.int32, [], "n")
        y = tf.identity(body(n), "y")
        tf.compat.v1.enable_control_flow_v2()
    main = graph_to_function_def(graph, graph.get_operations(), [n], [y])
    with tf.compat.v1.Session(graph=graph) as session:
        def answer(value):
            return session.run(y, {n: value})
        answers = [answer(value) if ok else None for value, ok in cases]
else:
    traced = tf.function(body).get_concrete_function(tf.TensorSpec([], tf.int32))
    graph, main = traced.graph, traced.function_def
    answers = [traced(tf.constant(value)).numpy() if ok else None for value, ok in cases]
functions = [main, *graph.as_graph_def().library.function]
ops = {node.op for function in functions for node in function.node_def}
result = main.signature.name, [f.SerializeToString() for f in functions], answers, ops
"""


def trace(runtime, name, is_lowered, cases):
    name, functions, answers, ops = runtime.theirs.evaluate(
        TRACE, name=name, is_lowered=is_lowered, cases=cases
    )
    assert ("Enter" if is_lowered else "StatelessWhile") in ops
    return lambda value: runtime.ours.run(name, [np.int32(value)], functions=functions)[0], answers


@pytest.mark.parametrize("is_lowered", [False, True], ids=["functional", "lowered"])
@pytest.mark.parametrize("name", ["collatz", "branches", "nested"])
def test_it_gives_tensorflows_answers(runtime, name, is_lowered):
    values = [-1, 0, 1, 2, 3, 6, 27]
    ours, answers = trace(runtime, name, is_lowered, [(value, True) for value in values])
    assert [ours(value) for value in values] == answers


@pytest.mark.parametrize("is_lowered", [False, True], ids=["functional", "lowered"])
def test_a_failure_inside_a_loop_names_its_node(runtime, is_lowered):
    ours, answers = trace(runtime, "failing", is_lowered, [(9, True)])
    with pytest.raises(Exception, match=r"floordiv\" \(FloorDiv\).* zero"):
        ours(3)
    assert [ours(9)] == answers


@pytest.mark.parametrize(
    "condition",
    [
        np.float32(-0.0),
        np.float64("nan"),
        np.int64(1 << 40),
        np.uint8(0),
        np.int32([0]),
        np.int32([]),
        np.array(b"", object),
        np.array(b"0", object),
    ],
    ids=repr,
)
def test_what_counts_as_true(runtime, condition):
    source = """
one, two = (tf.function(lambda n=n: tf.constant(n)).get_concrete_function() for n in (1, 2))
branches = {"Tout": [tf.int32], "then_branch": one, "else_branch": two}
decide = tf.function(lambda c: tf.raw_ops.StatelessIf(cond=c, input=[], **branches))
traced = decide.get_concrete_function(tf.TensorSpec(None, tf.constant(condition).dtype))
functions = [f.function_def.SerializeToString() for f in (traced, one, two)]
result = traced.function_def.signature.name, functions, traced(tf.constant(condition))[0].numpy()
"""
    name, functions, expected = runtime.theirs.evaluate(source, condition=condition)
    assert runtime.ours.run(name, [condition], functions=functions) == [expected]
