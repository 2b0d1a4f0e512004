"""A few seconds of the followers' soak, which `make soak` runs for minutes."""

from contextlib import closing

from tree import Tree


def test_followers_end_equal_after_kills_and_cuts():
    with closing(Tree(seed=1)) as tree:
        for _ in range(10):  # A crowded machine needs more than one round.
            tree.run(5)
            if all(tree.tally[event] for event in ("killed", "cut", "step", "remove", "read SHM")):
                return
    raise AssertionError(f"too little happened: {tree.tally}")
