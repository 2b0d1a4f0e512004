import pytest

pytest.register_assert_rewrite("followers")

from followers import SMALL, Line, await_ready  # noqa: E402


@pytest.fixture
def origin(start):
    return start(*SMALL)


@pytest.fixture
def line():
    """Makes lines, which are closed at the end of the test."""
    lines = []

    def make_one(daemon=None):
        lines.append(Line(daemon))
        return lines[-1]

    yield make_one
    for each in lines:
        each.close()


@pytest.fixture
def follow(start):
    """Starts a follower of a daemon or of a line, and waits until it has caught up."""

    def start_one(source, *flags, waits=True, **options):
        follower = start(*SMALL, f"--follow={source.address}", *flags, **options)
        if waits:
            await_ready(follower)
        return follower

    return start_one


@pytest.fixture
def relay(follow, line):
    """Starts a follower that advertises a line to itself, which is its `line`."""

    def start_one(source, *flags):
        way_in = line()
        follower = way_in.daemon = follow(source, f"--advertise={way_in.address}", *flags)
        follower.line = way_in
        return follower

    return start_one
