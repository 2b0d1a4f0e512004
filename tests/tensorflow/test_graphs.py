"""The function builder and graph import, beside real TensorFlow."""

import collections
import random

import numpy as np
import pytest
from graphs import Graph, build_function, build_node
from harness import BUILD, run
from runtime import INVALID_ARGUMENT, Refused, assert_same


class Reference:
    """Calls the functions of graph_reference.py."""

    def __init__(self, tensorflow):
        self.tensorflow = tensorflow

    def __getattr__(self, name):
        source = f"import graph_reference; result = graph_reference.{name}(*arguments)"
        return lambda *arguments: self.tensorflow.evaluate(source, arguments=arguments)


@pytest.fixture
def theirs(runtime):
    return Reference(runtime.theirs)


@pytest.fixture
def graph(runtime):
    with Graph(runtime.ours) as graph:
        yield graph


def node(name, op, *inputs, **attrs):
    fields = [f'name: "{name}" op: "{op}"', *(f'input: "{item}"' for item in inputs)]
    fields += (f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items())
    return f"node {{ {' '.join(fields)} }}\n"


FLOAT, INT = "type: DT_FLOAT", "type: DT_INT32"
X = node("x", "Placeholder", dtype=FLOAT)
Y = node("y", "Neg", "x", T=FLOAT)
PAIR = "list { type: [DT_FLOAT, DT_FLOAT] }"


def function_def(name, op):
    return f"""library {{ function {{
      signature {{ name: "{name}" input_arg {{ name: "a" {FLOAT} }}
                   output_arg {{ name: "b" {FLOAT} }} }}
      {node("n", op, "a", T=FLOAT).replace("node", "node_def")}
      ret {{ key: "b" value: "n:y:0" }} }} }}"""


def test_a_node_has_every_kind_of_attribute(runtime, theirs):
    attrs = {"s": "text", "p": "$T", "dollar": "$", "i": -3, "zero": 0, "f": 0.5, "b": False}
    attrs |= {"t": np.int8, "shape": (2, -1, 0), "scalar": (), "tensor": np.int16([1, 2])}
    attrs |= {"ss": ["$T", ""], "is": [1, -1], "fs": [1.5, 0.0], "bs": [True, False], "none": []}
    attrs |= {"ts": [np.float32, np.bool_], "shapes": [(1,), ()]}
    built = build_node(runtime.ours, ["a", "b"], "Op", ["x", "y:z:1"], attrs, ["d"], "/cpu:0")
    values = {
        "s": 's: "text"',
        "p": 'placeholder: "T"',
        "dollar": 's: "$"',
        "i": "i: -3",
        "zero": "i: 0",
        "f": "f: 0.5",
        "b": "b: false",
        "t": "type: DT_INT8",
        "shape": "shape { dim { size: 2 } dim { size: -1 } dim {} }",
        "scalar": "shape {}",
        "tensor": r"tensor { dtype: DT_INT16 tensor_shape { dim { size: 2 } } "
        r'tensor_content: "\1\0\2\0" }',
        "ss": 'list { s: ["$T", ""] }',
        "is": "list { i: [1, -1] }",
        "fs": "list { f: [1.5, 0] }",
        "bs": "list { b: [true, false] }",
        "none": "list {}",
        "ts": "list { type: [DT_FLOAT, DT_BOOL] }",
        "shapes": "list { shape { dim { size: 1 } } shape {} }",
    }
    text = node("a", "Op", "x", "y:z:1", "^d", **values)[len("node {") : -2] + 'device: "/cpu:0"'
    expected = theirs.serialize("NodeDef", text)
    assert theirs.as_text("NodeDef", built) == theirs.as_text("NodeDef", expected)


def call_with_attrs(runtime, function, name, inputs, outputs, attrs):
    """Eager TensorFlow gives a function no attributes, so another function must call it."""
    dtype = {"float32": "float", "int32": "int32"}[inputs[0].dtype.name]
    args = [f"x{index}" for index in range(len(inputs))]
    signature = "Caller", *("; ".join(f"{n}: {dtype}" for n in names) for names in (args, outputs))
    rets = {output: f"call:{output}:0" for output in outputs}
    caller = build_function(runtime.ours, signature, [(["call"], name, args, attrs)], rets)
    return runtime.agree("Caller", inputs, functions=[function, caller])


