"""The manifest and the metadata of a sharded save, from the ranks' plans and their reports.

A report has what a plan lacks: a rank's plain values, the arrays inside those, and its ties.
"""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch

from . import _checkpoint, _manifest, _metadata, _state, _torch
from ._ties import Tie


def report(items: list[Any], own_items: list[Any], planner: Any, encoder: _state.Encoder) -> Any:
    """`items` are those of `own_items` that this rank writes. `encoder` gets the arrays."""
    values = {}
    for item in items:
        if item.tensor_data is None:
            # The planner has just pickled an object of this process, and only that is unpickled.
            pickled = io.BytesIO(planner.resolve_data(item).getvalue())
            value = torch.load(pickled, weights_only=False)
            values[item.index.fqn] = encoder.encode(value, (item.index.fqn,))
    arrays = {
        name: (_manifest.dtype_named_by(array.dtype).name, array.shape)
        for name, array in encoder.arrays.items()
    }
    return {
        "values": values,
        "arrays": arrays,
        "ties": list(_tied_shards(items, own_items, planner)),
    }


def _tied_shards(items: list[Any], own_items: list[Any], planner: Any) -> Iterator[list[str]]:
    """For each shard to write that is also an earlier tensor's, gives the two tensors' names."""
    if not hasattr(planner, "lookup_object"):
        return
    to_write = {item.index for item in items}
    first: dict[Hashable, Any] = {}
    for item in filter(_checkpoint.size, own_items):
        if (memory := _torch.memory_of(planner.lookup_object(item.index))) is None:
            continue
        data = item.tensor_data
        earlier = first.setdefault((memory, data.size, data.chunk.offsets), item)
        if earlier is not item and item.index in to_write:
            # A planner may write something else than what it looks up.
            both = planner.resolve_data(item), planner.resolve_data(earlier)
            if list(map(_torch.memory_of, both)) == [memory, memory]:
                yield [item.index.fqn, earlier.index.fqn]


def describe(
    plans: list[Any], reports: list[Any]
) -> tuple[Mapping[str, Any], dict[str, str], list[str]]:
    """Gives the manifest in the state's order, the entries of the metadata, and the tied names."""
    shards = [item for plan in plans for item in plan.items if item.tensor_data]
    tensors = {item.index.fqn: item.tensor_data for item in shards}
    nodes = {name: {"tensor": name} for name in tensors}
    for each in reports:
        nodes |= each["values"]
    state: dict[str, Any] = {}
    manifest = {}
    for name, place in _places(plans, nodes).items():
        node = {_state.NUMBERED: [name, nodes[name]]} if _has_number(place) else nodes[name]
        _put(state, place, _state.Encoded(node))
        if name in tensors:
            manifest[name] = tensors[name].properties.dtype, tensors[name].size
    for name, (dtype, shape) in (pair for each in reports for pair in each["arrays"].items()):
        if name in manifest:
            raise ValueError(f"two places in the state have the name {name!r}")
        manifest[name] = dtype, shape
    tied = _tied_tensors(shards, reports)
    entries = dict(
        Tie(n, name, tied[name]).entry() for n, name in enumerate(manifest) if name in tied
    )
    entries[_metadata.STRUCTURE] = _state.to_text(_state.Encoder().encode(state))
    stored = {name: layout for name, layout in manifest.items() if name not in tied}
    return _state.as_state_dict(stored), entries, list(tied)


def _tied_tensors(shards: list[Any], reports: list[Any]) -> dict[str, str]:
    """A tensor is tied to another if all its shards are, and that other one is stored."""
    counts = Counter(item.index.fqn for item in shards if _checkpoint.size(item))
    pairs = Counter(tuple(pair) for each in reports for pair in each["ties"])
    tied = {name: other for (name, other), count in pairs.items() if count == counts[name]}
    return {name: other for name, other in tied.items() if other not in tied}


def _places(plans: list[Any], names: dict[str, Any]) -> dict[str, _state.Place]:
    """The default planner tells the keys that it joined to make each name. Another need not."""
    places: dict[str, _state.Place] = {}
    for plan in plans:
        if isinstance(plan.planner_data, dict):
            places |= {name: place for name, place in plan.planner_data.items() if name in names}
    return places | {name: (name,) for name in names if name not in places}


def _has_number(place: _state.Place) -> bool:
    """The planner turns each key of a dict into a str, so "0" may have been 0."""
    return any(isinstance(key, str) and key.removeprefix("-").isdecimal() for key in place)


def _put(container: Any, place: _state.Place, leaf: object) -> None:
    """In a planner's places, a str is a key of a dict and an int is an index of a list."""
    key, *rest = place
    if isinstance(key, int):
        container += [None] * (key + 1 - len(container))
    if not rest:
        container[key] = leaf
        return
    if (container[key] if isinstance(key, int) else container.get(key)) is None:
        container[key] = [] if isinstance(rest[0], int) else {}
    _put(container[key], tuple(rest), leaf)
