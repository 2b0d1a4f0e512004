"""The same calls to a real tf.distribute.Server and to tensord."""

import pytest
from contexts import (
    ABSENT,
    CPU,
    ROWS,
    SENT_BACK,
    Context,
    T,
    decref,
    expected_of_tensord,
    first_of,
    play,
    recorded,
    remote_input,
    run,
    send,
    server_def,
)
from rpc import Client, Feed, fails, grpc
from wire import INVALID_ARGUMENT


@pytest.mark.parametrize("name", ROWS)
def test_a_recorded_case(tensorflow, daemon, name):
    with Client(tensorflow) as theirs, Client(daemon.address) as ours:
        assert play(name, Context(theirs, tensorflow)) == recorded(name)
        answer = play(name, Context(ours, daemon.address))
        assert answer == expected_of_tensord(name)


def devices(reply):
    return sorted((each.name, each.device_type) for each in reply.device_attributes)


def outcome(call, *arguments, **fields):
    """The status of a failure, or else what the reply says that both servers must agree on."""
    try:
        reply = call(*arguments, **fields)
    except grpc.RpcError as error:
        return error.code().name
    return devices(reply) if hasattr(reply, "device_attributes") else reply.SerializeToString()


def status(client, context):
    reply = client.worker.GetStatus({})
    yield devices(reply)
    yield all(each.incarnation for each in reply.device_attributes)


def another_name(client, context):
    yield outcome(context.create, job="other", task=3)
    for device in "/job:other/replica:0/task:3/device:CPU:1", "CPU:1", CPU, "CPU:2", "GPU:0":
        yield outcome(context.enqueue, send(1, 1, device=device))
    yield outcome(client.worker.GetStatus, {})


def views(client, context):
    yield outcome(context.call, "UpdateContext", context_view_id=1)
    context.create(context_view_id=5)
    context.enqueue(send(1, 3))
    for view in 5, 7, 0, 6, 6, 7:
        yield outcome(context.call, "UpdateContext", context_view_id=view)
        yield outcome(context.call, "KeepAlive")
    yield context.read(1, 0)


def closing(client, context):
    for view in 0, 1, 2, 3:
        context.create(context_view_id=2)
        yield outcome(context.call, "CloseContext", context_view_id=view)
        yield outcome(context.call, "KeepAlive")
        yield outcome(context.call, "CloseContext", context_view_id=2)


def waiting_for_the_queue(client, context):
    yield outcome(context.call, "WaitQueueDone")
    context.create()
    context.enqueue(send(1, 1))
    yield outcome(context.call, "WaitQueueDone")
    yield outcome(context.call, "WaitQueueDone", op_id=[1])


def creating_twice(client, context):
    context.create(context_view_id=2)
    for op_id, view in enumerate([2, 3, 1]):
        context.enqueue(send(op_id, 3))
        yield outcome(context.create, context_view_id=view)
        yield outcome(context.call, "KeepAlive")
        yield context.read(op_id, 0)


def clearing_the_others(client, context):
    other = Context(client, context.address)
    other.create()
    yield outcome(context.create, clear_existing_contexts=True)
    yield outcome(other.call, "KeepAlive")
    yield outcome(context.call, "KeepAlive")


def streaming(client, context):
    context.create()
    with Feed() as feed:
        replies = client.eager.StreamingEnqueue(feed)
        for items in [send(1, 1)], [], [send(2, 2), decref(1)], [send(3, 3, device="CPU:9")]:
            feed.put(context.request(*items))
            yield outcome(next, replies)
    yield [context.read(op_id, 0) for op_id in (1, 2, 3)] == [ABSENT, 2, ABSENT]


def transcript(story, address):
    with Client(address) as client:
        return list(story(client, Context(client, address)))


@pytest.mark.parametrize(
    "story",
    [
        status,
        another_name,
        views,
        closing,
        waiting_for_the_queue,
        creating_twice,
        clearing_the_others,
        streaming,
    ],
)
def test_both_answer_alike(tensorflow, daemon, story):
    theirs = transcript(story, tensorflow)
    assert transcript(story, daemon.address) == theirs


def test_an_input_is_pulled_from_tensorflows_own_server(tensorflow, daemon):
    with Client(tensorflow) as theirs, Client(daemon.address) as ours:
        source, reader = Context(theirs, tensorflow), Context(ours, daemon.address)
        source.create()
        source.enqueue(send(1, 2, 300_000))
        reader.id = source.id
        cluster = server_def(daemon.address, task=1)
        cluster.cluster.job[0].tasks.add(key=0, value=tensorflow)
        reader.call("CreateContext", server_def=cluster)

        def negated(op_id, output):
            inputs = [remote_input(op_id, output, CPU)]
            negation = run(SENT_BACK, "Neg", attrs=T, device="", op_inputs=inputs)
            return first_of(reader.enqueue(negation).queue_response[0].tensor[0])

        assert [negated(1, output) for output in (0, 1)] == [-2, -300_000]
        with fails(INVALID_ARGUMENT, "cannot pull from"):
            negated(2, 0)