def test_tensorflow_runs_the_examples_function(runtime, tmp_path):
    run(BUILD / "examples" / "build_function", tmp_path / "def")
    function = (tmp_path / "def").read_bytes()
    for dtype in np.float32, np.int32:
        x = np.array([1, -2, 7], dtype)
        [y] = call_with_attrs(runtime, function, "SquarePlus", [x], ["y"], {"T": dtype})
        assert_same(y, x * x + x)


def test_both_builders_make_the_same_function(runtime, theirs):
    signature = "Mix", "a: T; b: T", "out: T; same: T", "T: {float, double} = DT_FLOAT; n: int >= 1"
    same, both = {"T": "$T"}, {"T": [np.float32, np.float32]}

    def nodes(first, second):
        return [
            (["pair", "second"], "IdentityN", ["a", "b"], both),
            (["wait"], "NoOp"),
            (["out"], "Sub", [second, first], same, ["wait"]),
            (["same"], "Identity", ["a"], same),
        ]

    rets = {"out": "out:z:0", "same": "same:output:0"}
    body = nodes("pair:output:0", "pair:output:1")
    created = build_function(runtime.ours, signature, body, rets, ["wait"])
    assert (
        build_function(runtime.ours, signature, nodes("pair", "second"), None, ["wait"]) == created
    )
    text = " ".join(theirs.as_text("FunctionDef", created).split())
    assert 'attr { name: "n" type: "int" has_minimum: true minimum: 1 }' in text
    assert (
        "default_value { type: DT_FLOAT } "
        "allowed_values { list { type: DT_FLOAT type: DT_DOUBLE } }"
    ) in text
    assert 'control_output: "wait"' in text
    inputs, attrs = [np.float32(2), np.float32(7)], {"T": np.float32, "n": 1}
    assert call_with_attrs(runtime, created, "Mix", inputs, ["out", "same"], attrs) == [5, 2]


def compare(runtime, theirs, *steps):
    """Imports each (text or bytes, options) on both sides. Returns the last one's outcome."""
    steps = [
        (theirs.serialize("GraphDef", text) if isinstance(text, str) else text, options)
        for text, options in steps
    ]
    outcomes, expected = theirs.import_all(steps)
    names = [name for name, _ in expected[0]]
    with Graph(runtime.ours) as graph:
        ours = [graph.outcome(*step) for step in steps]
        if len(set(names)) < len(names):  # TensorFlow lets a prefix do this.
            assert ours[-1] == INVALID_ARGUMENT or steps[-1][1]["uniquify_names"]
            return "duplicates"
        assert ours == outcomes
        nodes, *rest = theirs.outline(graph.export())
    for our_node, their_node in zip(nodes, expected[0], strict=True):
        assert our_node[1] == their_node[1], steps[-1][1]
    assert rest == list(expected[1:])
    return outcomes[-1]


NAMES = ["a", "a_1", "b", "a/b", "b_1/c", "p", "p/a", "p_1/a", "c", "d", "e"]


def random_graph(rng):
    """Its text, and the names of its nodes and of its tensors."""
    lines, nodes, tensors = [], [], []
    for name in rng.sample(NAMES, rng.randint(2, 6)):
        op = rng.choice(["Placeholder", "NoOp", "Neg", "Mul", "IdentityN"] if tensors else [None])
        op = op or "Placeholder"
        inputs, outputs, attrs = {
            "Placeholder": (0, 1, {"dtype": FLOAT}),
            "NoOp": (0, 0, {}),
            "Neg": (1, 1, {"T": FLOAT}),
            "Mul": (2, 1, {"T": FLOAT}),
            "IdentityN": (2, 2, {"T": PAIR}),
        }[op]
        inputs = [rng.choice(tensors) for _ in range(inputs)]
        inputs += [f"^{other}" for other in nodes if rng.random() < 0.2]
        if nodes and rng.random() < 0.2:
            attrs["_class"] = f'list {{ s: "loc:@{rng.choice(nodes)}" }}'
        lines.append(node(name, op, *inputs, **attrs))
        nodes.append(name)
        tensors += [f"{name}:{index}" for index in range(outputs)]
    rng.shuffle(lines)
    return "".join(lines), nodes, tensors


