"""Bundles on a GPU, with no framework: the tests read DLPack's structs themselves."""

import ctypes
import gc

import numpy as np
import pytest
import tensord
from checks import assert_same, noise
from harness import MIB, eventually

pytestmark = pytest.mark.gpu

SENT = {"odd": noise("u1", 3), "matrix": noise("f4", 512, 512), "empty": noise("i8", 0, 2)}
KDL_CUDA, KDL_FLOAT = 2, 2


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


def inside(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


def download(capsule, like):
    cuda, context = ctypes.CDLL(tensord._cuda.LIBRARY), ctypes.c_void_p()
    tensor, array = inside(capsule), np.empty_like(like)
    source = ctypes.c_uint64(tensor.data + tensor.byte_offset)
    target, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuMemcpyDtoH_v2(target, source, size) == 0
    assert cuda.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    return array


def gpu_used(store):
    return next(device.used for device in store.devices() if device.name.endswith("GPU:0"))


@pytest.fixture
def store(gpu_daemon):
    with gpu_daemon.connect() as store:
        store.send("a", SENT, device="GPU:0")
        yield store
        gc.collect()  # Shares end before the daemon does.


@pytest.mark.parametrize("mode", ["auto", "in_place"])
def test_a_gpu_bundle_comes_as_dlpack(store, mode):
    bundle = store.fetch("a", mode=mode)
    assert (bundle.gpu, bundle.is_in_place) == (0, mode == "in_place")
    lent = bundle.dlpack()["matrix"]
    assert lent.__dlpack_device__() == (KDL_CUDA, 0)
    capsule = lent.__dlpack__(stream=1)
    tensor = inside(capsule)
    assert (tensor.device[:], tensor.code, tensor.bits) == ([KDL_CUDA, 0], KDL_FLOAT, 32)
    assert (tensor.shape[: tensor.ndim], tensor.strides[:2]) == ([512, 512], [512, 1])
    assert tensor.data % 256 == 0
    assert_same(download(capsule, SENT["matrix"]), SENT["matrix"])
    for key, value in SENT.items():
        assert_same(bundle[key], value)
    rows = store.fetch("a", "matrix", rows=slice(3, 9), mode=mode)
    assert_same(rows["matrix"], SENT["matrix"][3:9])


def test_gpu_tensors_can_be_asked_for_on_the_host(store):
    lent = store.fetch("a").dlpack()
    assert_same(np.from_dlpack(lent["matrix"], device="cpu"), SENT["matrix"])
    store.send("b", lent)
    for key, value in SENT.items():
        assert_same(store.fetch("b")[key], value)


def test_a_share_holds_its_version_until_its_last_tensor_is_gone(gpu_daemon, store):
    with gpu_daemon.connect() as reader:
        capsule = reader.fetch("a", mode="in_place").dlpack()["matrix"].__dlpack__()
    store.send("a", np.zeros(4 * MIB, "u1"), device="GPU:0")
    store.remove("a")
    eventually(lambda: gpu_used(store) < 4 * MIB)
    assert gpu_used(store) >= MIB
    assert_same(download(capsule, SENT["matrix"]), SENT["matrix"])
    del capsule
    eventually(lambda: gpu_used(store) == 0)


def test_a_copy_on_the_gpu_outlives_the_daemon(gpu_daemon, store):
    bundle = store.fetch("a")
    gpu_daemon.stop()
    assert bundle.gpu == 0
    assert_same(bundle["matrix"], SENT["matrix"])


def test_copies_on_the_gpu_are_given_back(store):
    store.send("a", np.zeros(16 * MIB, "u1"), device="GPU:0")
    assert all(store.fetch("a").gpu == 0 for _ in range(20))  # More than the stand-in has.


def test_over_tcp_it_comes_to_the_host(gpu_daemon, store):
    with tensord.connect(gpu_daemon.addresses[1]) as remote:
        bundle = remote.fetch("a")
        assert bundle.gpu is None
        assert_same(bundle["matrix"], SENT["matrix"])
        with pytest.raises(PermissionError, match="Unix socket"):
            remote.fetch("a", mode="in_place")
