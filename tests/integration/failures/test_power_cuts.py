"""A power cut at any moment loses nothing that was acknowledged, and brings nothing back."""

import errno
import functools
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from callers import LINK_ERRORS
from definitions import scaling
from faults import CHANGE, EXHAUSTIVE, FALLIBLE, Plan
from harness import ROOT, SANITIZED, Daemon, DaemonDied, eventually
from histories import NAMES, Author, read_histories, without
from histories import story as history_story
from overwrites import refusing_links, run_op, words
from queues import figures, pop, push
from volume import Volume, lay_out, resolve
from wire import DATA_LOSS, NOT_FOUND, OK, UNKNOWN, Peer, blob, request, send

pytestmark = pytest.mark.faults

DAMAGED = "damaged"
PREFIXES = "run/one", "theirs/whole"


def flags_for(folder):
    return f"--state-dir={folder}/state", f"--checkpoint-dir={folder}/deep/kept", "--no-gpu"


def keyed(folder, prefix):
    return words(f"{folder}/deep/kept/{prefix}", shape=[]), words("t"), words("")


def as_one(histories):
    """The names that keep versions count as one, since a move must not lose both of its own."""
    return {"histories": tuple(histories.items()) if any(histories.values()) else None}


def read_state(peer, folder):
    """What each bundle, function and checkpoint holds."""
    state = {each.name: each.size for each in peer.ask(request(list_functions={})).signatures}
    for each in peer.ask(request(list={})).bundles:
        if each.name not in NAMES:
            state[each.name] = DAMAGED if each.is_damaged else peer.fetch(each.name)[1]
    for name, queue in figures(peer).items():
        if queue.length:
            state[f"queue {name}"] = tuple(pop(peer, name, count=queue.length)[1])
    for prefix in PREFIXES:
        data = run_op(peer, "RestoreV2", *keyed(folder, prefix), dtypes="[uint8]")
        state[prefix] = None if data == NOT_FOUND else data
    return state | as_one(read_histories(peer))


class Story:
    """A promise has the values that each name may have, and the highest version given out."""

    def __init__(self):
        Path("volume/deep").mkdir(parents=True)
        self.volume, self.plan = Volume("volume"), Plan.create()
        self.state, self.version, self.daemon = {}, 0, None

    def promise(self, *states):
        names = {name for state in states for name in state}
        self.volume.promise = {n: {s.get(n) for s in states} for n in names}, self.version
        self.volume.record()

    @contextmanager
    def changing(self, changes, *on_the_way):
        self.promise(self.state, self.state | changes, *(self.state | c for c in on_the_way))
        yield
        self.state |= changes
        self.promise(self.state)

    def ask(self, frames, changes, *on_the_way, **expected):
        with self.changing(changes, *on_the_way):
            self.version = max(self.version, self.peer.ask(frames, **expected).version)

    def put(self, name, content, device="DISK:0"):
        self.ask(send(name, device, blob(content)), {name: content if device == "DISK:0" else None})

    def start(self):
        with self.volume.attend() as referee:
            self.daemon = Daemon(
                *flags_for("volume"),
                "--shm-dir=shm",
                program=FALLIBLE / "tensord",
                env=self.plan.env | {"FAULT_REFEREE": str(referee.fileno())},
                pass_fds=[referee.fileno()],
            )
        self.peer = Peer(self.daemon.address)

    def stop(self, how=signal.SIGTERM):
        if self.daemon:
            self.peer.close()
            self.daemon.stop(how)

    @contextmanager
    def killed_before_sync(self, is_the_one):
        self.volume.intervene = lambda call, name: call == "sync" and is_the_one(name) and "kill"
        with pytest.raises((DaemonDied, *LINK_ERRORS)):
            yield
        self.volume.intervene = lambda call, name: None
        self.stop(signal.SIGKILL)


def first_starts(story):
    """Each is killed between making a folder and syncing its parent."""
    story.promise({})
    for folder in "deep/kept", "state", "state/functions":
        with story.killed_before_sync(lambda _, folder=folder: Path("volume", folder).exists()):
            story.start()
    story.start()


