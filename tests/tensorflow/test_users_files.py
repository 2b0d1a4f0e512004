"""tensorctl reads the files that TensorFlow writes, and TensorFlow those of tensorctl."""

import shutil

import ml_dtypes
import numpy as np
import pytest
from harness import VECTORS
from tables import compress_index

WRITE_PROTO = """
result = open(path, "wb").write(tf.make_tensor_proto(array).SerializeToString())
"""
READ_PROTO = """
content = open(path, "rb").read()
proto = tf.make_tensor_proto(0).FromString(content)
result = tf.make_ndarray(proto), tf.io.parse_tensor(content, proto.dtype).numpy()
"""
SAVE_MODEL = """
model = tf.train.Checkpoint(w=tf.Variable([1.0, 2.0]))
tf.saved_model.save(model, f"{folder}/export")
tf.train.CheckpointManager(model, f"{folder}/run", 1).save()
graph = tf.function(tf.nn.relu, autograph=False).get_concrete_function(tf.ones(1)).graph
with graph.as_default():
    tf.compat.v1.train.export_meta_graph(f"{folder}/graph.meta", graph=graph)
result = tf.io.write_graph(graph, folder, "graph.pb", as_text=False)
"""


@pytest.fixture
def evaluate(runtime):
    return runtime.theirs.evaluate


@pytest.mark.parametrize("name", ["int2", "uint2", "float4_e2m1fn", "string"])
def test_a_tensor_proto_comes_back(daemon, evaluate, tmp_path, name):
    values = np.array([b"a\0", b"", b"\xff"], object)
    if name != "string":
        values = np.array([-2, 0, 1]).astype(getattr(ml_dtypes, name))
    path = str(tmp_path / "a.pb")
    for array in values, values[0, ...]:
        evaluate(WRITE_PROTO, path=path, array=array)
        daemon.ctl("send", path)
        assert daemon.json("stat", "a")["tensors"][0]["dtype"] == name
        daemon.ctl("get", "a", "-o", path)
        listed, parsed = evaluate(READ_PROTO, path=path)
        assert listed.tolist() == np.array(parsed, array.dtype).tolist() == array.tolist()


def test_a_saved_model_is_sent_and_other_files_are_named(daemon, evaluate, tmp_path):
    evaluate(SAVE_MODEL, folder=str(tmp_path))
    daemon.ctl("send", tmp_path / "export")
    (shown,) = daemon.json("stat", "export:w/.ATTRIBUTES/VARIABLE_VALUE", "--values")["tensors"]
    assert shown["values"] == [1, 2]
    for path, kind in {
        "export/saved_model.pb": "SavedModel's graph",
        "graph.pb": "(a GraphDef)",
        "graph.meta": "MetaGraphDef",
        "run": "list of a folder's checkpoints",
    }.items():
        assert kind in daemon.ctl("send", tmp_path / path, status=2).stderr


def test_tensorflow_reads_the_compressed_index_that_our_tests_make(evaluate, tmp_path):
    shutil.copytree(VECTORS / "checkpoint", tmp_path / "c", copy_function=shutil.copyfile)
    source, prefix = "result = tf.train.list_variables(prefix)", str(tmp_path / "c/sample")
    expected = evaluate(source, prefix=prefix)
    compress_index(f"{prefix}.index")
    assert evaluate(source, prefix=prefix) == expected != []
