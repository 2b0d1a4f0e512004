"""The kernels that move data, beside TensorFlow's."""

import itertools
import math
import random

import ml_dtypes
import numpy as np
import pytest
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


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


class Cases:
    """Each method that is named for an op gives inputs and attributes, some of which are bad."""

    def __init__(self, seed, data):
        self.rng, self.data = random.Random(seed), data

    def shape(self, least=0, most=4):
        rank = self.rng.randint(least, most)
        return self.rng.choices([0, 1, 2, 3, 4, 9], [1, 5, 5, 5, 3, 2], k=rank)

    def spoil(self, values):
        values, rng = list(values), self.rng
        fault = rng.randrange(20)
        if fault == 0:
            values.append(1)
        elif fault == 1:
            values = values[1:]
        elif fault < 4 and values:
            values[rng.randrange(len(values))] += rng.choice([-2, -1, 1, 2])
        return values

    def near(self, shape):
        return [abs(length) for length in self.spoil(shape)]

    def index(self, values):
        return np.array(values, self.rng.choice([np.int32, np.int64]))

    def axis(self, rank):
        if rank and self.rng.random() < 0.9:
            return self.rng.randrange(-rank, rank)
        return self.rng.choice([-rank - 1, rank])

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        shape = shape[self.rng.choice([0, self.rng.randint(0, len(shape))]) :]
        return [self.rng.choice([1, length, length]) for length in shape]

    def condition(self, shape):
        return noise(self.rng, np.bool_, shape)

    def Identity(self):
        return [self.data(self.shape())], {}

    StopGradient = Snapshot = ZerosLike = Identity

    def IdentityN(self):
        return [[self.data(self.shape()) for _ in range(self.rng.randint(1, 3))]], {}

    def PlaceholderWithDefault(self):
        shape = self.shape()
        return [self.data(shape)], {"shape": tuple(shape)}

    def Reshape(self):
        shape = self.shape()
        wanted = self.rng.sample(shape, len(shape))
        if self.rng.random() < 0.5:
            wanted[:2] = [math.prod(wanted[:2])]
        wanted = [self.rng.choice([length] * 3 + [-1]) for length in wanted]
        return [self.data(shape), self.index(self.spoil(wanted))], {}

    def ExpandDims(self):
        shape = self.shape()
        axis = self.axis(len(shape) + 1)
        return [self.data(shape), self.index(self.rng.choice([axis, [axis], [[axis]]]))], {}

    def Squeeze(self):
        shape = [self.rng.choice([1, length]) for length in self.shape()]
        axes = [self.axis(len(shape)) for _ in range(self.rng.randint(0, 2))]
        return [self.data(shape)], {"squeeze_dims": axes}

    def Transpose(self):
        shape = self.shape(0, 5)
        perm = self.rng.sample(range(len(shape)), len(shape))
        perm = [axis - self.rng.choice([0, 0, len(shape)]) for axis in perm]
        return [self.data(shape), self.index(self.spoil(perm))], {}

    def ReverseV2(self):
        shape = self.shape(0, 5)
        axes = [self.axis(len(shape)) for _ in range(self.rng.randint(0, 3))]
        return [self.data(shape), self.index(axes)], {}

    def Tile(self):
        shape = self.shape(0, 3)
        multiples = [self.rng.choice([0, 1, 1, 1, 2, 2, 3]) for _ in shape]
        return [self.data(shape), self.index(self.spoil(multiples))], {}

    def BroadcastTo(self):
        shape = self.shape()
        return [self.data(self.narrowed(shape)), self.index(self.spoil(shape))], {}

    def Pad(self):
        shape = self.shape()
        pairs = [self.rng.choices([-1, 0, 1, 2], [1, 12, 6, 6], k=2) for _ in self.spoil(shape)]
        return [self.data(shape), self.index(pairs).reshape(-1, 2)], {}

    def ConcatV2(self):
        shape = self.shape(1)
        axis = self.axis(len(shape))
        parts = []
        for _ in range(self.rng.randint(2, 4)):
            shape[axis % len(shape)] = self.rng.randint(0, 3)
            parts.append(self.data(self.near(shape) if parts else shape))
        return [parts, self.index(self.rng.choice([axis, [axis]]))], {}

    def Pack(self):
        shape = self.shape()
        parts = [self.data(self.near(shape)) for _ in range(self.rng.randint(1, 3))]
        return [parts], {"axis": self.axis(len(shape) + 1)}

    def Split(self):
        shape = self.shape(1)
        axis, count = self.axis(len(shape)), self.rng.randint(1, 3)
        shape[axis % len(shape)] *= self.rng.choice([count, count, 1])
        return [np.int32(axis), self.data(shape)], {"num_split": count}

    def SplitV(self):
        rng, shape = self.rng, self.shape(1)
        axis, sizes = self.axis(len(shape)), rng.choices([0, 1, 2, 5], k=rng.randint(2, 4))
        shape[axis % len(shape)] = sum(sizes)
        for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
            sizes[rng.randrange(len(sizes))] = -1
        given = np.array(self.spoil(sizes), rng.choice([np.int8, np.int32, np.int64]))
        axis = np.array(rng.choice([axis, [axis]]), np.int32)
        return [self.data(shape), given, axis], {"num_split": len(sizes)}

    def Unpack(self):
        shape = self.shape(1)
        axis = self.axis(len(shape))
        count = shape[axis % len(shape)] + (self.rng.random() < 0.1)
        return [self.data(shape)], {"num": count, "axis": axis}

    def Slice(self):
        shape = self.shape()
        begin = [self.rng.randint(0, length // 2) for length in shape]
        rooms = [length - start for length, start in zip(shape, begin, strict=True)]
        size = [self.rng.choice([-1, room, self.rng.randint(0, room)]) for room in rooms]
        begin = self.index(self.spoil(begin))
        return [self.data(shape), begin, np.array(self.spoil(size), begin.dtype)], {}

    def StridedSlice(self):
        rng, shape = self.rng, self.shape(0, 5)
        count = rng.randint(0, len(shape) + 1)
        dtype = rng.choice([np.int16, np.int32, np.int64])
        edges = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        begin, end = (rng.choices([*range(-4, 5), 0, 0, -1, *edges], k=count) for _ in range(2))
        strides = rng.choices([1, -1, 2, -2, 3, 0, 1000], [20, 8, 4, 4, 2, 1, 1], k=count)
        odds = {"begin": 0.6, "end": 0.6, "ellipsis": 0.15, "new_axis": 0.2, "shrink_axis": 0.15}
        masks = {
            f"{name}_mask": sum((rng.random() < chance) << bit for bit in range(count + 1))
            for name, chance in odds.items()
        }
        return [self.data(shape), *(np.array(row, dtype) for row in (begin, end, strides))], masks

    def StridedSliceGrad(self):
        shape = self.shape(1)
        cuts = [
            slice(self.rng.randint(-3, 3), self.rng.randint(-3, 9), self.rng.choice([1, 1, 2, -1]))
            for _ in shape
        ]
        rows = [shape, *zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True)]
        taken = np.empty(shape)[tuple(cuts)].shape
        return [*self.index(rows), self.data(taken)], {}

    def tuples(self):
        """A shape, some tuples of indices into it, and the shape that they pick."""
        shape, batch = ([max(n, 1) for n in self.shape(1, most)] for most in (4, 2))
        depth = self.rng.randint(1, len(shape))
        flat = [self.rng.randrange(n) for _ in range(math.prod(batch)) for n in shape[:depth]]
        if self.rng.random() < 0.1:
            flat[-1] = self.rng.choice([-1, shape[depth - 1]])
        return shape, self.index(flat).reshape(*batch, depth), batch + shape[depth:]

    def GatherNd(self):
        shape, indices, _ = self.tuples()
        return [self.data(shape), indices], {}

    def TensorScatterUpdate(self):
        shape, indices, picked = self.tuples()
        return [self.data(shape), indices, self.data(picked)], {}

    def GatherV2(self):
        rng, shape = self.rng, self.shape(1)
        axis = self.axis(len(shape))
        batch = rng.randint(0, axis % len(shape) + (rng.random() < 0.1))
        picks = self.near(shape[:batch]) + self.shape(0, 2)
        length = shape[axis % len(shape)]
        indices = [rng.randrange(max(length, 1)) for _ in range(math.prod(picks))]
        if indices and rng.random() < 0.1:
            indices[rng.randrange(len(indices))] = rng.choice([-1, length])
        indices = np.array(indices, rng.choice([np.int16, np.int32, np.int64])).reshape(picks)
        batch -= rng.choice([0, 0, len(picks)])
        return [self.data(shape), indices, self.index(axis)], {"batch_dims": batch}

    def Fill(self):
        dims = self.rng.choice([self.spoil(self.shape())] * 5 + [3, [[2]]])
        return [self.index(dims), self.data(self.rng.choice([[], [], [], [1], [2], [1, 1]]))], {}

    def OneHot(self):
        rng, shape = self.rng, self.shape(0, 3)
        indices = self.index(rng.choices(range(-1, 5), k=math.prod(shape))).reshape(shape)
        depth = np.array(rng.choice([-1, 0, 1, 3, 3, 4, 4, 9, [3]]), np.int32)
        on, off = (self.data(rng.choice([[]] * 15 + [[1]])) for _ in range(2))
        axis = rng.choice([-2, len(shape) + 1] + [rng.randint(-1, len(shape))] * 12)
        return [indices, depth, on, off], {"axis": axis}

    def Select(self):
        shape = self.shape()
        condition = self.condition(self.near(self.rng.choice([[], shape[:1], shape])))
        return [condition, self.data(shape), self.data(self.near(shape))], {}

    def SelectV2(self):
        shape = self.shape()
        condition, then, otherwise = (self.near(self.narrowed(shape)) for _ in range(3))
        return [self.condition(condition), self.data(then), self.data(otherwise)], {}

    def band(self):
        """The shapes of some matrices and of a band of their diagonals, its k, and attributes."""
        batch, (rows, columns) = self.shape(most=2), self.rng.choices([1, 2, 3, 5], k=2)
        k = sorted(self.rng.choices(range(1 - rows, columns), k=self.rng.randint(1, 2)))
        length = min(rows + min(k[-1], 0), columns - max(k[0], 0))
        band = [*batch, *([k[-1] - k[0] + 1] if k[0] < k[-1] else []), length]
        align = "_".join(self.rng.choices(["LEFT", "RIGHT"], k=2))
        return [*batch, rows, columns], self.near(band), ints(*self.spoil(k) or k), {"align": align}

    def MatrixDiagV3(self):
        matrices, band, k, attrs = self.band()
        sides = [np.int32(self.rng.choice([n, n, n, -1, -1, n + 1])) for n in matrices[-2:]]
        # TensorFlow reads out of bounds if a band has no axis for its diagonals.
        return [self.data(band), k[:1] if len(band) < 2 else k, *sides, self.data([])], attrs

    def MatrixSetDiagV3(self):
        matrices, band, k, attrs = self.band()
        return [self.data(matrices), self.data(band), k], attrs


MOVERS = [name for name in vars(Cases) if name[0].isupper()]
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
