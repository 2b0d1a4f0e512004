"""A storage writer for torch.distributed.checkpoint, whose ranks fill one draft.

PyTorch calls prepare_global_plan() on the coordinator, then write_data() on every rank, and then
finish() on the coordinator. A draft needs its metadata when it is opened, but a writer first sees
the state's plain values in write_data(). So the ranks meet once more there, in _rendezvous.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Unpack

import torch
from torch.distributed.checkpoint import StorageWriter
from torch.distributed.checkpoint.storage import WriteResult

from . import _arguments, _checkpoint, _manifest, _metadata, _sending, _state
from ._arguments import Box
from ._errors import Error
from ._rendezvous import Rendezvous
from ._sending import SendOptions
from ._store import Store

_BATCH_SIZE = 256 << 20
"""One write has about this much, which bounds the copies that it makes of tensors on a GPU."""


class _Piece(NamedTuple):
    name: str
    box: Box
    data: Any


class Writer(_checkpoint.Named, StorageWriter):  # type: ignore[misc]
    """Has each rank write its own shards into one version of a name, as whole tensors.

    dcp.save(state, storage_writer=tensord.torch.Writer(store, "run", device="SHM:0"))

    The version appears when all the ranks have written. What dcp.save() returns has it as its
    `storage_data`. A `checkpoint_id` replaces the name. A writer can be used again once its save
    has ended.

    lease: the seconds that the ranks wait for one another, and the daemon for the next write.
    options: those of Store.open_draft(). The coordinator's are used.
    """

    def __init__(
        self, store: Store, name: str, *, lease: float = 30, **options: Unpack[SendOptions]
    ) -> None:
        _sending.options(**options)  # A bad option is reported here, and not by another rank.
        _arguments.milliseconds("lease", lease)
        self.name = _arguments.text("name", name)
        self._store = store
        self._lease = lease
        self._options = options
        self._is_coordinator = False
        self._plans: list[Any] = []  # Those of all the ranks, on the coordinator.

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("the ranks write one version together, so use_collectives must be on")
        self._is_coordinator = is_coordinator

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if not all(plan.usable for plan in plans):
            raise ValueError("each save needs a new plan, so enable_plan_caching must be off")
        self._plans = plans
        token = secrets.token_hex(8)
        return [
            dataclasses.replace(plan, storage_data=Rendezvous(token, rank, len(plans)))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: Any, planner: Any) -> Any:
        rendezvous: Rendezvous = plan.storage_data
        encoder = _state.Encoder()
        draft_id = rendezvous.meet(
            lambda: _report(plan, planner, encoder),
            self._open if self._is_coordinator else None,
            self._lease,
        )
        arrays = (_Piece(name, (), array) for name, array in encoder.arrays.items())
        self._write(draft_id, itertools.chain(arrays, _shards(plan, planner)))
        return _checkpoint.done([WriteResult(item.index, _size(item), None) for item in plan.items])

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        metadata.storage_data = self._draft.wait()

    def _open(self, reports: list[Any]) -> int:
        manifest, structure = _describe(self._plans, reports)
        self._plans = []
        options = self._options.copy()
        options["metadata"] = {**(options.get("metadata") or {}), _metadata.STRUCTURE: structure}
        manifest = _state.as_state_dict(manifest)
        self._draft = self._store.open_draft(self.name, manifest, lease=self._lease, **options)
        return self._draft.id

    def _write(self, draft_id: int, pieces: Iterable[_Piece]) -> None:
        draft = self._store.draft(draft_id)
        try:
            for batch in _batches(pieces):
                boxes = {piece.name: piece.box for piece in batch}
                draft.write({piece.name: piece.data for piece in batch}, boxes=boxes)
        except BaseException:
            # The abort's failure would hide the cause. The lease then ends the draft.
            with contextlib.suppress(Error):
                draft.abort()
            raise


def _report(plan: Any, planner: Any, encoder: _state.Encoder) -> dict[str, Any]:
    """Gives the nodes of this rank's plain values, and the layouts of the arrays inside those."""
    values = {}
    for item in plan.items:
        if item.tensor_data is None:
            # The planner has just pickled an object of this process, and only that is unpickled.
            pickled = io.BytesIO(planner.resolve_data(item).getvalue())
            value = torch.load(pickled, weights_only=False)
            values[item.index.fqn] = encoder.encode(value, (item.index.fqn,))
    arrays = {
        name: (_manifest.dtype_named_by(array.dtype).name, array.shape)
        for name, array in encoder.arrays.items()
    }
    return {"values": values, "arrays": arrays}


def _describe(plans: list[Any], reports: list[Any]) -> tuple[Any, str]:
    """Gives the draft's manifest and the state's structure, both in the order of the state."""
    shards = (item for plan in plans for item in plan.items if item.tensor_data)
    tensors = {item.index.fqn: item.tensor_data for item in shards}
    nodes = {name: {"tensor": name} for name in tensors}
    for report in reports:
        nodes |= report["values"]
    places = _places(plans, nodes)
    state: dict[str, Any] = {}
    for name, place in places.items():
        _put(state, place, _state.Encoded(nodes[name]))
    manifest = {
        name: (tensors[name].properties.dtype, tensors[name].size)
        for name in places
        if name in tensors
    }
    for report in reports:
        for name, (dtype, shape) in report["arrays"].items():
            if name in manifest:
                raise ValueError(f"two places in the state have the name {name!r}")
            manifest[name] = dtype, shape
    return manifest, _state.to_text(_state.Encoder().encode(state))


def _places(plans: list[Any], names: dict[str, Any]) -> dict[str, _state.Place]:
    """The default planner tells the keys that it joined to make each name. Another need not."""
    places: dict[str, _state.Place] = {}
    for plan in plans:
        if isinstance(plan.planner_data, dict):
            places |= {name: place for name, place in plan.planner_data.items() if name in names}
    return places | {name: (name,) for name in names if name not in places}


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


def _shards(plan: Any, planner: Any) -> Iterator[_Piece]:
    for item in plan.items:
        if _size(item):  # An empty shard of an uneven split may lie outside its tensor.
            box = _checkpoint.box(item.tensor_data.chunk.offsets, item.tensor_data.chunk.sizes)
            yield _Piece(item.index.fqn, box, planner.resolve_data(item))


def _size(item: Any) -> int:
    data = item.tensor_data
    return int(data.chunk.sizes.numel() * data.properties.dtype.itemsize) if data else 0


def _batches(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    """A write can have only one box of each tensor."""
    batch: dict[str, _Piece] = {}
    size = 0
    for piece in pieces:
        if piece.name in batch or size >= _BATCH_SIZE:
            yield list(batch.values())
            batch, size = {}, 0
        batch[piece.name] = piece
        size += piece.data.nbytes
    yield list(batch.values())