def bundles(story):
    story.put("a", b"first")
    story.put("a", b"second")
    story.ask(request(copy={"name": "a", "device": "SHM:0"}), {"a": None})
    story.ask(request(copy={"name": "a", "device": "DISK:0"}), {"a": b"second"})
    move = request(copy={"name": "a", "new_name": "b", "is_move": True})
    story.ask(move, {"a": None, "b": b"second"})
    story.put("b", b"third")
    story.ask(request(remove={"name": "b"}), {"b": None})


def a_queue(story):
    story.ask(push(b"a", "DISK:0"), {"queue q": (b"a",)})
    dropping = push(b"b", max_length=1, drops_oldest=True)
    story.ask(dropping, {"queue q": (b"b",)}, {"queue q": (b"a", b"b")})
    story.ask(request(confirm=pop(story.peer)[0]), {"queue q": None})


def make_changes(story, changes):
    for change in changes:
        after = without(change.states[-1], "CPU", "SHM")
        with story.changing(as_one(after), *map(as_one, change.after_a_crash("CPU", "SHM"))):
            answer = change.attempt(story.daemon.address)
            assert answer.code == OK, answer
            story.version = max(story.version, answer.reply.version)


def kept_versions(story):
    make_changes(story, history_story("DISK:0", "SHM:0"))


def a_dropped_version(story):
    """Nothing syncs its unlink, and then a version on another device keeps more."""
    author = Author()
    for device, keep in ("DISK:0", 1), ("DISK:0", 1), ("CPU:0", 3):
        author.send("one", device, keep)
    make_changes(story, author.changes)
    with story.changing(as_one(author.state)):
        story.stop()
    story.start()
    author.remove("one")
    make_changes(story, author.changes[-1:])


def functions(story):
    for definition in scaling(1, "old"), scaling(2, "newer"):
        frames = request(register_function={"name": "f", "function_def": definition})
        story.ask(frames, {"f": len(definition)})
    story.ask(request(remove_function={"name": "f"}), {"f": None})


def kills(story):
    """A change that was cut short binds the next daemon, once that has served it."""
    register = request(register_function={"function_def": scaling(1, "g")})
    for folder, frames, changes in [
        ("disk", send("c", "DISK:0", blob(b"cut short")), {"c": b"cut short"}),
        ("functions", register, {"g": len(scaling(1, "g"))}),
    ]:
        with story.changing(changes):
            with story.killed_before_sync(folder.__eq__):
                story.peer.ask(frames)
            story.start()
            assert read_state(story.peer, "volume").items() >= changes.items()


def a_failed_unlink(story):
    def fail_once(call, name):
        story.plan.kinds = CHANGE if call == "unlink" and not story.plan.calls else 0

    story.plan.first, story.plan.last, story.plan.errnum = 1, 1, errno.EIO
    story.volume.intervene = fail_once
    with story.changing({"c": None}):
        syncs = len(story.volume.syncs())
        story.peer.ask(send("c", "SHM:0", blob(b"x")), UNKNOWN, "a restart may")
        eventually(lambda: len(story.volume.syncs()) > syncs)


def damage(story):
    story.put("d", b"sound")
    (path,) = Path("volume/state/disk").glob("d@*")
    path.write_bytes(path.read_bytes().replace(b"sound", b"round"))
    story.ask(request(verify={"name": "d"}), {"d": DAMAGED}, {"d": None}, code=DATA_LOSS)
    story.ask(request(remove={"name": "d"}), {"d": None})


def checkpoints(story):
    with story.changing({"run/one": b"saved"}):
        assert run_op(story.peer, "SaveV2", *keyed("volume", "run/one"), blob(b"saved")) == b""
    # As TensorFlow writes its own part: nothing is synced.
    shutil.copytree("volume/deep/kept/run", "volume/deep/kept/theirs/parts")
    part, whole = (f"volume/deep/kept/theirs/{name}" for name in ("parts/one", "whole"))
    with story.changing({"theirs/whole": b"saved"}):
        assert run_op(story.peer, "MergeV2Checkpoints", words(part), words(whole, shape=[])) == b""
    story.volume.intervene = refusing_links(story.plan)
    with story.changing({"run/one": b"again"}):
        assert run_op(story.peer, "SaveV2", *keyed("volume", "run/one"), blob(b"again")) == b""


