"""The kernels that move data, beside TensorFlow's."""

import itertools
import math
import random

import ml_dtypes
import numpy as np
import pytest
from array_cases import MOVERS, Cases, ints
from operands import COMMON, noise
from runtime import (
    DTYPES,
    INVALID_ARGUMENT,
    NOT_FOUND,
    RESOURCE_EXHAUSTED,
    Refused,
    assert_same,
)

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
WITHOUT_STRINGS = "Snapshot", "MatrixDiagV3", "MatrixSetDiagV3"  # In TensorFlow.
REVERSIBLE = [np.dtype(each) for each in (*INTEGERS, *FLOATS, bool, np.complex128, object)]


@pytest.mark.parametrize("op", MOVERS)
def test_random_cases(runtime, op):
    rng = random.Random(op)
    cases = Cases(op, lambda shape: noise(rng, dtype, shape))
    total, accepted = {"StridedSlice": 1200, "GatherV2": 500}.get(op, 160), 0
    dtypes = COMMON[:-1] if op in WITHOUT_STRINGS else COMMON
    for number in range(total):
        dtype = dtypes[number % len(dtypes)]
        accepted += runtime.check(op, *getattr(cases, op)()) is not None
    assert accepted > total / 3


@pytest.mark.parametrize("op", MOVERS)
def test_every_dtype_moves_alike(runtime, op):
    """TensorFlow lacks kernels for some, so it moves positions in a table of values instead."""
    rng = random.Random(op)
    cases = Cases(op, lambda shape: noise(rng, np.uint8, shape) % 15 + 1)

    def look_up(value, table):
        if isinstance(value, list):
            return [look_up(item, table) for item in value]
        return table[value.ravel()].reshape(value.shape) if value.dtype == np.uint8 else value

    compared = 0
    while compared < 3:
        inputs, attrs = getattr(cases, op)()
        positions = runtime.check(op, inputs, attrs)
        if not positions or positions[0].size < 4:
            continue
        compared += 1
        for dtype in REVERSIBLE if op == "ReverseV2" else DTYPES.values():
            table = noise(rng, dtype, [16]).copy()
            table[0] = b"" if dtype.kind == "O" else np.zeros((), dtype)
            ours = runtime.ours.run(op, look_up(inputs, table), attrs)
            for pair in zip(ours, look_up(positions, table), strict=True):
                assert_same(*pair)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
def test_tensors_of_many_blocks(runtime, dtype):
    rng = random.Random(1)
    image, deep = noise(rng, dtype, [2, 131, 150, 3]), noise(rng, dtype, [1, 37, 41, 70])
    flat = image.ravel()
    for x in image, deep:
        for perm in (0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3), (3, 2, 1, 0):
            runtime.agree("Transpose", [x, ints(*perm)])
        runtime.agree("Pad", [x, ints([0, 1], [3, 2], [0, 70], [0, 0])])
        runtime.agree("Pad", [x, ints([0, 0], [0, 0], [1, 0], [1, 2])])
        runtime.agree("ConcatV2", [[x, x[..., :1], x], np.int32(3)])
        runtime.agree("Unpack", [x], {"num": x.shape[3], "axis": 3})
        runtime.agree("SplitV", [x, ints(30, -1, 1), np.int32(2)], {"num_split": 3})
        masks = {"begin_mask": 15, "end_mask": 15}
        for strides in (1, -1, 2, 1), (1, 2, 1, -1):
            runtime.agree("StridedSlice", [x, *[ints(0, 0, 0, 0)] * 2, ints(*strides)], masks)
        for axis, length in enumerate(x.shape):
            indices = ints(*rng.choices(range(length), k=length + 2))
            runtime.agree("GatherV2", [x, indices, np.int32(axis)])
        runtime.agree("SelectV2", [noise(rng, np.bool_, x.shape[2:]), x, x[:, :1]])
    runtime.agree("Tile", [flat, ints(3)])
    runtime.agree("BroadcastTo", [flat[:3, None], ints(2, 3, 70001)])
    runtime.agree("Fill", [ints(300001), flat[0]])


