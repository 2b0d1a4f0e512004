"""The native protocol on a bare socket, with every message encoded by Google's protobuf."""

import socket
import struct
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory
from harness import ROOT, TIMEOUT, run

OK, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND, RESOURCE_EXHAUSTED = 0, 3, 4, 5, 8
CANCELLED, ALREADY_EXISTS, PERMISSION_DENIED, FAILED_PRECONDITION, ABORTED = 1, 6, 7, 9, 10
OUT_OF_RANGE, UNIMPLEMENTED, INTERNAL, UNAVAILABLE, DATA_LOSS, UNAUTHENTICATED = range(11, 17)
UNKNOWN = 2
MESSAGE, LONG_OP, SEND_HEADER, REQUEST, DATA, BLOCK, PIECE = 0, 2, 3, 4, 5, 6, 7
FLOAT32, UINT8, STRING, BOOL, FLOAT16 = 1, 4, 7, 10, 19


def load_messages():
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "descriptors"
        protos = (ROOT / "proto").rglob("*.proto")
        run("protoc", "-I", ROOT / "proto", "--include_imports", "-o", output, *protos)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    return message_factory.GetMessages(files)


MESSAGES = load_messages()
SendTensorOp = MESSAGES["tensorflow.eager.SendTensorOp"]
TensorProto = MESSAGES["tensorflow.TensorProto"]
SendHeader = MESSAGES["tensord.v1.SendHeader"]
Request = MESSAGES["tensord.v1.Request"]
Reply = MESSAGES["tensord.v1.Reply"]


def tensor(dtype, shape, **values):
    return TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": n} for n in shape]}, **values)


def blob(content):
    return tensor(UINT8, [len(content)], tensor_content=content)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def frame_header(kind, size):
    return struct.pack(">BI" if kind == MESSAGE else ">BQ", kind, size)


def frame(kind, message):
    body = message if isinstance(message, bytes) else message.SerializeToString()
    return frame_header(kind, len(body)) + body


def op(*tensors, op_id=7, device=""):
    return frame(MESSAGE, SendTensorOp(op_id=op_id, tensors=tensors, device_name=device))


def header(**fields):
    return frame(SEND_HEADER, SendHeader(**fields))


def send(name, device, *tensors, names=None, manifest=True, **fields):
    infos = [{"name": tensor_name} for tensor_name in names or [""] * len(tensors)]
    for info, proto in zip(infos, tensors if manifest else [], strict=False):
        shape = [dim.size for dim in proto.tensor_shape.dim]
        info.update(dtype=proto.dtype, shape=shape, size=len(proto.tensor_content))
    return header(name=name, device=device, tensors=infos, **fields) + op(*tensors, device=device)


def pack_strings(strings):
    return b"".join(varint(len(string)) for string in strings) + b"".join(strings)


def request(**kind):
    return frame(REQUEST, Request(**kind))


class Peer:
    def __init__(self, address, tls=None, source=""):
        if address.startswith("unix:"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(TIMEOUT)
            self.socket.connect(address.removeprefix("unix:"))
        else:
            host, _, port = address.removeprefix("tls:").rpartition(":")
            self.socket = socket.create_connection(
                (host.strip("[]"), int(port)), TIMEOUT, (source, 0) if source else None
            )
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.stream.close()
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def read(self, size):
        data = self.stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def read_frame(self):
        (kind,) = self.read(1)
        return kind, self.read(int.from_bytes(self.read(4 if kind == MESSAGE else 8)))

    def reply(self):
        """The next reply, with its continuations merged in."""
        whole = Reply(continued=True)
        while whole.continued:
            kind, body = self.read_frame()
            assert kind == MESSAGE
            whole.continued = False
            whole.MergeFromString(body)
        return whole

    def ask(self, data, code=OK, cause=""):
        self.write(data)
        reply = self.reply()
        assert reply.code == code, reply.message
        assert cause in reply.message
        return reply

    def read_data(self, bundle):
        data = bytearray()
        while len(data) < bundle.size:
            kind, body = self.read_frame()
            assert kind == DATA, Reply.FromString(body)
            data += body
        return bytes(data)

    def fetch(self, name, **fields):
        bundle = self.ask(request(fetch={"name": name, **fields})).bundle
        return bundle, self.read_data(bundle)

    def is_closed(self):
        return self.stream.read(1) == b""

    def hang_up(self):
        """Returns once the daemon has read all that was written, and has closed its end."""
        self.socket.shutdown(socket.SHUT_WR)
        self.stream.read()