def a_clean_restart(story):
    story.put("e", b"in memory", "CPU:0")
    story.put("f", b"as well", "CPU:0")
    with story.changing({"e": b"in memory", "f": b"as well"}):
        story.stop()
    story.start()
    story.ask(request(remove={"name": "f"}), {"e": None, "f": None})
    story.stop(signal.SIGKILL)


def a_migration(story):
    """Format 1 saved each CPU bundle as a file like those of DISK."""
    story.start()
    story.put("old", b"saved long ago")
    story.stop()
    with story.changing({"old": b"saved long ago"}, {"old": None}):
        (path,) = Path("volume/state/disk").glob("old@*")
        Path("volume/state/cpu-0").mkdir()
        path.rename(Path("volume/state/cpu-0", path.name))
        for folder in "state", "state/disk", "state/cpu-0":
            story.volume.record("sync", Path("volume", folder).stat().st_ino)
    story.start()
    story.ask(request(remove={"name": "old"}), {"old": None})


CHAPTERS = first_starts, bundles, a_queue, functions, kills, a_failed_unlink, damage, checkpoints


@pytest.fixture
def volume():
    story = Story()
    try:
        for chapter in *CHAPTERS, kept_versions, a_dropped_version, a_clean_restart, a_migration:
            chapter(story)
    finally:
        story.stop(signal.SIGKILL)
    story.volume.close()
    return story.volume


@functools.cache
def recovered(image):
    """What a daemon finds there, and the ceiling of the versions."""
    shutil.rmtree("image", ignore_errors=True)
    lay_out(image, Path("image"))
    ceiling = int(dict(image).get("./state/versions") or 0)
    try:
        daemon = Daemon(*flags_for("image"))
    except DaemonDied as death:
        return {"the daemon": death.args}, ceiling
    try:
        with Peer(daemon.address) as peer:
            return read_state(peer, "image"), ceiling
    finally:
        daemon.stop(signal.SIGKILL)


def broken_promises(cuts):
    for (allowed, version), image in cuts:
        found, ceiling = recovered(image)
        if ceiling < version:
            yield f"version {version} may be given out again"
        for name in found | allowed:
            if found.get(name) not in allowed.get(name, {None}):
                yield f"{name} is {found.get(name)}, not one of {allowed.get(name)}"


@pytest.mark.skipif(SANITIZED and not EXHAUSTIVE, reason="it starts too many daemons")
def test_every_promise_outlives_a_power_cut(volume):
    assert not set(broken_promises(volume.power_cuts()))


WRAPPERS = "td_sync", "td_sync_parent", "td_folder_sync"


def count_syncs_in_the_source():
    call = re.compile(rf"(?m)^ .*\b(fsync|fdatasync|{'|'.join(WRAPPERS)})\(")
    calls = sum(len(call.findall(path.read_text())) for path in (ROOT / "lib").rglob("*.c"))
    return calls - len(WRAPPERS)


@pytest.mark.skipif(not EXHAUSTIVE, reason="make test-faults runs it")
def test_that_fails_if_any_one_sync_is_taken_out(volume):
    assert not set(broken_promises(volume.power_cuts()))
    addresses = sorted({address for moment in volume.syncs() for address in moment.callers})
    places = resolve(FALLIBLE / "tensord", addresses)

    def line_of(moment):
        callers = (place for address in moment.callers for place in places[address])
        return next((at for f, at in callers if "lib/" in at and f not in WRAPPERS), None)

    lines = set(map(line_of, volume.syncs())) - {None}
    assert len(lines) == count_syncs_in_the_source(), sorted(lines)
    for line in sorted(lines):
        cuts = volume.power_cuts(lambda moment, line=line: line_of(moment) == line)
        broken = next(broken_promises(cuts), None)
        assert broken, f"nothing needs the sync at {line}"
        print(f"Without {line}: {broken}")
