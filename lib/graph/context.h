// What a built-in kernel can ask of its context, beyond the public calls.
#ifndef TD_GRAPH_CONTEXT_H
#define TD_GRAPH_CONTEXT_H

#include "base/error.h"
#include "base/interim.h"
#include "graph/frame_id.h"
#include "tensord/kernel.h"

#define td_kernel_fail(context, code, ...) td_fail(td_kernel_error(context), code, __VA_ARGS__)

// The op must declare an attribute of this name.
const td_attr *td_kernel_attr(const td_kernel_context *context, const char *name);

// The value of one that is no list.
static inline td_attr_value td_kernel_value(const td_kernel_context *context, const char *name) {
  return td_kernel_attr(context, name)->values[0];
}

// Uninitialised memory, aligned to 64, that is freed when `compute` returns. NULL means
// TD_RESOURCE_EXHAUSTED.
void *td_kernel_scratch(td_kernel_context *context, uint64_t count, size_t item_size);

// Makes the output an input under another shape, with no copy. Fails with TD_INVALID_ARGUMENT
// unless they have the same number of elements.
TD_MUST_USE td_code td_kernel_reshape_output(td_kernel_context *context, size_t input, size_t index,
                                             size_t rank, const int64_t *dims);

typedef void td_range_function(void *argument, uint64_t begin, uint64_t end);

// Calls `run` on ranges of `grain` items that cover `count`, on this thread and on those that are
// idle. `run` must not use the context. Between ranges it notices a cancellation, and fails.
TD_MUST_USE td_code td_kernel_parallel_for(td_kernel_context *context, uint64_t count,
                                           uint64_t grain, td_range_function *run, void *argument);

// The same for work that must not be left half done: it ignores a cancellation.
void td_kernel_parallel_for_all(td_kernel_context *context, uint64_t count, uint64_t grain,
                                td_range_function *run, void *argument);

// How many threads that may be.
size_t td_kernel_threads(const td_kernel_context *context);

// Finishes, on any thread, a `compute` that has returned TD_PENDING. The context lasts until then.
void td_kernel_finish(td_kernel_context *context, td_code code);

// The same, but it leaves the work to one of the executor's threads, so any lock may be held.
void td_kernel_finish_soon(td_kernel_context *context, td_code code);

enum { TD_MAX_BLOCKED_KERNELS = 16 }; // More wait their turn.

typedef td_code td_blocking_compute(void *kernel, td_kernel_context *context);

// For a kernel that waits for files or devices. It is finished by `compute`, on a thread that other
// kernels do not need. Returns TD_PENDING, or fails.
TD_MUST_USE td_code td_kernel_block(td_kernel_context *context, td_blocking_compute *compute);

td_tensor *const *td_kernel_inputs(const td_kernel_context *context);
td_tensor *const *td_kernel_outputs(const td_kernel_context *context); // Those given so far.

// Where the step holds an input. The kernel may take the reference, or put another in its place.
td_tensor **td_kernel_input_slot(td_kernel_context *context, size_t index);

// Whether its outputs have just one reader, which takes deferred tensors.
bool td_kernel_may_defer(const td_kernel_context *context);

// Hears how a call has ended, on an executor's thread. The results are borrowed, and the cause of a
// failure is in td_kernel_error. It returns as `compute` does.
typedef td_code td_call_callback(td_kernel_context *context, td_code code,
                                 td_tensor *const *results, size_t count);

// Starts a function, and returns TD_PENDING; or fails, and does not call `done`.
TD_MUST_USE td_code td_kernel_call(td_kernel_context *context, td_attr_value function,
                                   td_tensor *const *args, size_t count, td_call_callback *done);

// Makes the results the outputs.
td_call_callback td_kernel_give_results;

// Declares that the output belongs to a branch that is not taken.
void td_kernel_set_dead(td_kernel_context *context, size_t index);

// Whether the node itself does. Only a _Send or a _Recv runs then, and its inputs may be missing.
bool td_kernel_is_dead(const td_kernel_context *context);

// Of the innermost lowered loop that the node is in.
td_iteration td_kernel_iteration(const td_kernel_context *context);

#endif
