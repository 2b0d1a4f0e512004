"""Each allocation, file call and socket call of the daemon fails in turn, in a queue's requests."""

from contextlib import suppress

import pytest
from callers import LINK_ERRORS
from faults import EXHAUSTIVE, FAULTS, Rig
from queues import contents, figures, pop, push
from wire import OK, UNKNOWN, Peer, request

pytestmark = pytest.mark.faults

DEVICES = "DISK:0", "CPU:0", "SHM:0", "GPU:0"


@pytest.mark.parametrize("device", DEVICES if EXHAUSTIVE else DEVICES[:1])
@pytest.mark.parametrize("fault", ["memory", "files", "sockets"])
def test_no_failure_loses_an_item_or_brings_one_back(start_with_devices, device, fault):
    rig = Rig(start_with_devices)
    address, fault = rig.daemon.address, FAULTS[fault]

    def story(peer):
        """Ahead of each step, yields what the queue may have if the story ends there."""
        yield [b"a"], [b"a", b"b"]
        peer.write(push(b"b", max_length=2, wait_ms=-1))
        code = peer.reply().code
        if code not in (OK, UNKNOWN):
            yield ([b"a"],)
        assert code == OK
        yield ([b"a", b"b"],)
        lease, _ = pop(peer, count=2)
        yield [b"a", b"b"], [b"a"], [b"b"], []
        peer.ask(request(confirm=lease))
        yield ([],)

    def attempt(point):
        with Peer(address) as peer:
            peer.ask(push(b"a", device))
        rig.await_hang_ups()
        promises = [([b"a"],)]
        with (
            rig.plan.failing(fault, point),
            suppress(AssertionError, *LINK_ERRORS),
            Peer(address) as peer,
        ):
            for promise in story(peer):
                promises.append(promise)  # noqa: PERF402
        rig.await_hang_ups()
        assert rig.plan.has_struck() or promises[-1] == ([],)
        with Peer(address) as peer:
            assert figures(peer)["q"].leased == 0
            assert contents(rig.daemon).get("q", []) in promises[-1]
            peer.ask(request(remove_queue={"name": "q"}))
        rig.await_idle()

    rig.sweep("queue", attempt, min(fault.stride, 3))
    rig.finish()
