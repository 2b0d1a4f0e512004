// A function made ready to run: only the nodes that are needed, with their kernels, and the edges
// between them as indexes. It never changes, so any number of runs may share it.
#ifndef TD_GRAPH_PLAN_H
#define TD_GRAPH_PLAN_H

#include "graph/op.h"
#include "tensord/function.h"

// The nodes that the executor must know by name. The last five make up lowered control flow; a
// Switch is an ordinary kernel that leaves an output dead.
typedef enum td_role {
  TD_ROLE_KERNEL,
  TD_ROLE_ARGS,     // The first step. Its outputs are the function's arguments.
  TD_ROLE_RETVAL,   // The last steps, one for each result.
  TD_ROLE_TRANSFER, // A _Send or a _Recv, which runs even if it is dead.
  TD_ROLE_MERGE,
  TD_ROLE_ENTER,
  TD_ROLE_CONSTANT_ENTER,
  TD_ROLE_EXIT,
  TD_ROLE_NEXT_ITERATION,
} td_role;

#define TD_CONTROL SIZE_MAX

typedef struct td_plan_edge {
  size_t from;
  size_t output; // Or TD_CONTROL.
  size_t to;
  size_t slot; // Among the inputs of all steps.
} td_plan_edge;

typedef struct td_step {
  const char *name;
  const char *op;
  td_role role;
  td_attrs attrs;
  td_ports inputs;
  td_ports outputs;
  const td_kernel_def *def; // NULL until `kernel` has been made, and for steps that have none.
  void *kernel;
  bool takes_deferred;
  size_t first_slot;
  size_t control_count;
  size_t back_edge_count;    // Of a Merge's inputs, those that come from a NextIteration.
  const td_plan_edge *edges; // Those that leave it.
  size_t edge_count;
  size_t frame;       // The loop that it runs in; 0 for none.
  size_t inner_frame; // Of an Enter: the loop that it leads into.
  // Links, which end with 0: the steps of a loop, and its constant Enters.
  size_t next_in_frame;
  size_t next_constant;
} td_step;

// A loop.
typedef struct td_frame_plan {
  td_string name;
  size_t parent;
  size_t first_step;
  size_t first_constant;
  size_t enter_count;
} td_frame_plan;

typedef struct td_plan {
  const td_function_def *def;
  td_attrs attrs;
  td_ports args;
  td_ports retvals;
  td_step *steps;
  size_t step_count;
  size_t slot_count;
  td_frame_plan *frames;
  size_t frame_count;
  td_arena arena;
} td_plan;

// What names in a body are looked up in.
typedef struct td_scope {
  const td_registry *registry;
  td_library *library;       // May be NULL.
  const td_kernel_def *call; // The kernel of a node whose op is a function.
} td_scope;

// Set the plan's arena, and leave the rest zero. `attrs` must have been resolved, and is copied.
// Call td_plan_fini even if this fails.
TD_MUST_USE td_code td_plan_init(td_plan *plan, const td_scope *scope, const td_function_def *def,
                                 td_attrs attrs, td_error *error);
void td_plan_fini(td_plan *plan);

// The last step of that: refuses a cycle that is no loop, and finds the loops.
TD_MUST_USE td_code td_plan_find_loops(td_plan *plan, td_error *error);

// Puts the node ahead of the message, unless so many are there already that the cause would be cut.
td_code td_blame_node(const char *name, const char *op, td_code code, td_error *error);

#endif
