"""tensord.aio."""

import asyncio
import functools
import gc
import os
import random
import socket
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensord
from checks import assert_same, noise, output_of
from harness import MIB, TIMEOUT, eventually
from tensord import aio


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        asyncio.run(asyncio.wait_for(test(*arguments, **options), TIMEOUT))

    return run


@pytest.fixture
def waiting(daemon):
    """An asyncio store, with connections apart from those of `store`."""
    with daemon.connect() as blocking:
        yield aio.Store(blocking)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    return caught.value


def test_it_has_every_call_of_the_blocking_api():
    for name in "Store", "Publisher", "Draft", "Reservation":
        calls = {call for call in dir(getattr(tensord, name)) if not call.startswith("_")}
        assert calls - set(dir(getattr(aio, name))) == set()


@in_a_loop
async def test_the_calls(daemon):
    table = noise("f4", 300, 1000)
    async with await aio.connect(daemon.address, timeout=TIMEOUT) as store:
        first = await store.send("a", {"w": table}, device="SHM:0", keep=3)
        async with store.publisher("a") as publisher:
            await asyncio.gather(*(publisher.send({"w": table[::-1]}) for _ in range(2)))
        await store.rollback("a", first)
        await store.fetch_into("a", {"w": (filled := np.empty_like(table))})
        assert_same(filled, table)
        assert (await store.fetch("a")).is_in_place and await store.contains("a")
        async with await store.reserve("r", {"x": ("int32", (3,))}, device="SHM:0") as arrays:
            arrays["x"] = 7
        assert (await store.take("r", if_version=arrays.version))["x"].tolist() == [7] * 3
        async with await store.open_draft("d", {"x": table, "y": table}) as draft:
            await asyncio.gather(
                draft.write({"x": table}), store.draft(draft.id).write({"y": table})
            )
        assert await store.run(tensord.Store.list, "d") == await store.history("d")
        assert [info.version async for info in store.changes("d", wait=False)] == [draft.version]
        with pytest.raises(tensord.NotFoundError):
            await store.fetch("r")
    with pytest.raises(tensord.CancelledError, match="closed"):
        await store.list()


@in_a_loop
async def test_calls_that_wait_hold_up_no_others_and_the_rest_take_turns(store, waiting):
    takers = [asyncio.create_task(waiting.take(f"job{n}", wait=True)) for n in range(40)]
    await until(lambda: store.status().connections == 41)
    await asyncio.gather(*(waiting.send(f"job{n}", n) for n in range(40)))
    assert [(await taker)[0] for taker in takers] == list(range(40))
    await until(lambda: store.status().connections <= 17)
    statuses = await asyncio.gather(*(waiting.status() for _ in range(500)))
    assert max(status.connections for status in statuses) <= 17


@in_a_loop
async def test_a_take_that_timed_out_leaves_the_next_item(store, waiting):
    for number in range(5):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiting.take("job", wait=True), 0.01)
        store.send("job", number)
        assert store.take("job")[0] == number


@in_a_loop
async def test_a_cancel_hangs_up_before_the_loop_goes_on():
    with socket.create_server("socket", family=socket.AF_UNIX) as server:
        store = await aio.connect("unix:socket")
        fetching = asyncio.create_task(store.fetch("a"))
        with server.accept()[0] as peer:
            assert await asyncio.to_thread(peer.recv, MIB)
            fetching.cancel()
            await asyncio.sleep(0)
            assert peer.recv(1, socket.MSG_DONTWAIT) == b""
            await cancel(fetching)


@in_a_loop
async def test_a_cancelled_send_tells_if_it_may_have_been_made():
    with socket.create_server("socket", family=socket.AF_UNIX) as server:
        for size, cause in (1, tensord.UnknownOutcomeError), (2 * MIB, tensord.CancelledError):
            store = await aio.connect("unix:socket")
            sending = asyncio.create_task(store.send("a", np.zeros(size, "u1"), device="CPU:0"))
            with server.accept()[0] as peer:
                assert await asyncio.to_thread(peer.recv, 1)
                assert type((await cancel(sending)).__cause__) is cause


@in_a_loop
async def test_connecting_and_sending_a_file_can_be_cancelled(waiting):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await aio.connect("unix:nothing", wait_for_daemon=True, reconnect=1000)
    os.mkfifo("pipe")
    sending = asyncio.create_task(waiting.send("a", Path("pipe")))
    with await asyncio.to_thread(open, "pipe", "wb"):
        await cancel(sending)
    assert await waiting.list() == []


class Removal:
    """Holds each take just ahead of its removal."""

    def __init__(self, monkeypatch):
        self.is_next, self.may_go = threading.Event(), threading.Event()
        confirm = tensord._native.confirm_take

        def held(connection):
            self.is_next.set()
            assert self.may_go.wait(TIMEOUT)
            confirm(connection)

        monkeypatch.setattr(tensord._native, "confirm_take", held)

    async def interrupt(self, action):
        await until(self.is_next.is_set)
        for _ in range(3):  # anyio cancels a task again in each turn of the loop.
            action()
            await asyncio.sleep(0)
        self.may_go.set()


