"""Every built-in op is declared as TensorFlow declares it."""

from harness import BUILD, run
from runtime import DTYPES

DESCRIBE = """
from google.protobuf import json_format, text_format
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.framework import op_def_registry

ops = text_format.Parse(text, op_def_pb2.OpList()).op
pairs = [(op, op_def_registry.get(op.name) or op_def_pb2.OpDef()) for op in ops]
options = {"preserving_proto_field_name": True, "use_integers_for_enums": True}
result = [[json_format.MessageToDict(op, **options) for op in pair] for pair in pairs]
"""


def essence(op):
    """Leaves out hints for optimisers, dtypes that we lack, and the order of attributes."""
    for arg in op.get("input_arg", []) + op.get("output_arg", []):
        arg.pop("experimental_full_type", None)
    for attr in op.get("attr", []):
        if allowed := attr.pop("allowed_values", {}).get("list"):
            attr["allowed"] = set(allowed.get("s", [])) | set(allowed.get("type", [])) & set(DTYPES)
        if not attr.get("minimum") and attr["type"].startswith("list"):
            attr.pop("has_minimum", None)
    facts = {key: op.get(key) for key in ("name", "input_arg", "output_arg", "is_stateful")}
    return facts | {f"attr {attr['name']}": attr for attr in op.get("attr", [])}


def test_definitions_agree_with_tensorflows_registry(runtime):
    text = run(BUILD / "tests" / "tensorflow" / "list_ops").stdout.decode()
    pairs = [list(map(essence, pair)) for pair in runtime.theirs.evaluate(DESCRIBE, text=text)]
    assert "StridedSlice" in [ours["name"] for ours, _ in pairs]
    differences = [
        f"{ours['name']}: {key} is {ours.get(key)}, not {theirs.get(key)}"
        for ours, theirs in pairs
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    ]
    assert not differences, "\n".join(differences)
