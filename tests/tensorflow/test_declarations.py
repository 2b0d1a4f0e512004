"""Our copies of TensorFlow's messages, beside the descriptors that are compiled into TensorFlow."""

import mmap
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from harness import ROOT, run
from rpc import POOL
from wire import field

OURS = sorted(f"tensorflow/{path.name}" for path in (ROOT / "proto" / "tensorflow").iterdir())
# Python modules exist for only some of these, so all are taken from the libraries.
THEIRS = {
    "libtensorflow_cc.so.2": ["protobuf/eager_service", "protobuf/worker"],
    "libtensorflow_framework.so.2": [
        "framework/device_attributes",
        "framework/tensor",
        "framework/tensor_shape",
        "framework/types",
        "protobuf/cluster",
        "protobuf/remote_tensor_handle",
        "protobuf/tensorflow_server",
    ],
}
# It has no descriptor there. Its methods are called in test_worker.py and test_scenarios.py.
UNDESCRIBED = {"tensorflow.WorkerService.GetStatus", "tensorflow.WorkerService.RecvTensor"}
OWN_DTYPES = range(52, 64)  # The numbers of the dtypes that TensorFlow lacks.
# We declare a map as its entries, and these messages as bytes. On the wire they are the same.
ENTRIES = {"Operation.AttrsEntry": "Operation.Attr", "JobDef.TasksEntry": "JobDef.Task"}
OPAQUE = {".tensorflow.AttrValue", ".tensorflow.FunctionDef", ".tensorflow.FunctionDefLibrary"}


def read_varint(data, offset):
    value = shift = 0
    while data[offset] & 128:
        value |= (data[offset] & 127) << shift
        offset, shift = offset + 1, shift + 7
    return value | data[offset] << shift, offset + 1


def embedded(library, name):
    """A descriptor starts with its name and its package, and a NUL follows its last field."""
    start = end = library.find(field(1, name.encode()) + b"\x12")
    assert start >= 0, name
    while library[end]:
        tag, end = read_varint(library, end)
        number, end = read_varint(library, end)
        end += number if tag & 7 == 2 else 0
    return FileDescriptorProto.FromString(library[start:end])


def our_name(name):
    for entry, ours in ENTRIES.items():
        name = name.replace(entry, ours)
    return name


def type_of(each):
    if each.type_name in OPAQUE:
        return each.TYPE_BYTES, ""
    return each.type, our_name(each.type_name)


def types_in(scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name}.{value.name}", value.number
    for message in messages:
        name = our_name(f"{scope}.{message.name}")
        yield name, "message"
        for each in message.field:
            oneof = each.HasField("oneof_index") and message.oneof_decl[each.oneof_index].name
            yield f"{name}.{each.name}", (each.number, each.label, *type_of(each), oneof)
        yield from types_in(name, message.nested_type, message.enum_type)


def declarations(file):
    found = dict(types_in(file.package, file.message_type, file.enum_type))
    for service in file.service:
        for each in service.method:
            shape = each.input_type, each.output_type, each.client_streaming, each.server_streaming
            found[f"{file.package}.{service.name}.{each.name}"] = shape
    return found


@pytest.fixture(scope="module")
def theirs(python):
    where = "import sysconfig; print(sysconfig.get_path('platlib'), end='')"
    folder = Path(run(python, "-c", where).stdout.decode()) / "tensorflow"
    found = {}
    for path, names in THEIRS.items():
        with (
            open(folder / path, "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as library,
        ):
            for name in names:
                found |= declarations(embedded(library, f"tensorflow/core/{name}.proto"))
    return found


@pytest.mark.parametrize("name", OURS)
def test_the_names_and_numbers_are_tensorflows(theirs, name):
    ours = declarations(FileDescriptorProto.FromString(POOL.FindFileByName(name).serialized_pb))
    own_dtypes = {key for key in ours if ".DT_" in key and ours[key] in OWN_DTYPES}
    assert not any(".DT_" in key and theirs[key] in OWN_DTYPES for key in theirs)
    described = ours.keys() - UNDESCRIBED - own_dtypes
    assert described
    assert {key: ours[key] for key in described} == {key: theirs.get(key) for key in described}
