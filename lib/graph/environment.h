// What a run can reach beyond its arguments. Whoever starts the run supplies it, and keeps it until
// the run has ended; the functions that it calls share it. Any part may be NULL, and a kernel that
// needs that part then fails with TD_FAILED_PRECONDITION.
#ifndef TD_GRAPH_ENVIRONMENT_H
#define TD_GRAPH_ENVIRONMENT_H

#include "tensord/function.h"

typedef struct td_environment {
  const char *device; // The full name of the one that it runs on, as its caller knows it.
  struct td_rendezvous *rendezvous;
  struct td_variables *variables;
  struct td_bridge *bridge;
  const char *checkpoint_dir; // From td_confined_root.
} td_environment;

// td_function_start, in an environment.
TD_MUST_USE td_code td_function_start_in(const td_environment *environment, td_function *function,
                                         td_call_frame *frame, td_run_callback *done, void *context,
                                         td_run **out_run, td_error *error);

td_function *td_function_retain(td_function *function);

// Never NULL.
const td_environment *td_kernel_environment(const td_kernel_context *context);

#endif