def test_ranks_beyond_tensorflows_kernels(runtime):
    """Here numpy is the reference."""
    rng = random.Random(2)
    x = noise(rng, np.int16, [2, 1, 2] * 4)
    perm, ones = rng.sample(range(12), 12), ints(*[1] * 12)
    pads = [(axis % 2, axis % 3 == 0) for axis in range(12)]
    condition = noise(rng, np.bool_, [2, 2, 1] * 4)
    masks = {"begin_mask": -1, "end_mask": -1}
    for expected, *request in [
        (x.transpose(perm), "Transpose", [x, ints(*perm)]),
        (np.pad(x, ints(*pads)), "Pad", [x, ints(*pads)]),
        (np.tile(x, [1, 2, 1] * 4), "Tile", [x, ints(*[1, 2, 1] * 4)]),
        (np.flip(x), "StridedSlice", [x, ones, ones, -ones], masks),
        (np.where(condition, x, np.flip(x)), "SelectV2", [condition, x, np.flip(x)]),
        (np.argwhere(condition), "Where", [condition]),
        (np.argwhere(True), "Where", [np.True_]),
    ]:
        assert_same(*runtime.ours.run(*request), expected)


def test_huge_but_empty_shapes(runtime):
    huge = 1 << 40
    x = np.empty([huge, 0, 3], np.uint8)
    wide = {"dtype": np.int64}
    runtime.agree("Transpose", [x, ints(2, 0, 1)])
    runtime.agree("Tile", [x, ints(2, huge, 1, **wide)])
    runtime.agree("BroadcastTo", [x, ints(5, huge, 0, 3, **wide)])
    runtime.agree("ConcatV2", [[x, x], np.int32(2)])
    runtime.agree("Pack", [[x, x]], {"axis": 1})
    runtime.agree("Unpack", [x], {"num": 3, "axis": 2})
    runtime.agree("SplitV", [x, ints(1, -1, **wide), np.int32(0)], {"num_split": 2})
    runtime.agree("OneHot", [x, np.int32(5), np.True_, np.False_], {"axis": 1})
    runtime.agree("Where", [x])
    runtime.agree("GatherV2", [x, ints(0, 1), np.int32(2)])
    runtime.agree("Fill", [ints(huge, 0, **wide), np.float32(1)])
    runtime.agree("Reshape", [x, ints(0, -1, **wide)])
    runtime.agree("SelectV2", [np.True_, x, x])
    runtime.agree("Shape", [x], {"out_type": np.int64})
    runtime.refuse("Shape", [x], match="1099511627776 is too big for int32")


@pytest.mark.parametrize("dtype", COMMON)
def test_constants_and_shapes(runtime, dtype):
    for shape in [], [0], [3], [2, 1, 4]:
        x = noise(random.Random(3), dtype, shape)
        runtime.agree("Const", [], {"value": x, "dtype": dtype})
        runtime.agree("Rank", [x])
        for op in "Shape", "Size":
            runtime.agree(op, [x])
            runtime.agree(op, [x], {"out_type": np.int64})
        runtime.agree("ShapeN", [[x]])
        runtime.agree("ShapeN", [[x, x.ravel(), x[None]]], {"out_type": np.int64})


def test_a_split_into_one_part(runtime):
    x = np.arange(6).reshape(2, 3)
    runtime.agree("SplitV", [x, ints(3), np.int32(1)], {"num_split": 1})
    assert_same(*runtime.ours.run("SplitV", [x, ints(-1), np.int32(1)], {"num_split": 1}), x)
    runtime.refuse("SplitV", [x, ints(2), np.int32(1)], {"num_split": 1}, match="add up to 2")


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64])
def test_one_hot_of_every_index_of_a_byte(runtime, dtype):
    indices = np.arange(-300, 300).astype(dtype).reshape(3, 200)
    for axis in 0, 1, -1:
        runtime.agree("OneHot", [indices, np.int32(260), *np.float32([1, -2])], {"axis": axis})


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, np.bool_, np.complex64, np.complex128])
def test_where(runtime, dtype):
    rng = random.Random(8)
    values = [0, 0, 0, 1, 64]
    if dtype in FLOATS:
        values += [-0.0, 0.25, math.nan, -math.inf]
    if np.dtype(dtype).kind == "c":
        values += [1j, complex(-0.0, -0.0), complex(0, math.nan)]
    for shape in [0], [7], [2, 0, 3], [3, 1, 4], [2] * 8, [131, 517]:
        x = np.array(rng.choices(values, k=math.prod(shape)), dtype).reshape(shape)
        for case in x, np.zeros_like(x):
            # TensorFlow refuses float16.
            same = case.astype(np.float32) if dtype is np.float16 else case
            assert_same(*runtime.ours.run("Where", [case]), *runtime.theirs.run("Where", [same]))


