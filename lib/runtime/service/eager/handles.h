// The tensors that a context holds, keyed by the op that made each. Any thread may use the handles.
#ifndef TD_RUNTIME_SERVICE_EAGER_HANDLES_H
#define TD_RUNTIME_SERVICE_EAGER_HANDLES_H

#include <bsd/sys/tree.h>
#include <pthread.h>

#include "service/metrics.h"
#include "tensord/tensor.h"

// The totals of all contexts.
typedef struct td_context_usage {
  td_counter contexts;
  td_counter handles;
  td_counter bytes;
} td_context_usage;

typedef struct td_handles {
  td_allocator *allocator;
  td_context_usage *usage;
  pthread_mutex_t lock;
  bool is_closed;
  RB_HEAD(td_handle_tree, td_handle) tree;
} td_handles;

typedef struct td_handle_id {
  int64_t op_id;
  int32_t output;
} td_handle_id;

// The outputs of one op.
typedef struct td_outputs {
  int64_t op_id;
  td_tensor *const *tensors; // A NULL tensor makes a packed handle, whose parts are not kept.
  const int32_t *numbers;    // The output number of each tensor. If NULL, they count from 0.
  size_t count;
} td_outputs;

void td_handles_init(td_handles *handles, td_allocator *allocator, td_context_usage *usage);

// Frees every handle, which may be slow. Handles that are put later are dropped at once.
void td_handles_close(td_handles *handles);

// Retains all of the tensors, or none on failure. As in TensorFlow, a handle that already exists
// keeps its old tensor.
TD_MUST_USE td_code td_handles_put(td_handles *handles, const td_outputs *outputs, td_error *error);

// Returns NULL if there is no such handle, or if it is packed. The caller releases the result.
td_tensor *td_handles_find(td_handles *handles, td_handle_id id);

// Returns true for a packed handle too.
bool td_handles_has(td_handles *handles, td_handle_id id);

// Does nothing if there is no such handle.
void td_handles_drop(td_handles *handles, td_handle_id id);

#endif
