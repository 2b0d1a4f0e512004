"""Opening a GPU bundle, through the CUDA driver. It is loaded when first needed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from ._errors import FailedPreconditionError, ResourceExhaustedError
from ._memory import Array, array_at

LIBRARY = "libcuda.so.1"

_OUT_OF_MEMORY = 2
_LAZY_ENABLE_PEER_ACCESS = 1
_UUID_SIZE = 16


class _IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_uint8 * 64)]


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise FailedPreconditionError(f"cannot load the CUDA driver: {error}") from None


def _call(function: str, *arguments: object) -> None:
    result = getattr(_driver(), function)(*arguments)
    if result == 0:
        return
    name = c_char_p()
    _driver().cuGetErrorName(result, byref(name))
    kind = ResourceExhaustedError if result == _OUT_OF_MEMORY else FailedPreconditionError
    raise kind(f"{function} failed: {name.value.decode() if name.value else result}")


class Gpu:
    """A GPU's primary context, which the frameworks use too. It lasts as long as the process."""

    def __init__(self, ordinal: int, device: c_int) -> None:
        self.ordinal = ordinal
        self._context = c_void_p()
        _call("cuDevicePrimaryCtxRetain", byref(self._context), device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@functools.cache
def _find(uuid: bytes, process: int) -> Gpu:
    """This process may number the GPUs differently from the daemon. A forked one asks again."""
    _call("cuInit", 0)
    count, device, found = c_int(), c_int(), ctypes.create_string_buffer(_UUID_SIZE)
    _call("cuDeviceGetCount", byref(count))
    for ordinal in range(count.value):
        _call("cuDeviceGet", byref(device), ordinal)
        _call("cuDeviceGetUuid_v2", found, device)
        if found.raw == uuid:
            return Gpu(ordinal, device)
    raise FailedPreconditionError(f"this process cannot see the bundle's GPU, {uuid.hex()}")


class GpuMemory:
    """Memory on a GPU, which is given back when the last tensor on it is gone."""

    def __init__(self, gpu: Gpu, address: int, free: str, then: Callable[[], None]) -> None:
        self.gpu = gpu
        self.address = address
        self.release = weakref.finalize(self, _release, gpu, address, free, then, os.getpid())
        self.release.atexit = False  # Other handlers may yet use the tensors.

    @classmethod
    def open(cls, handle: bytes, uuid: bytes, unshare: Callable[[], None]) -> GpuMemory:
        """Opens the daemon's allocation. `unshare` is called once it has been closed."""
        gpu, address = _find(uuid, os.getpid()), c_uint64()
        with gpu.current():
            shared = _IpcHandle.from_buffer_copy(handle)
            _call("cuIpcOpenMemHandle_v2", byref(address), shared, _LAZY_ENABLE_PEER_ACCESS)
        return cls(gpu, address.value, "cuIpcCloseMemHandle", unshare)

    def copy(self, offset: int, size: int) -> GpuMemory:
        address = c_uint64()
        with self.gpu.current():
            _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
            copy = GpuMemory(self.gpu, address.value, "cuMemFree_v2", lambda: None)
            if size:
                _call("cuMemcpyDtoD_v2", address, c_uint64(self.address + offset), c_size_t(size))
            _call("cuCtxSynchronize")
        return copy

    def read(self, address: int, array: Array) -> None:
        if array.nbytes:
            with self.gpu.current():
                target = c_void_p(array.ctypes.data)
                _call("cuMemcpyDtoH_v2", target, c_uint64(address), c_size_t(array.nbytes))


def on_host(owner: object, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """An array on the owner's memory or, if that is on a GPU, a copy."""
    if not isinstance(owner, GpuMemory):
        return array_at(owner, address, dtype, shape)
    array = np.empty(shape, dtype)
    owner.read(address, array)
    return array


def _release(gpu: Gpu, address: int, free: str, then: Callable[[], None], process: int) -> None:
    if process != os.getpid():
        return  # CUDA does not survive a fork, and the memory is the parent's.
    try:
        with gpu.current():
            _call("cuCtxSynchronize")  # A kernel may still be reading a tensor that Python dropped.
            _call(free, c_uint64(address))
    finally:
        then()
