"""A storage reader for torch.distributed.checkpoint, by which each rank gets only its own boxes."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from typing import Any

import numpy as np
import torch
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType

from . import (
    _arguments,
    _checkpoint,
    _dtypes,
    _metadata,
    _native,
    _quantized,
    _reading,
    _state,
    _torch,
)
from ._bundle import Bundle, Key
from ._errors import AbortedError, ResourceExhaustedError
from ._infos import bundle_info
from ._store import Store


class Reader(_checkpoint.Named, dcp.StorageReader):  # type: ignore[misc]
    """Loads one version of a name into any number of ranks.

    dcp.load(state, storage_reader=tensord.torch.Reader(store, "run"))

    It reads what a Writer, tensord.torch.save() or Store.send() has placed, and runs no stored
    pickle. A `checkpoint_id` replaces the name. A reader can be used again once its load has ended.

    version: one of the name's history(). By default the newest that any rank sees at each load.
    """

    def __init__(self, store: Store, name: str, *, version: int | None = None) -> None:
        self.name = _arguments.text("name", name)
        self.version: int | None = None
        """The version that the last load got, which is the same on all ranks."""
        self._store = store
        self._wanted = _arguments.positive_or_zero("version", version)
        self._source: _Source | Exception | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        try:
            self._source = _Source(self._store, self.name, self._wanted)
        except Exception as error:
            # PyTorch would say only "metadata is None", so the next step raises this.
            self._source = error
            return dcp.Metadata({})
        return self._source.metadata

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, **kwargs: Any) -> None:
        if isinstance(self._source, Exception):
            raise self._source

    def prepare_local_plan(self, plan: Any) -> Any:
        assert isinstance(self._source, _Source)
        return dataclasses.replace(plan, storage_data=self._source.version)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        """A version may have come between one rank's look at the name and another's."""
        newest = max(plan.storage_data for plan in plans)
        return [dataclasses.replace(plan, storage_data=newest) for plan in plans]

    def read_data(self, plan: Any, planner: Any) -> Any:
        source, self._source = self._source, None
        assert isinstance(source, _Source)
        if source.version != plan.storage_data:
            planned, source = source.metadata, _Source(self._store, self.name, plan.storage_data)
            if source.metadata != planned:
                raise AbortedError(f"{self.name!r} got other tensors during the load; load again")
        source.read_tensors([i for i in plan.items if i.type == LoadItemType.TENSOR], planner)
        source.read_values([i for i in plan.items if i.type == LoadItemType.BYTE_IO], planner)
        self.version = source.version
        return _checkpoint.done(None)


class _Source:
    """One version, as a checkpoint in which each tensor is one chunk."""

    def __init__(self, store: Store, name: str, version: int) -> None:
        self._store = store
        fields, self._mapped = _describe_or_map(store, _arguments.Fetch(name, version=version))
        info = bundle_info(fields)
        self._name, self.version = name, info.version
        self._tensors = {tensor.name or index: tensor for index, tensor in enumerate(info.tensors)}
        self._tensors |= {name: self._tensors[stored] for name, stored in info.ties.items()}
        self._structure = dict(fields[6]).get(_metadata.STRUCTURE) or self._flat_structure()
        self._stand_ins: dict[Key, Any] = {}
        self._inner: set[Key] = set()
        """The tensors that lie inside plain values, as in a tuple."""
        leaves, places = self._flatten(self._stand_in, self._note_inner, _quantized_stand_in)
        # A parameter that is made of a stand-in has the same storage.
        keys = {id(tensor.untyped_storage()): key for key, tensor in self._stand_ins.items()}
        self._keys = {
            name: keys[id(leaf.untyped_storage())]
            for name, leaf in leaves.items()
            if isinstance(leaf, torch.Tensor) and id(leaf.untyped_storage()) in keys
        }
        """The stored tensor of each leaf that is a tensor and is not quantized."""
        self._inner |= self._stand_ins.keys() - self._keys.values()
        self.metadata = dcp.Metadata({name: _entry(leaf) for name, leaf in leaves.items()}, places)

    def _flat_structure(self) -> str:
        kinds = {
            key: "array" if t.dtype == "string" else "tensor" for key, t in self._tensors.items()
        }
        return _state.to_text({"dict": [[key, {kind: key}] for key, kind in kinds.items()]})

    def _stand_in(self, key: Key) -> Any:
        if key not in self._stand_ins:
            tensor = self._tensors[key]
            dtype = getattr(torch, _dtypes.BY_NAME[tensor.dtype].plain_name)
            self._stand_ins[key] = torch.empty(tensor.shape, dtype=dtype, device="meta")
        return self._stand_ins[key]

    def _note_inner(self, key: Key) -> Any:
        self._inner.add(key)
        return np.empty(0)

    def _flatten(self, tensor: Any, array: Any, join: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Gives the state's leaves and their places, by the names that PyTorch gives them."""
        state = _state.decode(self._structure, tensor, array, join=join, to_flatten=True)
        if not isinstance(state, dict):
            raise TypeError(f"{self._name!r} holds a {type(state).__name__}, and no dict")
        planner = dcp.DefaultSavePlanner(flatten_sharded_tensors=False)
        planner.set_up_planner(state)
        return planner.state_dict, planner.mappings

    def read_tensors(self, items: list[Any], planner: Any) -> None:
        if names := sorted({item.storage_index.fqn for item in items} - self._keys.keys()):
            raise TypeError(
                f"{names[0]!r} is quantized, and a scale cannot be loaded in place;"
                " use tensord.torch.load()"
            )
        if self._mapped is None:
            for batch in self._batches(items):
                self._fetch_boxes(batch, planner)
            return
        lent = self._mapped.dlpack()
        for item in items:
            whole = _torch.from_dlpack(lent[self._keys[item.storage_index.fqn]])
            target = planner.resolve_tensor(item).detach()
            planner.commit_tensor(item, target.copy_(whole[_box(item)]))

    def _batches(self, items: list[Any]) -> list[dict[Key, Any]]:
        """A fetch can have only one box of each tensor."""
        batches: list[dict[Key, Any]] = []
        for item in items:
            key = self._keys[item.storage_index.fqn]
            if (batch := next((batch for batch in batches if key not in batch), None)) is None:
                batches.append(batch := {})
            batch[key] = item
        return batches

    def _fetch_boxes(self, items: dict[Key, Any], planner: Any) -> None:
        targets = {key: planner.resolve_tensor(item).detach() for key, item in items.items()}
        arrays = {key: _with_dtype(targets[key], self._stand_ins[key].dtype) for key in items}
        # A fetch with no boxes can move only the changes.
        boxes = {
            key: _box(item)
            for key, item in items.items()
            if item.lengths != self._stand_ins[key].shape
        }
        self._store.fetch_into(self._name, arrays, boxes=boxes or None, version=self.version)
        for key, item in items.items():
            if arrays[key] is not targets[key]:
                targets[key].copy_(arrays[key])
            planner.commit_tensor(item, targets[key])

    def read_values(self, items: list[Any], planner: Any) -> None:
        if not items:
            return
        inner = self._mapped
        if inner is None and self._inner:
            inner = self._store.fetch(self._name, self._inner, version=self.version, mode="copy")
        lent = {} if inner is None else inner.dlpack()

        def tensor(key: Key) -> Any:
            return _torch.from_dlpack(lent[key]) if key in self._inner else self._stand_in(key)

        leaves, _ = self._flatten(tensor, (inner or {}).__getitem__, _quantized.join)
        for item in items:
            # A planner takes a value as a pickle, so this process makes one of the plain value.
            torch.save(leaves[item.storage_index.fqn], pickled := io.BytesIO())
            planner.load_bytes(item, io.BytesIO(pickled.getvalue()))


