"""tensorctl diff. The expected figures come from numpy, ml_dtypes and Python's integers."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from harness import MIB, SANITIZED, VECTORS, run
from safetensors.numpy import save, save_file
from wire import MESSAGES, STRING, pack_strings, send, tensor

# TensorFlow's name for each dtype, and the numpy type that has its values.
DTYPES = {
    "DT_HALF": np.float16,
    "DT_FLOAT": np.float32,
    "DT_DOUBLE": np.float64,
    **{
        f"DT_{name.upper()}": getattr(ml_dtypes, name)
        for name in ("bfloat16", "int4", "uint4", "float8_e5m2", "float8_e5m2fnuz")
        + ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz")
        + ("int2", "float4_e2m1fn", "float6_e2m3fn", "float8_e8m0fnu", "complex32")
    },
    **{f"DT_{name.upper()}": name for name in ("bool", "complex64", "complex128")},
    **{f"DT_{u}INT{n}": f"{u.lower()}int{n}" for u in ("", "U") for n in (8, 16, 32, 64)},
    **{f"DT_Q{name.upper()}": name for name in ("int8", "uint8", "int16", "uint16", "int32")},
}
NUMBERS = MESSAGES["tensorflow.TensorProto"].DESCRIPTOR.fields_by_name["dtype"].enum_type


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.decode().splitlines()]


def put(peer, dtype, arrays):
    """Sends a version of the bundle "a", whose tensors have no names."""
    number = NUMBERS.values_by_name[dtype].number
    protos = [tensor(number, array.shape, tensor_content=array.tobytes()) for array in arrays]
    return peer.ask(send("a", "", *protos, keep=9)).version


def put_arrays(daemon, arrays):
    np.savez("sent.npz", **arrays)
    return daemon.json("send", "sent.npz", "--name=a", "--keep=9")["version"]


def random_bits(rng, count, dtype):
    end = {"bool": 2, "int4": 16, "uint4": 16, "int2": 4}.get(dtype.name, 256)
    return rng.integers(0, end, count * dtype.itemsize, "u1").view(dtype)


def expected_figures(old, new):
    width = old.dtype.itemsize
    is_changed = (old.view("u1") != new.view("u1")).reshape(-1, width).any(axis=1)
    old, new = old[is_changed], new[is_changed]
    if "int" in old.dtype.name or old.dtype == bool:
        largest = max((abs(int(a) - int(b)) for a, b in zip(old, new, strict=True)), default=0)
        return is_changed.sum(), largest if largest < 2**63 else str(largest), 0
    with np.errstate(all="ignore"):
        old, new = (
            side.astype("c16" if "complex" in old.dtype.name else "f8") for side in (old, new)
        )
        is_nan = np.isnan(old) | np.isnan(new)
        largest = np.abs(old - new)[~is_nan].max(initial=0)
    largest = "inf" if np.isinf(largest) else pytest.approx(largest, rel=1e-15, abs=0)
    return is_changed.sum(), largest, is_nan.sum()


def figures(row):
    return row["changed_count"], row["max_difference"], row["nan_count"]


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_agrees_with_numpy(daemon, peer, name):
    rng, dtype = np.random.default_rng(1), np.dtype(DTYPES[name])
    # The many short tensors show single elements, and the long ones cross every buffer's end.
    counts = [0, *[1] * 60, 3, 1025, (256 << 10) // dtype.itemsize + 1, 70001]
    shares = [1] * (len(counts) - 2) + [0.002, 0]
    olds = [random_bits(rng, count, dtype) for count in counts]
    news = [random_bits(rng, count, dtype) for count in counts]
    for old, new, share in zip(olds, news, shares, strict=True):
        is_kept = rng.random(len(old)) >= share
        new.view(f"V{dtype.itemsize}")[is_kept] = old.view(f"V{dtype.itemsize}")[is_kept]
    put(peer, name, olds)
    put(peer, name, news)

    report = daemon.json("diff", "a")
    expected = [expected_figures(old, new) for old, new in zip(olds, news, strict=True)]
    assert [figures(row) for row in report["tensors"]] == expected
    assert [(row["element_count"], row["share"], row["status"]) for row in report["tensors"]] == [
        (count, changed / max(count, 1), "changed" if changed else "same")
        for count, (changed, _, _) in zip(counts, expected, strict=True)
    ]
    assert figures(report["total"]) == expected_figures(np.concatenate(olds), np.concatenate(news))


def test_the_edges_of_numbers(daemon):
    inf, nan = np.inf, np.nan
    cases = {
        "zero": (np.float32([0.0]), np.float32([-0.0]), (1, 0, 0)),
        "payload": (*np.uint32([[0x7FC00000], [0x7FC00001]]).view("f4"), (1, 0, 1)),
        "kept": (np.float32([nan, inf, 1]), np.float32([nan, inf, 3]), (1, 2, 0)),
        "diverged": (np.float16([1, 2]), np.float16([nan, 2.5]), (2, 0.5, 1)),
        "infinite": (np.float32([inf]), np.float32([-inf]), (1, "inf", 0)),
        "wide": (np.float32([2.0**127]), np.float32([-(2.0**127)]), (1, 2.0**128, 0)),
        "signed": (np.int64([-(2**63)]), np.int64([2**63 - 1]), (1, str(2**64 - 1), 0)),
        "close": (np.uint64([2**64 - 1]), np.uint64([2**64 - 2]), (1, 1, 0)),
        "modulus": (np.complex64([1 + 1j]), np.complex64([4 + 5j]), (1, 5, 0)),
        "part": (np.array([complex(inf, 1)]), np.array([complex(inf, 3)]), (1, 2, 0)),
        "mixed": (np.array([complex(inf, nan)]), np.array([0j]), (1, 0, 1)),
    }
    for side in range(2):
        put_arrays(daemon, {name: case[side] for name, case in cases.items()})
    rows = daemon.json("diff", "a")["tensors"]
    assert {row["name"]: figures(row) for row in rows} == {n: c[2] for n, c in cases.items()}
    assert f"signed int64 [1] changed 1 100% {2**64 - 1} 0" in lines(daemon.ctl("diff", "a"))


def test_strings_are_compared_whole(daemon, peer):
    long = b"x" * 100_000
    pairs = [(b"ab", b"a"), (b"c", b"bc"), (b"", b""), (long, long), (long + b"a", long + b"b")]
    pairs += [(long, b""), *((b"%d" % n, b"%d" % (n + (n % 7 == 0))) for n in range(40_000))]
    for strings in zip(*pairs, strict=True):
        protos = [
            tensor(STRING, [len(part)], tensor_content=pack_strings(part))
            for part in (strings, [], strings[:3])
        ]
        peer.ask(send("a", "", *protos, keep=2))
    report = daemon.json("diff", "a")
    changed = sum(old != new for old, new in pairs)
    assert [figures(row) for row in report["tensors"]] == [(n, None, 0) for n in (changed, 0, 2)]
    assert report["total"]["max_difference"] is None


OLD = {
    "gone": np.int8([1]),
    "bias": np.float32([1, 2, 3]),
    "cast": np.float32([1, 2]),
    "frozen": np.arange(6, dtype="i2").reshape(2, 3),
    "turned": np.zeros((2, 3), "f4"),
}
NEW = {
    "turned": OLD["turned"].T.copy(),
    "frozen": OLD["frozen"],
    "cast": np.float16([1, 2]),
    "fresh": np.ones(70_000, "?"),
    "bias": np.float32([1, 2.25, 3]),
}


def test_tensors_that_come_go_move_and_change_their_type(daemon):
    old, new = put_arrays(daemon, OLD), put_arrays(daemon, NEW)
    assert lines(daemon.ctl("diff", "a")) == [
        "TENSOR DTYPE SHAPE STATUS CHANGED SHARE MAX DIFFERENCE NANS",
        "turned float32 [2,3] -> [3,2] reshaped - - - -",
        "frozen int16 [2,3] same 0 0% 0 0",
        "cast float32 -> float16 [2] retyped - - - -",
        "fresh bool [70000] added - - - -",
        "bias float32 [3] changed 1 33.3% 0.25 0",
        "gone int8 [1] removed - - - -",
        "TOTAL - - - 1 11.1% 0.25 0",
        "",
        f'"a", from version {old} to version {new}: 6 tensors, 1 same, 1 changed, 1 added, '
        "1 removed, 1 retyped, 1 reshaped",
    ]
    report = daemon.json("diff", "a")
    assert (report["name"], report["from"], report["to"], report["same"]) == ("a", old, new, False)
    assert set(report["total"]["tensors"].values()) == {1}
    gone = {"dtype": "int8", "shape": [1]}
    assert report["tensors"][-1] == {"name": "gone", "status": "removed", "from": gone, "to": None}


def test_files_are_read_as_send_reads_them(daemon):
    old, _ = put_arrays(daemon, OLD), put_arrays(daemon, NEW)
    expected = {row["name"]: row for row in daemon.json("diff", "a")["tensors"]}
    np.savez_compressed("new.npz", **NEW)
    Path("model").mkdir()
    save_file(NEW, "model/model.safetensors")
    for name, array in NEW.items():
        np.save(name, np.asfortranarray(array))
    for files in ["new.npz"], ["model"], [f"{name}.npy" for name in NEW], ["-"]:
        result = daemon.ctl("diff", "a", *files, "--from", old, "--json", input=save(NEW))
        report = json.loads(result.stdout)
        assert {row["name"]: row for row in report["tensors"]} == expected
        assert (report["from"], report["to"]) == (old, None)
        daemon.ctl("diff", "a", *files, "--check", input=save(NEW))
    daemon.ctl("send", VECTORS / "checkpoint/sample")
    assert daemon.json("diff", "sample", VECTORS / "checkpoint/sample")["same"]


def test_a_bundle_is_the_same_as_any_file_that_get_makes_of_it(daemon, peer):
    narrow, wide = tensor(4, [1], tensor_content=b"a"), tensor(1, [1], tensor_content=b"abcd")
    peer.ask(send("unnamed", "", narrow, wide))
    peer.ask(send("single", "", wide, names=["w"]))
    for name, files in ("unnamed", ["a.npz", "a.safetensors"]), ("single", ["a.npy", "a.pb"]):
        for file in files:
            daemon.ctl("get", name, "-o", file)
            daemon.ctl("diff", name, file, "--check")


def test_flags_choose_the_versions(daemon):
    a, b, c = (put_arrays(daemon, {"w": np.int32([value])}) for value in (1, 10, 100))
    for flags, expected in [
        ([], (b, c, 90)),
        (["--from", a], (a, c, 99)),
        (["--to", b], (a, b, 9)),
        (["--from", c, "--to", a], (c, a, 99)),
        (["--from", c], (c, c, 0)),
    ]:
        report = daemon.json("diff", "a", *flags)
        assert (report["from"], report["to"], report["total"]["max_difference"]) == expected
    assert f"keeps no version before {a}" in daemon.ctl("diff", "a", "--to", a, status=3).stderr


def test_exit_codes(daemon):
    version = put_arrays(daemon, OLD)
    assert "--keep 2" in daemon.ctl("diff", "a", status=3).stderr
    assert 'no bundle "b"' in daemon.ctl("diff", "b", status=3).stderr
    assert "none.npy" in daemon.ctl("diff", "a", "none.npy", status=3).stderr
    daemon.ctl("diff", "a", "--from", version + 1, status=3)
    daemon.ctl("diff", "a", "sent.npz", "--to", version, status=2)
    assert "two tensors" in daemon.ctl("diff", "a", "sent.npz", "sent.npz", status=2).stderr
    assert "truncated" in daemon.ctl("diff", "a", "-", input=save(OLD)[:-1], status=2).stderr
    put_arrays(daemon, OLD)
    daemon.ctl("diff", "a", "--check")
    put_arrays(daemon, OLD | {"more": np.int8([])})
    assert "1 added" in daemon.ctl("diff", "a", "--check", status=7).stdout.decode()


def test_a_share_is_rounded_to_neither_none_nor_all(daemon):
    zeros = np.zeros(100_000, "u1")
    one = np.eye(1, 100_000, dtype="u1")[0]
    put_arrays(daemon, {"few": zeros, "most": zeros})
    put_arrays(daemon, {"few": one, "most": 1 - one})
    assert [line.split()[5] for line in lines(daemon.ctl("diff", "a"))[1:3]] == ["0.001%", "99.9%"]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs address space of its own")
def test_a_diff_needs_less_memory_than_the_tensors_have(daemon):
    array = np.zeros(64 * MIB, "u1")
    put_arrays(daemon, {"w": array})
    array[-1] = 7
    old = daemon.json("ls")[0]["version"]
    put_arrays(daemon, {"w": array})
    limited = ["sh", "-c", 'ulimit -v 49152 && exec "$@"', "sh"]
    for files in [], ["sent.npz"]:
        result = run(*limited, *daemon.command("diff", "a", *files, "--from", old, "--json"))
        assert figures(json.loads(result.stdout)["total"]) == (1, 7, 0)
