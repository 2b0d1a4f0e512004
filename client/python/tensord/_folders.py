"""A fetched bundle as a folder, for the loaders that take only a path.

The file of tensors is a link to a descriptor of this process. So it outlasts the daemon's name for
a mapped file, and a copy has no name that a crash could leave behind.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from . import _files, _metadata

if TYPE_CHECKING:
    from ._bundle import Bundle

_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float4_e2m1fn_x2": "F4",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
"""The names that safetensors has for dtypes."""
_LENGTH_SIZE = 8
_ALIGNMENT = 64
_HEAD_OR_EMBEDDING = re.compile(r"(.+\.)?(lm_head|embed_tokens|decoder)\.(weight|bias)")
_FORBIDS_TIES = re.compile(rb'"tie_word_embeddings"\s*:\s*false')


class Folder:
    """It is removed when this object goes, or when the process that made it ends."""

    def __init__(self, bundle: Bundle) -> None:
        for tensor in bundle.info.tensors:
            if tensor.dtype not in _DTYPES or (_DTYPES[tensor.dtype] == "F4" and not tensor.shape):
                raise TypeError(
                    f"tensor {tensor.name!r}: what loads safetensors has no {tensor.dtype}"
                    f"{list(tensor.shape)}"
                )
        files, weights = bundle.files, _files.path_for_tensors(bundle._fields[6])
        with contextlib.ExitStack() as parts:
            if _loader_restores_ties(bundle, files, weights) and (file := _open_stored(bundle)):
                parts.enter_context(file)
            else:
                file = parts.enter_context(tempfile.TemporaryFile())
                _write_safetensors(bundle, file)
            self.path = Path(tempfile.mkdtemp(prefix="tensord-"))
            parts.callback(_remove, self.path, os.getpid())
            for name, content in files.items():
                self._place(name).write_bytes(content)
            # Other processes can follow the link too, which /proc/self would not allow.
            self._place(weights).symlink_to(Path("/proc/self/fd").resolve() / str(file.fileno()))
            weakref.finalize(self, parts.pop_all().close)

    def _place(self, name: str) -> Path:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name


def _remove(path: Path, pid: int) -> None:
    if os.getpid() == pid:  # A forked child leaves its parent's folder alone.
        shutil.rmtree(path, ignore_errors=True)


def _loader_restores_ties(bundle: Bundle, files: dict[str, bytes], weights: str) -> bool:
    """The daemon's file has a tied tensor under one name, and a loader knows nothing of our ties.

    transformers ties a model's head and embeddings by itself. It would give any other missing name
    random values, so the answer is no wherever there is doubt.
    """
    if not bundle.info.ties:
        return True
    config = files.get("config.json", b"")
    is_for_transformers = weights == "model.safetensors" and b'"model_type"' in config
    are_usual = all(map(_HEAD_OR_EMBEDDING.fullmatch, bundle.info.ties))
    return is_for_transformers and are_usual and not _FORBIDS_TIES.search(config)


def _open_stored(bundle: Bundle) -> BinaryIO | None:
    """Opens the daemon's own file, if the bundle is all of it and the file still has its name."""
    if not (bundle.is_in_place and bundle.info.path) or bundle._chosen:
        return None
    try:
        file = open(bundle.info.path, "rb")  # noqa: SIM115
    except (FileNotFoundError, PermissionError):
        return None
    header_size = _LENGTH_SIZE + int.from_bytes(file.read(_LENGTH_SIZE), "little")
    if os.fstat(file.fileno()).st_size == header_size + bundle.info.nbytes:
        return file
    file.close()  # The bundle has only some rows.
    return None


def _write_safetensors(bundle: Bundle, file: BinaryIO) -> None:
    """The tensors go in order of falling item size, which aligns them all with no gaps."""
    indices = bundle._contents.indices
    keys = sorted(bundle, key=lambda key: -bundle._describe(indices[key])[0].carrier.itemsize)
    header: dict[str, object] = {"__metadata__": dict([_metadata.FORMAT]) | bundle.metadata}
    end = 0
    for key in keys:
        _, dtype, shape, size = bundle._contents.tensors[indices[key]]
        if str(key) in header:
            raise ValueError(f"tensor {key!r}: safetensors has another use for that name")
        if _DTYPES[dtype] == "F4":  # The file counts both values of each byte.
            shape = *shape[:-1], 2 * shape[-1]
        header[str(key)] = {
            "dtype": _DTYPES[dtype],
            "shape": shape,
            "data_offsets": [end, end + size],
        }
        end += size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_SIZE + len(text)) % _ALIGNMENT)
    file.write(len(text).to_bytes(_LENGTH_SIZE, "little") + text)
    for key in keys:
        file.write(bundle._bytes(indices[key]).data)
    file.flush()
