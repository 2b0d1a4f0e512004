"""Bundles on a GPU, with no framework: the tests read DLPack's structs themselves."""

import contextlib
import ctypes
import gc
import os

import numpy as np
import pytest
import tensord
from checks import assert_same, noise, output_of
from harness import MIB, REAL_GPU, eventually

pytestmark = pytest.mark.gpu

SENT = {"odd": noise("u1", 3), "matrix": noise("f4", 512, 512), "empty": noise("i8", 0, 2)}
KDL_CPU, KDL_CUDA, KDL_FLOAT = 1, 2, 2
READ_ONLY, IS_COPIED = 1 << 0, 1 << 1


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


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", DLTensor),
    ]


def inside(capsule, kind=DLTensor):
    name = b"dltensor" if kind is DLTensor else b"dltensor_versioned"
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(kind), ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name).contents


@contextlib.contextmanager
def driver():
    """CUDA as a framework in this process uses it."""
    cuda, context = ctypes.CDLL(tensord._cuda.LIBRARY), ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    try:
        yield cuda
    finally:
        assert cuda.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def download(capsule, like):
    tensor, array = inside(capsule), np.empty_like(like)
    source = ctypes.c_uint64(tensor.data + tensor.byte_offset)
    target, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    with driver() as cuda:
        assert cuda.cuMemcpyDtoH_v2(target, source, size) == 0
    return array


def fill_on_default_stream(capsule, value, size):
    """It stands for a framework's kernel, which runs after the call that starts it has returned."""
    with driver() as cuda:
        address = ctypes.c_uint64(inside(capsule).data)
        assert cuda.cuMemsetD8Async(address, value, ctypes.c_size_t(size), None) == 0


def gpu_used(store):
    return next(device.used for device in store.devices() if device.name == "GPU:0")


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


@pytest.mark.skipif(REAL_GPU, reason="it would fill the GPU")
def test_a_failure_of_cuda_is_raised(store):
    store.send("a", np.zeros(90 * MIB, "u1"), device="GPU:0")
    kept = [store.fetch("a") for _ in range(2)]
    with pytest.raises(tensord.ResourceExhaustedError, match='OUT_OF_MEMORY.*mode="copy"'):
        store.fetch("a")
    assert [bundle.gpu for bundle in kept] == [0, 0]


@pytest.mark.parametrize("library", [None, "/nonexistent/libcuda.so.1"])
def test_a_process_that_has_no_gpu_reads_to_the_host(gpu_daemon, store, library):
    text = """
        import pytest

        tensord._cuda.LIBRARY = sys.argv[2]
        store = tensord.connect(sys.argv[1])
        with pytest.raises(tensord.FailedPreconditionError, match="cannot (see|load)"):
            store.fetch("a", mode="in_place")
        print(store.fetch("a").gpu, store.fetch("a")["odd"].tolist())
        """
    hidden = os.environ | {"STAND_IN_CUDA_NO_DEVICE": "1", "CUDA_VISIBLE_DEVICES": ""}
    printed = output_of(text, gpu_daemon.address, library or tensord._cuda.LIBRARY, env=hidden)
    assert printed == f"None {SENT['odd'].tolist()}"


def test_bundles_in_place_leave_the_process_some_descriptors(gpu_daemon, store):
    text = """
        import pytest, resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        tensord._cuda.LIBRARY = sys.argv[2]
        store, kept = tensord.connect(sys.argv[1]), []
        with pytest.raises(tensord.ResourceExhaustedError, match="GPU bundles in place"):
            while True:
                kept.append(store.fetch("a", mode="in_place"))
        print(len(kept), store.fetch("a").gpu, len(os.listdir("/proc/self/fd")) < 150)
        """
    assert output_of(text, gpu_daemon.address, tensord._cuda.LIBRARY) == "100 0 True"


@pytest.mark.skipif(REAL_GPU, reason="reading freed memory is undefined, and may end the context")
def test_a_stop_of_the_daemon_during_the_copy_gives_no_data(gpu_daemon, store, monkeypatch):
    def stop_before_the_copy(function, *arguments, **options):
        if function.startswith("cuMemcpyDtoD"):
            gpu_daemon.stop()
        return call(function, *arguments, **options)

    call = tensord._cuda._call
    monkeypatch.setattr(tensord._cuda, "_call", stop_before_the_copy)
    with pytest.raises(tensord.UnavailableError, match="no longer keeps the GPU memory"):
        store.fetch("a")


