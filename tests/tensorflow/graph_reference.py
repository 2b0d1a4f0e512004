"""Real TensorFlow's side of test_graphs.py, which runs in reference.py's process."""

import ctypes as c
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

MESSAGES = {kind.__name__: kind for kind in (FunctionDef, GraphDef, NodeDef, SavedModel)}
LIBRARY = c.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))
# The C API cannot set skip_mapped_nodes. It is at this offset in ImportGraphDefOptions, after a
# std::string, two bools and a std::map. A test shows that the byte has that effect.
SKIP_MAPPED_NODES = 88


class Pointer(c.c_void_p):
    """As a subclass, it is not turned into an int."""


class Output(c.Structure):
    _fields_ = (("node", Pointer), ("index", c.c_int))


class Buffer(c.Structure):
    _fields_ = (("data", c.POINTER(c.c_char)), ("size", c.c_size_t), ("free", c.c_void_p))


def call(name, *arguments, gives=Pointer):
    function = getattr(LIBRARY, f"TF_{name}")
    function.restype = gives
    return function(*(item.encode() if isinstance(item, str) else item for item in arguments))


def serialize(kind, text):
    return text_format.Parse(text, MESSAGES[kind]()).SerializeToString()


def as_text(kind, data):
    return text_format.MessageToString(MESSAGES[kind].FromString(data))


def outline(data):
    """A GraphDef, without the order of its nodes and functions, or the types that were inferred."""
    graph = GraphDef.FromString(data)
    for node in graph.node:
        node.ClearField("experimental_type")
    nodes = sorted(
        (node.name, text_format.MessageToString(node, as_one_line=True)) for node in graph.node
    )
    functions = sorted(text_format.MessageToString(item) for item in graph.library.function)
    return nodes, functions, graph.versions.producer


def split(tensor):
    if tensor.startswith("^"):
        return tensor[1:], -1
    name, _, index = tensor.partition(":")
    return name, int(index or 0)


def join(name, index):
    return f"^{name}" if index < 0 else f"{name}:{index}"


def make_options(graph, given):
    options = call("NewImportGraphDefOptions")

    def add(name, *arguments):
        call(f"ImportGraphDefOptions{name}", options, *arguments)

    add("SetPrefix", given.get("prefix", ""))
    add("SetUniquifyNames", given.get("uniquify_names", False))
    add("SetUniquifyPrefix", given.get("uniquify_prefix", False))
    skip = c.c_bool.from_address(options.value + SKIP_MAPPED_NODES)
    skip.value = given.get("skip_mapped_nodes", False)
    for key, value in given.get("input_map", {}).items():
        name, index = split(value)
        add(
            "AddInputMapping", *split(key), Output(call("GraphOperationByName", graph, name), index)
        )
    for name in given.get("control_dependencies", []):
        add("AddControlDependency", call("GraphOperationByName", graph, name))
    for name in given.get("return_tensors", []):
        add("AddReturnOutput", *split(name))
    for name in given.get("return_nodes", []):
        add("AddReturnOperation", name)
    return options


def read_results(results):
    def arrays(name, *kinds):
        count, pointers = c.c_int(), [c.POINTER(kind)() for kind in kinds]
        call(f"ImportGraphDefResults{name}", results, *map(c.byref, (count, *pointers)))
        return [pointer[: count.value] for pointer in pointers]

    def name_of(node):
        return call("OperationName", node, gives=c.c_char_p).decode()

    [tensors], [nodes] = arrays("ReturnOutputs", Output), arrays("ReturnOperations", Pointer)
    keys = zip(*arrays("MissingUnusedInputMappings", c.c_char_p, c.c_int), strict=True)
    return (
        [join(name_of(tensor.node), tensor.index) for tensor in tensors],
        [name_of(node) for node in nodes],
        [join(name.decode(), index) for name, index in keys],
    )


def import_all(steps):
    """Imports each (GraphDef, options) into one graph. Returns each's results or code, and that."""
    graph, status, outcomes = call("NewGraph"), call("NewStatus"), []
    for data, given in steps:
        options = make_options(graph, given)
        buffer = call("NewBufferFromString", data, c.c_size_t(len(data)))
        results = call("GraphImportGraphDefWithResults", graph, buffer, options, status)
        outcomes.append(call("GetCode", status, gives=c.c_int) or read_results(results))
    exported = Buffer()
    call("GraphToGraphDef", graph, c.byref(exported), status)
    call("DeleteGraph", graph)
    return outcomes, outline(exported.data[: exported.size])


def run_graph(data, feeds, fetches):
    with tf.Graph().as_default():
        tf.import_graph_def(GraphDef.FromString(data), name="")
        with tf.compat.v1.Session() as session:
            return session.run(fetches, feeds)


def functions_of(data):
    """Each function's name, its arguments' and results' names, its nodes' names, and itself."""
    return [
        (
            item.signature.name,
            [arg.name for arg in (*item.signature.input_arg, *item.signature.output_arg)],
            [node.name for node in item.node_def],
            item.SerializeToString(),
        )
        for item in FunctionDefLibrary.FromString(data).function
    ]


def loop_graph(uses_functions):
    """While n is positive, x becomes x * x if it is less than 3, and otherwise -x."""
    v1 = tf.compat.v1
    (v1.enable_control_flow_v2 if uses_functions else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            start = v1.placeholder(tf.int32, [], "n"), v1.placeholder(tf.float32, [], "x")
            _, x = tf.while_loop(
                lambda n, _: n > 0,
                lambda n, x: (n - 1, tf.cond(x < 3, lambda: x * x, lambda: -x)),
                start,
            )
            tf.identity(x, "y")
    finally:
        v1.enable_control_flow_v2()
    return graph.as_graph_def().SerializeToString()
