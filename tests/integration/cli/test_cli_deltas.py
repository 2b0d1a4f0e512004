"""--base and --encoding in tensorctl, and the digest. A relay counts the bytes that travel."""

import json
import os
import pty
import re
import select
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import MIB, SANITIZED, TENSORCTL, TIMEOUT, VECTORS, eventually, run
from relay import Relay
from safetensors.numpy import load_file, save, save_file
from wire import FLOAT32, blob, send, tensor


class Meter(Relay):
    """Runs tensorctl through itself, and counts what passes in both directions."""

    passed = 0

    def permit(self, size):
        permitted = super().permit(size)
        with self.lock:
            self.passed += permitted
        return permitted

    def command(self, *arguments):
        return [str(word) for word in (TENSORCTL, "--server", self.address, *arguments)]

    def moved(self, *arguments, **options):
        self.passed = 0
        self.result = run(*self.command(*arguments), **options)
        return self.passed


@pytest.fixture
def meter(daemon):
    meter = Meter(lambda: daemon.address)
    yield meter
    meter.close()


def model(seed):
    rng = np.random.default_rng(seed)
    return {
        "a": rng.normal(size=(1000, 1001)).astype("f4"),
        "b": rng.normal(size=300_001).astype("f2"),
        "empty": np.zeros((0, 3), "i4"),
        "steps": np.int64([seed]),
    }


def trained(arrays):
    """One element in a thousand has changed."""
    copies = {name: array.copy() for name, array in arrays.items()}
    for array in copies.values():
        array.reshape(-1)[::1000] += 1
    return copies


OLD = model(1)
NEW = trained(OLD)
SIZE = sum(array.nbytes for array in OLD.values())
LITTLE = SIZE // 50