def _describe_or_map(
    store: Store, fetch: _arguments.Fetch
) -> tuple[_native.BundleInfo, Bundle | None]:
    """A mapping costs only the pages that are read, and keeps its version through a replace."""
    fields = store._pool.call(_native.stat, fetch)
    if _reading.kind_of(fields[1]) == "SHM":
        with contextlib.suppress(*_reading.NOT_IN_PLACE, ResourceExhaustedError):
            bundle = _reading.map_file(store._pool, fetch)
            return bundle._fields, bundle
    return fields, None


def _quantized_stand_in(integers: Any, dtype: Any, shape: Any, parameters: Any) -> Any:
    return torch.empty(shape, device="meta")


def _entry(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return dcp.BytesStorageMetadata()
    whole = dcp.ChunkStorageMetadata(torch.Size([0] * leaf.dim()), leaf.shape)
    return dcp.TensorStorageMetadata(TensorProperties(leaf.dtype), leaf.shape, [whole])


def _box(item: Any) -> tuple[slice, ...]:
    return _checkpoint.box(item.storage_offsets, item.lengths)


def _with_dtype(target: Any, dtype: Any) -> Any:
    """PyTorch's readers convert to the target's dtype, which fetch_into() does not."""
    return target if target.dtype == dtype else torch.empty(target.shape, dtype=dtype, device="cpu")
