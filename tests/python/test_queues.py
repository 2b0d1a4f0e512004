"""Queues from Python, and so through the C client."""

import asyncio
import gc
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from checks import assert_same, noise, script
from harness import MIB, TIMEOUT, eventually, growing_times, read_until


@pytest.fixture
def threads(store):
    with ThreadPoolExecutor(8) as executor:
        yield executor
        store.close()


def figures(store, name="q"):
    return next((queue for queue in store.queues() if queue.name == name), None)


def await_waiting(store, producers=0, consumers=0):
    def is_so():
        queue = figures(store)
        return queue and (queue.waiting_producers, queue.waiting_consumers) == (
            producers,
            consumers,
        )

    eventually(is_so)


def drain(store, name="q"):
    with store.pop_many(name, 1024) as items:
        return [int(item[0].flat[0]) for item in items]


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_items_come_whole_and_in_order(store, device):
    sent = [{"x": noise("f4", n), "y": np.arange(3)} for n in (0, 10, 50_000, 2 * MIB)]
    ids = [store.push("q", sent[0], device=device, metadata={"k": "v"})]
    ids += [store.push("q", item) for item in sent[1:]]
    assert ids == sorted(set(ids))
    for id, expected in zip(ids, sent, strict=True):
        with store.pop("q") as item:
            assert (item.id, item.name, item.device, item.deliveries) == (id, "q", device, 1)
            assert item.metadata == ({"k": "v"} if id == ids[0] else {})
        for key in "xy":
            assert_same(item[key], expected[key])
    with pytest.raises(tensord.NotFoundError, match="no item"):
        store.pop("q")
    assert figures(store) == tensord.QueueInfo("q", device, 0, 0, 0, 0, 0, 4, 4, 0, 0)
    assert store.traffic().size == 2 * sum(item["x"].nbytes + 24 for item in sent)


def test_an_exception_returns_the_item_to_the_front(store):
    store.push_many("q", [1, 2, 3])
    with pytest.raises(KeyError), store.pop("q"), store.pop("q") as second:
        second["missing"]
    with store.pop_many("q", 5) as items:
        assert [(item[0], item.deliveries) for item in items] == [(1, 2), (2, 2), (3, 1)]


def test_an_item_that_is_dropped_or_whose_process_is_killed_returns(daemon, store):
    store.push("q", 1)
    store.pop("q", lease=3600)
    gc.collect()
    holder = "item = tensord.connect(sys.argv[1]).pop('q', wait=True, lease=3600); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(holder, daemon.address), **pipes) as process:
        read_until(process.stdout, bool)
        assert figures(store).leased == 1
        process.kill()
    with store.pop("q", wait=TIMEOUT) as item:
        assert item.deliveries == 3


def test_a_lease_that_ends_goes_to_a_waiting_consumer_and_cannot_be_confirmed(store):
    store.push("q", 1)
    slow = store.pop("q", lease=0.01)
    with store.pop("q", wait=TIMEOUT) as item:
        assert (item.id, item.deliveries) == (slow.id, 2)
        for late in slow.renew, slow.confirm:
            with pytest.raises(tensord.AbortedError, match="no longer on this lease"):
                late()
        assert figures(store).leased == 1
    assert figures(store).length == 0


def test_a_late_confirmation_counts_if_nobody_has_popped_the_item_since(store):
    store.push("q", 1)
    with store.pop("q", lease=0.001):
        eventually(lambda: figures(store).returned == 1)
    assert figures(store).length == 0


def test_a_renewal_moves_the_end_of_only_its_items(store):
    store.push_many("q", [1, 2])
    with store.pop_many("q", 2, lease=3600) as items:
        items[1].renew(0.001)
        with store.pop("q", wait=TIMEOUT) as again:
            assert again[0] == 2
        items[0].confirm()
        with pytest.raises(tensord.FailedPreconditionError, match="already"):
            items[0].requeue()
        with pytest.raises(tensord.AbortedError):
            items[1].requeue()


def test_a_batch_s_block_acts_on_the_items_that_are_left(store):
    store.push_many("q", range(4))
    with pytest.raises(KeyError), store.pop_many("q", 3) as items:
        items[1].confirm()
        raise KeyError
    with store.pop_many("q", 3) as items:
        items[2].requeue()
    assert drain(store) == [3]


def test_each_item_wakes_one_waiting_consumer_in_the_order_of_their_coming(store, threads):
    pops = []
    for count in 1, 2, 3:
        pops.append(threads.submit(store.pop, "q", wait=True))
        await_waiting(store, consumers=count)
    assert figures(store).device is None
    for number, pop in enumerate(pops):
        store.push("q", number)
        assert pop.result(TIMEOUT)[0] == number
    with pytest.raises(tensord.DeadlineExceededError):
        store.pop("other", wait=0.001)
    assert [queue.name for queue in store.queues()] == ["q"]


@pytest.mark.parametrize("size", [8, 5 * MIB])
@pytest.mark.parametrize("device", ["CPU:0", "DISK:0"])
def test_a_bound_makes_producers_wait_until_an_item_is_confirmed(store, threads, device, size):
    def push(value, **options):
        return store.push("q", np.full(size, value, "u1"), max_length=1, device=device, **options)

    push(1)
    with pytest.raises(tensord.ResourceExhaustedError, match="is full: it has 1 item"):
        push(2, wait=False)
    with pytest.raises(tensord.DeadlineExceededError, match="still full"):
        push(3, wait=0.001)
    waiting = threads.submit(push, 4)
    await_waiting(store, producers=1)
    with store.pop("q"):
        assert figures(store).waiting_producers == 1
    waiting.result(TIMEOUT)
    assert drain(store) == [4]
    eventually(lambda: all(device.used < 4 * MIB for device in store.devices()))


