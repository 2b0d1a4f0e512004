"""A second or so of the soak of queues, which `make soak` runs for minutes."""

from contextlib import closing

import pytest
from model import Violation
from pipeline import Pipeline, check

SOUND = ["pushing 1 7", "pushed 1 7", "popping 2", "got 2 7", "done 2 7", "confirmed 2 7"]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (SOUND[:4], "lost"),
        ([*SOUND, "popping 3", "got 3 7"], "again"),
        (["popping 3", *SOUND, "got 3 7", "confirmed 3 7"], "twice"),
        ([*SOUND, "popping 3", "got 3 8"], "foreign"),
        ([*SOUND, "torn 3 7"], "torn"),
    ],
)
def test_the_checks_notice(lines, complaint):
    assert check(SOUND)["confirmed"] == 1
    with pytest.raises(Violation, match=f"^{complaint}"):
        check(lines)


def test_each_item_is_delivered_until_it_is_confirmed_and_never_after():
    events = "consumer killed", "daemon killed", "confirmed", "redelivered"
    with closing(Pipeline(seed=3, device="SHM:0")) as pipeline:
        for _ in range(30):  # A crowded machine needs more than one round.
            pipeline.run(1)
            if all(pipeline.tally[event] for event in events):
                return
    raise AssertionError(f"too little happened: {pipeline.tally}")
