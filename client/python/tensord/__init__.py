"""A client for tensord, the daemon that holds tensors for other processes.

with tensord.connect("trainer:2222") as store:
    store.send("policy", model.state_dict(), device="SHM:0")
    for weights in store.watch("policy"):
        model.load_state_dict(weights.torch())
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._bundle import Bundle
from ._client_calls import Activity, ClientInfo, PrefixInfo
from ._connect import connect
from ._daemon import Daemon, serve
from ._dlpack import DLPackTensor
from ._drafts import Draft
from ._errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownOutcomeError,
)
from ._infos import (
    BundleInfo,
    DeviceInfo,
    FollowerInfo,
    FunctionInfo,
    Removal,
    Reset,
    Status,
    TensorInfo,
    Traffic,
)
from ._items import Item, Items
from ._publishing import Publisher
from ._queue_calls import QueueInfo
from ._reservations import Reservation
from ._store import Store
from ._warnings import CopyWarning
from ._watching import Watch

__version__ = _native.VERSION
__all__ = [
    "AbortedError",
    "Activity",
    "AlreadyExistsError",
    "Bundle",
    "BundleInfo",
    "CancelledError",
    "ClientInfo",
    "CopyWarning",
    "DLPackTensor",
    "Daemon",
    "DataLossError",
    "DeadlineExceededError",
    "DeviceInfo",
    "Draft",
    "Error",
    "FailedPreconditionError",
    "FollowerInfo",
    "FunctionInfo",
    "InternalError",
    "InvalidArgumentError",
    "Item",
    "Items",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "PrefixInfo",
    "Publisher",
    "QueueInfo",
    "Removal",
    "Reservation",
    "Reset",
    "ResourceExhaustedError",
    "Status",
    "Store",
    "TensorInfo",
    "Traffic",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownOutcomeError",
    "Watch",
    "connect",
    "serve",
]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

if TYPE_CHECKING:
    from . import aio as aio
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Imports a submodule when it is first used, so that `import tensord` stays quick."""
        if name not in ("aio", "torch"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f".{name}", __name__)
