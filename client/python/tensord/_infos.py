"""Descriptions, without data."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import _metadata, _native, _ties


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    """Empty if the tensor has no name."""
    dtype: str
    """Such as "float32", "bfloat16" or "string"."""
    shape: tuple[int, ...]
    nbytes: int


@dataclass(frozen=True, slots=True)
class BundleInfo:
    name: str
    device: str
    """Such as "SHM:0"."""
    version: int
    nbytes: int
    count: int
    tensors: tuple[TensorInfo, ...]
    """Empty in a listing."""
    metadata: dict[str, str] | None
    """None in a listing, which does not tell the metadata."""
    expires: float | None
    """When the bundle expires, on the clock of time.time(); None for never."""
    is_damaged: bool
    path: str | None
    """The path of the bundle's safetensors file, on SHM and DISK; None in a listing."""
    keep: int = 1
    """How many versions the name kept when this version was made."""
    digest: str | None = field(default=None, compare=False)
    """From stat(): 32 hex digits for all the version's tensors, the same on any host and device."""
    ties: dict[str, str] = field(default_factory=dict)
    """Each further name of one of `tensors`, with that tensor's own name."""
    is_evictable: bool = False
    """Whether the daemon may remove the version when a send needs its room."""


@dataclass(frozen=True, slots=True)
class Removal:
    """A watch's report that a name is gone."""

    name: str
    version: int
    """The removal's place in the order of versions."""
    has_expired: bool
    """Whether the name's ttl ran out."""


@dataclass(frozen=True, slots=True)
class Reset:
    """A watch's report that the daemon cannot say which names were removed since its last report.

    All the current versions follow, and then a Reset with `is_complete`. A name that was not among
    them is gone. Another reset may begin before one is complete.
    """

    is_complete: bool


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    name: str
    """Such as "SHM:0"."""
    bundle_count: int
    nbytes: int
    """The size of the data of the device's current versions."""
    used: int
    """All that counts against the limit. The CPU devices share one."""
    limit: int
    held: int
    """The part of `used` that only readers' mappings or sockets keep alive."""
    full_name: str
    """TensorFlow's name, such as "/job:worker/replica:0/task:0/device:SHM:0"."""


@dataclass(frozen=True, slots=True)
class FunctionInfo:
    """A function or an op. Its signature is in the notation of TensorFlow's REGISTER_OP."""

    name: str
    inputs: str
    outputs: str
    attrs: str
    nbytes: int
    return_tensors: tuple[str, ...]
    """After an import: the graph's tensor for each output."""
    unused_keys: tuple[str, ...]
    """After an import: the keys of the input map that name nothing in the graph."""


@dataclass(frozen=True, slots=True)
class FollowerInfo:
    """One daemon's following of one source, in the follower's own words."""

    name: str
    """The address that it advertises, or else its host's name and its first listener."""
    life: int
    """A number for this run of the follower."""
    source: str
    """The source's address, as the follower has it."""
    source_life: int
    """The `life` of the daemon or of another follower; 0 if the source has not answered yet."""
    relay: str | None
    """The relay that the last large version came from; None if it came from the source."""
    offers_relay: bool
    is_connected: bool
    is_ready: bool
    """Whether it has had all of its source's bundles, at some time since it started."""
    is_failing: bool
    """Whether `error` has yet to be overcome."""
    lag: float
    """The seconds for which it has been behind its source, or cut off from it."""
    error: str | None
    """The last failure, if there has been one."""
    error_age: float
    """The seconds since that failure."""


@dataclass(frozen=True, slots=True)
class Status:
    version: str
    uptime: float
    connections: int
    connection_limit: int
    memory_used: int
    memory_limit: int
    may_write: bool
    requests: dict[tuple[str, str], int]
    """How many requests have ended, by kind and code, such as ("send", "OK")."""
    bytes_saved: int = 0
    """By deltas and compression, since the daemon started."""
    life: int = 0
    """A number for this run of the daemon."""
    sources: tuple[FollowerInfo, ...] = ()
    """One for each daemon that this one follows."""
    followers: tuple[FollowerInfo, ...] = ()
    """Direct or not. Their `source_life` gives the tree."""
    principal: str | None = None
    """The name on this client's line of the daemon's tokens file, if it was admitted by one."""
    read_prefixes: tuple[str, ...] = ()
    """Of the names that this client may read. One empty prefix stands for every name."""
    write_prefixes: tuple[str, ...] = ()
    quota: int | None = None
    quota_used: int = 0


@dataclass(frozen=True, slots=True)
class Traffic:
    """What a store's sends and fetches have moved. Two of these can be subtracted."""

    size: int
    """The bytes of the tensors."""
    moved: int
    """The bytes that travelled for them."""

    def __sub__(self, earlier: Traffic) -> Traffic:
        return Traffic(self.size - earlier.size, self.moved - earlier.moved)


def short_name(device: str) -> str:
    return device.rpartition("device:")[2]


def device_info(fields: _native.DeviceInfo) -> DeviceInfo:
    return DeviceInfo(short_name(fields[0]), *fields[1:], fields[0])


def bundle_info(fields: _native.BundleInfo) -> BundleInfo:
    return _info(fields, _metadata.split(fields[6])[0])


def summary(fields: _native.BundleInfo) -> BundleInfo:
    """Describes an entry of a listing, a history or a watch, which has no tensors or metadata."""
    return _info(fields, None)


def _info(fields: _native.BundleInfo, metadata: dict[str, str] | None) -> BundleInfo:
    name, device, version, nbytes, count, tensors, entries, expires = fields[:8]
    ties = _ties.in_effect(entries, {tensor[0] for tensor in tensors}) if entries else []
    return BundleInfo(
        name,
        short_name(device),
        version,
        nbytes,
        count,
        tuple([TensorInfo(*tensor) for tensor in tensors]),
        metadata,
        expires / 1e6 if expires else None,
        *fields[8:12],
        {tie.name: tie.tensor for tie in ties},
        *fields[12:],
    )


def status(fields: _native.Status) -> Status:
    sources, followers = (tuple(FollowerInfo(*each) for each in infos) for infos in fields[10:12])
    return Status(
        *fields[:7],
        dict(fields[7]),
        *fields[8:10],
        sources,
        followers,
        principal=fields[12],
        read_prefixes=fields[13],
        write_prefixes=fields[14],
        quota=fields[15] or None,
        quota_used=fields[16],
    )
