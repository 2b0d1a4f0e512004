"""Sending a model of transformers, diffusers or PEFT as it would save itself."""

from __future__ import annotations

import re
import tempfile
from typing import Any, NamedTuple

from . import _files, _native

_WEIGHTS = re.compile(r"([^/]+?)(-\d+-of-\d+)?\.safetensors")


class Saved(NamedTuple):
    tensors: dict[str, Any]
    files: _native.Pairs
    metadata: dict[str, str]


def is_model(value: object) -> bool:
    return hasattr(value, "save_pretrained")


def save(model: Any) -> Saved:
    """Only the model knows under which names, and in which form, its loaders want its weights."""
    from safetensors import safe_open  # Each of those libraries depends on it.

    tensors: dict[str, Any] = {}
    metadata: dict[str, str] = {}
    stems = set()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        others = {}
        for name, path in _files.read_folder(folder).items():
            if match := _WEIGHTS.fullmatch(name):
                stems.add(match[1])
                with safe_open(path, "pt") as file:
                    tensors |= {key: file.get_tensor(key) for key in file.offset_keys()}
                    metadata |= file.metadata() or {}
            elif not name.endswith(".safetensors.index.json"):
                others[name] = path
        if len(stems) != 1:
            raise TypeError(
                f"{type(model).__name__} saves {len(stems)} sets of weights in .safetensors, and a"
                " bundle needs one; give a tokenizer or a configuration as files="
            )
        entries = _files.pack(others).entries
    return Saved(
        tensors, (*entries, _files.entry_for_tensors(f"{stems.pop()}.safetensors")), metadata
    )
