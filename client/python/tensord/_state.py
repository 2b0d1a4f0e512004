"""A nested state as a flat dict of arrays, and a structure that JSON can carry.

In the structure, None, bools, ints, strs, finite floats and lists stand for themselves. Any other
value is an object with one member, whose key is the value's kind. docs/storage.md lists the kinds.
Stored bundles have this format, so it may only grow.
"""

from __future__ import annotations

import io
import json
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from . import _dtypes, _metadata, _quantized, _torch

Node: TypeAlias = Any
Place: TypeAlias = tuple[object, ...]
"""The keys and indices that lead to a value."""

_MAX_NAME_SIZE = 1000  # The daemon allows 1,024 bytes, and a repeated name gets a suffix.
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_COLLECTIONS: dict[str, type] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "size": torch.Size,
}
_BUFFERS: dict[str, type] = {"bytes": bytes, "bytearray": bytearray, "bytes_io": io.BytesIO}
_KINDS = {made: kind for kind, made in (_MAPPINGS | _COLLECTIONS | _BUFFERS).items()}
_MISFITS = TypeError, ValueError, LookupError, AttributeError, RuntimeError, OverflowError
"""What a structure that is damaged may raise."""


class Encoded(NamedTuple):
    """A part of a state that is a node already."""

    node: Node


class Encoder:
    """Gives the nodes of values, and collects their arrays under the names of their places."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def encode(self, value: Any, place: Place = ()) -> Node:
        try:
            return self._node(value, place)
        except RecursionError:
            raise ValueError("the state contains itself, or is nested too deeply") from None

    def _node(self, value: Any, place: Place) -> Node:
        # A subclass would come back as its base, so only the exact types are accepted.
        made = type(value)
        if value is None or made in (bool, int, str) or (made is float and math.isfinite(value)):
            return value
        if made is Encoded:
            return value.node
        if made is list:
            return self._items(value, place)
        if (kind := _KINDS.get(made, "")) in _COLLECTIONS:
            return {kind: self._items(value, place)}
        if kind in _MAPPINGS:
            return self._mapping(kind, value, place)
        try:
            return self._leaf(value, place)
        except TypeError as error:
            raise TypeError(f"state{''.join(f'[{key!r}]' for key in place)}: {error}") from None

    def _items(self, items: Any, place: Place) -> list[Node]:
        return [self._node(item, (*place, index)) for index, item in enumerate(items)]

    def _mapping(self, kind: str, mapping: Any, place: Place) -> Node:
        pairs = [self._pair(key, value, (*place, key)) for key, value in mapping.items()]
        if (modules := _metadata.encode_modules(mapping)) is not None:
            return {"state_dict": [pairs, json.loads(modules)]}
        return {kind: pairs}

    def _pair(self, key: object, value: object, place: Place) -> list[Node]:
        return [self._node(key, place), self._node(value, place)]

    def _leaf(self, value: Any, place: Place) -> Node:
        made = type(value)
        if isinstance(value, torch.Tensor):
            return self._tensor(value, place)
        if made is np.ndarray or isinstance(value, np.generic):
            if _dtypes.of_numpy(value.dtype) is _dtypes.STRING:
                raise TypeError(f"numpy's {value.dtype} cannot be saved; use tolist()")
            return {"array" if made is np.ndarray else "scalar": self._keep(value, place)}
        if made in _BUFFERS.values():
            data = value.getvalue() if made is io.BytesIO else value
            return {_KINDS[made]: self._keep(np.frombuffer(data, np.uint8), place)}
        if made in (float, complex, torch.dtype, torch.device):
            return {made.__name__: str(value).removeprefix("torch.")}
        raise TypeError(f"{made.__name__} could be loaded only by pickle; save its plain values")

    def _tensor(self, tensor: Any, place: Place) -> Node:
        if hasattr(tensor, "full_tensor"):
            raise TypeError("a DTensor is spread over processes; save it with tensord.torch.Writer")
        if tensor.is_quantized:
            return {"quantized": self._quantized_parts(tensor, place)}
        _torch.dtype_of(tensor)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(f"{type(tensor).__name__} would come back as a plain tensor")
        if tensor.layout != torch.strided:
            raise TypeError(f"{tensor.layout} would come back dense; save its indices and values")
        name = self._keep(tensor, place)
        if type(tensor) is torch.nn.Parameter:
            return {"parameter": [name, tensor.requires_grad]}
        return {"tensor_with_grad" if tensor.requires_grad else "tensor": name}

    def _quantized_parts(self, tensor: Any, place: Place) -> list[Node]:
        if type(tensor) is not torch.Tensor:
            raise TypeError(
                f"a quantized {type(tensor).__name__} would not come back; save its detach()"
            )
        integers, parameters = _quantized.integers_of(tensor), _quantized.parameters_of(tensor)
        return [
            self._node(part, place) for part in (integers, tensor.dtype, tensor.shape, parameters)
        ]

    def _keep(self, array: object, place: Place) -> str:
        """A name is the one that torch.distributed.checkpoint gives, if that is valid and free."""
        text = ".".join(map(str, place)).replace("\0", "?")
        name = text.encode(errors="replace")[:_MAX_NAME_SIZE].decode(errors="ignore") or "tensor"
        while name in self.arrays:
            name = f"{name}#{len(self.arrays)}"
        self.arrays[name] = array
        return name


def to_text(node: Node) -> str:
    return json.dumps(node, separators=(",", ":"), allow_nan=False)


def as_state_dict(arrays: Mapping[str, Any], state: object = None) -> Mapping[str, Any]:
    """Gives the arrays a `_metadata`, by which a send marks its file as PyTorch's."""
    marked = OrderedDict(arrays)
    vars(marked)["_metadata"] = getattr(state, "_metadata", {})
    return marked