def test_random_imports(runtime, theirs):
    rng = random.Random(6)
    seen = collections.Counter()

    def some(items, chance):
        return [item for item in items if rng.random() < chance]

    for _ in range(500):
        base, old_nodes, old_tensors = random_graph(rng)
        text, nodes, tensors = random_graph(rng)
        keys = some([*tensors, "absent:0", f"{nodes[0]}:5"], 0.3)
        input_map = {key: rng.choice(old_tensors) for key in keys}
        # TensorFlow takes an old and a new control input of the same name for one, and loses one.
        if others := [name for name in old_nodes if name not in nodes]:
            keys = some([*nodes, "gone"], 0.2)
            input_map |= {f"^{key}": f"^{rng.choice(others)}" for key in keys}
        skips = rng.random() < 0.3
        # TensorFlow crashes if it is asked for an unmapped tensor of a node that it skips.
        absent = ["absent:0"] if skips else ["absent:0", f"{nodes[0]}:5"]
        options = {
            "prefix": rng.choice(["", "", "p", "p/", "a", "q/r"]),
            "uniquify_names": rng.random() < 0.6,
            "uniquify_prefix": rng.random() < 0.4,
            "input_map": input_map,
            "skip_mapped_nodes": skips,
            "control_dependencies": some(old_nodes, 0.2),
            "return_tensors": some(tensors, 0.4) + some(absent, 0.03),
            "return_nodes": some(nodes, 0.02 if skips else 0.4) + some(["absent"], 0.03),
        }
        outcome = compare(runtime, theirs, (base, {}), (text, options))
        seen[skips, isinstance(outcome, tuple)] += 1
    assert len(seen) == 4 and min(seen.values()) > 30, seen


def test_mapped_nodes_are_skipped(runtime, theirs):
    options = {"prefix": "p", "input_map": {"x:0": "y:0"}, "skip_mapped_nodes": True}
    steps = [(theirs.serialize("GraphDef", X + Y), given) for given in ({}, options)]
    assert [name for name, _ in theirs.import_all(steps)[1][0]] == ["p/y", "x", "y"]
    assert compare(runtime, theirs, *steps) == ([], [], [])


