"""EagerService's contexts, on tensord or on TensorFlow, and the recorded cases as requests."""

import itertools
import struct
from dataclasses import dataclass, field

from definitions import dtype, number
from harness import MIB, load_vectors
from rpc import grpc
from wire import FLOAT32, MESSAGES, SendTensorOp, tensor
from wire import field as nested

EnqueueRequest = MESSAGES["tensorflow.eager.EnqueueRequest"]
QueueItem = MESSAGES["tensorflow.eager.QueueItem"]
ServerDef = MESSAGES["tensorflow.ServerDef"]
ABSENT = "INVALID_ARGUMENT"
ASYNC_SUFFIX = " (async context)"
CPU = "/job:worker/replica:0/task:0/device:CPU:0"
CLIENT = "/job:localhost/replica:0/task:0/device:CPU:0"
T, DTYPE = {"T": dtype(FLOAT32)}, {"dtype": dtype(FLOAT32)}
SENT_BACK = -1  # As an operation's id.
IDS = itertools.count(1 << 63)


def value(number):
    """It has `number` elements too, so that its size tells it from the others."""
    return tensor(FLOAT32, [number], tensor_content=struct.pack("<f", number) * number)


def send(op_id, *tensors, device=""):
    """A queue item. A number stands for its `value`."""
    tensors = [value(each) if isinstance(each, int) else each for each in tensors]
    op = SendTensorOp(op_id=op_id, tensors=tensors, device_name=device)
    return QueueItem(send_tensor=op).SerializeToString()


def decref(op_id, output=0):
    return QueueItem(handle_to_decref={"op_id": op_id, "output_num": output}).SerializeToString()


def run(op_id, name, *inputs, attrs=None, **fields):
    """A queue item. An input is an op's id, a pair of that and an output, or a tensor."""

    def input_of(source):
        if not isinstance(source, int | tuple):
            return {"tensor": source}
        source_id, output = (source, 0) if isinstance(source, int) else source
        return {"remote_handle": {"op_id": source_id, "output_num": output, "device": CPU}}

    pairs = [{"key": key, "value": each} for key, each in (attrs or {}).items()]
    fields = {"device": CPU, "attrs": pairs, "op_inputs": map(input_of, inputs)} | fields
    return QueueItem(operation={"id": op_id, "name": name, **fields}).SerializeToString()


def remote_input(op_id, output, device, kind=FLOAT32):
    """For `op_inputs`. It has the dtype, which TensorFlow sends and our declaration leaves out."""
    handle = MESSAGES["tensorflow.eager.RemoteTensorHandle"].FromString(number(5, kind))
    handle.op_id, handle.output_num, handle.device = op_id, output, device
    return {"remote_handle": handle}


def item(**kind):
    return QueueItem(**kind).SerializeToString()


def register(definition=b"", **fields):
    return item(register_function={"function_def": definition, **fields})


SYNC = item(sync_remote_executor_for_stream={})


def first_of(proto):
    return struct.unpack_from("<f", proto.tensor_content)[0]


def server_def(address, job="worker", task=0):
    """With the protocol, which TensorFlow needs and our declaration leaves out."""
    message = ServerDef.FromString(nested(5, b"grpc"))
    message.job_name, message.task_index = job, task
    message.cluster.job.add(name=job, tasks=[{"key": task, "value": address}])
    return message


class Context:
    """An id, which the server knows once `create` is called."""

    def __init__(self, client, address):
        self.eager, self.address = client.eager, address
        self.id = next(IDS)

    def call(self, method, **fields):
        return getattr(self.eager, method)({"context_id": self.id, **fields})

    def create(self, is_async=False, job="worker", task=0, **fields):
        fields |= {"async": is_async, "server_def": server_def(self.address, job, task)}
        return self.call("CreateContext", **fields)

    def request(self, *items):
        start = EnqueueRequest(context_id=self.id).SerializeToString()
        return start + b"".join(nested(3, item) for item in items)

    def enqueue(self, *items, **options):
        return self.eager.Enqueue(self.request(*items), **options)

    def read(self, op_id, output=0):
        """The first float32 of a handle, or the status of the failure."""
        identity = run(SENT_BACK, "Identity", (op_id, output), attrs={"T": dtype(FLOAT32)})
        try:
            (response,) = self.enqueue(identity).queue_response
        except grpc.RpcError as error:
            return error.code().name
        return struct.unpack_from("<f", response.tensor[0].tensor_content)[0]


@dataclass
class Case:
    """Each step is the items of one Enqueue, or another method's name. The last is recorded."""

    steps: list
    handles: list = field(default_factory=list)
    is_created: bool = True


