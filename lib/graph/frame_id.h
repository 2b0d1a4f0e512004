// The numbers by which the tasks of a cluster agree on which run of which loop a tensor belongs to.
// They are TensorFlow's, so they can never change.
#ifndef TD_GRAPH_FRAME_ID_H
#define TD_GRAPH_FRAME_ID_H

#include "tensord/view.h"

// Outside every loop, both are 0.
typedef struct td_iteration {
  uint64_t frame_id;
  uint64_t number;
} td_iteration;

// Of the loop with this name, when it is entered from `outer`.
uint64_t td_frame_id(td_iteration outer, td_string name);

#endif
