// The internals of an executor, a function, a run and a kernel's context. Only the executor's own
// files use this header.
#ifndef TD_RUNTIME_EXECUTOR_RUN_H
#define TD_RUNTIME_EXECUTOR_RUN_H

#include <stdatomic.h>

#include "runtime/executor/context.h"
#include "runtime/executor/environment.h"
#include "runtime/executor/flow.h"
#include "runtime/graph/name_set.h"

struct td_executor {
  td_executor_options options;
  td_task_queue workers;
  td_task_queue waiters; // The threads for td_kernel_block.
};

struct td_function {
  atomic_uint references;
  td_executor *executor;
  td_scope scope;
  td_arena arena;
  const td_plan *root;
  pthread_mutex_t lock;
  struct td_wrapped_op *wrapped_ops;
  // Maps each name to a list of its plans: the root's, and those of the callees so far.
  td_name_set plans;
  size_t plan_count;
};

// Finds a callee's plan, and makes it on first use. The plan lasts as long as the function.
TD_MUST_USE td_code td_function_find_plan(td_function *function, const char *name, td_attrs attrs,
                                          const td_plan **out_plan, td_error *error);

TD_MUST_USE td_code td_plan_create_frame(const td_plan *plan, td_call_frame **out_frame,
                                         td_error *error);

// The kernel of a node whose op is a function.
extern const td_kernel_def td_call_kernel;

struct td_run {
  atomic_uint references;
  td_allocator *allocator;
  size_t allocated;
  td_function *function;
  td_call_frame *frame;
  const td_environment *environment;
  const td_run *caller; // The run whose kernel has made this call, or NULL.
  unsigned depth;
  td_run_callback *done;
  void *context;
  td_task ending;
  atomic_bool is_stopped; // The run has failed or been cancelled.
  pthread_mutex_t lock;   // Guards `flow`, `code` and `cause`.
  td_flow flow;
  td_code code;
  td_error cause;
  max_align_t memory[]; // The arrays of `flow`.
};

// Starts a run as td_function_start does, for a call that a kernel of `caller` makes.
TD_MUST_USE td_code td_run_start_callee(const td_run *caller, const td_plan *plan,
                                        td_call_frame *frame, td_run_callback *done, void *context,
                                        td_error *error);

// Returns whether this run, or any run that waits for it, has stopped.
bool td_run_is_stopped(const td_run *run);

struct td_kernel_context {
  td_run *run;
  size_t index; // The step's index in the plan.
  const td_step *step;
  td_tensor **inputs;
  struct td_scratch *scratch;
  td_dtype widened; // See td_kernel_widen_outputs.
  // td_kernel_finish_soon and td_kernel_block use `finishing`, `code` and `blocking`.
  td_task finishing;
  td_code code;
  td_blocking_compute *blocking;
  td_error error;
  td_tensor *outputs[]; // Followed by one bool for each output, which tells whether it is dead.
};

// NULL means TD_RESOURCE_EXHAUSTED.
td_kernel_context *td_kernel_context_create(td_run *run, size_t index, td_error *error);

// Fails unless the kernel has set every output.
TD_MUST_USE td_code td_kernel_context_check(td_kernel_context *context);

void td_kernel_context_destroy(td_kernel_context *context);

#endif
