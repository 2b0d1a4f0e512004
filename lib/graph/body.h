// A function's body with its names resolved: the first half of making a plan.
#ifndef TD_GRAPH_BODY_H
#define TD_GRAPH_BODY_H

#include "base/bytes.h"
#include "graph/plan.h"

typedef struct td_resolved_body {
  // One for the arguments, one for each of the function's nodes, and one for each result.
  td_step *steps;
  size_t step_count;
  bool *must_run; // For each step: whether it is wanted for itself.
  td_bytes edges; // An array, in the order of `to`. Each slot counts from its step's first.
} td_resolved_body;

// The plan must have its attributes and ports. What the steps point to is in its arena,
// and the rest in `scratch`. The caller sets the allocator of `edges`, and finishes them.
TD_MUST_USE td_code td_resolved_body_init(td_resolved_body *body, td_plan *plan,
                                          const td_scope *scope, const td_function_def *def,
                                          td_arena *scratch, td_error *error);

#endif
