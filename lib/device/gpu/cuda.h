// The part of the CUDA driver API that the GPU device uses, loaded at run time so that nothing else
// needs CUDA.
#ifndef TD_DEVICE_GPU_CUDA_H
#define TD_DEVICE_GPU_CUDA_H

#include <stddef.h>

#include "tensord/status.h"

typedef unsigned long long td_gpu_address;

enum { TD_CUDA_OUT_OF_MEMORY = 2, TD_CUDA_STREAM_NON_BLOCKING = 1 };

// Each function returns a CUresult. Contexts and streams are opaque pointers.
typedef struct td_cuda {
  int (*get_error_name)(int result, const char **out_name);
  int (*init)(unsigned flags);
  int (*device_get_count)(int *out_count);
  int (*device_get)(int *out_device, int ordinal);
  int (*device_get_uuid)(void *out_uuid, int device);
  int (*device_total_mem)(size_t *out_size, int device);
  int (*primary_ctx_retain)(void **out_context, int device);
  int (*primary_ctx_release)(int device);
  int (*ctx_push_current)(void *context);
  int (*ctx_pop_current)(void **out_context);
  int (*mem_get_info)(size_t *out_free, size_t *out_total);
  int (*mem_alloc)(td_gpu_address *out_address, size_t size);
  int (*mem_free)(td_gpu_address address);
  int (*mem_host_alloc)(void **out_memory, size_t size, unsigned flags);
  int (*mem_free_host)(void *memory);
  int (*stream_create)(void **out_stream, unsigned flags);
  int (*stream_destroy)(void *stream);
  int (*stream_synchronize)(void *stream);
  int (*memset_async)(td_gpu_address to, unsigned char value, size_t size, void *stream);
  int (*memcpy_htod_async)(td_gpu_address to, const void *from, size_t size, void *stream);
  int (*memcpy_dtoh_async)(void *to, td_gpu_address from, size_t size, void *stream);
  int (*ipc_get_mem_handle)(void *out_handle, td_gpu_address address);
} td_cuda;

// Loads and initialises the driver, which then stays loaded. A failure says why there is no GPU.
TD_MUST_USE td_code td_cuda_load(td_cuda *out_cuda, int *out_device_count, td_error *error);

// Turns a CUresult into a code; the message starts with "cannot" and then `action`.
TD_MUST_USE td_code td_cuda_check(const td_cuda *cuda, int result, const char *action,
                                  td_error *error);

#endif