def test_no_op(runtime):
    assert runtime.agree("NoOp", []) == []


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, np.bool_, np.complex64, np.complex128])
def test_ones_like(runtime, dtype):
    for shape in [], [0], [5, 70]:
        runtime.agree("OnesLike", [np.zeros(shape, dtype)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, *FLOATS])
def test_range(runtime, dtype):
    rng = random.Random(4)
    if dtype in FLOATS:
        edges = [(0, 3, math.inf), (0, math.inf, 1), (math.nan, 1, 1), (0, 1, math.nan)]
        edges += [(-0.0, 1, 1), (0.3, 300, 0.1), (0, 1, 0)]
        bounds = [
            [rng.uniform(-50, 50), rng.uniform(-50, 50), rng.uniform(-2, 2)] for _ in range(99)
        ]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [(low, high, high), (high, low, low), (high - 2, high, 1), (0, 200000, 1)]
        bounds = [[rng.randint(-9, 9), rng.randint(-9, 9), rng.randint(-3, 3)] for _ in range(99)]
    results = [runtime.check("Range", list(np.array(row, dtype))) for row in edges + bounds]
    assert 30 < sum(result is None for result in results) < 80
    runtime.agree("Range", list(np.array([[1], [5], [2]], dtype)))
    runtime.refuse("Range", list(np.ones([3, 2], dtype)), match="start must be a scalar")


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16, np.uint32, np.uint64])
def test_range_of_dtypes_that_tensorflow_only_declares(runtime, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    [ours] = runtime.ours.run("Range", list(np.array([low, high, high // 7], dtype)))
    assert_same(ours, np.array(range(low, high, high // 7), dtype))


def numbers_to_cast(source, target):
    """Every number of up to 16 bits, or else many, and those at which rounding twice shows."""
    rng, size = random.Random(5), np.dtype(source).itemsize
    if source is np.bool_:
        return np.array([False, True])
    if size <= 2:
        x = np.arange(1 << 8 * size).astype(f"u{size}").view(source)
    elif source in INTEGERS:
        ties = [(1 << top) + (1 << top - gap) for top in (30, 62) for gap in (8, 11, 24)]
        edges = [(1 << bits) for bits in range(64)] + ties
        edges = np.array([edge + step for edge in edges for step in (-1, 0, 1)], np.uint64)
        x = np.concatenate(
            [noise(rng, source, [999]), edges.astype(source), (-edges).astype(source)]
        )
    else:
        steps = [1, 1 - 2**-12, 1 - 2**-24, 1.5, math.pi]
        steps += [
            1 + tie * odd + bit for tie in (2**-8, 2**-11) for odd in (1, 3) for bit in (0, 2**-40)
        ]
        edges = np.outer(steps, 2.0 ** np.arange(-28, 66)).ravel()
        edges = np.concatenate([edges, [0, math.inf, math.nan, 3.4e38]]).astype(source)
        x = np.concatenate([noise(rng, source, [999]), edges, -edges])
    if source in INTEGERS:
        return x
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float64)
    # TensorFlow flushes subnormals in some casts, and leaves overflow to the processor.
    keep = ~((abs(wide) > 0) & (abs(wide) < 2.0**-126))
    if target in INTEGERS:
        keep &= (np.iinfo(target).min - 1 < wide) & (wide < np.iinfo(target).max + 1)
    return x[keep]


@pytest.mark.parametrize("source", [np.bool_, *INTEGERS, *FLOATS])
def test_cast(runtime, source):
    for target in [np.bool_, *INTEGERS, *FLOATS]:
        x = numbers_to_cast(source, target)
        for truncate in False, True:
            runtime.agree("Cast", [x], {"DstT": target, "Truncate": truncate})


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (np.uint8, [255, 44, 0, 0, 0]),
        (np.int32, [-1, 300, *[-(2**31)] * 3]),
        (np.uint32, [2**32 - 1, 300, 0, 0, 0]),
        (np.int64, [-1, 300, *[-(2**63)] * 3]),
        (np.uint64, [2**64 - 1, 300, *[2**63] * 3]),
    ],
)
def test_cast_out_of_range_is_as_documented(runtime, target, expected):
    x = np.float32([-1, 300, math.nan, math.inf, -1e20])
    assert runtime.ours.run("Cast", [x], {"DstT": target})[0].tolist() == expected


def test_bitcast(runtime):
    rng, dtypes = random.Random(1), [np.uint8, np.float16, np.int64, np.uint64, np.complex128]
    for source, target in itertools.product(dtypes, dtypes):
        parts = np.dtype(target).itemsize // np.dtype(source).itemsize
        for shape in [], [0], [3, 5]:
            x = noise(rng, source, shape + [parts] * (parts > 1))
            runtime.agree("Bitcast", [x], {"type": target})
    for x in np.int32(1), ints(1, 2, 3):
        runtime.refuse("Bitcast", [x], {"type": np.int64}, match="does not make one int64")


def test_diag_part(runtime):
    rng = random.Random(1)
    for dtype in np.float16, np.float32, np.int64, np.complex128:
        for half in [], [0], [1], [5], [2, 3], [3, 1, 2]:
            runtime.agree("DiagPart", [noise(rng, dtype, half * 2)])
    for shape in [2], [2, 3], [2, 2, 2]:
        runtime.refuse("DiagPart", [np.ones(shape)], match="two equal halves")


def test_assert_shows_its_data_safely(runtime):
    data = [np.array(b"x\x1b > y", object), np.float32([0.5, 2, 3, 4]), np.int64(2**40)]
    assert runtime.agree("Assert", [np.True_, data]) == []
    runtime.refuse("Assert", [np.False_, data], match=r'["x\x1b > y"] [0.5 2 3...] [1099511627776]')
    runtime.refuse("Assert", [np.False_, data], {"summarize": -1}, match="[0.5 2 3 4]")
    runtime.refuse("Assert", [np.False_, [np.array(["é".encode() * 99] * 99, object)] * 9])
    runtime.refuse("Assert", [np.ones(2, bool), data], match="condition must be a scalar")


X = np.ones([2, 3], np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Placeholder", [], {"dtype": np.float32}, "was not fed"),
        ("Reshape", [X, ints(4, -1)], {}, "6 elements of shape [2,3] cannot take shape [4,-1]"),
        ("Reshape", [X, ints([6])], {}, "shape must be a vector"),
        ("ExpandDims", [X, ints(0, 1)], {}, "dim must be one number"),
        ("Squeeze", [X], {"squeeze_dims": [1]}, "axis 1 of shape [2,3] cannot be squeezed"),
        ("Transpose", [X, ints(1, 1)], {}, "perm [1,1] has axis 1 twice"),
        ("ReverseV2", [X, ints(1, -1)], {}, "axis [1,-1] has axis 1 twice"),
        ("Tile", [X, ints(1, -1)], {}, "multiples [1,-1] has a negative number"),
        ("BroadcastTo", [X, ints(3, 3)], {}, "[2,3] cannot be broadcast to [3,3]"),
        ("Pad", [X, ints(1, 1)], {}, "paddings must have shape [2,2], but has shape [2]"),
        ("ConcatV2", [[X, X.T], np.int32(0)], {}, "shapes [2,3] and [3,2]"),
        ("ConcatV2", [[X[0, 0]] * 2, np.int32(0)], {}, "axis 0 is not in [0, 0)"),
        ("Pack", [[X, X.T]], {}, "[2,3] and [3,2]"),
        ("Split", [np.int32(1), X], {"num_split": 2}, "into 2 equal parts"),
        ("SplitV", [X, ints(2, 2), np.int32(1)], {"num_split": 2}, "up to 4, but the axis has 3"),
        ("SplitV", [X, ints(4, -1), np.int32(1)], {"num_split": 2}, "up to 4, but the axis has 3"),
        ("SplitV", [X, ints(-1, -1), np.int32(1)], {"num_split": 2}, "only one may be negative"),
        ("OneHot", [ints(0), np.int32(-1), *X[0, :2]], {}, "depth must not be negative"),
        ("Slice", [X, ints(0, 2), ints(1, 2)], {}, "do not fit axis 1 of shape [2,3]"),
        ("StridedSlice", [X, ints(2), ints(3), ints(1)], {"shrink_axis_mask": 1}, "index 2 is out"),
        ("StridedSlice", [X, ints(0), ints(3, 3), ints(1)], {}, "have 1, 2 and 1"),
        ("StridedSlice", [X, ints(0), ints(1), ints(1)], {"end_mask": 1 << 32}, "no int32"),
        ("GatherV2", [X, ints(0, 3), np.int32(1)], {}, "is 3, which is not in [0, 3)"),
        ("GatherV2", [X, ints(0), ints(1)], {}, "axis must be a scalar"),
        ("Fill", [ints(2, -1), np.float32(0)], {}, "[2,-1] has a negative dimension"),
        ("Range", list(ints(0, 5, -1)), {}, "a delta of -1 does not lead from 0 to 5"),
        ("Select", [np.ones(3, bool), X, X], {}, "but has shape [3]"),
        ("SelectV2", [np.True_, X, X.T], {}, "[2,3] and [3,2] cannot be broadcast"),
        ("Cast", [X], {"DstT": object}, "casts float32 to string"),
    ],
)
def test_refusals_name_the_cause(runtime, op, inputs, attrs, message):
    runtime.refuse(op, inputs, attrs, match=message)


BIG = 1 << 62


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "code"),
    [
        ("Const", [], {"value": X, "dtype": np.int32}, INVALID_ARGUMENT),
        ("Split", [ints(0), X], {"num_split": 2}, INVALID_ARGUMENT),
        ("SplitV", [X[:0], np.int64([BIG] * 4), np.int32(0)], {"num_split": 4}, INVALID_ARGUMENT),
        ("OneHot", [ints(0, 1), np.int32(1 << 30), *X[0, :2]], {}, RESOURCE_EXHAUSTED),
        ("Where", [np.zeros(2, [("qint8", "i1")])], {}, NOT_FOUND),
        ("Tile", [X, np.int64([BIG, 0])], {}, INVALID_ARGUMENT),
        ("Pad", [X, np.int64([[BIG, BIG], [0, 0]])], {}, INVALID_ARGUMENT),
        ("BroadcastTo", [X[:0, :1], ints(0, -1)], {}, INVALID_ARGUMENT),
        ("ConcatV2", [[np.empty([BIG, 0], bool)] * 2, np.int32(0)], {}, INVALID_ARGUMENT),
        ("Reshape", [X[0, 0], ints(*[1] * 255)], {}, INVALID_ARGUMENT),
        ("Fill", [np.int64([BIG]), np.True_], {}, RESOURCE_EXHAUSTED),
        ("Fill", [np.int64([BIG]), np.array(b"", object)], {}, RESOURCE_EXHAUSTED),
        ("Fill", [ints(1 << 20), np.array(bytes(1 << 20), object)], {}, RESOURCE_EXHAUSTED),
        ("Range", list(np.int64([0, 1 << 40, 1])), {}, RESOURCE_EXHAUSTED),
        ("Cast", [X], {"DstT": np.complex64}, NOT_FOUND),
    ],
)
def test_refusals_that_tensorflow_is_not_asked_about(runtime, op, inputs, attrs, code):
    """Some of these abort it, and others would have it take all the memory."""
    with pytest.raises(Refused) as refusal:
        runtime.ours.run(op, inputs, attrs)
    assert refusal.value.code == code
