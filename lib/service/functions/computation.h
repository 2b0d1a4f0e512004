// A run of a function that a call waits for. The call may end first, so the two share this.
#ifndef TD_SERVICE_FUNCTIONS_COMPUTATION_H
#define TD_SERVICE_FUNCTIONS_COMPUTATION_H

#include "graph/environment.h"
#include "store/watch.h"
#include "tensor/bundle.h"

typedef struct td_computation td_computation;

typedef struct td_computation_plan {
  td_allocator *allocator;
  td_function *function;
  td_tensor *const *args;
  size_t arg_count;
  bool names_results;
  td_waker waker; // It is called once, on any thread, when the run has ended.
  const td_environment *environment;
  // Optional. It is called when nothing needs the environment any more, even if the start fails.
  void (*release)(const td_environment *environment);
} td_computation_plan;

TD_MUST_USE td_code td_computation_start(const td_computation_plan *plan,
                                         td_computation **out_computation, td_error *error);

bool td_computation_is_done(td_computation *computation);

// Once it is done: gives its failure, or else its results, as a bundle that lacks only a name. They
// last until it is abandoned.
TD_MUST_USE td_code td_computation_results(const td_computation *computation,
                                           td_bundle_parts *out_parts, td_error *error);

// Cancels it unless it is done, and does not wait. Its waker is not called after this. Accepts
// NULL.
void td_computation_abandon(td_computation *computation);

#endif
