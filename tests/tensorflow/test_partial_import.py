"""An import takes only the part of a graph between its inputs and outputs, as a session does."""

import numpy as np
import pytest
from runtime import assert_same

# Around a small part that tensord can run lie ops, dtypes and a function that it cannot.
GRAPH = """
v1 = tf.compat.v1
with tf.Graph().as_default() as graph:
    raw = v1.placeholder(tf.float32, [2], "raw")
    known = tf.abs(tf.math.lgamma(raw, name="unknown"), name="known")
    old = v1.Variable([1.0, 2.0], name="old", use_resource=False)
    top = tf.math.top_k(known, 2, name="top")
    items = tf.identity(tf.raw_ops.TensorListFromTensor(tensor=raw, element_shape=-1), name="items")
    tf.identity(tf.function(tf.math.digamma, autograph=False)(known), name="called")
    tf.negative(known, name="negated")
    tf.add(old, tf.cast(top.indices, tf.float32), name="sum")
    with tf.control_dependencies([known]):
        tf.negative(raw, name="waiting")
    tf.math.zeta(known, known, name="behind")
result = graph.as_graph_def().SerializeToString()
"""
SESSION = """
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph), name="")
    result = session.run(output, feeds)
"""
PAIR = np.float32([3, -4])


@pytest.fixture(scope="module")
def graph(runtime, tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "graph.pb"
    path.write_bytes(runtime.theirs.evaluate(GRAPH))
    return path


def flags(inputs, output):
    return "--as=f", *(f"--input={name}" for name in inputs), f"--output={output}"


def test_a_part_gives_what_a_session_gives(runtime, daemon, graph, tmp_path):
    for feeds, output in [
        ({"unknown:0": PAIR}, "negated:0"),
        ({"known:0": PAIR}, "negated:0"),
        ({"known:0": PAIR}, "known:0"),
        ({"unknown:0": PAIR, "raw:0": PAIR}, "waiting:0"),
        ({"old:0": PAIR, "top:1": np.int32([7, 9])}, "sum:0"),
    ]:
        daemon.ctl("import", graph, *flags(feeds, output))
        np.savez(tmp_path / "in.npz", *feeds.values())
        daemon.ctl("send", tmp_path / "in.npz", "--name=in")
        daemon.ctl("call", "f", "--arg=in", "--into=out")
        daemon.ctl("get", "out", "-o", tmp_path / "out.npy")
        scope = {"graph": graph.read_bytes(), "output": output, "feeds": feeds}
        assert_same(np.load(tmp_path / "out.npy"), runtime.theirs.evaluate(SESSION, **scope))


def test_a_stored_tensor_cuts_off_what_it_replaces(daemon, graph, tmp_path):
    np.save(tmp_path / "pair.npy", PAIR)
    daemon.ctl("send", tmp_path / "pair.npy", "--name=pair")
    imported = daemon.json("import", graph, *flags([], "negated"), "--map=unknown=pair")
    assert not imported["unused_keys"]
    daemon.ctl("call", "f", "--into=out")
    daemon.ctl("get", "out", "-o", tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), -abs(PAIR))


def test_a_refusal_names_only_what_the_part_needs(daemon, graph):
    for inputs, output, cause in [
        (["raw"], "negated", 'not registered: "Lgamma" (NOT_FOUND)'),
        (["known", "raw"], "waiting", 'not registered: "Lgamma" (NOT_FOUND)'),
        (["known"], "called", 'not registered: "Digamma" (NOT_FOUND)'),
        (["known"], "behind", 'not registered: "Zeta" (NOT_FOUND)'),
        (["old", "top:0"], "sum", '"TopKV2"'),
        (["knwon"], "negated", 'input "knwon": the graph has no such tensor'),
        (["known:1"], "known:1", "no output 1"),
        (["known", "top:1"], "negated", 'the dtype of input "top" is unknown'),
    ]:
        assert cause in daemon.ctl("import", graph, *flags(inputs, output), status=None).stderr
