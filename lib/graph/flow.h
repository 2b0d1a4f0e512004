// Where the tensors of one run are, and which steps have theirs. One thread at a time may use it.
//
// A loop runs one iteration at a time, which TensorFlow's parallel_iterations allows. So no step is
// ever at work twice, and each needs only one set of inputs.
#ifndef TD_GRAPH_FLOW_H
#define TD_GRAPH_FLOW_H

#include "graph/frame_id.h"
#include "graph/plan.h"
#include "graph/workers.h"

typedef struct td_step_state {
  td_task task; // Whoever runs the steps sets `run`; its subject is this state.
  struct td_run *run;
  size_t pending; // The inputs that are still to come. A Merge counts only control inputs.
  size_t dead;    // Those that came dead.
  bool has_live;  // Of a Merge.
  bool is_ready;
  // Of an Exit, whether it has passed a value on. Of a NextIteration or a constant Enter, the value
  // for the iterations to come; NULL if that is dead.
  bool has_exited;
  td_tensor *held;
} td_step_state;

typedef struct td_frame_state {
  bool is_active;
  size_t busy; // The steps that are ready or running, and the active loops inside.
  size_t enters_pending;
  td_iteration iteration;
} td_frame_state;

typedef struct td_flow {
  const td_plan *plan;
  td_step_state *steps;
  td_frame_state *frames;
  td_tensor **slots; // The inputs of all steps. A dead one is NULL.
  size_t busy;       // The steps that are ready or running. At 0, the run is over.
} td_flow;

// For the arrays, which the flow is given as one zeroed block.
size_t td_flow_size(const td_plan *plan);

// Both of these add to `ready` the tasks of the steps that can run now.
void td_flow_init(td_flow *flow, const td_plan *plan, void *memory, td_tasks *ready);

// Passes on the outputs of a step that was ready, and takes them over. If it did not run because an
// input was dead, `outputs` is NULL.
void td_flow_finish(td_flow *flow, size_t index, td_tensor **outputs, td_tasks *ready);

// For a step that was ready in a run that has failed.
void td_flow_abandon(td_flow *flow);

// Whether a step that is ready is in a branch that is not taken.
bool td_flow_is_dead(const td_flow *flow, size_t step);

// Releases the tensors that are left.
void td_flow_fini(td_flow *flow);

#endif