def save_shards(arrays):
    Path("folder").mkdir()
    for name, array in arrays.items():
        save_file({name: array}, f"folder/{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in arrays}}
    Path("folder/model.safetensors.index.json").write_text(json.dumps(index))
    return ["folder"]


def save_each(convert):
    def save_all(arrays):
        return [np.save(name, convert(array)) or f"{name}.npy" for name, array in arrays.items()]

    return save_all


# Each writes a base, and gives its paths.
BASES = {
    "safetensors": lambda arrays: save_file(arrays, "base") or ["base"],
    "npz": lambda arrays: np.savez_compressed("base.npz", **arrays) or ["base.npz"],
    "folder": save_shards,
    "npy": save_each(np.asarray),
    "fortran": save_each(np.asfortranarray),
    "pipe": lambda arrays: ["-"],
}


@pytest.fixture(autouse=True)
def files(in_a_folder_of_its_own):
    save_file(OLD, "old.safetensors")
    save_file(NEW, "new.safetensors")


def publish_both(daemon):
    daemon.ctl("send", "old.safetensors", "--name=m", "--keep=2")
    daemon.ctl("send", "new.safetensors", "--name=m")


def assert_stored(daemon, arrays):
    daemon.ctl("get", "m", "-o", "stored.safetensors", "--encoding=plain")
    np.testing.assert_equal(load_file("stored.safetensors"), arrays)


@pytest.mark.parametrize("kind", BASES)
def test_only_the_changes_travel_with_any_kind_of_base(daemon, meter, kind):
    flags = [f"--base={path}" for path in BASES[kind](OLD)]
    daemon.ctl("send", "old.safetensors", "--name=m", "--keep=2")
    assert meter.moved("send", "new.safetensors", "-nm", *flags, input=save(OLD)) < LITTLE
    assert_stored(daemon, NEW)
    assert meter.moved("get", "m", "-o", "got.npz", *flags, input=save(OLD)) < LITTLE
    np.testing.assert_equal(dict(np.load("got.npz")), NEW)


def test_a_checkpoint_is_a_base(daemon):
    prefix = VECTORS / "checkpoint/sample"
    daemon.ctl("send", prefix)
    daemon.ctl("send", prefix, "--base", prefix)
    daemon.ctl("diff", "sample", prefix, "--check")


def test_a_reader_follows_a_name_in_one_file(daemon, meter):
    arrays = OLD
    daemon.ctl("send", "old.safetensors", "--name=m")
    daemon.ctl("get", "m", "-o", "x.safetensors", "--encoding=delta")
    for _ in range(3):
        arrays = trained(arrays)
        daemon.ctl("send", "-", "--name=m", input=save(arrays))
        assert meter.moved("get", "m", "--base=x.safetensors", "-o", "x.safetensors") < LITTLE
        np.testing.assert_equal(load_file("x.safetensors"), arrays)


def test_a_get_that_fails_leaves_the_base_that_it_was_to_replace(daemon, meter):
    publish_both(daemon)
    flags = "--base=old.safetensors", "-o", "old.safetensors", "--reconnect=0"
    meter.cut_after(2000)
    meter.moved("get", "m", *flags, status=4)
    np.testing.assert_equal(load_file("old.safetensors"), OLD)


@pytest.mark.parametrize("output", ["x.npy", "x.pb", "x.npz", "x.safetensors"])
@pytest.mark.parametrize("name", ["", "w"])
def test_a_file_that_has_gained_or_lost_the_tensors_name_is_a_base(
    daemon, meter, peer, name, output
):
    for arrays in OLD, NEW:
        proto = tensor(FLOAT32, arrays["a"].shape, tensor_content=arrays["a"].tobytes())
        peer.ask(send("m", "", proto, names=[name], keep=2))
        if arrays is OLD:
            daemon.ctl("get", "m", "-o", output)
    assert meter.moved("get", "m", "--base", output, "-o", "got.npy") < LITTLE
    assert np.array_equal(np.load("got.npy"), NEW["a"])


def test_parts_of_a_bundle_with_a_base(daemon, meter):
    publish_both(daemon)
    base = "--base=old.safetensors"
    assert meter.moved("get", "m:b", "m:a", base, "-o", "got.npz") < LITTLE
    np.testing.assert_equal(dict(np.load("got.npz")), {"a": NEW["a"], "b": NEW["b"]})
    for flag, expected in ("--rows=3:600", NEW["a"][3:600]), ("--box=:,5:", NEW["a"][:, 5:]):
        daemon.ctl("get", "m:a", flag, base, "-o", "got.npy")
        assert np.array_equal(np.load("got.npy"), expected)
    update = {"a": trained(NEW)["a"]}
    flags = "-nm", "--update", "--base=new.safetensors"
    assert meter.moved("send", "-", *flags, input=save(update)) < LITTLE
    assert_stored(daemon, NEW | update)


def test_a_take_with_a_base(daemon, meter):
    publish_both(daemon)
    assert meter.moved("get", "m", "--take", "--base=old.safetensors", "-o", "x.npz") < LITTLE
    np.testing.assert_equal(dict(np.load("x.npz")), NEW)
    assert daemon.names() == []


def test_tensors_that_are_added_removed_or_reshaped_cost_only_themselves(daemon, meter):
    changed = {"a": NEW["a"], "c": np.arange(20_000, dtype="i4"), "steps": np.int8([1, 2])}
    save_file(changed, "new.safetensors")
    daemon.ctl("send", "old.safetensors", "--name=m", "--keep=2")
    most = LITTLE + changed["c"].nbytes
    assert meter.moved("send", "new.safetensors", "-nm", "--base=old.safetensors") < most
    assert meter.moved("get", "m", "--base=old.safetensors", "-o", "got.safetensors") < most
    np.testing.assert_equal(load_file("got.safetensors"), changed)


def with_a_flipped_bit(arrays):
    flipped = arrays["a"].copy()
    flipped.view("u4")[400, 7] ^= 1
    return arrays | {"a": flipped}


WRONG_BASES = {
    "another model": model(2),
    "other names": {f"{name}2": array for name, array in OLD.items()},
    "other sizes": {name: array[: len(array) // 2] for name, array in OLD.items()},
    "another dtype": OLD | {"a": OLD["a"].view("u1")},
    "one bit": with_a_flipped_bit(OLD),
    "the new version": NEW,
    "nothing": {},
}


@pytest.mark.parametrize("kind", WRONG_BASES)
def test_a_wrong_base_gives_the_right_bytes(daemon, kind):
    save_file(WRONG_BASES[kind], "base")
    for source in "new.safetensors", "-":
        daemon.ctl("send", "old.safetensors", "--name=m", "--keep=2")
        daemon.ctl("send", source, "--name=m", "--base=base", input=save(NEW))
        assert_stored(daemon, NEW)
    daemon.ctl("get", "m", "--base=base", "-o", "got.safetensors")
    np.testing.assert_equal(load_file("got.safetensors"), NEW)


def test_a_send_with_a_base_makes_a_name_that_is_new(daemon):
    daemon.ctl("send", "new.safetensors", "--name=m", "--base=old.safetensors")
    assert_stored(daemon, NEW)


@pytest.mark.parametrize("command", ["send", "get"])
def test_a_transfer_with_a_base_outlasts_a_cut(daemon, meter, command):
    daemon.ctl("send", "old.safetensors", "--name=m", "--keep=2")
    steps = {"send": ["new.safetensors", "-nm"], "get": ["m", "-o", "got.safetensors"]}
    for step, arguments in steps.items():
        if step == command:
            meter.cut_after(2000)
        assert meter.moved(step, *arguments, "--base=old.safetensors") < 2 * LITTLE
    assert meter.cuts == 1
    np.testing.assert_equal(load_file("got.safetensors"), NEW)


def test_a_base_that_is_cut_short_meanwhile_gives_the_right_bytes(daemon, monkeypatch):
    # tsan.supp names the signal handler, and ThreadSanitizer must remember its stack to match that.
    monkeypatch.setenv("TSAN_OPTIONS", "history_size=7", prepend=" ")
    old = daemon.json("send", "old.safetensors", "--name=m", "--keep=2")["version"]
    flags = "--base=old.safetensors", "--newer-than", old, "-o", "got.safetensors"
    with subprocess.Popen(daemon.command("get", "m", *flags)) as get:
        eventually(lambda: {"op": "stat", "code": "OK", "count": 1} in daemon.json("status")["ops"])
        os.truncate("old.safetensors", MIB)
        daemon.ctl("send", "new.safetensors", "--name=m")
        assert get.wait(TIMEOUT) == 0
    np.testing.assert_equal(load_file("got.safetensors"), NEW)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--base=none"], 3, '--base: "none": cannot open'),
        (["--base=cut"], 2, '--base: "cut": the file is truncated'),
        (["--base=."], 2, "a model's folder"),
        (["--base=old.safetensors"] * 2, 2, "two tensors have the name"),
        (["--base=old.safetensors", "--encoding=plain"], 2, "not both"),
        (["--encoding=zip"], 2, "use auto, plain, delta or compress"),
    ],
)
def test_bad_flags_change_nothing(daemon, flags, status, cause):
    Path("cut").write_bytes(save(OLD)[:-1])
    daemon.ctl("send", "old.safetensors", "--name=m")
    for command in ["send", "new.safetensors", "-nm"], ["get", "m", "-o", "got.npz"]:
        assert cause in daemon.ctl(*command, *flags, status=status).stderr
    assert not Path("got.npz").exists()
    assert_stored(daemon, OLD)


def test_standard_input_is_not_its_own_base(daemon):
    assert "own base" in daemon.ctl("send", "-", "-nm", "--base=-", input=b"", status=2).stderr


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs memory of its own")
@pytest.mark.parametrize("base", ["big.npy", "big.npz"])
def test_a_base_takes_no_anonymous_memory(daemon, base):
    array = np.zeros(96 * MIB, "u1")
    np.save("big.npy", array)
    np.savez("big.npz", array)
    daemon.ctl("send", "big.npy")
    limited = ["sh", "-c", 'ulimit -d 65536 && exec "$@"', "sh"]
    for command in ["get", "big", "-o", "/dev/null", "-f", "npy"], ["send", "big.npy"]:
        result = run(*limited, *daemon.command(*command, "--base", base, "--json"))
        assert json.loads(result.stdout)["bytes_moved"] < MIB


@pytest.mark.parametrize(
    ("flags", "variable", "is_compressed"),
    [
        ([], "", False),
        (["--encoding=delta"], "", False),
        (["--encoding=compress"], "plain", True),
        ([], "compress", True),
        (["--encoding=plain"], "compress", False),
        (["--encoding=auto"], "compress", False),
    ],
)
def test_the_encoding_comes_from_the_flag_and_then_the_environment(
    daemon, meter, flags, variable, is_compressed
):
    environment = os.environ | {"TENSORD_ENCODING": variable}
    for command in (
        ["send", "old.safetensors", "-nm"],
        ["get", "m", "-o", "got.safetensors"],
        ["stat", "m", "--values"],
        ["diff", "m", "old.safetensors", "--check"],
    ):
        moved = meter.moved(*command, *flags, env=environment)
        assert moved < 0.95 * SIZE if is_compressed else moved > SIZE
    np.testing.assert_equal(load_file("got.safetensors"), OLD)


def test_bench_moves_plain_data_whatever_the_environment(daemon):
    environment = os.environ | {"TENSORD_ENCODING": "delta"}
    daemon.ctl("bench", "--size=2M", "--duration=1ms", env=environment)
    assert daemon.json("status")["bytes_saved"] == 0
    daemon.ctl("bench", "--size=2M", "--duration=1ms", "--encoding=delta")
    assert daemon.json("status")["bytes_saved"] > 0


def test_the_bytes_saved_are_shown(daemon, meter):
    plain = daemon.json("send", "old.safetensors", "--name=m", "--keep=2")
    assert (plain["bytes_moved"], plain["bytes_saved"]) == (SIZE, 0)
    assert b"saved" not in daemon.ctl("get", "m", "-o", "got.npz").stdout
    saved = 0
    for command in ["send", "new.safetensors", "-nm"], ["get", "m", "-o", "got.npz"]:
        on_the_wire = meter.moved(*command, "--base=old.safetensors", "--json")
        shown = json.loads(meter.result.stdout)
        assert on_the_wire - 2000 < shown["bytes_moved"] < on_the_wire
        assert shown["bytes_moved"] + shown["bytes_saved"] == shown["size"] == SIZE
        saved += shown["bytes_saved"]
    assert daemon.json("status")["bytes_saved"] == pytest.approx(saved, abs=200)
    assert re.search(rb"Bytes saved: +8\.8 MiB\n", daemon.ctl("status").stdout)

    figures = rb"4 tensors, 4\.4 MiB \([\d.]+ (KiB|B) moved, 4\.4 MiB saved\), version \d+"
    got = daemon.ctl("get", "m", "-o", "got.npz", "--base=old.safetensors").stdout
    assert re.fullmatch(rb'wrote "got.npz": ' + figures + rb"\n", got)
    sent = daemon.ctl("send", "old.safetensors", "-nm", "--base=new.safetensors").stdout
    assert re.fullmatch(rb'sent "m": ' + figures + rb", which replaced \d+\n", sent)


def test_the_progress_bar_shows_the_bytes_saved(daemon):
    np.save("big.npy", np.zeros(64 * MIB, "u1"))
    daemon.ctl("send", "big.npy")
    master, terminal = pty.openpty()
    command = daemon.command("get", "big", "--base=big.npy", "-o", "-")
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as get:
        # The bar is drawn only for a slow transfer, so the output is held up until it comes.
        while b"saved" not in shown and get.stdout.read(MIB):
            if select.select([master], [], [], 0.05)[0]:
                shown += os.read(master, 4096)
        get.stdout.read()
    os.close(master)
    os.close(terminal)
    assert re.search(rb"of 64\.0 MiB .*/s  saved [\d.]+ MiB", shown)


def test_the_digest_depends_on_the_content_alone(daemon, peer):
    def digest(*arguments):
        return daemon.json("stat", *arguments)["digest"]

    first = peer.ask(send("a", "", blob(b"abc"), keep=2)).version
    peer.ask(send("a", "", blob(b"abd")))
    peer.ask(send("b", "CPU:1", blob(b"abd")))
    assert re.fullmatch("[0-9a-f]{32}", digest("a"))
    assert digest("a") == digest("b") == digest("a", "--values") == digest("a:0", "--rows=1:", "-v")
    assert digest("a") != digest("a", "--at", first) == digest("a", "--at", first, "--values")
    assert f"Digest:   {digest('a')}\n".encode() in daemon.ctl("stat", "a").stdout
    assert digest("a", "--no-digest") is digest("a", "--no-digest", "--values") is None
    assert b"Digest" not in daemon.ctl("stat", "a", "--no-digest").stdout
