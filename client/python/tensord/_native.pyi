"""The C client, call for call. A tuple has the fields of the C struct that it is named after."""

from collections.abc import Callable
from typing import Any, NewType, TypeAlias

VERSION: str
LEAST_ENCODED_SIZE: int

Connection = NewType("Connection", object)
Publisher = NewType("Publisher", object)
# A bundle with its data, which lasts as long as this object.
Fetched = NewType("Fetched", object)

Pairs: TypeAlias = tuple[tuple[str, str], ...]
Dims: TypeAlias = tuple[int, ...]
Text: TypeAlias = str | None
# Address, token, token file, CA, certificate, key, server name, reconnect_ms, keepalive_ms.
Options: TypeAlias = tuple[Text, Text, Text, Text, Text, Text, Text, int, int]
# Name, dtype, shape, a contiguous buffer.
View: TypeAlias = tuple[Text, int, Dims, object]
# Name, dtype, shape, the size in bytes.
Layout: TypeAlias = tuple[Text, int, Dims, int]
# Where a box begins and where it ends, on each of the first axes.
Box: TypeAlias = tuple[Dims, Dims]
# Device, metadata, if_absent, if_version, ttl_ms, keep, evictable.
Send: TypeAlias = tuple[Text, Pairs, bool, int, int, int, bool]
# Name, tensors, a box for each tensor, rows, version, newer_than, wait_ms, if_version, base,
# base_version, with_digest.
Fetch: TypeAlias = tuple[
    str,
    tuple[str, ...],
    tuple[Box, ...] | None,
    tuple[int, int] | None,
    int,
    int,
    int,
    int,
    tuple[View, ...],
    int,
    bool,
]
# Max_length, max_size, wait_ms, drops_oldest.
Push: TypeAlias = tuple[int, int, int, bool]
# The queue, the lease's id, the items' ids.
Lease: TypeAlias = tuple[str, int, tuple[int, ...]]
QueueInfo: TypeAlias = tuple[str, str, int, int, int, int, int, int, int, int, int]
# Name, is_prefix, removals, life and newer_than, wait_ms.
Watch: TypeAlias = tuple[str, bool, bool, tuple[int, int], int]
BundleInfo: TypeAlias = tuple[
    str,
    str,
    int,
    int,
    int,
    tuple[tuple[str, str, Dims, int], ...],
    Pairs,
    int,
    bool,
    Text,
    int,
    Text,
    bool,
]
# The description, is_removed, has_expired.
Change: TypeAlias = tuple[BundleInfo, bool, bool]
# The position behind it, and a change, or a reset as the bool `is_complete`.
Visit: TypeAlias = tuple[tuple[int, int], Change | bool]
FunctionInfo: TypeAlias = tuple[str, str, str, str, int, tuple[str, ...], tuple[str, ...]]
DeviceInfo: TypeAlias = tuple[str, int, int, int, int, int]
FollowerInfo: TypeAlias = tuple[
    str, int, str, int, Text, bool, bool, bool, bool, float, Text, float
]
Followers: TypeAlias = tuple[FollowerInfo, ...]
# The fields of the classes in _client_calls.py, but for a client's activities.
Activity: TypeAlias = tuple[str, str, Text, int | None, int, int | None, int, float]
ClientInfo: TypeAlias = tuple[
    int, Text, int | None, int | None, Text, Text, Text, bool, bool, bool, float, float,
    int, int, Text, int | None, int, int,
]  # fmt: skip
Status: TypeAlias = tuple[
    str,
    float,
    int,
    int,
    int,
    int,
    bool,
    tuple[tuple[tuple[str, str], int], ...],
    int,
    int,
    Followers,
    Followers,
    str | None,
    tuple[str, ...],
    tuple[str, ...],
    int,
    int,
]
# The description, the IPC handle, the GPU's UUID, and each tensor's offset.
Share: TypeAlias = tuple[BundleInfo, bytes, bytes, Dims]
# The device and the size.
Place: TypeAlias = tuple[str, int]
# Code, bits, lanes.
DLPackType: TypeAlias = tuple[int, int, int]

def dtypes() -> dict[str, tuple[int, int]]: ...

# Each transfer adds its size, and the bytes that it moved, to the two uint64 in `totals`.
def create(totals: object, /) -> Connection: ...

# Tells whether the daemon is on another host, and whether a fetch has any use for a base.
def connect(
    c: Connection, timeout_ms: int, waits: bool, options: Options, encoding: int, name: Text, /
) -> tuple[bool, bool]: ...

# Any thread may close a connection. A call that is running on it is then cancelled.
def close(c: Connection, /) -> None: ...

# As close(), but the running call ends at once, and not at its next look at the connection.
def interrupt(c: Connection, /) -> None: ...
def set_timeout(c: Connection, timeout_ms: int, /) -> None: ...
def send(c: Connection, name: str, tensors: tuple[View, ...], send: Send, /) -> int: ...
def update(c: Connection, name: str, tensors: tuple[View, ...], send: Send, /) -> int: ...
def create_publisher() -> Publisher: ...
def publish(
    c: Connection, publisher: Publisher, name: str, tensors: tuple[View, ...], send: Send, /
) -> int: ...
def post(c: Connection, name: str, tensors: tuple[View, ...], send: Send, /) -> None: ...
def collect(c: Connection, /) -> int: ...

# It fills `ids`, a buffer of uint64, even if it fails.
def push(
    c: Connection,
    queue: str,
    items: tuple[tuple[tuple[View, ...], Send], ...],
    push: Push,
    ids: object,
    /,
) -> None: ...

