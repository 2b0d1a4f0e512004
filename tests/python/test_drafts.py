"""One version from several writers."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensord
from checks import assert_same, noise, output_of
from harness import MIB, TIMEOUT, code_blocks, eventually, run

TABLE = np.arange(48, dtype="f4").reshape(6, 8)


def shm_used(store):
    return next(device.used for device in store.devices() if device.name == "SHM:0")


def test_the_manual_s_example():
    (example,) = [code for code in code_blocks("python.md", "python") if "open_draft" in code]
    Path("example.py").write_text(example)
    assert run(sys.executable, "-B", "example.py").stdout == b"[0. 0. 1. 1. 2. 2.]\n"


@pytest.mark.parametrize("device", ["CPU:0", "SHM:0", "DISK:0"])
def test_a_draft_is_committed_once_all_is_covered(store, device):
    sent = {"w": noise("f4", 600, 500), "b": TABLE, "words": np.array([b"a", b"bc"], object)}
    old = store.send("a", 0)
    options = {"device": device, "metadata": {"step": "7"}, "keep": 2, "if_version": old}
    draft = store.open_draft("a", sent, **options)
    tiles = [np.s_[:250, :123], np.s_[250:, :123], np.s_[:1, 123:], np.s_[1:, 123:]]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda box: draft.write(sent["w"][box], boxes={"w": box}), tiles))
        draft.write({"words": sent["words"], "b": TABLE[:5]}, boxes={"b": np.s_[:5]})
        with pytest.raises(tensord.DeadlineExceededError):
            draft.wait(0.01)
        assert store.stat("a").version == old
        waiting = threads.submit(draft.wait, TIMEOUT)
        draft.write({1: TABLE[5:]}, boxes={1: np.s_[5:]})
    bundle = store.fetch("a")
    assert [info.version for info in store.history("a")] == [waiting.result(), old]
    assert (bundle.metadata, bundle.device) == ({"step": "7"}, device)
    assert_same(bundle["w"], sent["w"])
    assert_same(bundle["b"], TABLE)
    assert bundle["words"].tolist() == [b"a", b"bc"]


def test_other_processes_write_by_the_id_or_by_a_pickle(daemon, store):
    text = """
        import pickle
        table = np.arange(48, dtype="f4").reshape(6, 8)
        by_id = tensord.connect(sys.argv[1]).draft(np.int64(sys.argv[2]))
        for draft, box in (by_id, np.s_[:, :3]), (pickle.load(sys.stdin.buffer), np.s_[:, 3:]):
            with draft:
                draft.write(table[box], boxes={0: box})
        print(by_id.wait())
        """
    with store.open_draft("a", [("float32", (6, 8))]) as draft:
        printed = output_of(text, daemon.address, draft.id, input=pickle.dumps(draft))
    assert draft.version == int(printed)
    assert_same(store.fetch("a", if_version=draft.version)[0], TABLE)


def test_the_forms_of_a_manifest(store):
    sent = {"x": TABLE, "y": np.int8(3), "z": np.zeros((0, 2), "c8")}
    store.send("model", sent | {"words": np.array(["a", "bc"])})
    pairs = {"x": (np.float32, [6, 8]), "y": ("i1", ()), "z": (np.dtype("c8"), (0, 2))}
    described = store.stat("model").tensors
    for manifest, tensors in (sent, sent), (pairs, sent), (described, store.fetch("model")):
        with store.open_draft("a", manifest) as draft:
            draft.write(tensors)
        assert store.stat("a", version=draft.version).tensors == described[: len(tensors)]
    for kind, cause, item in [
        (TypeError, "no pair", [2, 3]),
        (TypeError, "no dtype", (None, (2,))),
        (TypeError, "float33", ("float33", (2,))),
        (TypeError, "give the strings", ("string", (2,))),
        (ValueError, "dimension", ("f4", (-1,))),
        (ValueError, "size", ("f4", (2**40, 2**40))),
    ]:
        with pytest.raises(kind, match=f"tensor 'x'.*{cause}"):
            store.open_draft("a", {"x": item})
    with pytest.raises(tensord.ResourceExhaustedError):
        store.open_draft("a", {"x": ("u1", (2**40,))})


def test_a_bad_write_leaves_the_draft_as_it_was(store):
    with store.open_draft("a", {"x": TABLE}) as draft:
        draft.write(TABLE[:3], boxes={"x": np.s_[:3]})
        rest = TABLE[3:]
        for kind, cause, array, boxes in [
            (tensord.InvalidArgumentError, "overlap", rest[:2, :1], {"x": np.s_[2:4, 7:]}),
            (tensord.InvalidArgumentError, "overlap", TABLE, None),
            (tensord.OutOfRangeError, "4:7", rest, {"x": np.s_[4:7]}),
            (tensord.NotFoundError, "ball", rest, {"ball": np.s_[3:]}),
            (tensord.InvalidArgumentError, "int32", rest.astype("i4"), {"x": np.s_[3:]}),
            (tensord.InvalidArgumentError, "float64", rest.astype("f8"), {"x": np.s_[3:]}),
            (tensord.InvalidArgumentError, r"\[8, ?3\]", rest.T, {"x": np.s_[3:]}),
            (tensord.InvalidArgumentError, r"\[2, ?8\]", rest[1:], {"x": np.s_[3:6]}),
            (ValueError, "1 boxes, but 2 arrays", [rest, rest], {"x": np.s_[3:]}),
            (ValueError, "not among", {"x": rest}, {"y": np.s_[3:]}),
        ]:
            with pytest.raises(kind, match=cause):
                draft.write(array, boxes=boxes)
        assert "a" not in store
        draft.write(rest, boxes={"x": np.s_[3:]})
    assert_same(store.fetch("a")["x"], TABLE)


def test_after_the_commit_only_an_empty_write_succeeds(store):
    draft = store.open_draft("a", TABLE)
    draft.write(TABLE)
    draft.write({})
    draft.write(TABLE[6:6], boxes={0: np.s_[6:6]})
    with pytest.raises(tensord.AbortedError, match="committed"):
        draft.write(-TABLE)
    with pytest.raises(tensord.FailedPreconditionError, match="too late"):
        draft.abort()
    assert_same(store.fetch("a", if_version=draft.wait())[0], TABLE)


def test_an_exception_in_any_writer_s_block_aborts_the_draft(store):
    before = shm_used(store)
    draft = store.open_draft("a", [("u1", (8 * MIB,))], device="SHM:0", lease=1000)
    assert shm_used(store) >= before + 8 * MIB
    with pytest.raises(ZeroDivisionError), store.draft(draft.id):
        raise ZeroDivisionError
    for call in draft.wait, lambda: draft.write(np.zeros(8 * MIB, "u1")):
        with pytest.raises(tensord.AbortedError, match="was aborted"):
            call()
    eventually(lambda: shm_used(store) == before)
    with pytest.raises(ZeroDivisionError), draft:
        raise ZeroDivisionError
    with store.open_draft("a", TABLE) as draft:
        draft.abort()
    assert store.list() == []


def test_the_opener_s_block_fails_if_a_part_never_comes(store):
    with (
        pytest.raises(tensord.AbortedError, match="lease"),
        store.open_draft("a", TABLE, lease=0.01) as draft,
    ):
        pass
    with pytest.raises(tensord.AbortedError, match="lease"):
        draft.write(TABLE)
    assert store.list() == []


def test_a_draft_s_condition_is_checked_at_the_commit(store):
    draft = store.open_draft("a", TABLE, if_absent=True)
    version = store.send("a", 1)
    with pytest.raises(tensord.AlreadyExistsError):
        draft.write(TABLE)
    with pytest.raises(tensord.AbortedError):
        draft.wait()
    assert store.stat("a").version == version


def test_an_unknown_draft(store):
    draft = store.draft(2**64 - 1)
    for call in draft.wait, draft.abort, lambda: draft.write(TABLE):
        with pytest.raises(tensord.NotFoundError, match=f"no draft {2**64 - 1}"):
            call()
    for number in 0, -1, 2**64:
        with pytest.raises(ValueError, match="id"):
            store.draft(number)


@pytest.mark.parametrize("shapes", [[], [(0, 2)], [(2,), (0, 2)]])
def test_a_draft_needs_no_write_for_an_empty_tensor_and_accepts_a_late_one(store, shapes):
    arrays = {f"t{index}": np.ones(shape) for index, shape in enumerate(shapes)}
    with store.open_draft("sparse", arrays) as draft:
        for key, array in arrays.items():
            draft.write({key: array})
    assert [array.shape for array in store.fetch("sparse").values()] == shapes