NUMBERED = "numbered"
"""The kind of a sharded save's leaf that lies under a key such as "0", whose type is lost."""


def decode(
    text: str,
    tensor: Callable[[str], Any],
    array: Callable[[str], Any],
    *,
    join: Callable[..., Any] = _quantized.join,
    to_flatten: bool = False,
) -> Any:
    """Builds a state. The functions give a stored tensor, for PyTorch and for numpy.

    `join` makes a quantized tensor of its parts. The types of the keys do not matter to a caller
    that is going `to_flatten` the state.
    """
    decoder = _Decoder(tensor, array, join)
    try:
        state = decoder.value(json.loads(text))
    except _MISFITS as error:
        raise ValueError(
            f"the metadata entry {_metadata.STRUCTURE!r} does not describe this bundle: {error!r}"
        ) from error
    if decoder.numbered and not to_flatten:
        raise ValueError(
            f"dcp.save made a str of the number in {decoder.numbered[0]!r}, which may have been an "
            "int; read this state with dcp.load and a Reader, or its tensors with Bundle.torch()"
        )
    return state


class _Decoder:
    def __init__(
        self, tensor: Callable[[str], Any], array: Callable[[str], Any], join: Callable[..., Any]
    ) -> None:
        self._makers: dict[str, Callable[[Any], Any]] = {
            "tensor": tensor,
            "tensor_with_grad": lambda name: tensor(name).detach().requires_grad_(),
            "parameter": lambda pair: torch.nn.Parameter(tensor(pair[0]), pair[1]),
            "quantized": lambda parts: join(*self.value(parts)),
            "array": array,
            "scalar": lambda name: array(name)[()],
            "float": float,
            "complex": complex,
            "dtype": _dtype,
            "device": torch.device,
        }
        self._array = array
        self.numbered: list[str] = []

    def value(self, node: Node) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(self.value(content)))
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self.value(content))
        if kind in _BUFFERS:
            return _BUFFERS[kind](self._array(content).tobytes())
        if kind == "state_dict":
            return self._state_dict(*content)
        if kind == NUMBERED:
            self.numbered.append(content[0])
            return self.value(content[1])
        if kind not in self._makers:
            raise ValueError(f"this release knows no value of the kind {kind!r}")
        return self._makers[kind](content)

    def _state_dict(self, pairs: Node, modules: Node) -> Any:
        state: OrderedDict[Any, Any] = OrderedDict(self.value(pairs))
        vars(state)["_metadata"] = OrderedDict(modules)
        return state


def _dtype(name: str) -> Any:
    # getattr() would import the submodules that PyTorch loads lazily.
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"PyTorch has no dtype {name!r}")
    return dtype