@pytest.mark.skipif(REAL_GPU, reason="reading freed memory is undefined, and may end the context")
def test_a_bundle_in_place_gives_no_data_once_its_daemon_has_stopped(gpu_daemon, store):
    bundle = store.fetch("a", mode="in_place")
    lent = bundle.dlpack()["matrix"]
    gpu_daemon.stop()
    for read in bundle.numpy, bundle.dlpack, lambda: lent.__dlpack__(copy=True):
        with pytest.raises(tensord.UnavailableError, match="no longer keeps the GPU memory"):
            read()


@pytest.mark.parametrize("mode", ["auto", "in_place"])
@pytest.mark.parametrize("is_non_blocking", [0, 1])
def test_fetching_reading_and_dropping_leave_a_graph_s_capture_alone(store, mode, is_non_blocking):
    earlier = store.fetch("a", mode=mode).dlpack()["matrix"].__dlpack__()
    stream, graph, capture_mode = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int(0)
    with driver() as cuda:
        assert cuda.cuStreamCreate(ctypes.byref(stream), is_non_blocking) == 0
        assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
        try:
            del earlier
            bundle = store.fetch("a", mode=mode)
            bundle.dlpack()["matrix"].__dlpack__()
            assert bundle.gpu == 0
            assert_same(bundle["matrix"], SENT["matrix"])
            del bundle
        finally:
            assert cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        assert cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(capture_mode)) == 0
        assert capture_mode.value == 0
    store.remove("a")
    eventually(lambda: gpu_used(store) == 0)


@pytest.mark.parametrize("mode", ["auto", "in_place"])
def test_reading_and_dropping_wait_for_a_framework_s_kernels(store, mode):
    bundle = store.fetch("a", mode=mode)
    capsule = bundle.dlpack()["odd"].__dlpack__()
    fill_on_default_stream(capsule, 7, 3)
    assert bundle["odd"].tolist() == [7, 7, 7]
    fill_on_default_stream(capsule, 8, 3)
    del bundle, capsule  # The stand-in aborts if the memory goes first.
    expected = [8, 8, 8] if mode == "in_place" else SENT["odd"].tolist()
    assert store.fetch("a")["odd"].tolist() == expected


@pytest.mark.parametrize("mode", ["auto", "in_place"])
def test_rows_are_aligned(store, mode):
    sent = noise("f4", 9, 3)
    store.send("b", sent, device="GPU:0")
    capsule = store.fetch("b", rows=slice(1, 4), mode=mode).dlpack()[0].__dlpack__()
    assert (inside(capsule).device[0], inside(capsule).data % 256) == (KDL_CUDA, 0)
    assert inside(capsule).byte_offset == 0
    assert_same(download(capsule, sent[1:4]), sent[1:4])


@pytest.mark.parametrize(
    ("mode", "rows", "options", "device", "flags"),
    [
        ("auto", None, {}, KDL_CUDA, 0),
        ("auto", slice(1, 3), {}, KDL_CUDA, 0),
        ("auto", None, {"copy": True}, KDL_CUDA, IS_COPIED),
        ("in_place", None, {}, KDL_CUDA, READ_ONLY),
        ("in_place", None, {"copy": True}, KDL_CUDA, IS_COPIED),
        ("in_place", None, {"dl_device": (KDL_CPU, 0)}, KDL_CPU, IS_COPIED),
        ("in_place", slice(1, 3), {}, KDL_CUDA, IS_COPIED),
        ("in_place", slice(1, 3), {"copy": False}, KDL_CUDA, READ_ONLY),
        ("copy", None, {}, KDL_CPU, 0),
        ("copy", None, {"copy": True}, KDL_CPU, IS_COPIED),
    ],
)
def test_the_flags_say_what_is_a_copy_and_what_is_the_daemon_s(
    store, mode, rows, options, device, flags
):
    lent = store.fetch("a", "odd", rows=rows, mode=mode).dlpack()["odd"]
    capsule = lent.__dlpack__(max_version=(1, 0), **options)
    managed = inside(capsule, DLManagedTensorVersioned)
    assert (managed.dl_tensor.device[0], managed.flags) == (device, flags)


def test_over_tcp_it_comes_to_the_host(gpu_daemon, store):
    with tensord.connect(gpu_daemon.addresses[1]) as remote:
        bundle = remote.fetch("a")
        assert bundle.gpu is None
        assert_same(bundle["matrix"], SENT["matrix"])
        with pytest.raises(PermissionError, match="Unix socket"):
            remote.fetch("a", mode="in_place")
