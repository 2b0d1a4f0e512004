"""What the writer and the reader for torch.distributed.checkpoint share."""

from __future__ import annotations

import copyreg
import functools
import os
from collections.abc import Iterable
from traceback import FrameSummary
from typing import Any

import torch

from . import _arguments


class Named:
    """A checkpoint's id is a bundle's name."""

    name: str

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str)

    def reset(self, checkpoint_id: str | None = None) -> None:
        if checkpoint_id is not None:
            self.name = _arguments.text("checkpoint_id", checkpoint_id)


def box(offsets: Iterable[int], sizes: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))


def size(item: Any) -> int:
    """Gives the bytes of a write's shard, or 0 for a plain value."""
    data = item.tensor_data
    return int(data.chunk.sizes.numel() * data.properties.dtype.itemsize) if data else 0


def done(result: object) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


def _reduce_frame(frame: FrameSummary) -> tuple[Any, ...]:
    make = functools.partial(FrameSummary, line=frame.line)
    return make, (frame.filename, frame.lineno, frame.name)


# PyTorch pickles a rank's failure, with its traceback, to tell the other ranks. Since Python 3.13 a
# frame holds its code, so every failure would be reported as "cannot pickle code objects".
copyreg.pickle(FrameSummary, _reduce_frame)
