"""Any bundle goes through one .safetensors file, and what the libraries read, tensorctl reads."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from wire import BOOL, STRING, Peer, TensorProto, blob, pack_strings, send, tensor

BFLOAT16 = 14
PACKED = {"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}
# The bits of each dtype that safetensors 0.8 has.
BITS = {"BOOL": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BF16": 16, "C64": 64}
BITS |= {f"F8_{kind}": 8 for kind in ("E5M2", "E4M3", "E8M0", "E4M3FNUZ", "E5M2FNUZ")}
BITS |= {f"{kind}{bits}": bits for kind in "IUF" for bits in (16, 32, 64)} | {"I8": 8, "U8": 8}


def noise(size, end=256):
    return np.random.default_rng(size).integers(0, end, size, "u1").tobytes()


def file_of(text, data=b""):
    return struct.pack("<Q", len(text)) + text.encode() + data


def safetensors_of(tensors):
    """Each tensor is a dtype, a shape and bytes, and perhaps more members for its entry."""
    header, data = {}, b""
    for name, (dtype, shape, content, *more) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets, **dict(*more)}
        data += content
    return file_of(json.dumps(header), data)


def header_of(content):
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def read(content):
    return dict(safetensors.deserialize(content))


def put(daemon, content, *flags, **options):
    return daemon.ctl("send", "-", "--name=a", *flags, input=content, **options)


def get(daemon, *arguments):
    return daemon.ctl("get", *arguments, "-o", "-", "--format=safetensors").stdout


def described(daemon, name):
    stat = daemon.json("stat", name)
    return stat["digest"], stat["tensors"], stat["metadata"]


def test_every_dtype_of_safetensors_comes_back_from_every_device(start_with_devices):
    with pytest.raises(safetensors.SafetensorError) as refusal:
        read(safetensors_of({"a": ("?", [], b"")}))
    assert set(str(refusal.value).split("`")[3::2]) == set(BITS)
    tensors = {}
    for dtype, bits in BITS.items():
        for shape in [3, 8], [4, 3], [0, 3]:
            size = shape[0] * shape[1] * bits // 8
            tensors[f"{dtype}{shape}"] = dtype, shape, noise(size, 2 if dtype == "BOOL" else 256)
    tensors["long"] = "F6_E3M2", [1 << 20, 2], noise(3 << 19)
    Path("in").write_bytes(content := safetensors_of(tensors))
    devices = {device: f"{device}:0" for device in ("CPU", "SHM", "DISK", "GPU")}
    daemon = start_with_devices()
    for name, device in devices.items():
        daemon.ctl("send", "in", "--name", name, "--device", device)
        assert read(get(daemon, name)) == read(content)
    daemon.stop()
    daemon = start_with_devices()
    assert read(get(daemon, "CPU")) == read(content)
    for name in "SHM", "DISK":
        daemon.ctl("get", name, "-o", "out.safetensors")
        assert read(Path("out.safetensors").read_bytes()) == read(content)
        stored = read(Path(daemon.json("stat", name)["path"]).read_bytes())
        assert all(stored[key] == read(content)[key] for key in ("F4[3, 8]", "F8_E8M0[4, 3]"))


@pytest.mark.parametrize(
    ("dtype", "shape", "held"),
    [
        ("F4", [4, 64], ("float4_e2m1fn_x2", [4, 32])),
        ("F4", [256, 1], ("float4_e2m1fn", [256, 1])),
        ("F6_E2M3", [256], ("float6_e2m3fn", [256])),
        ("F6_E3M2", [128, 2], ("float6_e3m2fn", [128, 2])),
    ],
)
def test_packed_values_start_at_the_lowest_bit(daemon, dtype, shape, held):
    bits = BITS[dtype]
    versions = []
    for seed in range(2):
        codes = np.random.default_rng(seed).integers(0, 1 << bits, (256, 1), "u1")
        packed = np.packbits(np.unpackbits(codes, 1, bits, "little"), bitorder="little")
        put(daemon, safetensors_of({"w": (dtype, shape, packed.tobytes())}), "--keep=2")
        versions.append(codes.ravel().view(getattr(ml_dtypes, PACKED[dtype])).astype("f8"))
    (shown,) = daemon.json("stat", "a", "--head=256")["tensors"]
    assert (shown["dtype"], shown["shape"]) == held
    assert shown["values"] == versions[1].tolist()
    assert (shown["max"], shown["mean"]) == (versions[1].max(), versions[1].mean())
    (row,) = daemon.json("diff", "a")["tensors"]
    assert row["max_difference"] == abs(versions[1] - versions[0]).max()


def test_a_box_of_pairs_is_whole_bytes(daemon):
    pairs = np.arange(12, dtype="u1").reshape(3, 4)
    put(daemon, safetensors_of({"w": ("F4", [3, 8], pairs.tobytes())}))
    box = {"dtype": "F4", "shape": [2, 4], "data": pairs[1:, 1:3].tobytes()}
    assert read(get(daemon, "a:w", "--box=1:,1:3")) == {"w": box}


def of_every_dtype():
    sizes = {1: 4, 2: 8, 3: 4, 5: 2, 8: 8, 9: 8, 13: 4, 14: 2, 15: 2, 16: 2, 17: 2, 18: 16, 19: 2}
    sizes |= {22: 4, 23: 8, 55: 2, 57: 4}
    for dtype in TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number:
        for shape, count in ([], 1), ([3], 3), ([2, 4], 8), ([0], 0):
            content = noise(count * sizes.get(dtype, 1), 2 if dtype == BOOL else 16)
            if dtype == STRING:
                content = pack_strings([b"\xff\0"] * count)
            if dtype not in (0, 20, 21):  # None, resources and variants.
                yield tensor(dtype, shape, tensor_content=content)


def send_every_dtype(daemon):
    """Returns the number of tensors in the bundle "all", which also has awkward names."""
    protos = list(of_every_dtype())
    names = [
        "",
        "0",
        "0_1",
        "__metadata__",
        *(f"t{n}" if n % 3 else "" for n in range(len(protos))),
    ]
    metadata = [{"key": "tensord.type.0", "value": "\\u0000"}]
    with Peer(daemon.address) as peer:
        peer.ask(send("all", "DISK:0", *protos, names=names[: len(protos)], metadata=metadata))
    return len(protos)


@pytest.mark.parametrize("is_piped", [False, True])
def test_any_bundle_is_the_same_after_a_file(start_with_devices, is_piped):
    daemon = start_with_devices()
    count = send_every_dtype(daemon)
    expected = described(daemon, "all")
    daemon.stop()

    daemon = start_with_devices()
    result = daemon.ctl("get", "all", "-o", "-" if is_piped else "all.safetensors")
    assert "other programs will see" in result.stderr
    if is_piped:
        Path("all.safetensors").write_bytes(result.stdout)
    content = Path("all.safetensors").read_bytes()
    assert len(read(content)) == count
    put(daemon, content)
    assert described(daemon, "a") == expected
    daemon.ctl("send", "all.safetensors", "--name=a")
    assert described(daemon, "a") == expected


def test_a_file_of_a_device_or_a_backup_is_sent_as_its_bundle(start_with_devices):
    daemon = start_with_devices()
    send_every_dtype(daemon)
    expected = described(daemon, "all")
    daemon.ctl("sync", "--to-folder=backup")
    [on_disk] = Path("state/disk").glob("all@*")
    [in_backup] = Path("backup").glob("all@*/*.safetensors")
    for path in on_disk, in_backup:
        daemon.ctl("send", path, "--name=a")
        assert described(daemon, "a") == expected
        daemon.ctl("rm", "a")
        put(daemon, path.read_bytes())
        assert described(daemon, "a") == expected


def test_a_stored_file_that_was_changed_means_what_it_does_to_safetensors(daemon):
    metadata = {"tensord.checksum": "0" * 16, "tensord.format": "3", "tensord.type.0": "int4 2"}
    entry = {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}
    header = json.dumps({"__metadata__": metadata, "x": entry}, separators=",:")
    put(daemon, file_of(header, b"ab"))
    _, [stored], noted = described(daemon, "a")
    assert (stored["dtype"], noted) == ("uint8", metadata)


def test_other_programs_read_the_rest_of_a_file_that_has_strings(daemon, peer):
    text = tensor(STRING, [1], tensor_content=pack_strings([b"hi"]))
    half = tensor(BFLOAT16, [2], tensor_content=np.array([1, 2], ml_dtypes.bfloat16).tobytes())
    peer.ask(send("a", "", text, half, names=["s", "w"]))
    assert "use .safetensors" in daemon.ctl("get", "a", "-o", "a.npz", status=2).stderr
    assert (
        'no string [1], so other programs will see tensor "s"'
        in daemon.ctl("get", "a", "-o", "a.safetensors").stderr
    )
    with safetensors.safe_open("a.safetensors", "numpy") as file:
        assert (file.metadata(), file.get_tensor("w").tolist()) == (None, [1, 2])
        assert file.get_tensor("s").tobytes() == b"\2hi"


def test_an_ordinary_bundle_needs_no_notes(daemon):
    arrays = {"bytes": np.ones(8, "u1"), "halves": np.ones(4, "f2"), "doubles": np.ones(1)}
    np.savez("a.npz", **arrays)
    daemon.ctl("send", "a.npz")
    assert daemon.ctl("get", "a", "-o", "a.safetensors").stderr == ""
    header = header_of(Path("a.safetensors").read_bytes())
    assert [(name, *entry) for name, entry in header.items()] == [
        (name, "dtype", "shape", "data_offsets") for name in arrays
    ]


def test_standard_output_gets_a_format_that_has_the_dtype(daemon, peer):
    peer.ask(send("a", "", tensor(BFLOAT16, [1], tensor_content=b"ab")))
    assert read(daemon.ctl("get", "a", "-o", "-").stdout)["0"]["dtype"] == "BF16"


def test_among_several_files_the_unnamed_tensors_of_one_go_by_their_indexes(daemon, peer):
    peer.ask(send("a", "", blob(b"1"), blob(b"2")))
    daemon.ctl("get", "a", "-o", "two.safetensors")
    np.save("one.npy", 3)
    daemon.ctl("send", "one.npy", "two.safetensors")
    assert [each["name"] for each in daemon.json("stat", "one")["tensors"]] == ["one", "0", "1"]


def test_notes_are_read_as_the_manual_gives_them(daemon):
    words = {"dtype": "string", "shape": [2], "name": "", "index": 1}
    put(
        daemon,
        safetensors_of(
            {
                "1": ("U8", [5], b"\1\2abc", {"tensord": words}),
                "w": (
                    "F4",
                    [2],
                    b"\x72",
                    {"tensord": {"dtype": "float4_e2m1fn", "shape": [2], "index": 0}},
                ),
            }
        ),
    )
    shown = daemon.json("stat", "a", "--values")["tensors"]
    assert [(each["name"], each["dtype"], each["values"]) for each in shown] == [
        ("w", "float4_e2m1fn", [1, 6]),
        ("", "string", ["a", "bc"]),
    ]


@pytest.mark.parametrize(
    ("note", "cause"),
    [
        ({"dtype": "int128", "shape": []}, '"int128" is not supported'),
        ({"dtype": "qint32", "shape": [2]}, "4 bytes cannot be qint32 [2]"),
        ({"dtype": "string", "shape": [5]}, "at least 5 bytes"),
        ({"dtype": "string", "shape": [1]}, "lengths"),
    ],
)
def test_a_note_that_does_not_fit_is_refused(daemon, note, cause):
    content = safetensors_of({"w": ("U8", [4], b"abcd", {"tensord": note})})
    assert cause in put(daemon, content, status=2).stderr


ENTRY = '{"dtype":"U8","shape":[1],"data_offsets":[0,1]}'


@pytest.mark.parametrize(
    "text",
    [
        *(f'{space}{{"w":{ENTRY}}}' for space in (" ", "\t\r\n", "\n" * 300)),
        f'{{"w":{ENTRY},"w":{ENTRY}}}',
        f'{{"__metadata__":{{"k":"old","k":"new"}},"w":{ENTRY}}}',
        rf'{{"__metadata__":{{"k\u0000":"a\u0000b\\u0000\\\u0000"}},"w\u0000":{ENTRY}}}',
    ],
    ids=["space", "lines", "many lines", "two entries", "two keys", "nul"],
)
def test_unusual_headers_mean_what_they_do_to_safetensors(daemon, text):
    Path("in").write_bytes(content := file_of(text, b"x"))
    put(daemon, content)
    daemon.ctl("get", "a", "-o", "out.safetensors")
    assert read(Path("out.safetensors").read_bytes()) == read(content)
    with (
        safetensors.safe_open("in", "np") as old,
        safetensors.safe_open("out.safetensors", "np") as new,
    ):
        assert new.metadata() == old.metadata()


def test_a_header_must_be_an_object(daemon):
    assert "not an object" in put(daemon, file_of(" []"), status=2).stderr


def test_any_byte_but_0_is_true(daemon):
    mask = np.array([255, 0, 2, 1] * 50_000, "u1").view(bool)
    np.save("a.npy", mask)
    np.savez("a.npz", mask)
    safetensors.numpy.save_file({"a": mask}, "a.safetensors")
    proto = tensor(BOOL, mask.shape, tensor_content=mask.tobytes())
    Path("a.pb").write_bytes(proto.SerializeToString())
    for name in "a.npy", "a.npz", "a.safetensors", "a.pb":
        daemon.ctl("send", name, "--name=a")
        result = daemon.ctl("get", "a", "-o", "out.npy", "--base", name, "--json")
        assert np.load("out.npy").tobytes() == bytes(mask.tolist())
        assert json.loads(result.stdout)["bytes_moved"] < mask.size / 10


def test_npy_may_name_a_c_type(daemon):
    for letter in "?bBhHiIlLqQefdFD":
        text = repr({"descr": f"<{letter}", "fortran_order": False, "shape": (1,)}).encode()
        data = b"\1".ljust(np.dtype(letter).itemsize, b"\0")
        Path(f"{letter}.npy").write_bytes(
            b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + data
        )
    paths = list(Path().glob("*.npy"))
    daemon.ctl("send", *paths, "--name=a")
    daemon.ctl("get", "a", "-o", "a.npz")
    for path in paths:
        np.testing.assert_array_equal(np.load("a.npz")[path.stem], np.load(path), strict=True)


def test_strings_of_width_0_cost_no_more_than_their_file(daemon):
    np.save("few.npy", np.ndarray((2, 3), "U0"))
    daemon.ctl("send", "few.npy")
    [few] = daemon.json("stat", "few", "--values")["tensors"]
    assert few["shape"] == [2, 3] and set(few["values"]) == {""}
    for count in 1 << 40, 1 << 62:
        with open("many.npy", "wb") as file:
            header = {"descr": "|S0", "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(file, header)
        for command in ["send"], ["push", "queue"]:  # A push writes the tensor from one mapping.
            assert daemon.ctl(*command, "many.npy", status=None).returncode > 0
    assert daemon.names() == ["few"]


@pytest.mark.parametrize("strings", [[], [b""], [b"a\0", b"", bytes(3 << 19), b"\xff"]], ids=len)
def test_a_pb_lists_its_strings(daemon, strings):
    content = tensor(STRING, [len(strings)], string_val=strings).SerializeToString()
    put(daemon, content)
    assert daemon.ctl("get", "a", "-o", "-", "--format=pb").stdout == content
