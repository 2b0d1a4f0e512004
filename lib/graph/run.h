// The insides of an executor, a function, a run and a kernel's context, for the files that make up
// the executor.
#ifndef TD_GRAPH_RUN_H
#define TD_GRAPH_RUN_H

#include <stdatomic.h>

#include "graph/context.h"
#include "graph/environment.h"
#include "graph/flow.h"
#include "graph/name_set.h"

struct td_executor {
  td_executor_options options;
  td_workers workers;
  td_workers waiters; // For td_kernel_block.
};

struct td_function {
  atomic_uint references;
  td_executor *executor;
  td_scope scope;
  td_arena arena;
  const td_plan *root;
  pthread_mutex_t lock;
  struct td_wrapped_op *wrapped_ops;
  td_name_set plans; // The root's, and those of the callees so far: a list for each name.
  size_t plan_count;
};

// Makes the plan when it is first needed. It lasts as long as the function.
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
  atomic_bool is_stopped; // It has failed, or been cancelled.
  pthread_mutex_t lock;   // Guards the rest.
  td_flow flow;
  td_code code;
  td_error cause;
  max_align_t memory[]; // The flow's.
};

// td_function_start, for a call that a kernel of `caller` makes.
TD_MUST_USE td_code td_run_start_callee(const td_run *caller, const td_plan *plan,
                                        td_call_frame *frame, td_run_callback *done, void *context,
                                        td_error *error);

// Whether it, or any run that waits for it, has stopped.
bool td_run_is_stopped(const td_run *run);

struct td_kernel_context {
  td_run *run;
  size_t index; // Of the step.
  const td_step *step;
  td_tensor **inputs;
  struct td_scratch *scratch;
  td_task finishing; // These are for td_kernel_finish_soon and td_kernel_block.
  td_code code;
  td_blocking_compute *blocking;
  td_error error;
  td_tensor *outputs[]; // And after them a bool for each: whether it is dead.
};

// NULL means TD_RESOURCE_EXHAUSTED.
td_kernel_context *td_kernel_context_create(td_run *run, size_t index, td_error *error);

// Fails unless the kernel has given every output.
TD_MUST_USE td_code td_kernel_context_check(td_kernel_context *context);

void td_kernel_context_destroy(td_kernel_context *context);

#endif