@in_a_loop
async def test_a_cancel_during_the_removal_comes_after_the_bundle(store, waiting, monkeypatch):
    async def work():
        while True:
            taken.append(int((await waiting.take("job", wait=True))[0]))

    store.send("job", 7)
    taken, removal, worker = [], Removal(monkeypatch), asyncio.create_task(work())
    await removal.interrupt(lambda: worker.cancel("stop"))
    with pytest.raises(asyncio.CancelledError, match="stop"):
        await worker
    assert (taken, "job" in store) == ([7], False)


@in_a_loop
async def test_a_timeout_during_the_removal_gives_the_bundle(store, waiting, monkeypatch):
    async def expire():
        await until(removal.is_next.is_set)
        limit.reschedule(0)
        await until(limit.expired)
        await removal.interrupt(lambda: None)

    store.send("job", 7)
    removal = Removal(monkeypatch)
    async with asyncio.timeout(None) as limit:
        expiry = asyncio.create_task(expire())
        bundle = await waiting.take("job")
    await expiry
    assert (bundle[0], await waiting.list()) == (7, [])


@in_a_loop
async def test_a_removal_that_gets_no_answer_is_given_up_with_the_bundle(link, monkeypatch):
    monkeypatch.setattr(tensord._awaiting, "SHIELD_SECONDS", 0)
    link.direct.send("job", 7)
    removal, is_stalled, may_cut = Removal(monkeypatch), threading.Event(), threading.Event()
    link.on_cut = lambda: (is_stalled.set(), may_cut.wait(TIMEOUT))
    async with await aio.connect(link.address) as store:
        taking = asyncio.create_task(store.take("job"))
        await removal.interrupt(lambda: link.cut_after(0))
        await until(is_stalled.is_set)
        taking.cancel()
        with pytest.raises(tensord.UnknownOutcomeError) as caught:
            await taking
        may_cut.set()
    assert caught.value.bundle[0] == 7


async def at_any_moment(chance, awaitable):
    """Gives None if the cancel came first."""
    try:
        async with asyncio.timeout(2 ** chance.uniform(-17, -7)):
            return await awaitable
    except TimeoutError:
        return None


@in_a_loop
async def test_takes_that_are_cancelled_at_any_moment_get_each_item_once(store, waiting):
    chance, taken = random.Random(0), []
    for number in range(100):
        store.send("job", number, if_absent=True)
        for _ in range(3):
            if bundle := await at_any_moment(chance, waiting.take("job", wait=True)):
                break
        taken.append((bundle or store.take("job", wait=TIMEOUT))[0])
    assert taken == list(range(100))


@in_a_loop
async def test_a_watch_that_is_cancelled_at_any_moment_gives_each_item_once(store, waiting):
    chance, seen = random.Random(0), []
    watch = waiting.watch("", prefix=True)
    for number in range(100):
        store.send(f"n{number}", number)
        for _ in range(3):
            if bundle := await at_any_moment(chance, anext(watch)):
                seen.append(bundle[0])
    store.send("last", -1)
    async for bundle in watch:
        if bundle.name == "last":
            break
        seen.append(bundle[0])
    assert seen == list(range(100))


@in_a_loop
async def test_closing_ends_the_waits_of_other_tasks(store, waiting):
    closed, other = waiting.watch("a"), waiting.watch("a")
    calls = anext(closed, "ended"), anext(other), waiting.take("a", wait=True)
    first, *rest = map(asyncio.ensure_future, calls)
    await until(lambda: store.status().connections == 4)
    with pytest.raises(RuntimeError, match="another task"):
        await anext(closed)
    await closed.aclose()
    assert await first == "ended"
    await waiting.close()
    for task in rest:
        with pytest.raises(tensord.CancelledError):
            await task
    await until(lambda: store.status().connections == 1)


@in_a_loop
async def test_a_cancelled_block_frees_its_room(store, waiting):
    async def hold(opening):
        async with await opening("a", [("uint8", (MIB,))]):
            entered.set()
            await asyncio.Future()

    used = store.devices()[0].used
    for opening in waiting.open_draft, waiting.reserve:
        entered, holder = asyncio.Event(), asyncio.create_task(hold(opening))
        await entered.wait()
        await cancel(holder)
        await until(lambda: store.devices()[0].used < used + MIB)
    assert store.list() == []


@in_a_loop
async def test_no_idle_thread_keeps_a_bundle(store, waiting):
    store.send("a", 1)
    gc.disable()
    try:
        given = weakref.ref(await waiting.fetch("a")), weakref.ref(await anext(waiting.watch("a")))
        await until(lambda: [each() for each in given] == [None, None])
    finally:
        gc.enable()


@pytest.mark.parametrize("start", ["asyncio.run", "asyncio.new_event_loop().run_until_complete"])
def test_a_watch_or_a_wait_does_not_keep_a_program_from_ending(daemon, start):
    text = f"""
        import asyncio
        async def main():
            global tasks
            store = await tensord.aio.connect(sys.argv[1])
            calls = anext(store.watch("a")), store.take("a", wait=True)
            tasks = list(map(asyncio.ensure_future, calls))
            while (await store.status()).connections < 3:
                pass
        {start}(main())
        print("ended")
        """
    assert output_of(text, daemon.address) == "ended"
