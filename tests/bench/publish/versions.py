"""Successive versions of a model, each as one run of bytes."""

import json
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Tensors = dict[str, torch.Tensor]
DTYPES = {"BF16": torch.bfloat16, "F32": torch.float32}


@dataclass(frozen=True)
class Entry:
    name: str
    dtype: torch.dtype
    shape: list[int]
    start: int
    end: int


@dataclass(frozen=True)
class Versions:
    entries: list[Entry]  # In the order of their bytes, with no gaps.
    data: list[Bytes]

    @property
    def size(self) -> int:
        return self.entries[-1].end

    def tensors(self, data: Bytes) -> Tensors:
        """A state dict that shares the memory of `data`."""
        flat = torch.from_numpy(data)
        return {e.name: flat[e.start : e.end].view(e.dtype).view(e.shape) for e in self.entries}

    def check(self, tensors: Tensors, index: int) -> None:
        if len(tensors) != len(self.entries):
            raise ValueError(f"version {index} came with {len(tensors)} tensors")
        for entry in self.entries:
            got = tensors[entry.name].flatten().view(torch.uint8).numpy()
            if not np.array_equal(got, self.data[index][entry.start : entry.end]):
                raise ValueError(f"{entry.name} of version {index} came with wrong bytes")

    def changed_share(self, old: int, new: int) -> float:
        element = f"u{self.entries[0].dtype.itemsize}"
        differs = self.data[old].view(element) != self.data[new].view(element)
        return int(np.count_nonzero(differs)) / len(differs)

    def cut(self, size: int) -> "Versions":
        """The first tensors, as many as fit in `size` bytes."""
        entries = [entry for entry in self.entries if entry.end <= size]
        return Versions(entries, [data[: entries[-1].end] for data in self.data])

    def wholly_changed(self) -> "Versions":
        """Two versions with real weights, in which every weight has moved to another place."""
        return replace(self, data=[self.data[0], np.roll(self.data[0], 4 * 12345)])

    def randomized(self) -> "Versions":
        generator = np.random.default_rng(0)
        data = [np.frombuffer(generator.bytes(self.size), np.uint8) for _ in range(2)]
        return replace(self, data=data)


def noise(size: int) -> Versions:
    """One version that cannot be compressed, in tensors of 4 MiB."""
    step = 4 << 20
    entries = [
        Entry(f"layer{start // step}", torch.bfloat16, [step // 2], start, start + step)
        for start in range(0, size, step)
    ]
    words = np.random.default_rng(0).bit_generator.random_raw(size // 8)
    return Versions(entries, [words.view(np.uint8)])


def read_file(path: Path) -> tuple[list[Entry], Bytes]:
    with path.open("rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        data = np.asarray(np.memmap(path, np.uint8, "r", file.tell()))
    entries = [
        Entry(name, DTYPES[fields["dtype"]], fields["shape"], *fields["data_offsets"])
        for name, fields in header.items()
    ]
    return sorted(entries, key=lambda entry: entry.start), data


def load(folder: Path) -> Versions:
    files = [read_file(path) for path in sorted(folder.glob("*.safetensors"))]
    return Versions(files[0][0], [data for _, data in files])
