"""Every built-in op is declared as TensorFlow declares it."""

from contexts import Context
from contexts import run as operation
from harness import BUILD, run
from rpc import Client, grpc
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


OUTPUTLESS = """
from tensorflow.python.framework import kernels, op_def_registry

every = kernels.get_all_registered_kernels().kernel
on_cpu = {kernel.op for kernel in every if kernel.device_type == "CPU"}
ops = filter(None, map(op_def_registry.get, on_cpu.intersection(dir(tf.raw_ops))))
result = {op.name: not op.output_arg for op in ops if not any(arg.is_ref for arg in op.input_arg)}
"""


def test_the_ops_whose_failures_are_held_have_no_outputs(runtime, daemon):
    """Without inputs or attributes, nearly every op fails."""
    is_outputless = runtime.theirs.evaluate(OUTPUTLESS)
    with Client(daemon.address) as client:
        context = Context(client, daemon.address)

        def seems_to_give_nothing(name):
            context.create()
            requests = iter([context.request(operation(1, name))])
            try:
                return not next(client.eager.StreamingEnqueue(requests)).queue_response[0].shape
            except grpc.RpcError:
                return False

        held = set(filter(seems_to_give_nothing, is_outputless))
    assert held and not [name for name in is_outputless if is_outputless[name] != (name in held)]
