// What a built-in kernel can ask of its context, beyond the public API.
#ifndef TD_RUNTIME_EXECUTOR_CONTEXT_H
#define TD_RUNTIME_EXECUTOR_CONTEXT_H

#include "base/error.h"
#include "base/interim.h"
#include "runtime/executor/frame_id.h"
#include "tensord/kernel.h"

#define td_kernel_fail(context, code, ...) td_fail(td_kernel_error(context), code, __VA_ARGS__)

// The op must declare an attribute of this name.
const td_attr *td_kernel_attr(const td_kernel_context *context, const char *name);

// Returns the value of an attribute that is not a list.
static inline td_attr_value td_kernel_value(const td_kernel_context *context, const char *name) {
  return td_kernel_attr(context, name)->values[0];
}

// Allocates uninitialised memory, aligned to 64 bytes, that is freed when `compute` returns. NULL
// means TD_RESOURCE_EXHAUSTED.
void *td_kernel_scratch(td_kernel_context *context, uint64_t count, size_t item_size);

// Sets output `index` to an input with a new shape, without a copy. Fails with TD_INVALID_ARGUMENT
// unless both shapes have the same number of elements.
TD_MUST_USE td_code td_kernel_reshape_output(td_kernel_context *context, size_t input, size_t index,
                                             size_t rank, const int64_t *dims);

typedef void td_range_function(void *argument, uint64_t begin, uint64_t end);

// Calls `run` on ranges of `grain` items that together cover `count` items, on this thread and on
// the executor's idle threads. `run` must not use the context. If the run is cancelled, stops
// between ranges and fails.
TD_MUST_USE td_code td_kernel_parallel_for(td_kernel_context *context, uint64_t count,
                                           uint64_t grain, td_range_function *run, void *argument);

// Works as td_kernel_parallel_for does, but ignores cancellation. It is for work that must not be
// left half done.
void td_kernel_parallel_for_all(td_kernel_context *context, uint64_t count, uint64_t grain,
                                td_range_function *run, void *argument);

// Returns the greatest number of threads that td_kernel_parallel_for may use.
size_t td_kernel_threads(const td_kernel_context *context);

// Finishes a `compute` that has returned TD_PENDING. Any thread may call this function, and the
// context stays valid until one does.
void td_kernel_finish(td_kernel_context *context, td_code code);

// Has one of the executor's threads call td_kernel_finish, so the caller may hold any lock.
void td_kernel_finish_soon(td_kernel_context *context, td_code code);

enum { TD_MAX_BLOCKED_KERNELS = 16 }; // Further blocking kernels wait in a queue.

typedef td_code td_blocking_compute(void *kernel, td_kernel_context *context);

// Finishes a kernel that waits for files or devices, by running `compute` on a thread that other
// kernels do not need. Returns TD_PENDING, or fails.
TD_MUST_USE td_code td_kernel_block(td_kernel_context *context, td_blocking_compute *compute);

td_tensor *const *td_kernel_inputs(const td_kernel_context *context);
td_tensor *const *td_kernel_outputs(const td_kernel_context *context); // The outputs set so far.

// Returns the place where the step holds an input. The kernel may take the reference from there, or
// replace it.
td_tensor **td_kernel_input_slot(td_kernel_context *context, size_t index);

// Makes the outputs that the node declares as `dtype` count as float32, until the next call. A
// kernel must end that with TD_NO_DTYPE, and replace those outputs, before it succeeds.
void td_kernel_widen_outputs(td_kernel_context *context, td_dtype dtype);

// Returns whether the kernel's outputs have just one reader, and that reader takes deferred
// tensors.
bool td_kernel_may_defer(const td_kernel_context *context);

// Receives the outcome of td_kernel_call, on one of the executor's threads. The results are
// borrowed, and the cause of a failure is in td_kernel_error. The return value means what that of
// `compute` means.
typedef td_code td_call_callback(td_kernel_context *context, td_code code,
                                 td_tensor *const *results, size_t count);

// Starts a function and returns TD_PENDING, or fails without calling `done`.
TD_MUST_USE td_code td_kernel_call(td_kernel_context *context, td_attr_value function,
                                   td_tensor *const *args, size_t count, td_call_callback *done);

// A td_call_callback that makes the function's results the kernel's outputs.
td_call_callback td_kernel_give_results;

// Declares that the output belongs to a branch that is not taken.
void td_kernel_set_dead(td_kernel_context *context, size_t index);

// Returns whether the node is in a branch that is not taken. Only a _Send or a _Recv runs in such a
// branch, and its inputs may be missing.
bool td_kernel_is_dead(const td_kernel_context *context);

// Returns the current iteration of the innermost lowered loop that contains the node.
td_iteration td_kernel_iteration(const td_kernel_context *context);

#endif