MERGE = {"T": FLOAT, "N": "i: 2"}
BAD = {
    "cycle of length 2": node("a", "Neg", "b", T=FLOAT) + node("b", "Neg", "a", T=FLOAT),
    "cycle of length 1": node("a", "NoOp", "^a"),
    '"m" is in a cycle': X + node("m", "Merge", "x", "n", **MERGE) + node("n", "Neg", "m", T=FLOAT),
    '"n" is in a cycle': node("n", "NextIteration", "m", T=FLOAT)
    + node("m", "Merge", "n", "n", **MERGE),
    'input "x" names an unknown node': Y,
    '"x" is not unique': X + X,
    "must be int32, but output 0": X + node("y", "Neg", "x", T=INT),
    "no output 1 of": X + node("y", "Neg", "x:1", T=FLOAT),
    "has 2 inputs": X + node("y", "Neg", "x", "x", T=FLOAT),
    "after a control input": X + node("y", "Neg", "^x", "x", T=FLOAT),
    '"T" is missing': X + node("y", "Neg", "x"),
    "must be of type type": X + node("y", "Neg", "x", T="i: 1"),
    "has no op": node("a", ""),
    '"_a" is no name': node("_a", "NoOp"),
    '"a b" is no name': node("a b", "NoOp"),
    '"a>" is no name': node("a>", "NoOp"),
    'unknown node "z"': node("a", "NoOp", _class='list { s: "loc:@z" }'),
    "needs version 99999": X + "versions { min_consumer: 99999 }",
    '"Neg" has the name of an op': function_def("Neg", "Abs"),
    'another function named "F"': function_def("F", "Abs"),
    'not registered: "Absent"': node("a", "Absent"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_graphs_change_nothing(runtime, theirs, graph, message):
    base = theirs.serialize("GraphDef", node("base", "NoOp") + function_def("F", "Neg"))
    data = theirs.serialize("GraphDef", node("good", "NoOp") + BAD[message])
    assert isinstance(compare(runtime, theirs, (base, {}), (data, {})), int)
    graph.add(base)
    with pytest.raises(Refused, match=message):
        graph.add(data)


def test_an_old_graph_gets_its_defaults(runtime, theirs, graph):
    text = X + node(
        "n", "Shape", "x", T=FLOAT, _output_shapes="list { shape { dim { size: -1 } } }"
    )
    text += (
        node("m.1>a", "MatMul", "x", "x", T=FLOAT, _note='s: "kept"') + "versions {producer: 21}"
    )
    assert compare(runtime, theirs, (text, {})) == ([], [], [])
    graph.add(theirs.serialize("GraphDef", text))
    assert "transpose_a" in dict(theirs.outline(graph.export())[0])["m.1>a"]


def test_other_files_are_explained(theirs, graph):
    with pytest.raises(Refused, match=r"if it is a \.pbtxt"):
        graph.add((X + Y).encode())
    text = f"saved_model_schema_version: 1 meta_graphs {{ graph_def {{ {X} }} }}"
    with pytest.raises(Refused, match="this is a SavedModel"):
        graph.add(theirs.serialize("SavedModel", text))


def check_cut(runtime, theirs, graph, feeds, fetches):
    """Both sides run the function, and must get what a Session does. Describes the functions."""
    functions = theirs.functions_of(graph.to_function("Cut", list(feeds), fetches))
    assert functions[0][0] == "Cut"
    definitions = [function[-1] for function in functions]
    results = runtime.agree("Cut", list(feeds.values()), functions=definitions)
    for pair in zip(results, theirs.run_graph(graph.export(), feeds, fetches), strict=True):
        assert_same(pair[0], np.asarray(pair[1]))
    return functions


@pytest.mark.parametrize("uses_functions", [False, True])
def test_loops(runtime, theirs, graph, uses_functions):
    data = theirs.loop_graph(uses_functions)
    options = {
        "uniquify_names": True,
        "input_map": {"x:0": "y:0", "n:0": "n:0"},
        "control_dependencies": ["y"],
        "return_tensors": ["y:0"],
    }
    assert compare(runtime, theirs, (data, {}), (data, options)) == (["y_1:0"], [], [])
    graph.add(data)
    fetches = ["y:0"]
    if uses_functions:  # Two copies of the older kind of loop would share a frame.
        fetches += graph.add(data, "next", {"x": "y", "n": "n"}, return_tensors=["y"])[0]
    feeds = {"n:0": np.int32(3), "x:0": np.float32(1.5)}
    functions = check_cut(runtime, theirs, graph, feeds, fetches)
    assert len(functions) == (5 if uses_functions else 1)


def test_any_tensor_may_be_fed(runtime, theirs, graph):
    text = X + node("unused", "Placeholder", dtype=FLOAT) + node("9/Call", "F", "x", "^x")
    text += node("pair", "IdentityN", "x", "9/Call", T=PAIR, _class='list { s: "loc:@unused" }')
    text += node("Y", "Sub", "pair", "pair:1", T=FLOAT) + function_def("F", "Neg")
    graph.add(theirs.serialize("GraphDef", text))
    graph.add(theirs.serialize("GraphDef", function_def("Uncalled", "Abs")))
    one, two = np.float32([1, 2]), np.float32([10, 20])

    fetches = ["Y:0", "Y:0", "x:0", "pair:1", "9/Call:0"]
    cut, callee = check_cut(runtime, theirs, graph, {"x:0": one, "pair:0": two}, fetches)
    assert cut[1] == ["x", "pair_1", "y", "y_1", "x_1", "pair_1_1", "t_9_call"]
    assert (cut[2], callee[0]) == (["9/Call", "pair", "Y"], "F")
    [cut] = check_cut(runtime, theirs, graph, {"pair:1": one, "pair:0": two}, ["Y:0"])
    assert cut[1:3] == (["pair_1", "pair", "y"], ["Y"])
