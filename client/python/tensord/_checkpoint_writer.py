"""A storage writer for torch.distributed.checkpoint, whose ranks fill one draft.

PyTorch calls prepare_global_plan() on the coordinator, then write_data() on every rank, and then
finish() on the coordinator. A draft needs its metadata when it is opened, but a writer first sees
the plain values and the ties in write_data(). So the ranks meet once more there, in _rendezvous.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Unpack

from torch.distributed.checkpoint import StorageWriter
from torch.distributed.checkpoint.storage import WriteResult

from . import _arguments, _checkpoint, _checkpoint_layout, _sending, _state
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

    lease: the seconds that the coordinator waits for a rank, and the daemon for the next write.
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
        self._own_items: list[Any] = []  # With those that another rank has too, and will write.
        self._plans: list[Any] = []  # Those of all the ranks, on the coordinator.

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("the ranks write one version together, so use_collectives must be on")
        self._is_coordinator = is_coordinator

    def prepare_local_plan(self, plan: Any) -> Any:
        self._own_items = plan.items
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
        draft_id, tied = rendezvous.meet(
            lambda: _checkpoint_layout.report(plan.items, self._own_items, planner, encoder),
            self._open if self._is_coordinator else None,
            self._lease,
        )
        arrays = (_Piece(name, (), array) for name, array in encoder.arrays.items())
        self._write(draft_id, itertools.chain(arrays, _shards(plan, planner, set(tied))))
        results = [WriteResult(item.index, _checkpoint.size(item), None) for item in plan.items]
        return _checkpoint.done(results)

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        metadata.storage_data = self._draft.wait()

    def _open(self, reports: list[Any]) -> tuple[int, list[str]]:
        """Gives the draft's id, and the names that are tied to others and need no writing."""
        manifest, entries, tied = _checkpoint_layout.describe(self._plans, reports)
        self._plans = []
        options = self._options.copy()
        options["metadata"] = {**(options.get("metadata") or {}), **entries}
        self._draft = self._store.open_draft(self.name, manifest, lease=self._lease, **options)
        return self._draft.id, tied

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


def _shards(plan: Any, planner: Any, tied: set[str]) -> Iterator[_Piece]:
    for item in plan.items:
        # An empty shard of an uneven split may lie outside its tensor.
        if _checkpoint.size(item) and item.index.fqn not in tied:
            box = _checkpoint.box(item.tensor_data.chunk.offsets, item.tensor_data.chunk.sizes)
            yield _Piece(item.index.fqn, box, planner.resolve_data(item))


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