# Gives the lease's id, and for each item the bundle, its id and its count of deliveries.
def pop(
    c: Connection, queue: str, count: int, wait_ms: int, lease_ms: int, /
) -> tuple[int, tuple[tuple[Fetched, int, int], ...]]: ...
def confirm(c: Connection, lease: Lease, /) -> None: ...
def requeue(c: Connection, lease: Lease, /) -> None: ...
def renew(c: Connection, lease: Lease, lease_ms: int, /) -> None: ...
def list_queues(c: Connection, prefix: str, visit: Callable[[QueueInfo], object], /) -> None: ...
def remove_queue(c: Connection, queue: str, /) -> None: ...
def open_draft(
    c: Connection, id: int, name: str, manifest: tuple[Layout, ...], send: Send, lease_ms: int, /
) -> None: ...
def reserve(
    c: Connection, name: str, manifest: tuple[Layout, ...], send: Send, /
) -> tuple[object, tuple[int, ...], bool]:
    """Gives the reservation, the addresses of its tensors, and whether it is in place."""

def end_reservation(c: Connection, reservation: object, commits: bool, /) -> int: ...
def write_draft(
    c: Connection,
    id: int,
    tensors: tuple[View, ...],
    keys: tuple[str, ...],
    boxes: tuple[Box, ...],
    /,
) -> None: ...
def wait_for_draft(c: Connection, id: int, wait_ms: int, /) -> int: ...
def abort_draft(c: Connection, id: int, /) -> None: ...
def stat(c: Connection, fetch: Fetch, /) -> BundleInfo: ...
def fetch(c: Connection, fetch: Fetch, /) -> Fetched: ...
def map(c: Connection, fetch: Fetch, /) -> Fetched: ...
def share(c: Connection, fetch: Fetch, /) -> Share: ...
def fetch_begin(c: Connection, fetch: Fetch, /) -> BundleInfo: ...
def begin_take(c: Connection, fetch: Fetch, /) -> Fetched: ...

# Each gives None for a name that has no bundle.
def stat_many(c: Connection, names: tuple[str, ...], /) -> tuple[Place | None, ...]: ...
def fetch_many(c: Connection, names: tuple[str, ...], /) -> tuple[Fetched | None, ...]: ...
def place(bundle: Fetched, /) -> Place: ...

# Gives the description, and each tensor's address.
def describe(bundle: Fetched, /) -> tuple[BundleInfo, Dims]: ...

# Gives a tensor's dtype, shape and buffer. It finds no name among more than a few tensors.
def find_tensor(bundle: Fetched, key: object, /) -> tuple[int, Dims, Any] | None: ...

# Gives a writable buffer, which keeps its owner alive.
def memory_at(owner: object, address: int, size: int, /) -> Any: ...

# These go on with the fetch_begin() or the begin_take() that the connection made last.
def fetch_read(c: Connection, buffer: object, /) -> None: ...
def confirm_take(c: Connection, /) -> None: ...

# Lets go of the base of fetch_begin(). No fetch_read() may follow.
def fetch_end(c: Connection, /) -> None: ...

# A visitor ends the walk by returning False.
def list_bundles(
    c: Connection, prefix: str, after: str, visit: Callable[[BundleInfo], object], /
) -> None: ...
def history(c: Connection, name: str, visit: Callable[[BundleInfo], object], /) -> None: ...

# Only a watch with removals visits its resets. It returns the position at its end.
def watch(c: Connection, watch: Watch, visit: Callable[[Visit], object], /) -> tuple[int, int]: ...
def list_devices(c: Connection, visit: Callable[[DeviceInfo], object], /) -> None: ...
def list_functions(
    c: Connection, wants_ops: bool, prefix: str, visit: Callable[[FunctionInfo], object], /
) -> None: ...
def status(c: Connection, /) -> Status: ...
def clients(c: Connection, /) -> tuple[tuple[ClientInfo, tuple[Activity, ...]], ...]: ...
def drop_client(c: Connection, id: int, /) -> None: ...
def prefixes(c: Connection, prefix: str, limit: int, /) -> tuple[tuple[str, int, int], ...]: ...
def await_followers(
    c: Connection, name: str, version: int, count: int, wait_ms: int, /
) -> None: ...
def copy(c: Connection, name: str, new_name: Text, device: Text, is_move: bool, /) -> int: ...
def rollback(c: Connection, name: str, version: int, /) -> int: ...
def remove(c: Connection, name: str, /) -> None: ...
def verify(c: Connection, name: str, /) -> None: ...
def remove_function(c: Connection, name: str, /) -> None: ...
def register_function(
    c: Connection, name: Text, definition: bytes, is_library: bool, entry: Text, /
) -> FunctionInfo: ...
def import_graph(
    c: Connection,
    name: str,
    graph_def: bytes,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    input_map: Pairs,
    /,
) -> FunctionInfo: ...
def call(
    c: Connection, function: str, args: tuple[str, ...], attrs: Pairs, into: str, device: Text, /
) -> int: ...
def pack_strings(strings: tuple[bytes, ...], /) -> bytes: ...
def unpack_strings(buffer: object, count: int, /) -> tuple[bytes, ...]: ...

# Gives the address, the device's type, the dtype, the shape, and the strides if there are any.
def read_dlpack(capsule: object, /) -> tuple[int, int, DLPackType, Dims, Dims]: ...
def make_dlpack(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: DLPackType,
    shape: Dims,
    strides: Dims,
    is_versioned: bool,
    flags: int,
    /,
) -> Any: ...
