#include "device/gpu/cuda.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

// cuda.h turns some names into their _v2 by macro. The plain symbols are the old, 32-bit ones.
static const struct {
  const char *name;
  size_t offset;
} symbols[] = {
    {"cuGetErrorName", offsetof(td_cuda, get_error_name)},
    {"cuInit", offsetof(td_cuda, init)},
    {"cuDeviceGetCount", offsetof(td_cuda, device_get_count)},
    {"cuDeviceGet", offsetof(td_cuda, device_get)},
    {"cuDeviceGetUuid_v2", offsetof(td_cuda, device_get_uuid)},
    {"cuDeviceTotalMem_v2", offsetof(td_cuda, device_total_mem)},
    {"cuDevicePrimaryCtxRetain", offsetof(td_cuda, primary_ctx_retain)},
    {"cuDevicePrimaryCtxRelease_v2", offsetof(td_cuda, primary_ctx_release)},
    {"cuCtxPushCurrent_v2", offsetof(td_cuda, ctx_push_current)},
    {"cuCtxPopCurrent_v2", offsetof(td_cuda, ctx_pop_current)},
    {"cuMemGetInfo_v2", offsetof(td_cuda, mem_get_info)},
    {"cuMemAlloc_v2", offsetof(td_cuda, mem_alloc)},
    {"cuMemFree_v2", offsetof(td_cuda, mem_free)},
    {"cuMemHostAlloc", offsetof(td_cuda, mem_host_alloc)},
    {"cuMemFreeHost", offsetof(td_cuda, mem_free_host)},
    {"cuStreamCreate", offsetof(td_cuda, stream_create)},
    {"cuStreamDestroy_v2", offsetof(td_cuda, stream_destroy)},
    {"cuStreamSynchronize", offsetof(td_cuda, stream_synchronize)},
    {"cuMemsetD8Async", offsetof(td_cuda, memset_async)},
    {"cuMemcpyHtoDAsync_v2", offsetof(td_cuda, memcpy_htod_async)},
    {"cuMemcpyDtoHAsync_v2", offsetof(td_cuda, memcpy_dtoh_async)},
    {"cuIpcGetMemHandle", offsetof(td_cuda, ipc_get_mem_handle)},
};

td_code td_cuda_load(td_cuda *out_cuda, int *out_device_count, td_error *error) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return td_fail(error, TD_UNAVAILABLE, "the NVIDIA driver cannot be loaded: %s", dlerror());
  for (size_t i = 0; i < TD_COUNT_OF(symbols); i++) {
    void *function = dlsym(library, symbols[i].name);
    if (!function)
      return td_fail(error, TD_UNAVAILABLE, "the NVIDIA driver is too old: it lacks %s",
                     symbols[i].name);
    memcpy((char *)out_cuda + symbols[i].offset, &function, sizeof function);
  }
  TD_TRY(td_cuda_check(out_cuda, out_cuda->init(0), "initialise CUDA", error));
  TD_TRY(td_cuda_check(out_cuda, out_cuda->device_get_count(out_device_count), "count the GPUs",
                       error));
  return *out_device_count > 0 ? TD_OK
                               : td_fail(error, TD_UNAVAILABLE, "the NVIDIA driver finds none");
}

td_code td_cuda_check(const td_cuda *cuda, int result, const char *action, td_error *error) {
  if (result == 0) return TD_OK;
  const char *name = NULL;
  cuda->get_error_name(result, &name);
  return td_fail(error, result == TD_CUDA_OUT_OF_MEMORY ? TD_RESOURCE_EXHAUSTED : TD_INTERNAL,
                 "cannot %s: %s (%d)", action, name ? name : "an unknown CUDA error", result);
}