def test_a_small_item_does_not_pass_a_large_one_that_waits(store, threads):
    def push(value, size):
        return store.push("q", np.full(size, value, "u1"), max_bytes=100)

    push(1, 50)
    large = threads.submit(push, 2, 90)
    await_waiting(store, producers=1)
    small = threads.submit(push, 3, 10)
    await_waiting(store, producers=2)
    assert drain(store) == [1]
    assert large.result(TIMEOUT) < small.result(TIMEOUT)
    with pytest.raises(tensord.InvalidArgumentError, match="may have only 100 B"):
        push(4, 101)


def test_the_wait_for_room_comes_on_top_of_the_timeout(store):
    for milliseconds in growing_times(100):
        store.timeout = seconds = milliseconds / 1000
        with pytest.raises(tensord.Error) as caught:
            store.push_many(f"q{milliseconds}", [1, 2, 3], max_length=1, wait=1.5 * seconds)
        if "still full" in str(caught.value):
            assert len(caught.value.pushed) == 1
            return


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0"])
def test_dropping_the_oldest_spares_what_is_on_a_lease(store, device):
    store.push("q", 0, device=device)
    with store.pop("q") as held:
        store.push_many("q", range(1, 6), max_length=3, drop_oldest=True)
        held.requeue()
    assert (figures(store).dropped, drain(store)) == (3, [0, 4, 5])
    store.push("q", 6)
    with store.pop("q"):
        store.push_many("q", [7, 8], max_bytes=8, drop_oldest=True)
    assert drain(store) == [8]


def test_a_batch_ends_at_its_first_failure_and_leaves_no_gap(store):
    items = [np.full(size, i, "u1") for i, size in enumerate([10, 10, 90, 10])]
    with pytest.raises(tensord.ResourceExhaustedError) as caught:
        store.push_many("q", items, max_bytes=100, wait=False)
    assert (len(caught.value.pushed), drain(store)) == (2, [0, 1])
    assert len(store.push_many("q", iter(range(700)))) == 700
    assert drain(store) == list(range(700))


@pytest.mark.parametrize("size", [4, 3 * MIB])
def test_a_batch_s_generator_may_reuse_its_array(store, size):
    def frames():
        frame = np.empty(size, "u1")
        for number in range(4):
            frame[:] = number
            yield frame

    store.push_many("q", frames())
    assert drain(store) == [0, 1, 2, 3]


def test_the_items_ahead_of_one_that_is_no_array_are_pushed(store):
    with pytest.raises(TypeError, match="no array") as caught:
        store.push_many("q", iter([1, 2, object(), 3]))
    assert (len(caught.value.pushed), drain(store)) == (2, [1, 2])


def test_queues_and_bundles_have_separate_names(store):
    store.push("q", 1)
    for call in store.fetch, store.remove:
        with pytest.raises(tensord.NotFoundError, match="only a queue"):
            call("q")
    assert store.list() == list(store.changes("q", wait=False)) == []
    store.send("q", 2)
    with store.pop("q") as item:
        store.push("next", item)
        store.remove_queue("q")
        with pytest.raises(tensord.AbortedError):
            item.confirm()
    assert (store.fetch("q")[0], drain(store, "next"), figures(store)) == (2, [1], None)
    with pytest.raises(tensord.NotFoundError, match="no queue"):
        store.remove_queue("q")


def test_a_listing_has_every_page(store):
    names = [f"a/{i:03}" for i in range(300)]
    for name in "a", *names, "b":
        store.push(name, 1)
    assert [queue.name for queue in store.queues("a/")] == names


def test_bad_arguments_name_their_cause(store):
    for call, cause in [
        (lambda: store.push("a:b", 1), "colon"),
        (lambda: store.pop(""), "empty"),
        (lambda: store.push("q", 1, drop_oldest=True), "needs a bound"),
        (lambda: store.pop("q", lease=3601), "at most an hour"),
        (lambda: store.pop_many("q", 1025), "at most 1024"),
    ]:
        with pytest.raises(tensord.InvalidArgumentError, match=cause):
            call()
    with pytest.raises(TypeError, match="one item"):
        store.push_many("q", {"x": 1})
    assert store.queues() == []


def test_a_confirmation_outlives_its_connection_and_its_daemon():
    options = {"no_gpu": True, "state_dir": "state", "listen": "unix:socket"}
    with tensord.serve(**options), tensord.connect("unix:socket") as producer:
        producer.push_many("q", [1, 2])
        store = tensord.connect("unix:socket")
        item = store.pop("q")
    with tensord.serve(**options), store:
        item.confirm()
        assert drain(store) == [2]


def test_tasks_push_and_pop_and_a_cancel_returns_the_item(daemon, store):
    async def hold(queues, held):
        async with queues.pop("q", wait=True):
            held.set()
            await asyncio.Event().wait()

    async def main():
        async with await tensord.aio.connect(daemon.address) as queues:
            # More wait than may run at once, and must not keep the consumer from its turn.
            pushes = asyncio.gather(*(queues.push("q", i, max_length=1) for i in range(20)))
            holder = asyncio.create_task(hold(queues, held := asyncio.Event()))
            await held.wait()
            holder.cancel()
            got = []
            while len(got) < 20:
                async with await queues.pop_many("q", 2, wait=True) as items:
                    got += [(int(item[0]), item.deliveries) for item in items]
            await pushes
            waiting = asyncio.create_task(queues.pop("q", wait=True))
            await asyncio.to_thread(await_waiting, store, consumers=1)
            waiting.cancel()
            return got

    got = asyncio.run(asyncio.wait_for(main(), TIMEOUT))
    assert sorted(value for value, _ in got) == list(range(20))
    assert [deliveries for _, deliveries in got] == [2] + 19 * [1]
    await_waiting(store)
