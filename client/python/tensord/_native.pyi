"""The C client, call for call. A tuple has the fields of the C struct that it is named after."""

from collections.abc import Callable
from typing import Any, NewType, TypeAlias

VERSION: str

Connection = NewType("Connection", object)

Pairs: TypeAlias = tuple[tuple[str, str], ...]
Dims: TypeAlias = tuple[int, ...]
Text: TypeAlias = str | None
# Address, token, token file, CA, certificate, key, server name, reconnect_ms, keepalive_ms.
Options: TypeAlias = tuple[Text, Text, Text, Text, Text, Text, Text, int, int]
# Name, dtype, shape, a contiguous buffer.
View: TypeAlias = tuple[Text, int, Dims, object]
# Device, metadata, if_absent, if_version, ttl_ms.
Send: TypeAlias = tuple[Text, Pairs, bool, int, int]
# Name, tensors, has_rows, first_row, end_row, newer_than, wait_ms, if_version, take.
Fetch: TypeAlias = tuple[str, tuple[str, ...], bool, int, int, int, int, int, bool]
BundleInfo: TypeAlias = tuple[
    str, str, int, int, int, tuple[tuple[str, str, Dims, int], ...], Pairs, int, bool, Text
]
FunctionInfo: TypeAlias = tuple[str, str, str, str, int, tuple[str, ...], tuple[str, ...]]
DeviceInfo: TypeAlias = tuple[str, int, int, int, int]
Status: TypeAlias = tuple[
    str, float, int, int, int, int, bool, tuple[tuple[tuple[str, str], int], ...]
]
# The IPC handle, the GPU's UUID, and each tensor's offset.
Share: TypeAlias = tuple[bytes, bytes, Dims]
# Code, bits, lanes.
DLPackType: TypeAlias = tuple[int, int, int]

def dtypes() -> dict[str, tuple[int, int]]: ...
def create() -> Connection: ...
def connect(c: Connection, timeout_ms: int, waits: bool, options: Options, /) -> None: ...

# Any thread may close a connection. A call that is running on it is then cancelled.
def close(c: Connection, /) -> None: ...
def set_timeout(c: Connection, timeout_ms: int, /) -> None: ...
def send(c: Connection, name: str, tensors: tuple[View, ...], send: Send, /) -> int: ...
def post(c: Connection, name: str, tensors: tuple[View, ...], send: Send, /) -> None: ...
def collect(c: Connection, /) -> int: ...

# Each gives the description, where the tensors are, and an object that keeps them there.
def stat(c: Connection, fetch: Fetch, /) -> tuple[BundleInfo, None, object]: ...
def fetch(c: Connection, fetch: Fetch, /) -> tuple[BundleInfo, Dims, object]: ...
def map(c: Connection, fetch: Fetch, /) -> tuple[BundleInfo, Dims, object]: ...
def share(c: Connection, fetch: Fetch, /) -> tuple[BundleInfo, Share, object]: ...
def fetch_begin(c: Connection, fetch: Fetch, /) -> tuple[BundleInfo, None, object]: ...
def fetch_read(c: Connection, buffer: object, /) -> None: ...

# A visitor ends the walk by returning False.
def list_bundles(
    c: Connection, prefix: str, after: str, visit: Callable[[BundleInfo], object], /
) -> None: ...
def watch(
    c: Connection,
    name: str,
    is_prefix: bool,
    newer_than: int,
    wait_ms: int,
    visit: Callable[[BundleInfo], object],
    /,
) -> None: ...
def list_devices(c: Connection, visit: Callable[[DeviceInfo], object], /) -> None: ...
def list_functions(
    c: Connection, wants_ops: bool, prefix: str, visit: Callable[[FunctionInfo], object], /
) -> None: ...
def status(c: Connection, /) -> Status: ...
def copy(c: Connection, name: str, new_name: Text, device: Text, is_move: bool, /) -> int: ...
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
    /,
) -> Any: ...
