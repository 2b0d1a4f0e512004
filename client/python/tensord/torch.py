"""A training job's whole state as one version of a bundle.

tensord.torch.save(store, "run", {"model": model.state_dict(), "step": step})
state = tensord.torch.load(store, "run")

Writer and Reader do the same for a state that is sharded, through torch.distributed.checkpoint.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any, Unpack

from . import _metadata, _state, _torch
from ._bundle import Bundle
from ._reading import Mode
from ._sending import SendOptions
from ._store import Store

__all__ = ["Reader", "Writer", "from_bundle", "load", "save"]

if TYPE_CHECKING:
    from ._checkpoint_reader import Reader
    from ._checkpoint_writer import Writer
else:

    def __getattr__(name: str) -> object:
        """torch.distributed.checkpoint is slow to import, and not every PyTorch has it."""
        if name not in ("Reader", "Writer"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"._checkpoint_{name.lower()}", __package__), name)


def save(store: Store, name: str, state: object, **options: Unpack[SendOptions]) -> int:
    """Sends nested dicts, lists and tuples of tensors and plain values, and returns the version.

    A tensor is named after its place, such as "model.head.weight". A value that only pickle could
    load is a TypeError, and nothing is sent. The options are those of Store.send().
    """
    encoder = _state.Encoder()
    structure = _state.to_text(encoder.encode(state))
    options["metadata"] = {**(options.get("metadata") or {}), _metadata.STRUCTURE: structure}
    return store.send(name, _state.as_state_dict(encoder.arrays, state), **options)


def load(
    store: Store,
    name: str,
    *,
    version: int | None = None,
    wait: bool | float = False,
    newer_than: int = 0,
    mode: Mode = "copy",
) -> Any:
    """Gives what save() was given, with the same types. It runs no pickle.

    The options are those of Store.fetch(). By default the tensors are copied to the host, since an
    optimizer adopts those that it loads, and would keep a mapped version's file for ever.
    """
    bundle = store.fetch(name, version=version, wait=wait, newer_than=newer_than, mode=mode)
    return from_bundle(bundle)


def from_bundle(bundle: Bundle) -> Any:
    """As load(), for a bundle from a watch or a take. One that send() made gives its torch()."""
    structure = bundle._structure()
    if structure is None:
        return bundle.torch()
    # The bundle may have numpy arrays of a dtype that PyTorch lacks, so torch() will not do.
    lent, ties = bundle.dlpack(), bundle.info.ties
    stored = functools.cache(lambda name: _torch.from_dlpack(lent[name]))

    def tensor(name: str) -> Any:
        return stored(ties.get(name, name)).detach()  # PyTorch knows a tie by its one storage.

    return _state.decode(structure, tensor, bundle.__getitem__)