BAD = tensor(FLOAT32, [2], tensor_content=b"short")
TWO_OUTPUTS = [(1, 0), (1, 1)]
DUPLICATES = [[send(1, 1)], [send(1, 2, device="CPU:1")], [send(1, 3, 4)]]
DECREFS = [[send(1, 1, 2)], [decref(1)], [decref(1)]]
CASES = {
    "duplicate op_id": Case(DUPLICATES[:2], [(1, 0)]),
    "duplicate op_id with one more tensor": Case(DUPLICATES, TWO_OUTPUTS),
    "decref after duplicate": Case([*DUPLICATES, [decref(1)]], TWO_OUTPUTS),
    "reuse op_id after decref": Case(
        [*DUPLICATES, [decref(1)], "WaitQueueDone", [send(1, 5)]], [(1, 0)]
    ),
    "zero tensors": Case([[send(1)]], [(1, 0)]),
    "zero tensors, unknown device": Case([[send(1, device="CPU:9")]]),
    "good then bad tensor": Case([[send(1, 1, BAD)]], TWO_OUTPUTS),
    "bad then good tensor": Case([[send(1, BAD, 1)]], TWO_OUTPUTS),
    "bad tensor and unknown device": Case([[send(1, BAD, device="CPU:9")]]),
    "queue of good, bad, good ops": Case(
        [[send(1, 7), send(2, BAD), send(3, 8)]], [(1, 0), (2, 0), (3, 0)]
    ),
    "unknown context": Case([[send(1, 1)]], is_created=False),
    **{
        f"op_id {op_id}": Case([[send(op_id, 6)]], [(op_id, 0)])
        for op_id in (0, -1, -5, 2**63 - 1, -(2**63))
    },
    "empty queue": Case([[]]),
    "decref one of two outputs": Case(DECREFS[:2], TWO_OUTPUTS),
    "decref twice": Case(DECREFS),
    "send after failed decref": Case([*DECREFS, [send(2, 1)]], [(2, 0)]),
    "decref unknown handle": Case([[decref(9)]]),
    "WaitQueueDone after that": Case([[decref(9)], "WaitQueueDone"]),
    "decref unknown handle then send, one request": Case([[decref(9), send(1, 1)]], [(1, 0)]),
    "queue item with nothing set": Case([[b""]]),
    "device_name not UTF-8": Case(
        [[send(1, 1, device="CPU:?").replace(b"CPU:?", b"CPU:\xff")]],
    ),
    "queue of good op then op with malformed wire": Case(
        [[send(1, 1), nested(3, nested(2, b"\x22\x05ab"))]], [(1, 0)]
    ),
    "8 MiB tensor": Case([[send(1, tensor(FLOAT32, [2 * MIB], tensor_content=bytes(8 * MIB)))]]),
    "CreateContext with an id in use": Case(["CreateContext"]),
    "KeepAlive unknown context": Case(["KeepAlive"], is_created=False),
    "CloseContext unknown context": Case(["CloseContext"], is_created=False),
    "send after CloseContext": Case(["CloseContext", [send(1, 1)]]),
}
ROWS = {row["name"]: row for row in load_vectors("worker_cases.jsonl")}
# A decref of an unknown handle is always OK for tensord, as in TensorFlow's asynchronous contexts.
FORGIVEN = "decref twice", "decref unknown handle", "decref unknown handle then send, one request"


def recorded(name):
    """TensorFlow's answer, in the form that `play` returns."""
    row = ROWS[name]
    values = row.get("values", [row["value"]] if "value" in row else [])
    return row["status"], row["reply_hex"], values


def expected_of_tensord(name):
    return recorded(name + ASYNC_SUFFIX if name in FORGIVEN else name)


def take_step(context, step):
    try:
        if step == "CreateContext":
            context.create()
            return "OK", None  # The reply describes the server.
        reply = context.call(step) if isinstance(step, str) else context.enqueue(*step)
    except grpc.RpcError as error:
        return error.code().name, ""
    return "OK", reply.SerializeToString().hex()


def play(name, context):
    """Returns the last status and reply, and what each handle holds."""
    case = CASES[name.removesuffix(ASYNC_SUFFIX)]
    if case.is_created:
        context.create(is_async=name.endswith(ASYNC_SUFFIX))
    *_, (status, reply) = (take_step(context, step) for step in case.steps)
    if case.handles:
        context.call("WaitQueueDone")
    values = [context.read(*handle) for handle in case.handles]
    context.call("CloseContext")
    return status, reply, values
