// A context is what one TensorFlow client keeps in the daemon: its own name for this task, and its
// handles. No other can see them. Any thread may use it.
#ifndef TD_SERVICE_EAGER_CONTEXT_H
#define TD_SERVICE_EAGER_CONTEXT_H

#include <bsd/sys/tree.h>
#include <pthread.h>

#include "device/device.h"
#include "service/metrics.h"

// The totals of all contexts.
typedef struct td_context_usage {
  td_counter contexts;
  td_counter handles;
  td_counter bytes;
} td_context_usage;

// What a client calls the daemon.
typedef struct td_task_name {
  char job[TD_MAX_JOB_SIZE + 1];
  int64_t index;
} td_task_name;

typedef struct td_context {
  atomic_uint references;
  td_allocator *allocator;
  td_context_usage *usage;
  uint64_t id;
  td_task_name task;
  // These four are the table's, under its lock.
  RB_ENTRY(td_context) link;
  uint64_t view;
  uint64_t keep_alive; // In microseconds; 0 for ever.
  uint64_t last_used;

  pthread_mutex_t lock; // Guards the rest.
  bool is_closed;
  RB_HEAD(td_handles, td_handle) handles;
} td_context;

TD_MUST_USE td_code td_context_create(td_allocator *allocator, td_context_usage *usage, uint64_t id,
                                      const td_task_name *task, td_context **out_context,
                                      td_error *error);

// Frees its handles, which may be slow, and refuses new ones.
void td_context_close(td_context *context);

// It must have been closed before the last. Accepts NULL.
void td_context_release(td_context *context);

// TensorFlow's ops run only on the CPUs, which come first among the store's devices.
size_t td_context_device_count(td_store *store);

// Resolves a name as the context's client would.
TD_MUST_USE td_code td_context_find_device(const td_context *context, td_store *store,
                                           const char *name, td_device **out_device,
                                           td_error *error);

// Makes tensor i the handle (`op_id`, i), all or nothing. As in TensorFlow, a handle that exists
// keeps its tensor.
TD_MUST_USE td_code td_context_put(td_context *context, int64_t op_id, td_tensor *const *tensors,
                                   size_t count, td_device *device, td_error *error);

// Does nothing if there is no such handle.
void td_context_drop(td_context *context, int64_t op_id, int32_t output);

// The failure that tells a client that its state is lost.
TD_MUST_USE td_code td_context_fail_unknown(uint64_t id, td_error *error);

#endif
