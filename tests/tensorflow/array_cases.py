"""Random inputs and attributes for the ops that move data."""

import math
import random

import numpy as np
from operands import noise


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
