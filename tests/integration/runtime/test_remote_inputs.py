"""The daemon pulls an operation's inputs that are plain tensors of other tasks."""

import pytest
from contexts import SENT_BACK, EnqueueRequest, T, remote_input, value
from definitions import number
from harness import eventually
from http2 import CANCEL, message
from hyperframe.frame import DataFrame
from pulls import Listener, Task, device, operation, pulled
from rpc import fails, gauges
from wire import INTERNAL, INVALID_ARGUMENT, UNIMPLEMENTED, field

RESOURCE = 20
WORKER = device("worker")


@pytest.fixture
def listener():
    with Listener() as made:
        yield made


@pytest.fixture
def task(start, listener):
    daemon = start("--no-gpu")
    with Task(daemon.address, worker=listener.address) as made:
        made.daemon = daemon
        yield made


def start_sum(task, *inputs):
    attrs = T | {"N": number(3, len(inputs))}
    return task.enqueue(operation=operation("AddN", attrs, op_inputs=inputs))


def next_call(callee):
    frame = callee.until(DataFrame)
    return frame.stream_id, EnqueueRequest.FromString(frame.data[5:])


def response(*tensors):
    return message(field(1, b"".join(field(2, each.SerializeToString()) for each in tensors)))


def test_each_input_is_one_identity_that_is_sent_back(task, listener):
    gpu = WORKER.replace("CPU", "GPU")
    total = start_sum(
        task, remote_input(7, 0, WORKER), {"tensor": value(1)}, remote_input(8, 2, gpu)
    )
    callee = listener.accept()
    for handle in (7, 0), (8, 2):
        stream, request = next_call(callee)
        assert callee.headers[":path"] == "/tensorflow.eager.EagerService/Enqueue"
        (asked,) = (item.operation for item in request.queue)
        assert request.context_id == task.id
        assert (asked.id, asked.name, asked.device) == (SENT_BACK, "Identity", WORKER)
        source = asked.op_inputs[0].remote_handle
        assert (source.op_id, source.output_num) == handle
        callee.answer(stream, response(value(1)), frame_size=3)
    assert pulled(total).tensor_content == value(3).tensor_content[:4]
    assert gauges(task.daemon)["context_handles"] == 0


def test_a_reply_must_have_one_tensor(task, listener):
    callee = None
    for tensors, cause in ([], "no tensor"), ([value(1)] * 2, "second tensor"):
        total = start_sum(task, remote_input(7, 0, WORKER))
        callee = callee or listener.accept()
        callee.answer(next_call(callee)[0], response(*tensors))
        with fails(INTERNAL, cause):
            total.result()


def test_a_cancelled_call_cancels_its_pull(task, listener):
    total = start_sum(task, remote_input(7, 0, WORKER), remote_input(8, 0, WORKER))
    callee = listener.accept()
    callee.answer(next_call(callee)[0], response(value(1)))
    stream, _ = next_call(callee)
    total.cancel()
    assert callee.reset() == (stream, CANCEL)
    eventually(lambda: gauges(task.daemon)["pulls"] == 0)


def test_what_is_not_pulled(task, listener):
    with fails(UNIMPLEMENTED, "outside tf.device"):
        start_sum(task, remote_input(7, 0, WORKER, RESOURCE)).result()
    with fails(INVALID_ARGUMENT, "the cluster has no task"):
        start_sum(task, remote_input(7, 0, device("chief"))).result()
    parts = [remote_input(op_id, 0, WORKER) for op_id in (7, 8)]
    task.enqueue(send_packed_handle={"op_id": 9, "handles": parts}).result()
    with fails(UNIMPLEMENTED, "packed from several devices"):
        start_sum(task, remote_input(9, 0, WORKER.replace("CPU", "COMPOSITE"))).result()
    assert not listener.is_called()
